//! `/metrics`.

use serde_json::Value;

use crate::support::{Broker, Frame, sends, wait_until};

fn scrape(broker: &Broker) -> String {
    let reply = broker.http("GET", "/metrics", &[], "").ok();
    assert!(reply.content_type.starts_with("text/plain"), "{}", reply.content_type);
    reply.text
}

#[track_caller]
fn sample(metrics: &str, series: &str) -> f64 {
    let value =
        metrics.lines().find_map(|line| line.strip_prefix("spillway_")?.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in:\n{metrics}")).parse().unwrap()
}

#[test]
fn metrics_account_for_every_message() {
    let broker = Broker::start(
        "[address-settings]
         '#'.max-size-messages = 10
         drops.address-full-policy = 'DROP'
         fails.address-full-policy = 'FAIL'
         blocks.address-full-policy = 'BLOCK'",
    );
    let mut client = broker.connect();
    for (destination, count) in [("pages", 50), ("drops", 13), ("fails", 10), ("blocks", 10), ("/topic/void", 2)] {
        client.request_all(sends(destination, 0..count, 100));
    }
    broker.connect().refused(Frame::send("fails", ""));
    client.request(Frame::subscribe("drops", "client-individual"));
    client.consume(4);
    broker.wait_for_address("pages", "paging", true);
    wait_until("the refused connection to go", || broker.get("/broker").number("connection_count") == 1);

    let metrics = scrape(&broker);
    for (series, value) in [
        ("connections", 1),
        ("queues", 4),
        (r#"address_paging{address="pages"}"#, 1),
        (r#"address_blocked{address="blocks"}"#, 1),
        (r#"address_dropped_total{address="drops"}"#, 3),
        (r#"address_rejected_total{address="fails"}"#, 1),
        (r#"address_unrouted_total{address="void"}"#, 2),
        (r#"queue_added_total{address="drops",queue="drops"}"#, 10),
        (r#"queue_acknowledged_total{address="drops",queue="drops"}"#, 4),
        (r#"queue_messages{address="drops",queue="drops"}"#, 6),
    ] {
        assert_eq!(sample(&metrics, series), f64::from(value), "{series}");
    }
    assert!(sample(&metrics, "journal_syncs_total") > 0.0 && sample(&metrics, "memory_bytes") > 0.0);
}

#[test]
fn metrics_count_duplicate_expired_replaced_and_displaced_messages() {
    let broker = Broker::start("queues = { last.last-value = true, ring.ring-size = 1 }");
    for _ in 0..2 {
        broker.send_all([
            Frame::send("once", "").with("_AMQ_DUPL_ID", "id"),
            Frame::send("stale", "").with("expires", 1),
            Frame::send("last", "").with("_AMQ_LVQ_NAME", "key"),
            Frame::send("ring", ""),
        ]);
    }
    for (series, value) in [
        (r#"address_duplicate_total{address="once"}"#, 1.0),
        (r#"queue_expired_total{address="stale",queue="stale"}"#, 2.0),
        (r#"queue_replaced_total{address="last",queue="last"}"#, 1.0),
        (r#"queue_displaced_total{address="ring",queue="ring"}"#, 1.0),
    ] {
        wait_until(series, || sample(&scrape(&broker), series) == value);
    }
}

#[test]
fn awkward_names_are_escaped_and_series_go_with_their_address() {
    let broker = Broker::start("");
    broker.connect().send(r#"a"b\c"#, "");
    assert_eq!(sample(&scrape(&broker), r#"address_messages{address="a\"b\\c"}"#), 1.0);
    broker.api("DELETE", "/addresses/a%22b%5Cc", Value::Null).ok();
    assert!(!scrape(&broker).contains("address=\""));
}

#[test]
fn the_age_of_the_oldest_message_runs_on_across_a_restart() {
    let mut broker = Broker::start("");
    broker.connect().send("q", "waiting");
    wait_until("the message to age", || broker.queue("q").number("oldest_message_age_ms") >= 300);
    broker.stop_and_restart();
    assert!(sample(&scrape(&broker), r#"queue_oldest_message_age_seconds{address="q",queue="q"}"#) >= 0.3);
    broker.drain("q");
    assert_eq!(broker.queue("q").field("oldest_message_age_ms"), Value::Null);
}
