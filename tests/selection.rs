//! Which message comes next: selectors, queue filters and priorities.

use serde_json::json;

use crate::support::{Broker, Frame, assert_mentions, numbers, sends, texts, three_ways, wait_until};

/// Messages whose header `n` is their number.
fn counted(destination: &str, count: u64) -> impl Iterator<Item = Frame> {
    sends(destination, 0..count, 100).zip(0..).map(|(frame, n)| frame.with("n", n))
}

#[test]
fn a_selective_consumer_takes_its_matches_and_leaves_the_rest_in_order() {
    three_ways("", |broker| {
        broker.send_all(counted("q", 20));
        broker.interlude();
        let mut client = broker.subscriber("q", &[("selector", "n >= 15")]);
        assert_eq!(numbers(&client.consume(5)), [15, 16, 17, 18, 19]);
        broker.send_all([Frame::send("q", "live").with("n", 100)]);
        assert_eq!(texts(&client.consume(1)), ["live"]);
        broker.assert_drains("q", 0..15);
    });
}

#[test]
fn a_returned_message_reaches_a_selective_consumer_that_had_passed_it() {
    three_ways("", |broker| {
        broker.send_all(counted("q", 3));
        broker.interlude();
        let mut holder = broker.subscriber("q", &[("selector", "n = 0")]);
        holder.message();
        let mut other = broker.subscriber("q", &[("selector", "n <> 1")]);
        assert_eq!(numbers(&other.consume(1)), [2]);
        holder.disconnect();
        assert_eq!(numbers(&other.consume(1)), [0]);
    });
}

#[test]
fn a_match_deep_in_the_backlog_is_found_within_the_memory_limit() {
    three_ways("global-max-size = '2MiB'", |broker| {
        broker.send_all(sends("q", 0..10_000, 400).map(|frame| frame.with("colour", "blue")));
        broker.send_all([Frame::send("q", "found").with("colour", "red")]);
        broker.interlude();
        assert_eq!(texts(&broker.subscriber("q", &[("selector", "colour = 'red'")]).consume(1)), ["found"]);
        wait_until("the memory is within its limit", || broker.get("/broker").number("memory_bytes") <= 2 << 20);
        broker.assert_drains("q", 0..10_000);
    });
}

#[test]
fn a_queue_filter_acts_when_a_message_is_routed() {
    three_ways("queues.few = { address = 't', routing-type = 'MULTICAST', filter = 'n < 2' }", |broker| {
        broker.put_queue("many", json!({"address": "t", "routing_type": "MULTICAST", "filter": "n > 2"}));
        broker.send_all(counted("/topic/t", 5));
        broker.interlude();
        broker.send_all(counted("/topic/t", 4));
        for (queue, expected) in [("few", [0, 1, 0, 1].as_slice()), ("many", &[3, 4, 3])] {
            assert_eq!(numbers(&broker.subscriber(&format!("t::{queue}"), &[]).consume(expected.len())), expected);
        }
        broker.wait_for_address("t", "message_count", 0);
    });
}

#[test]
fn a_bad_selector_is_refused_with_its_position() {
    let broker = Broker::start("");
    let error = broker.connect().refused(Frame::subscribe("q", "auto").with("selector", "colour = = 'red'"));
    error.assert_has(&[("error-code", "invalid-selector"), ("retriable", "false")]);
    assert_mentions(error.header("message"), &["10"]);
    let reply = broker.api("PUT", "/queues/q", json!({"filter": "colour = = 'red'"}));
    assert_eq!((reply.status, reply.field("code")), (400, json!("invalid-selector")));
    assert!(broker.names("/queues").is_empty());
}

#[test]
fn a_higher_priority_comes_first_and_equal_ones_in_order() {
    three_ways("", |broker| {
        let priorities = [0, 4, 9, 4, 9, 0];
        broker.send_all(sends("q", 0..6, 100).zip(priorities).map(|(frame, level)| frame.with("priority", level)));
        broker.interlude();
        assert_eq!(numbers(&broker.subscriber("q", &[("selector", "JMSPriority < 9")]).consume(4)), [1, 3, 0, 5]);
        broker.send_all(sends("q", 6..7, 100).map(|frame| frame.with("priority", 9)));
        assert_eq!(numbers(&broker.drain("q")), [2, 4, 6]);
    });
}
