//! The admin API's addresses and queues, its lists and its errors.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Broker, Frame, Reply, numbers, sends};

fn post(broker: &Broker, path: &str) -> Reply {
    broker.api("POST", path, Value::Null).ok()
}

fn status(broker: &Broker, method: &str, path: &str) -> u16 {
    broker.api(method, path, Value::Null).status
}

#[test]
fn a_queue_reports_its_messages_and_consumers() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..10, 100));
    client.request(Frame::subscribe("q", "client-individual").with("prefetch-count", 3));
    client.consume(1);
    client.messages(3);

    let queue = broker.queue("q");
    let counts = ["message_count", "delivering_count", "consumer_count", "added_count", "acknowledged_count"];
    assert_eq!(counts.map(|name| queue.number(name)), [9, 3, 1, 10, 1]);
    assert_eq!([queue.field("name"), queue.field("address")], ["q", "q"]);
    assert!(queue.field("oldest_message_age_ms").is_u64(), "{queue:?}");
    assert_eq!(broker.address("q").field("queues"), json!(["q"]));
    assert_eq!(broker.get("/broker").field("version"), env!("CARGO_PKG_VERSION"));
}

#[test]
fn creating_and_deleting_survive_a_kill() {
    let mut broker = Broker::start("");
    for path in ["/addresses/bare", "/queues/a%2Fb%20c"] {
        assert_eq!([status(&broker, "PUT", path), status(&broker, "PUT", path)], [201, 200], "{path}");
    }
    for name in ["audit", "billing"] {
        broker.api("PUT", &format!("/queues/{name}"), json!({"address": "events", "routing_type": "MULTICAST"})).ok();
    }
    broker.kill_and_restart();
    broker.connect().request_all(sends("/topic/events", 0..3, 100).chain(sends("/queue/a/b c", 0..1, 100)));
    assert_eq!(["audit", "billing", "a%2Fb%20c"].map(|name| broker.queue(name).number("message_count")), [3, 3, 1]);
    let mut consumer = broker.connect();
    consumer.subscribe("events::billing", "client");
    assert_eq!(numbers(&consumer.consume(3)), [0, 1, 2]);
    consumer.disconnect();

    let doomed = ["/addresses/bare", "/queues/a%2Fb%20c", "/addresses/events"];
    assert_eq!(doomed.map(|path| status(&broker, "DELETE", path)), [204; 3]);
    broker.kill_and_restart();
    assert_eq!(doomed.map(|path| status(&broker, "GET", path)), [404; 3]);
    assert_eq!(status(&broker, "GET", "/queues/audit"), 404);
}

#[test]
fn a_queue_made_again_after_its_deletion_starts_empty() {
    let mut broker = Broker::with_settings("q", "max-size-bytes = '64KiB'");
    broker.connect().request_all(sends("q", 0..500, 1000));
    broker.wait_for_address("q", "paging", true);
    assert_eq!(status(&broker, "DELETE", "/queues/q"), 204);
    broker.connect().request_all(sends("q", 500..502, 1000));
    broker.kill_and_restart();
    broker.assert_drains("q", 500..502);
}

#[test]
fn purge_removes_paged_messages_too_and_for_good() {
    let mut broker = Broker::with_settings("q", "max-size-bytes = '64KiB'");
    broker.connect().request_all(sends("q", 0..500, 1000));
    broker.wait_for_address("q", "paging", true);
    assert_eq!(post(&broker, "/queues/q/purge").number("count"), 500);
    assert_eq!(broker.queue("q").number("purged_count"), 500);
    broker.wait_for_address("q", "paged_bytes", 0);
    broker.kill_and_restart();
    broker.assert_drains("q", 0..0);
}

#[test]
fn a_paused_queue_takes_messages_but_delivers_none_until_it_is_resumed() {
    let mut broker = Broker::start("");
    broker.connect().request_all(sends("q", 0..1, 100));
    post(&broker, "/queues/q/pause");
    broker.kill_and_restart();
    let mut client = broker.connect();
    client.subscribe("q", "client");
    client.request_all(sends("q", 1..3, 100));
    assert_eq!(broker.queue("q").number("delivering_count"), 0);

    post(&broker, "/queues/q/resume");
    assert_eq!(numbers(&client.messages(3)), [0, 1, 2]);
}

#[test]
fn an_address_blocked_by_hand_holds_producers_until_it_is_unblocked() {
    let broker = Broker::start("");
    let mut producer = broker.connect();
    producer.send("q", "first");
    assert_eq!(post(&broker, "/addresses/q/block").field("blocked"), true);
    let receipt = producer.submit(Frame::send("q", "second"));
    producer.assert_silent_for(Duration::from_millis(100));

    post(&broker, "/addresses/q/unblock");
    producer.expect_receipt(&receipt);
}

#[test]
fn requests_from_foreign_web_pages_are_refused() {
    let broker = Broker::start("allowed-origins = ['https://ops.example']");
    let own_origin = format!("http://{}", broker.admin);
    for (path, header, status) in [
        ("/api/v1/broker", ("origin", "https://foreign.example"), 403),
        ("/api/v1/broker", ("host", "foreign.example"), 403),
        ("/api/v1/broker", ("origin", "https://ops.example"), 200),
        ("/api/v1/broker", ("origin", &own_origin), 200),
        ("/healthz", ("host", "foreign.example"), 200),
        ("/readyz", ("host", "foreign.example"), 200),
    ] {
        assert_eq!(broker.http("GET", path, &[header], "").status, status, "{path} with {header:?}");
    }
}
