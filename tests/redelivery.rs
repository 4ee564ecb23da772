//! Messages that come back, and where they go when their attempts are used up.

use std::time::{Duration, Instant};

use crate::support::{Broker, Client, Frame, numbers, sends, texts};

fn holding(broker: &Broker, queue: &str, count: usize) -> (Client, Vec<Frame>) {
    let mut client = broker.connect();
    client.subscribe(queue, "client-individual");
    let messages = client.messages(count);
    (client, messages)
}

#[test]
fn what_a_departing_consumer_held_goes_to_the_next_in_order_and_marked() {
    let broker = Broker::start("");
    for ending in ["UNSUBSCRIBE", "DISCONNECT", "dropped socket", "ERROR"] {
        broker.connect().request_all(sends("q", 0..10, 100));
        let (mut first, held) = holding(&broker, "q", 10);
        first.ack(&held[0]);
        let (mut next, _) = holding(&broker, "q", 0);
        match ending {
            "UNSUBSCRIBE" => first.request(Frame::new("UNSUBSCRIBE").with("id", "q")),
            "DISCONNECT" => first.disconnect(),
            "ERROR" => drop(first.refused(Frame::new("SEND"))),
            _ => drop(first),
        }

        let returned = next.consume(9);
        assert_eq!(numbers(&returned), Vec::from_iter(1..10), "after {ending}");
        returned.iter().for_each(|message| message.assert_has(&[("redelivered", "true")]));
        next.disconnect();
    }
}

#[test]
fn a_dropped_connection_uses_up_an_attempt_of_only_its_oldest_message() {
    let broker = Broker::with_settings("q", "max-delivery-attempts = 3");
    broker.connect().request_all(sends("q", 0..20, 100));
    for _ in 0..3 {
        drop(holding(&broker, "q", 20));
        broker.wait_for_queue("q", "consumer_count", 0);
    }
    broker.wait_for_queue("DLQ.q", "message_count", 1);
    broker.assert_drains("DLQ.q", 0..1);
    broker.assert_drains("q", 1..20);
}

#[test]
fn a_message_refused_every_time_counts_up_and_is_dead_lettered_with_its_origin() {
    for (setting, target) in [("", "DLQ.q"), ("dead-letter-address = 'morgue'", "morgue")] {
        let mut broker = Broker::with_settings("q", &format!("max-delivery-attempts = 3\n{setting}"));
        broker.connect().request(Frame::send("q", "poison").with("own", "kept"));
        let (mut client, _) = holding(&broker, "q", 0);
        for (count, redelivered) in [("1", "false"), ("2", "true"), ("3", "true")] {
            let message = client.message();
            message.assert_has(&[("JMSXDeliveryCount", count), ("redelivered", redelivered)]);
            client.nack(&message);
        }
        broker.wait_for_queue("q", "dead_lettered_count", 1);

        broker.kill_and_restart();
        broker.assert_drains("q", 0..0);
        let dead = broker.drain(target);
        assert_eq!(texts(&dead), ["poison"]);
        dead[0].assert_has(&[("_AMQ_ORIG_ADDRESS", "q"), ("_AMQ_ORIG_QUEUE", "q"), ("own", "kept")]);
    }
}

#[test]
fn a_nack_without_requeue_dead_letters_at_once_whatever_the_size() {
    let broker = Broker::start("");
    broker.connect().request_all(sends("q", 0..1, 100).chain(sends("q", 1..2, 2_000_000)));
    let (mut client, held) = holding(&broker, "q", 2);
    for (dead, message) in (1..).zip(&held) {
        client.request(client.answer("NACK", message).with("requeue", false));
        broker.wait_for_queue("DLQ.q", "message_count", dead);
    }
    client.assert_nothing_more_from("q");
    broker.assert_drains("DLQ.q", 0..2);
}

#[test]
fn failed_attempts_are_remembered_across_restarts() {
    let mut broker = Broker::start("");
    broker.connect().send("q", "stubborn");
    let (mut client, held) = holding(&broker, "q", 1);
    client.nack(&held[0]);
    broker.kill_and_restart();
    broker.stop_and_restart();
    broker.drain("q")[0].assert_has(&[("JMSXDeliveryCount", "2"), ("redelivered", "true")]);
}

#[test]
fn redelivery_waits_for_a_delay_that_grows() {
    let broker = Broker::with_settings("q", "redelivery-delay = 150\nredelivery-delay-multiplier = 2.0");
    broker.connect().send("q", "later");
    let (mut client, mut held) = holding(&broker, "q", 1);
    for delay in [150, 300] {
        let refused_at = Instant::now();
        client.nack(&held[0]);
        held = client.messages(1);
        // The broker's clock counts whole milliseconds.
        assert!(refused_at.elapsed() >= Duration::from_millis(delay - 1), "back after {:?}", refused_at.elapsed());
    }
}

#[test]
fn a_delayed_message_is_counted_as_scheduled_and_does_not_hold_up_the_queue() {
    let broker = Broker::with_settings("q", "redelivery-delay = '1h'");
    broker.connect().send("q", "much later");
    let (mut client, held) = holding(&broker, "q", 1);
    client.nack(&held[0]);
    client.assert_nothing_more_from("q");
    let queue = broker.queue("q");
    assert_eq!(["message_count", "scheduled_count", "delivering_count"].map(|name| queue.number(name)), [1, 1, 0]);
}

#[test]
fn a_dead_letter_queue_inherits_neither_dropping_nor_an_attempt_limit() {
    let settings = "address-full-policy = 'DROP'\nmax-size-messages = 1\nmax-delivery-attempts = 1";
    let broker = Broker::with_settings("#", settings);
    let (mut client, _) = holding(&broker, "q", 0);
    for (dead, frame) in (1..).zip(sends("q", 0..3, 100)) {
        client.request(frame);
        let message = client.message();
        client.nack(&message);
        broker.wait_for_queue("DLQ.q", "message_count", dead);
    }

    let (mut reader, held) = holding(&broker, "DLQ.q", 3);
    reader.nack(&held[0]);
    assert_eq!(numbers(&reader.messages(1)), [0]);
}

#[test]
fn a_message_stays_while_its_dead_letter_address_is_full() {
    let broker = Broker::start(
        "address-settings.q.dead-letter-address = 'morgue'
         address-settings.morgue = { address-full-policy = 'FAIL', max-size-messages = 1 }",
    );
    broker.connect().request_all([Frame::send("morgue", "earlier"), Frame::send("q", "waits")]);
    let (mut client, held) = holding(&broker, "q", 1);
    client.write(&client.answer("NACK", &held[0]).with("requeue", false));
    client.write(&Frame::send("elsewhere", "shows that the NACK was read"));
    broker.wait_for_queue("elsewhere", "message_count", 1);
    assert_eq!(["q", "morgue"].map(|queue| broker.queue(queue).number("message_count")), [1, 1]);

    let (mut reader, _) = holding(&broker, "morgue", 0);
    assert_eq!(texts(&reader.consume(2)), ["earlier", "waits"]);
    broker.wait_for_queue("q", "message_count", 0);
}
