//! Purging a part of a queue.

use std::thread;

use serde_json::{Value, json};

use crate::support::{Broker, Frame, numbers, sends, texts, three_ways};

fn with_numbers(frames: impl Iterator<Item = Frame>) -> impl Iterator<Item = Frame> {
    frames.zip(0..).map(|(frame, number)| frame.with("n", number).with("odd", number % 2))
}

#[test]
fn a_purge_takes_the_messages_that_meet_all_that_is_given() {
    three_ways("", |broker| {
        broker.send_all(with_numbers(sends("q", 0..3000, 100)));
        broker.interlude();
        let offsets =
            Vec::from_iter(broker.items("/queues/q/messages?limit=1000").iter().map(|item| item["offset"].clone()));
        for (choice, count) in [
            (json!({"limit": 0}), 0),
            (json!({"offsets": []}), 0),
            (json!({"selector": "n < 0"}), 0),
            (json!({"limit": 10}), 10),
            (json!({"offsets": [offsets[2999], offsets[10], offsets[10], offsets[0], u64::MAX]}), 2),
            (json!({"selector": "odd = 1", "limit": 1400}), 1400),
            (json!({"selector": "odd = 0", "offsets": offsets[2900..], "limit": 5}), 5),
        ] {
            assert_eq!(broker.act("q", "purge", choice.clone()), count, "{choice}");
        }
        broker.interlude();
        let is_kept = |n: &u64| if n % 2 == 1 { *n > 2809 } else { !(2900..2910).contains(n) };
        assert_eq!(numbers(&broker.drain("q")), Vec::from_iter((11..2999).filter(is_kept)));
    });
}

#[test]
fn the_first_n_are_the_lowest_offsets_whatever_their_priority_and_however_many() {
    three_ways("", |broker| {
        broker.send_all(
            sends("q", 0..9000, 32).zip(0..).map(|(frame, n)| frame.with("priority", n % 3 * usize::from(n < 8500))),
        );
        broker.interlude();
        assert_eq!([4097, 4096, 400].map(|limit| broker.act("q", "purge", json!({"limit": limit}))), [4097, 4096, 400]);
        broker.assert_drains("q", 8593..9000);
    });
}

#[test]
fn a_purge_takes_scheduled_messages_and_large_bodies_but_not_what_a_consumer_holds() {
    three_ways("", |broker| {
        broker.send_all([Frame::send("q", "held"), Frame::send("q", "later").with("AMQ_SCHEDULED_DELAY", 3_600_000)]);
        broker.send_all(sends("q", 0..2, 600_000));
        broker.interlude();
        let mut consumer = broker.subscriber("q", &[("prefetch-count", "1")]);
        consumer.message();
        assert_eq!(broker.act("q", "purge", Value::Null), 3);
        consumer.disconnect();
        broker.interlude();
        assert_eq!(texts(&broker.drain("q")), ["held"]);
        broker.wait_for_address("q", "size_bytes", 0);
    });
}

#[test]
fn a_long_list_of_scattered_offsets_takes_just_those_that_are_there() {
    let broker = Broker::with_settings("q", "max-size-bytes = 0");
    broker.send_all(sends("q", 0..100, 100));
    let offsets = Vec::from_iter((0..50_000_u64).map(|n| (n + 1) << 40).rev().chain(0..50));
    assert_eq!(broker.act("q", "move", json!({"offsets": offsets, "limit": 20, "target": "other"})), 20);
    assert_eq!(broker.act("q", "purge", json!({"offsets": offsets})), 30);
    broker.assert_drains("q", 50..100);
}

#[test]
fn purges_at_the_same_time_count_each_message_once() {
    let broker = Broker::with_settings("q", "max-size-bytes = 0");
    broker.send_all(with_numbers(sends("q", 0..6000, 500)));
    let choices = [json!({"selector": "n >= 0"}), json!({"selector": "odd = 1"}), json!({"limit": 4500})];
    let counts = thread::scope(|scope| {
        choices.map(|choice| scope.spawn(|| broker.act("q", "purge", choice))).map(|purge| purge.join().unwrap())
    });
    assert_eq!([counts.iter().sum(), broker.queue("q").number("purged_count")], [6000; 2], "{counts:?}");
}
