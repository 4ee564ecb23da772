//! Which consumer gets a message: groups, exclusive queues, consumer priority, limits and slow consumers.

use std::ops::Range;

use crate::support::{Broker, Frame, numbers, sends, texts, three_ways};

fn grouped(group: &str, numbers: Range<u64>) -> impl Iterator<Item = Frame> {
    sends("q", numbers, 100).map(move |frame| frame.with("JMSXGroupID", group))
}

#[test]
fn a_busy_group_stays_with_its_consumer_and_does_not_stall_the_others() {
    three_ways("", |broker| {
        broker.send_all(grouped("busy", 0..2000).chain(grouped("other", 5000..5003)));
        broker.interlude();
        let mut first = broker.subscriber("q", &[("prefetch-count", "1")]);
        let held = first.message();
        let mut second = broker.subscriber("q", &[]);
        assert_eq!(numbers(&second.consume(3)), [5000, 5001, 5002]);
        first.ack(&held);
        assert_eq!(numbers(&first.consume(2)), [1, 2]);
        second.assert_nothing_more_from("q");
    });
}

#[test]
fn a_group_passes_whole_and_in_order_to_another_consumer_when_its_own_leaves() {
    three_ways("", |broker| {
        broker.send_all(grouped("g", 0..10));
        broker.interlude();
        let mut first = broker.subscriber("q", &[("prefetch-count", "3")]);
        first.messages(3);
        let mut second = broker.subscriber("q", &[]);
        second.assert_nothing_more_from("q");
        drop(first);
        assert_eq!(numbers(&second.consume(10)), Vec::from_iter(0..10));
    });
}

#[test]
fn an_exclusive_queue_serves_only_its_oldest_consumer() {
    three_ways("address-settings.q.default-exclusive-queue = true", |broker| {
        broker.send_all(sends("q", 0..10, 100));
        broker.interlude();
        let mut oldest = broker.subscriber("q", &[("prefetch-count", "1")]);
        let [mut next, _last] = [(); 2].map(|()| broker.subscriber("q", &[]));
        assert_eq!(numbers(&oldest.consume(4)), [0, 1, 2, 3]);
        oldest.disconnect();
        assert_eq!(numbers(&next.consume(6)), Vec::from_iter(4..10));
    });
}

#[test]
fn a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    three_ways("queues.q = {}", |broker| {
        broker.api("POST", "/queues/q/pause", ().into()).ok();
        broker.send_all(sends("q", 0..5, 100));
        broker.interlude();
        let mut low = broker.subscriber("q", &[]);
        let mut high = broker.subscriber("q", &[("consumer-priority", "5"), ("prefetch-count", "3")]);
        broker.api("POST", "/queues/q/resume", ().into()).ok();
        assert_eq!(numbers(&high.messages(3)), [0, 1, 2]);
        assert_eq!(numbers(&low.messages(2)), [3, 4]);
    });
}

#[test]
fn a_consumer_beyond_max_consumers_is_refused_until_one_leaves() {
    three_ways("address-settings.q.default-max-consumers = 1", |broker| {
        broker.send_all(sends("q", 0..1, 100));
        broker.interlude();
        let first = broker.subscriber("q", &[]);
        broker.connect().refused(Frame::subscribe("q", "auto")).assert_has(&[("error-code", "limit-exceeded")]);
        first.disconnect();
        broker.assert_drains("q", 0..1);
    });
}

#[test]
fn a_subscription_that_may_have_no_consumer_is_refused_without_leaving_a_queue() {
    let broker = Broker::with_settings("t", "default-max-consumers = 0");
    let subscribe = || Frame::subscribe("/topic/t", "auto");
    for frame in [subscribe(), subscribe().with("durable-subscription-name", "sub")] {
        let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
        client.refused(frame).assert_has(&[("error-code", "limit-exceeded")]);
        assert_eq!(broker.names("/queues"), [""; 0]);
    }
}

const SLOW: &str = "slow-consumer-threshold = 1\nslow-consumer-check-period = 200";

#[test]
fn a_slow_consumer_is_logged_and_keeps_its_message() {
    let broker = Broker::with_settings("q", SLOW);
    let mut client = broker.subscriber("q", &[]);
    client.send("q", "hard work");
    broker.wait_for_log("slow consumer");
    assert_eq!(texts(&client.consume(1)), ["hard work"]);
}

#[test]
fn under_kill_a_slow_consumer_is_closed_and_an_idle_one_is_not() {
    three_ways(&format!("[address-settings.'*']\n{SLOW}\nslow-consumer-policy = 'KILL'"), |broker| {
        broker.send_all(sends("q", 0..3, 100));
        broker.interlude();
        let mut idle = broker.subscriber("empty", &[]);
        broker.subscriber("q", &[]).expect_error().assert_has(&[("error-code", "slow-consumer")]);
        broker.patch_settings("*", serde_json::json!({"slow-consumer-threshold": -1}));
        idle.assert_nothing_more_from("empty");
        broker.assert_drains("q", 0..3);
    });
}
