//! Last-value, ring, non-destructive and self-purging queues, and how options are declared.

use serde_json::json;

use crate::support::{Broker, Frame, numbers, sends, texts, three_ways};

fn value(key: &str, body: &str) -> Frame {
    Frame::send("q", body).with("_AMQ_LVQ_NAME", key)
}

#[test]
fn a_last_value_queue_keeps_the_latest_message_of_each_key_and_all_without_one() {
    three_ways("address-settings.q.default-last-value-queue = true", |broker| {
        broker.send_all([value("a", "a1"), Frame::send("q", "x"), value("b", "b1"), value("b", "b2")]);
        broker.wait_for_queue("q", "replaced_count", 1);
        broker.interlude();
        broker.send_all([Frame::send("q", "y"), value("a", "a2")]);
        broker.wait_for_queue("q", "message_count", 4);
        assert_eq!(texts(&broker.drain("q")), ["x", "b2", "y", "a2"]);
    });
}

#[test]
fn a_value_replaced_while_it_is_held_is_dropped_if_it_comes_back() {
    three_ways("queues.q.last-value-key = 'symbol'", |broker| {
        let mut holder = broker.subscriber("q", &[("prefetch-count", "1")]);
        holder.request(Frame::send("q", "old").with("symbol", "a"));
        holder.message();
        holder.request(Frame::send("q", "new").with("symbol", "a"));
        broker.interlude();
        drop(holder);
        broker.wait_for_queue("q", "message_count", 1);
        assert_eq!(texts(&broker.drain("q")), ["new"]);
    });
}

#[test]
fn a_scheduled_value_outlives_the_later_ones_that_were_consumed_while_it_waited() {
    three_ways("address-settings.q.default-last-value-queue = true", |broker| {
        broker.send_all([value("a", "scheduled").with("AMQ_SCHEDULED_DELAY", "1500"), value("a", "at once")]);
        assert_eq!(texts(&broker.subscriber("q", &[("prefetch-count", "1")]).consume(1)), ["at once"]);
        broker.wait_for_queue("q", "scheduled_count", 0);
        broker.interlude();
        assert_eq!(texts(&broker.drain("q")), ["scheduled"]);
    });
}

#[test]
fn a_ring_keeps_its_newest_messages() {
    three_ways("address-settings.q.default-ring-size = 10", |broker| {
        broker.send_all(sends("q", 0..100, 100));
        broker.wait_for_queue("q", "displaced_count", 90);
        broker.interlude();
        broker.send_all(sends("q", 100..105, 100));
        broker.wait_for_queue("q", "message_count", 10);
        broker.assert_drains("q", 95..105);
    });
}

#[test]
fn a_ring_does_not_count_what_is_held() {
    three_ways("queues.q.ring-size = 2", |broker| {
        broker.send_all(sends("q", 0..1, 100));
        broker.interlude();
        let mut holder = broker.subscriber("q", &[("prefetch-count", "1")]);
        let held = holder.message();
        broker.send_all(sends("q", 1..6, 100));
        broker.wait_for_queue("q", "message_count", 3);
        holder.ack(&held);
        assert_eq!(numbers(&holder.consume(2)), [4, 5]);
    });
}

#[test]
fn each_consumer_of_a_non_destructive_queue_sees_each_message_once() {
    three_ways("queues.q = { non-destructive = true, last-value = true }", |broker| {
        broker.send_all([value("a", "a1"), value("b", "b1")]);
        assert_eq!(texts(&broker.subscriber("q", &[]).consume(2)), ["a1", "b1"]);
        broker.interlude();
        let mut clients = [(); 2].map(|()| broker.subscriber("q", &[]));
        clients.iter_mut().for_each(|client| assert_eq!(texts(&client.consume(2)), ["a1", "b1"]));
        broker.send_all([value("a", "a2")]);
        clients.iter_mut().for_each(|client| assert_eq!(texts(&client.consume(1)), ["a2"]));
        broker.wait_for_queue("q", "message_count", 2);
    });
}

#[test]
fn purge_on_no_consumers_empties_the_queue_and_keeps_it_empty() {
    three_ways("queues.q.purge-on-no-consumers = true", |broker| {
        let client = broker.subscriber("q", &[("prefetch-count", "1")]);
        broker.send_all(sends("q", 0..10, 100));
        assert_eq!(broker.queue("q").number("message_count"), 10);
        broker.interlude();
        drop(client);
        broker.wait_for_queue("q", "message_count", 0);
        broker.send_all(sends("q", 0..1, 100));
        broker.assert_drains("q", 0..0);
    });
}

#[test]
fn options_outlast_a_change_of_defaults_and_a_put_replaces_them() {
    three_ways("address-settings.q.default-ring-size = 7", |broker| {
        let mut options = json!({
            "filter": "n > 1", "max_consumers": 2, "exclusive": true, "purge_on_no_consumers": true,
            "last_value_key": "k", "non_destructive": true,
        });
        assert_eq!(broker.put_queue("q", options.clone()).status, 201);
        broker.patch_settings("q", json!({"default-ring-size": 8}));
        broker.interlude();
        options["ring_size"] = 7.into();
        options.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(broker.queue("q").field(name), *value));

        assert_eq!(broker.put_queue("q", json!({"max-consumers": -1})).status, 200);
        broker.interlude();
        let now = ["filter", "max_consumers", "exclusive", "ring_size"].map(|name| broker.queue("q").field(name));
        assert_eq!(json!(now), json!([null, null, false, 8]));
    });
}

#[test]
fn the_file_declares_its_queues_at_each_start_and_keeps_their_messages() {
    let mut broker = Broker::start("[queues.q]\nmax-consumers = 1");
    assert_eq!(broker.queue("q").number("max_consumers"), 1);
    broker.send_all(sends("q", 0..3, 100));
    broker.folder.write_config("[queues.q]\nmax-consumers = 2");
    broker.kill_and_restart();
    assert_eq!(broker.queue("q").number("max_consumers"), 2);
    broker.assert_drains("q", 0..3);
}
