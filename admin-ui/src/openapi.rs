//! `/api/openapi.json`: what the handlers say of themselves, completed with what holds for all of them.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::access::PROBES;
use crate::problem::Document;
use crate::settings_schema;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Spillway admin API",
        description = "Names in paths and queries are percent-encoded. Sizes are in bytes and times in milliseconds, \
                       since the epoch where they are moments. Counts of events start from 0 when the broker starts."
    ),
    components(schemas(Document))
)]
pub struct Api;

pub fn document(api: &utoipa::openapi::OpenApi) -> String {
    let mut document = json!(api);
    let schemas = document["components"]["schemas"].as_object_mut().into_iter().flatten();
    schemas.filter(|(name, _)| *name != "Problem").for_each(|(_, schema)| require_all(schema));
    for (name, schema) in settings_schema::all() {
        document["components"]["schemas"][name] = schema;
    }
    document["components"]["responses"]["Problem"] = json!({
        "description": "Why the request was refused",
        "content": {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
    document["components"]["securitySchemes"] = json!({
        "password": {
            "type": "http",
            "scheme": "basic",
            "description": "A user with the role admin, or for reading with the role viewer. POST /api/v1/session \
                            trades the password for a cookie, whose name is new at each start of the broker.",
        },
        "certificate": {"type": "mutualTLS", "description": "A client certificate whose common name is such a user."},
    });
    document["security"] = json!([{"password": []}, {"certificate": []}]);
    for (path, operations) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in operations.as_object_mut().into_iter().flat_map(|operations| operations.values_mut()) {
            complete(path, operation);
        }
    }
    document.to_string()
}

fn complete(path: &str, operation: &mut Value) {
    for statuses in ["4XX", "5XX"] {
        operation["responses"][statuses] = json!({"$ref": "#/components/responses/Problem"});
    }
    if PROBES.contains(&path) {
        operation["security"] = json!([]);
    }
    let names = path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
    let in_path =
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string", "minLength": 1}});
    let in_query = operation["parameters"].as_array().into_iter().flatten().cloned();
    operation["parameters"] = names.map(in_path).chain(in_query).collect();
    // No body means `{}`, which is enough unless a field is required.
    if let Some(body) = operation.get_mut("requestBody") {
        body["required"] = (path.ends_with("/move") || path.ends_with("/rewind")).into();
    }
}

/// An answer has all its fields, if only as null. Requests are the objects that refuse unknown fields.
fn require_all(schema: &mut Value) {
    let Some(members) = schema.as_object_mut() else { return };
    members.values_mut().for_each(require_all);
    if let Some(Value::Object(fields)) = members.get("properties")
        && !members.contains_key("additionalProperties")
    {
        members.insert("required".into(), fields.keys().cloned().collect());
    }
}
