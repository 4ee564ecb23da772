//! Idempotent producers over AMQP, where a refusal leaves the connection open.

use spillway_message::value::Value;

use crate::support::amqp::*;
use crate::support::{Broker, numbered, numbers, sequenced, three_ways};

fn message(epoch: i64, sequence: u64, size: usize) -> Vec<u8> {
    let numbering = [
        ("producer_id", Value::String("p")),
        ("colour", Value::String("red")),
        ("producer_epoch", Value::Signed(epoch)),
        ("producer_sequence", Value::Unsigned(sequence)),
    ];
    let header = encode(&MessageHeader { durable: true, ..MessageHeader::default() });
    [header, application_properties(&numbering), data(&numbered(sequence, size))].concat()
}

fn producer(broker: &Broker) -> Peer {
    let mut peer = broker.peer();
    peer.sender(0, &target("q"));
    peer
}

#[track_caller]
fn assert_refused(state: State, code: &str, expected: Value) {
    let info = rejection(state).info;
    assert_eq!([info.get("error-code"), info.get("expected-sequence")], [Value::String(code), expected]);
    assert_eq!(info.get("retriable"), Value::Bool(code == "address-full"));
}

#[test]
fn resends_are_accepted_and_gaps_new_bodies_and_stale_epochs_rejected() {
    for size in [100, 2_500_000] {
        three_ways("", |broker| {
            assert_eq!(producer(broker).send(0, None, &message(1, 0, size)), ACCEPTED);
            broker.interlude();
            let (mut peer, mut other) = (producer(broker), message(1, 0, size));
            *other.last_mut().unwrap() ^= 1;
            assert_refused(peer.send(0, None, &other), "out-of-sequence", Value::Signed(1));
            assert_refused(peer.send(0, None, &message(1, 2, size)), "out-of-sequence", Value::Signed(1));
            assert_refused(peer.send(0, None, &message(0, 1, size)), "fenced", Value::Null);
            (0..2).for_each(|sequence| assert_eq!(peer.send(0, None, &message(1, sequence, size)), ACCEPTED));
            broker.assert_drains("q", 0..2);
        });
    }
}

#[test]
fn a_resend_may_come_over_the_other_protocol() {
    let broker = Broker::start("");
    let mut peer = producer(&broker);
    for (sequence, size) in (0..).zip([100, 1000, 2_500_000]) {
        broker.send_all(sequenced("q", sequence..sequence + 1, size));
        assert_eq!(peer.send(0, None, &message(0, sequence, size)), ACCEPTED);
    }
    broker.assert_drains("q", 0..3);
}

#[test]
fn a_consumer_can_forward_a_message_without_numbering_its_own_send() {
    let broker = Broker::start("");
    let mut peer = producer(&broker);
    for (sequence, size) in (0..).zip([100, 100, 2_500_000]) {
        assert_eq!(peer.send(0, None, &message(0, sequence, size)), ACCEPTED);
    }
    let (mut consumer, mut forwarder) = (broker.peer(), broker.peer());
    consumer.receiver(0, source("q"), 3);
    forwarder.sender(0, &target("onward"));
    consumer.receive();
    (1..3).for_each(|_| assert_eq!(forwarder.send(0, None, &consumer.receive().1), ACCEPTED));
    let forwarded = broker.drain("onward");
    assert_eq!(numbers(&forwarded), [1, 2]);
    assert!(forwarded.iter().all(|frame| frame.header("colour") == "red" && frame.get("producer_id").is_none()));
}

#[test]
fn nothing_overtakes_a_send_that_a_full_address_rejected() {
    let broker = Broker::with_settings("q", "address-full-policy = 'FAIL'\nmax-size-messages = 1");
    let mut peer = producer(&broker);
    assert_eq!(peer.send(0, None, &message(0, 0, 100)), ACCEPTED);
    assert_refused(peer.send(0, None, &message(0, 1, 100)), "address-full", Value::Null);
    broker.assert_drains("q", 0..1);
    assert_refused(peer.send(0, None, &message(0, 2, 100)), "out-of-sequence", Value::Signed(1));
    assert_eq!(peer.send(0, None, &message(0, 1, 100)), ACCEPTED);
    broker.assert_drains("q", 1..2);
}

#[test]
fn a_transaction_that_is_rolled_back_or_has_a_gap_uses_no_number() {
    let broker = Broker::start("");
    let mut peer = producer(&broker);
    peer.sender(1, &coordinator());
    for (sequences, fail, next) in [([0, 1], true, 0), ([0, 2], false, 0), ([0, 1], false, 2), ([1, 2], false, 3)] {
        let State::Declared(Declared { txn_id }) = peer.send(1, None, &control(&Declare::default())) else { panic!() };
        sequences.iter().for_each(|&number| _ = peer.send(0, Some(within(txn_id, None)), &message(0, number, 100)));
        let outcome = peer.send(1, None, &control(&Discharge { txn_id, fail: Some(fail) }));
        assert_eq!((outcome == ACCEPTED, broker.next_sequence("q", "p")), (fail || next > 0, next));
    }
    broker.assert_drains("q", 0..3);
}
