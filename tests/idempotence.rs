//! Idempotent producers, over STOMP.

use std::ops::Range;

use serde_json::Value;

use crate::support::{Broker, Client, Folder, Frame, numbers, sends, sequenced, three_ways, transacted, wait_until};

fn one(sequence: u64) -> Frame {
    sequenced("q", sequence..sequence + 1, 100).next().unwrap()
}

fn from(producer: &str, destination: &str, sequence: u64) -> Frame {
    Frame::send(destination, "").with("producer-id", producer).with("producer-sequence", sequence)
}

fn in_epoch(epoch: u64, numbers: Range<u64>) -> impl Iterator<Item = Frame> {
    sequenced("q", numbers, 100).map(move |frame| frame.with("producer-epoch", epoch))
}

fn commit() -> Frame {
    Frame::transaction("COMMIT", "t")
}

/// Pipelines the sends, and tells for each whether its receipt calls it a duplicate.
fn duplicates(client: &mut Client, frames: impl IntoIterator<Item = Frame>) -> Vec<bool> {
    let receipts = Vec::from_iter(frames.into_iter().map(|frame| client.submit(frame)));
    let answer = |id: &String| {
        let receipt = client.expect("RECEIPT");
        receipt.assert_has(&[("receipt-id", id)]);
        receipt.get("duplicate") == Some("true")
    };
    receipts.iter().map(answer).collect()
}

#[track_caller]
fn assert_out_of_sequence(error: Frame, expected: u64) {
    let expected = expected.to_string();
    error.assert_has(&[("error-code", "out-of-sequence"), ("retriable", "false"), ("expected-sequence", &expected)]);
}

#[test]
fn a_resend_is_confirmed_as_a_duplicate_and_not_stored_even_after_the_first_was_consumed() {
    three_ways("", |broker| {
        assert_eq!(duplicates(&mut broker.connect(), [0, 1, 1, 0, 2].map(one)), [false, false, true, true, false]);
        assert_eq!(broker.address("q").number("duplicate_count"), 2);
        let stored = broker.drain("q");
        assert_eq!((numbers(&stored), stored[0].get("producer-sequence")), (vec![0, 1, 2], None));
        broker.send_all([one(3)]);
        broker.interlude();
        assert_eq!(duplicates(&mut broker.connect(), [0, 3, 4].map(one)), [true, true, false]);
        broker.assert_drains("q", 3..5);
    });
}

#[test]
fn a_gap_and_an_old_number_on_a_new_body_are_refused_with_the_expected_number() {
    three_ways("", |broker| {
        assert_out_of_sequence(broker.connect().refused(one(1)), 0);
        broker.send_all(sequenced("q", 0..3, 100));
        broker.interlude();
        assert_out_of_sequence(broker.connect().refused(one(4)), 3);
        assert_out_of_sequence(broker.connect().refused(from("p", "q", 0)), 3);
        broker.send_all([one(3)]);
        broker.assert_drains("q", 0..4);
    });
}

#[test]
fn a_higher_epoch_starts_at_0_and_a_lower_one_is_fenced() {
    three_ways("", |broker| {
        broker.send_all(sequenced("q", 0..2, 100));
        assert_out_of_sequence(broker.connect().refused(one(2).with("producer-epoch", 5)), 0);
        broker.send_all([one(2)].into_iter().chain(in_epoch(5, 0..2)));
        broker.interlude();
        for stale in [one(3), one(0), one(0).with("producer-epoch", 4)] {
            broker.connect().refused(stale).assert_has(&[("error-code", "fenced"), ("retriable", "false")]);
        }
        broker.send_all(in_epoch(5, 0..3));
        assert_eq!(numbers(&broker.drain("q")), [0, 1, 2, 0, 1, 2]);
    });
}

#[test]
fn the_last_4096_sends_can_be_resent() {
    three_ways("", |broker| {
        broker.send_all(sequenced("q", 0..4200, 100));
        broker.interlude();
        assert_out_of_sequence(broker.connect().refused(one(103)), 4200);
        broker.send_all(sequenced("q", 104..4201, 100));
        assert_eq!(broker.queue("q").number("message_count"), 4201);
    });
}

#[test]
fn numbers_are_per_producer_and_address_and_can_be_looked_up() {
    three_ways("", |broker| {
        let underscored = Frame::send("q", "").with("producer_id", "a/b").with("producer_epoch", 7);
        broker.send_all([one(0), from("p", "/topic/t", 0), one(1), underscored.with("producer_sequence", 0)]);
        broker.interlude();
        let found = broker.get("/addresses/q/producers/a%2Fb");
        assert_eq!(["epoch", "last_sequence", "next_sequence"].map(|name| found.number(name)), [7, 0, 1]);
        assert_eq!([broker.next_sequence("q", "p"), broker.next_sequence("t", "p")], [2, 1]);
        assert_eq!(broker.api("GET", "/addresses/q/producers/b", Value::Null).status, 404);
        assert_eq!(broker.get("/addresses/q/producers?limit=1").field("next"), "a/b");
        let rest = broker.get("/addresses/q/producers?after=a%2Fb");
        assert_eq!((rest.field("items/0/producer_id"), rest.field("next")), ("p".into(), Value::Null));
    });
}

#[test]
fn bad_numbering_is_refused() {
    let broker = Broker::start("");
    let send = || Frame::send("q", "");
    for frame in [
        send().with("producer-sequence", 0),
        from(&"p".repeat(257), "q", 0),
        from("p", "q", u64::MAX),
        send().with("producer-id", "p").with("producer-sequence", -1),
        from("p", "q", 0).with("producer-epoch", "first"),
    ] {
        broker.connect().refused(frame).assert_has(&[("error-code", "invalid")]);
    }
}

#[test]
fn a_large_body_is_told_from_another_by_its_last_byte() {
    three_ways("", |broker| {
        broker.send_all(sequenced("q", 0..1, 2_500_000));
        broker.interlude();
        assert_eq!(duplicates(&mut broker.connect(), sequenced("q", 0..2, 2_500_000)), [true, false]);
        let mut other = sequenced("q", 1..2, 2_500_000).next().unwrap();
        *other.body.last_mut().unwrap() ^= 1;
        assert_out_of_sequence(broker.connect().refused(other), 2);
        broker.assert_drains("q", 0..2);
    });
}

#[test]
fn only_a_commit_uses_up_numbers_and_a_repeated_one_stores_nothing_twice() {
    // The larger transactions are staged.
    for size in [100, 60_000] {
        three_ways("", |broker| {
            broker.send_all(transacted(sequenced("q", 0..30, size)).chain([Frame::transaction("ABORT", "t")]));
            broker.send_all(transacted(sequenced("q", 0..30, size)));
            assert_eq!(broker.next_sequence("q", "p"), 0);
            let with_resend = sequenced("q", 0..30, size).chain(sequenced("q", 5..6, size));
            broker.send_all(transacted(with_resend).chain([commit()]));
            broker.interlude();
            broker.send_all(transacted(sequenced("q", 0..35, size)).chain([commit()]));
            broker.send_all(sequenced("q", 33..36, size));
            broker.assert_drains("q", 0..36);
        });
    }
}

#[test]
fn a_commit_is_refused_if_its_numbers_or_its_epoch_were_taken_meanwhile() {
    let broker = Broker::start("");
    let [mut slow, mut moving_on, mut stale] = [(); 3].map(|()| broker.connect());
    slow.request_all(transacted([one(0), one(1)]));
    moving_on.request_all(transacted([one(0)].into_iter().chain(in_epoch(1, 0..1))));
    broker.send_all([one(0)]);
    assert_out_of_sequence(slow.refused(commit()), 1);
    assert_out_of_sequence(moving_on.refused(commit()), 1);
    stale.request_all(transacted([one(1)]));
    broker.send_all(in_epoch(1, 0..1));
    stale.refused(commit()).assert_has(&[("error-code", "fenced")]);
    assert_eq!(numbers(&broker.drain("q")), [0, 0]);
}

#[test]
fn the_numbers_of_a_transaction_outlast_the_automatic_deletion_of_its_queue() {
    let broker = Broker::with_settings("q", "auto-delete-queues = true");
    let mut producer = broker.connect();
    producer.request_all(transacted([one(0)]));
    broker.subscriber("q", &[]).disconnect();
    wait_until("the queue to go", || broker.names("/queues").is_empty());
    producer.request_all([commit(), one(0), one(1)]);
    assert_eq!(broker.queue("q").number("message_count"), 2);
}

#[test]
fn a_send_or_commit_that_a_full_address_refuses_uses_no_number_and_a_resend_still_passes() {
    three_ways("address-settings.q = { address-full-policy = 'FAIL', max-size-bytes = 200 }", |broker| {
        broker.send_all(sequenced("q", 0..2, 100));
        broker.connect().refused(one(2)).assert_has(&[("error-code", "address-full"), ("retriable", "true")]);
        let mut client = broker.connect();
        client.request_all([one(1)].into_iter().chain(transacted([one(2)])));
        client.refused(commit()).assert_has(&[("error-code", "address-full")]);
        broker.assert_drains("q", 0..2);
        broker.interlude();
        broker.send_all([one(2)]);
        broker.assert_drains("q", 2..3);
    });
}

#[test]
fn a_dropped_send_uses_its_number() {
    let mut broker = Broker::with_settings("q", "address-full-policy = 'DROP'\nmax-size-messages = 2");
    broker.send_all(sequenced("q", 0..4, 100));
    broker.kill_and_restart();
    broker.assert_drains("q", 0..2);
    broker.send_all(sequenced("q", 2..5, 100));
    broker.assert_drains("q", 4..5);
}

#[test]
fn sends_that_are_blocked_on_two_connections_are_stored_once() {
    let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 2");
    let mut clients = [broker.connect(), broker.connect()];
    let receipts = clients.each_mut().map(|client| Vec::from_iter((0..20).map(|number| client.submit(one(number)))));
    broker.wait_for_address("q", "blocked", true);
    assert_eq!(broker.next_sequence("q", "p"), 2);
    assert_eq!(numbers(&broker.subscriber("q", &[]).consume(20)), Vec::from_iter(0..20));
    for (client, receipts) in clients.iter_mut().zip(receipts) {
        receipts.iter().for_each(|id| client.expect_receipt(id));
    }
    assert_eq!(broker.queue("q").number("added_count"), 20);
}

#[test]
fn the_table_of_producers_is_bounded_also_against_transactions() {
    let mut broker = Broker::start("limits.producers = 2");
    broker.send_all([from("a", "q", 0)]);
    let mut open = broker.connect();
    open.request_all(transacted([from("a", "q", 1), from("b", "q", 0)]));
    broker.connect().refused(from("c", "q", 0)).assert_has(&[("error-code", "limit-exceeded")]);
    open.request(Frame::transaction("ABORT", "t"));
    broker.send_all([from("c", "other", 0)]);
    broker.kill_and_restart();
    broker.connect().refused(from("b", "q", 0)).assert_has(&[("error-code", "limit-exceeded")]);
    broker.send_all([from("a", "q", 1)].into_iter().chain(sends("q", 0..1, 100)));
    broker.api("DELETE", "/addresses/other", Value::Null).ok();
    broker.send_all([from("b", "q", 0)]);
}

#[test]
fn a_producer_gets_time_to_come_back_after_the_broker_was_down_past_its_expiry() {
    let mut broker = Broker::start("");
    broker.send_all([one(0)]);
    broker.kill();
    let export = broker.folder.data("export").success();
    let folder = Folder::new("");
    folder.data_with_input("import", &export.replace("\"used_at\":1", "\"used_at\":")).success();
    assert_eq!(duplicates(&mut folder.start().connect(), [one(0)]), [true]);
}

#[test]
fn an_idle_producer_is_forgotten_for_good_and_makes_room() {
    let mut broker = Broker::start("limits = { producers = 1, producer-expiry = 300 }");
    broker.send_all([one(0)]);
    wait_until("it is forgotten", || broker.next_sequence("q", "p") == 0);
    assert_out_of_sequence(broker.connect().refused(one(1)), 0);
    broker.send_all([from("other", "q", 0)]);
    broker.folder.write_config("");
    broker.kill_and_restart();
    assert_eq!(broker.next_sequence("q", "p"), 0);
}
