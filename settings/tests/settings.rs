use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use spillway_settings::*;

fn overrides(object: Value) -> Overrides {
    Overrides::from_json(object.as_object().unwrap()).unwrap()
}

fn patch(object: Value) -> SettingsChange {
    SettingsChange::from_patch(object.as_object().unwrap()).unwrap()
}

fn refusal(object: Value) -> String {
    SettingsChange::from_patch(object.as_object().unwrap()).unwrap_err().to_string()
}

#[test]
fn sizes_and_times_are_read_in_every_usual_spelling() {
    for text in ["10485760", "10M", "10 MB", "10MiB", " 10mi ", "10240k"] {
        assert_eq!(parse_size(text), Ok(10 << 20), "{text}");
    }
    assert_eq!(parse_size("1.5GiB"), Ok(3 << 29));
    for text in ["", "M", "-1", "1.000", "1,5M", "1.2.3M", "10 parsecs", "99999999999T"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
    assert_eq!(["250", "250ms", "0.25 s"].map(parse_duration), [Ok(250), Ok(250), Ok(250)]);
    assert_eq!(parse_duration("2h"), Ok(7_200_000));
    assert_eq!([0, 1536, 64 << 20].map(|bytes| ByteSize(bytes).to_string()), ["0 B", "1.5 KiB", "64 MiB"]);
}

#[test]
fn a_refusal_names_the_key_and_what_would_do() {
    assert_eq!(
        refusal(json!({"page-full-policy": "PAGE"})),
        r#"page-full-policy: expected one of FAIL, BLOCK, DROP, found "PAGE""#
    );
    assert!(refusal(json!({"page-size-bytes": 10})).contains("from 4 KiB to 1 GiB"));
    assert!(refusal(json!({"max-size-bytes": -2})).starts_with("max-size-bytes: expected a size"));
    for typed in ["max-size-byte", "maxSizeBytes", "MAX_SIZE_BYTES", "max-size"] {
        assert!(refusal(json!({typed: null})).ends_with(r#"nearest valid name is "max-size-bytes""#), "{typed}");
    }
}

#[test]
fn the_most_specific_match_wins() {
    let weakest_first = ["#", "#.c", "a.#", "a.b.#", "*.*.*", "*.b.c", "a.*.*", "a.b.*", "a.b.c"];
    let mut table = SettingsTable::default();
    for (rank, pattern) in weakest_first.into_iter().enumerate() {
        table.change(pattern, &patch(json!({"max-size-messages": rank})));
        assert_eq!(table.resolve("a.b.c").max_size_messages, Some(rank as u64), "{pattern}");
    }
}

#[test]
fn the_api_overrides_the_file_key_by_key_and_outlasts_a_reload() {
    let file = vec![("a.#".to_string(), overrides(json!({"max-size-bytes": "1M", "address-full-policy": "block"})))];
    let mut table = SettingsTable::default();
    table.change("a.#", &patch(json!({"max-size-bytes": -1})));
    table.change("#", &patch(json!({"address-full-policy": "FAIL"})));
    table.set_file(file);
    assert_eq!(
        table.resolve("a"),
        AddressSettings { address_full_policy: FullPolicy::Block, ..AddressSettings::default() }
    );
    let explained = serde_json::to_value(table.explain("a")).unwrap();
    assert_eq!(explained["max-size-bytes"], json!({"value": -1, "match": "a.#", "source": "api"}));
    assert_eq!(explained["address-full-policy"], json!({"value": "BLOCK", "match": "a.#", "source": "file"}));
    assert_eq!(explained["redelivery-delay"], json!({"value": 0, "match": null, "source": "default"}));

    table.change("a.#", &patch(json!({"max-size-bytes": null})));
    assert_eq!(table.resolve("a").max_size_bytes, Some(1 << 20));
    table.change("a.#", &SettingsChange::Delete);
    table.set_file(Vec::new());
    assert_eq!(table.get("a.#"), None);
    assert_eq!(table.resolve("a").address_full_policy, FullPolicy::Fail);
}

#[test]
fn dead_letters_are_discarded_only_by_a_match_meant_for_them() {
    let lossy = patch(json!({
        "address-full-policy": "DROP", "page-full-policy": "DROP", "max-delivery-attempts": 3, "expiry-delay": "1h",
        "default-ring-size": 5, "default-last-value-queue": true, "default-last-value-key": "k",
        "default-purge-on-no-consumers": true,
    }));
    let mut table = SettingsTable::default();
    table.change("#", &lossy);
    assert_eq!(table.resolve("DLQ.a"), AddressSettings { max_delivery_attempts: None, ..AddressSettings::default() });
    table.change("DLQ.#", &lossy);
    assert_eq!(table.resolve("DLQ.a"), table.resolve("a"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_is_accepted_can_be_stored_and_resolved(value in prop_oneof![
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "-?[0-9.]{0,25} ?[kmsé]?|true|drop|Multicast|\\PC{0,9}".prop_map(Value::from),
    ]) {
        let mut accepted = Overrides::default();
        for key in setting_names() {
            let _ = accepted.set(key, &value);
        }
        let change = SettingsChange::Replace(accepted);
        let stored = postcard::to_stdvec(&(&change, RoutingType::Multicast)).unwrap();
        prop_assert_eq!(postcard::from_bytes(&stored), Ok((change.clone(), RoutingType::Multicast)));

        let mut table = SettingsTable::default();
        table.change("#", &change);
        let shown = table.explain("a").into_iter().map(|(key, explained)| (key.into(), explained.value)).collect();
        table.change("b", &SettingsChange::Replace(Overrides::from_json(&shown).unwrap()));
        prop_assert_eq!(table.resolve("a"), table.resolve("b"));
    }
}
