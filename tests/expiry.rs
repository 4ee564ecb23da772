//! Messages whose time runs out.

use crate::support::{Broker, Frame, epoch_millis, numbers, sends, texts, three_ways};

#[test]
fn messages_expire_behind_live_ones_and_with_no_consumer() {
    three_ways("", |broker| {
        broker.send_all(sends("q", 0..5, 100));
        broker.send_all(sends("q", 100..200, 100).map(|frame| frame.with("expires", epoch_millis() + 400)));
        broker.send_all(sends("q", 5..6, 100).map(|frame| frame.with("expires", epoch_millis() + 3_600_000)));
        broker.send_all(sends("q", 6..7, 100).map(|frame| frame.with("expires", 0)));
        broker.interlude();
        broker.wait_for_queue("q", "message_count", 7);
        assert_eq!(broker.names("/queues"), ["q"]);
        broker.assert_drains("q", 0..7);
    });
}

#[test]
fn an_expired_message_moves_once_to_the_expiry_address_with_its_origin() {
    three_ways("address-settings.q = { expiry-address = 'stale', expiry-delay = 300 }", |broker| {
        broker.send_all([Frame::send("q", "has its own").with("expires", epoch_millis() + 3_600_000)]);
        broker.send_all(sends("q", 0..20, 100).chain(sends("q", 20..21, 400_000)));
        broker.interlude();
        broker.wait_for_queue("q", "message_count", 1);
        broker.interlude();
        let moved = broker.drain("stale");
        assert_eq!(numbers(&moved), Vec::from_iter(0..21));
        moved[0].assert_has(&[("_AMQ_ORIG_ADDRESS", "q"), ("_AMQ_ORIG_QUEUE", "q")]);
        assert_eq!(texts(&broker.subscriber("q", &[]).consume(1)), ["has its own"]);
    });
}

/// They fill more than a batch, and expire once the broker has stopped ticking. No request may wake it.
#[test]
fn an_idle_broker_moves_many_expired_messages_by_itself() {
    let broker = Broker::start("address-settings.q.expiry-address = 'stale'");
    let (mut client, expires) = (broker.subscriber("stale", &[]), epoch_millis() + 2000);
    broker.send_all(sends("q", 0..100, 7000).map(|frame| frame.with("expires", expires)));
    assert_eq!(numbers(&client.consume(100)), Vec::from_iter(0..100));
}

#[test]
fn an_expired_message_is_counted_and_never_delivered() {
    three_ways("", |broker| {
        broker.interlude();
        let mut client = broker.subscriber("q", &[]);
        client.request(Frame::send("q", "too late").with("expires", 1));
        client.assert_nothing_more_from("q");
        broker.wait_for_queue("q", "expired_count", 1);
    });
}

#[test]
fn a_held_message_expires_only_when_it_comes_back() {
    three_ways("", |broker| {
        broker.interlude();
        let (mut client, expires) = (broker.subscriber("q", &[]), epoch_millis() + 1000);
        client.request_all(["q", "clock"].map(|queue| Frame::send(queue, "").with("expires", expires)));
        let held = client.message();
        broker.wait_for_queue("clock", "expired_count", 1);
        assert_eq!(broker.queue("q").number("delivering_count"), 1);
        client.nack(&held);
        client.assert_nothing_more_from("q");
        broker.wait_for_queue("q", "expired_count", 1);
    });
}

#[test]
fn a_dead_letter_outlives_its_expiry_time() {
    three_ways("address-settings.'#'.expiry-delay = 1000", |broker| {
        let mut client = broker.subscriber("q", &[]);
        client.send("q", "dead");
        let message = client.message();
        client.request(client.answer("NACK", &message).with("requeue", false));
        broker.wait_for_queue("DLQ.q", "message_count", 1);
        client.send("clock", "");
        broker.interlude();
        broker.wait_for_queue("clock", "message_count", 0);
        assert_eq!(texts(&broker.drain("DLQ.q")), ["dead"]);
    });
}
