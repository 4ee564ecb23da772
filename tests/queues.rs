//! Queues: order, competing consumers, prefetch and auto-creation.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Broker, Frame, numbers, sends, texts, wait_until};

#[test]
fn a_queue_is_created_by_the_first_send_and_keeps_order_under_rising_offsets() {
    let broker = Broker::start("");
    let spellings = ["/queue/orders", "orders", "orders::orders"];
    let mut producer = broker.connect();
    for (round, destination) in (0..).zip(spellings) {
        producer.request_all(sends(destination, round * 1000..(round + 1) * 1000, 100));
    }

    let messages = broker.drain("orders");
    assert_eq!(numbers(&messages), Vec::from_iter(0..3000));
    assert!(messages.iter().map(|message| message.header("offset").parse::<u64>().unwrap()).is_sorted_by(|a, b| a < b));
    assert_eq!(BTreeSet::from_iter(messages.iter().map(|message| message.header("message-id"))).len(), 3000);
}

#[test]
fn concurrent_producers_each_keep_their_own_order() {
    let broker = Broker::start("");
    std::thread::scope(|scope| {
        for producer in 0..4 {
            let mut client = broker.connect();
            scope.spawn(move || client.request_all(sends("q", producer * 1000..(producer + 1) * 1000, 100)));
        }
    });
    let mut received = numbers(&broker.drain("q"));
    received.sort_by_key(|number| number / 1000);
    assert_eq!(received, Vec::from_iter(0..4000));
}

#[test]
fn competing_consumers_get_fair_shares_and_no_message_twice() {
    let broker = Broker::start("");
    let mut consumers = [(); 3].map(|()| broker.connect());
    for consumer in &mut consumers {
        consumer.subscribe("q", "client");
        consumer.subscribe("/topic/end", "auto");
    }
    let mut producer = broker.connect();
    // Fairness must hold for a trickle as for a flood.
    sends("q", 0..60, 100).for_each(|frame| producer.request(frame));
    producer.request_all(sends("q", 60..1500, 100));
    broker.wait_for_queue("q", "delivering_count", 1500);
    producer.send("/topic/end", "the end");

    let mut all = Vec::new();
    for consumer in &mut consumers {
        let frames = std::iter::repeat_with(|| consumer.message()).take_while(|frame| frame.body != b"the end");
        let share = numbers(&Vec::from_iter(frames));
        assert!(share.is_sorted() && (250..=750).contains(&share.len()), "{share:?}");
        assert!(share[0] < 60, "left out of the trickle: {share:?}");
        all.extend(share);
    }
    all.sort();
    assert_eq!(all, Vec::from_iter(0..1500));
}

#[test]
fn prefetch_bounds_what_a_consumer_holds_and_an_ack_frees_a_place() {
    let broker = Broker::start("");
    for (header, value, held) in [
        ("prefetch-count", 5, 5),
        ("activemq.prefetchSize", 7, 7),
        ("consumer-window-size", 0, 1),
        ("no-limit-given", 0, 1000),
    ] {
        let mut client = broker.connect();
        client.request_all(sends(header, 0..held + 10, 100));
        client.request(Frame::subscribe(header, "client-individual").with(header, value));
        let messages = client.messages(held as usize);
        assert_eq!(broker.queue(header).number("delivering_count"), held, "{header}");

        client.ack(&messages[0]);
        assert_eq!(numbers(&client.messages(1)), [held], "{header}");
        let mut rival = broker.connect();
        rival.subscribe(header, "auto");
        assert_eq!(numbers(&rival.messages(9)), Vec::from_iter(held + 1..held + 10), "{header}");
    }
}

#[test]
fn a_window_in_bytes_bounds_a_consumer_too() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..20, 10_000));
    client.request(Frame::subscribe("q", "client-individual").with("consumer-window-size", 35_000));
    let mut messages = client.messages(3);
    assert!(broker.queue("q").number("delivering_count") <= 4);

    messages.iter().for_each(|message| client.ack(message));
    messages.extend(client.consume(17));
    assert_eq!(numbers(&messages), Vec::from_iter(0..20));
}

#[test]
fn a_consumer_that_stops_reading_does_not_hold_up_the_others() {
    let broker = Broker::start("");
    let [mut stuck, mut working, mut producer] = [(); 3].map(|()| broker.connect());
    stuck.subscribe("q", "auto");
    // Far more than the socket's buffers hold.
    producer.request_all(sends("q", 0..400, 100_000).chain([Frame::send("q", "last")]));
    working.subscribe("q", "auto");
    while working.message().body != b"last" {}
    assert_eq!(broker.queue("q").number("consumer_count"), 2);
}

#[test]
fn non_persistent_messages_keep_their_place_but_do_not_survive_a_restart() {
    let mut broker = Broker::start("");
    let mut client = broker.connect();
    client.subscribe("q", "client");
    client.request_all(["true", "false", "true", "false"].map(|flag| Frame::send("q", flag).with("persistent", flag)));
    let before = client.messages(4);
    assert_eq!(texts(&before), ["true", "false", "true", "false"]);
    before[1].assert_has(&[("persistent", "false")]);

    broker.kill_and_restart();
    broker.connect().send("q", "new");
    let after = broker.drain("q");
    assert_eq!(texts(&after), ["true", "true", "new"]);
    let offset = |message: &Frame| message.header("offset").parse::<u64>().unwrap();
    assert!(offset(&after[2]) > offset(&before[3]), "an offset that a client has seen was used again");
}

#[test]
fn without_auto_creation_only_queues_that_exist_can_be_used() {
    let broker = Broker::with_settings("#", "auto-create-queues = false");
    for frame in [Frame::send("/queue/q", "lost?"), Frame::subscribe("/queue/q", "auto")] {
        broker.connect().refused(frame).assert_has(&[("error-code", "not-found")]);
    }
    broker.api("PUT", "/queues/q", Value::Null).ok();
    broker.connect().request_all(sends("/queue/q", 0..1, 100));
    broker.assert_drains("q", 0..1);
}

#[test]
fn an_auto_delete_queue_goes_only_when_it_is_empty_and_unused() {
    let mut broker = Broker::with_settings("#", "auto-delete-queues = true");
    broker.connect().request_all(sends("q", 0..1, 100));
    broker.kill_and_restart();
    broker.assert_drains("q", 0..1);
    wait_until("the queue to go", || broker.api("GET", "/queues/q", Value::Null).status == 404);
}
