//! Wildcard address settings, and changes to them while traffic flows.

use serde_json::{Value, json};

use crate::support::{Broker, Frame, assert_mentions, numbered, sends};

const FILE: &str = r##"
[address-settings."#"]
address-full-policy = "fail"
max-size-messages = 5
page-size-bytes = "1 MB"

[address-settings."orders.#"]
max-size-messages = 3

[address-settings."orders.*"]
address-full-policy = "DROP"

[address-settings."orders.eu"]
max-size-messages = 1
"##;

#[track_caller]
fn assert_setting(broker: &Broker, address: &str, key: &str, value: impl Into<Value>, pattern: &str, source: &str) {
    let expected = json!({"value": value.into(), "match": pattern, "source": source});
    assert_eq!(broker.get(&format!("/addresses/{address}/settings")).field(key), expected, "{key} of {address}");
}

#[test]
fn matches_merge_key_by_key_and_the_most_specific_wins() {
    let broker = Broker::start(FILE);
    for (address, policy, policy_match, limit, limit_match) in [
        ("other", "FAIL", "#", 5, "#"),
        ("orders", "FAIL", "#", 3, "orders.#"),
        ("orders.us", "DROP", "orders.*", 3, "orders.#"),
        ("orders.eu", "DROP", "orders.*", 1, "orders.eu"),
        ("orders.eu.retail", "FAIL", "#", 3, "orders.#"),
    ] {
        assert_setting(&broker, address, "address-full-policy", policy, policy_match, "file");
        assert_setting(&broker, address, "max-size-messages", limit, limit_match, "file");
        assert_setting(&broker, address, "page-size-bytes", 1 << 20, "#", "file");

        let mut producer = broker.connect();
        producer.request_all(sends(address, 0..limit, 100));
        match policy {
            "DROP" => producer.send(address, "one too many"),
            _ => drop(producer.refused(Frame::send(address, "one too many"))),
        }
        broker.assert_drains(address, 0..limit);
    }
    assert_eq!(broker.get("/addresses/other/settings").field("page-full-policy/source"), "default");
}

#[test]
fn api_values_override_the_file_and_survive_restarts_until_they_are_deleted() {
    let mut broker = Broker::start(FILE);
    let path = "/address-settings/orders.%23";
    broker.api("PUT", path, json!({"redelivery-delay": "2s"})).ok();
    broker.api("PUT", path, json!({"max-size-bytes": "10M"})).ok();
    broker.api("PATCH", path, json!({"max-size-messages": 2})).ok();

    for restart in [Broker::kill_and_restart, Broker::stop_and_restart] {
        restart(&mut broker);
        assert_eq!(broker.get(path).json(), json!({"max-size-bytes": 10 << 20, "max-size-messages": 2}));
        assert_setting(&broker, "orders", "max-size-messages", 2, "orders.#", "api");
        assert_setting(&broker, "orders.eu", "max-size-messages", 1, "orders.eu", "file");
    }
    broker.connect().request_all(sends("orders", 0..2, 100));
    broker.connect().refused(Frame::send("orders", "third"));

    broker.api("DELETE", path, Value::Null).ok();
    broker.connect().send("orders", "third");
    broker.kill_and_restart();
    assert_setting(&broker, "orders", "max-size-messages", 3, "orders.#", "file");
}

#[test]
fn a_change_settles_the_fate_of_a_producer_that_is_already_waiting() {
    for (change, stored, answer) in [
        (json!({"max-size-messages": 100}), 2, "RECEIPT"),
        (json!({"max-size-messages": -1}), 2, "RECEIPT"),
        (json!({"address-full-policy": "PAGE"}), 2, "RECEIPT"),
        (json!({"address-full-policy": "DROP"}), 1, "RECEIPT"),
        (json!({"address-full-policy": "FAIL"}), 1, "ERROR"),
    ] {
        let broker = Broker::with_settings("#", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
        let mut producer = broker.connect();
        producer.request_all(sends("jobs.a", 0..1, 100));
        let receipt = producer.submit(Frame::send("jobs.a", numbered(1, 100)));
        broker.wait_for_log("started blocking");

        broker.patch_settings("jobs.*", change);
        producer.expect(answer).assert_has(&[("receipt-id", &receipt)]);
        broker.assert_drains("jobs.a", 0..stored);
    }
}

#[test]
fn lowering_a_limit_acts_on_the_backlog_that_is_there_and_loses_none_of_it() {
    let broker = Broker::start("");
    let mut producer = broker.connect();
    producer.request_all(sends("q", 0..500, 10_000));
    broker.patch_settings("#", json!({"max-size-bytes": "1MiB"}));
    broker.wait_for_address("q", "paging", true);

    broker.patch_settings("q", json!({"address-full-policy": "DROP"}));
    producer.send("q", "dropped");
    broker.patch_settings("q", json!({"address-full-policy": "FAIL"}));
    producer.refused(Frame::send("q", "refused"));
    broker.assert_drains("q", 0..500);
}

#[test]
fn a_bad_change_is_refused_whole_with_the_name_and_the_valid_choices() {
    let broker = Broker::start("");
    broker.patch_settings("q", json!({"max-size-messages": 7}));
    for (key, value, remedy) in [
        ("address-full-policy", json!("SPILL"), &["PAGE", "BLOCK", "DROP", "FAIL"][..]),
        ("page-full-policy", json!("PAGE"), &["BLOCK", "DROP", "FAIL"]),
        ("max-size-bytes", json!("lots"), &["lots"]),
        ("max-size-bytes", json!(-2), &["-1"]),
        ("auto-create-queues", json!("maybe"), &["true", "false"]),
        ("max-sise-bytes", json!(1), &["max-size-bytes"]),
    ] {
        for method in ["PUT", "PATCH"] {
            let reply = broker.api(method, "/address-settings/q", json!({"max-size-messages": 9, key: value}));
            assert_eq!(reply.status, 400, "{reply:?}");
            assert_mentions(&reply.text, &[&[key], remedy].concat());
        }
    }
    assert_eq!(broker.get("/address-settings/q").json(), json!({"max-size-messages": 7}));
}
