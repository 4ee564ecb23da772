//! JSON schemas for address settings. Each is found by offering values to the setting's own reader, so it cannot
//! fall behind it.

use serde_json::{Map, Value, json};
use spillway_settings::{FullPolicy, Overrides, RateUnit, RoutingType, SettingsTable, SlowConsumerPolicy};

/// By name, for the handlers to refer to.
pub fn all() -> [(&'static str, Value); 5] {
    let defaults = SettingsTable::default().explain("");
    let each = |schema: &dyn Fn(Value) -> Value| -> Map<String, Value> {
        defaults.iter().map(|(&key, default)| (key.into(), schema(of_setting(key, &default.value)))).collect()
    };
    let object = |description: &str, properties: Map<String, Value>| json!({"type": "object", "description": description, "properties": properties, "additionalProperties": false});
    let required = |mut object: Value, names: Value| {
        object["required"] = names;
        object
    };
    let explained = |value: Value| {
        let origin = json!({"type": ["string", "null"]});
        let properties = json!({"value": value, "match": origin, "source": {"enum": ["default", "file", "api"]}});
        json!({"type": "object", "properties": properties, "required": ["value", "match", "source"]})
    };
    let mut item = each(&|schema| schema);
    item.insert("match".into(), json!({"type": "string"}));
    let list = json!({
        "type": "object",
        "required": ["items", "next", "total"],
        "properties": {
            "items": {"type": "array", "items": {"$ref": "#/components/schemas/MatchSettings"}},
            "next": {"type": ["string", "null"]},
            "total": {"type": "integer"},
        },
    });
    let patch = each(&|schema| json!({"anyOf": [schema, {"type": "null"}]}));
    let effective = object("Every setting in force for an address, with its origin.", each(&explained));
    [
        ("Settings", object("The keys that one match sets.", each(&|schema| schema))),
        ("SettingsPatch", object("Keys to change. Null unsets one.", patch)),
        ("MatchSettings", required(object("A match, with the keys that it sets.", item), json!(["match"]))),
        ("MatchSettingsListing", list),
        ("EffectiveSettings", required(effective, defaults.keys().copied().collect())),
    ]
}

fn of_setting(key: &str, default: &Value) -> Value {
    let takes = |value: Value| Overrides::default().set(key, &value).is_ok();
    let quantity = |description| json!({"type": ["integer", "string"], "description": description});
    let mut schema = match default {
        Value::Bool(_) => json!({"type": "boolean"}),
        Value::String(_) if takes("any".into()) => json!({"type": "string", "description": "Empty for none."}),
        Value::String(_) => {
            json!({"type": "string", "enum": Vec::from_iter(choices().filter(|&name| takes(name.into())))})
        }
        _ if takes("1MiB".into()) => quantity("Bytes. A request may also give text such as `10MiB`."),
        _ if takes("1s".into()) => quantity("Milliseconds. A request may also give text such as `30s`."),
        _ if takes(1.5.into()) => json!({"type": "number"}),
        _ => json!({"type": "integer"}),
    };
    // Not `default`, which a generated client would send for every key that its user has left out.
    schema["examples"] = json!([default]);
    schema
}

fn choices() -> impl Iterator<Item = &'static str> {
    (FullPolicy::ALL.iter().map(|choice| choice.as_str()))
        .chain(RoutingType::ALL.iter().map(|choice| choice.as_str()))
        .chain(RateUnit::ALL.iter().map(|choice| choice.as_str()))
        .chain(SlowConsumerPolicy::ALL.iter().map(|choice| choice.as_str()))
}
