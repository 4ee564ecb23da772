//! Transactions over sends and acknowledgements.

use crate::support::{Broker, Client, Frame, VERSIONS, numbered, numbers, sends, texts};

fn begin(client: &mut Client, id: &str, frames: impl IntoIterator<Item = Frame>) {
    client.request(Frame::transaction("BEGIN", id));
    client.request_all(frames.into_iter().map(|frame| frame.with("transaction", id)));
}

#[test]
fn sends_take_their_place_in_the_queue_at_commit_and_aborted_ones_never() {
    let broker = Broker::start("");
    for version in VERSIONS {
        let mut client = broker.connect_with(version, &[]);
        begin(&mut client, "a", [Frame::send("q", "a1"), Frame::send("q", "a2")]);
        begin(&mut client, "b", [Frame::send("q", "b")]);
        begin(&mut client, "c", [Frame::send("q", "c")]);
        client.send("q", "plain");
        assert_eq!(broker.queue("q").number("message_count"), 1);

        client.request(Frame::transaction("COMMIT", "c"));
        client.request(Frame::transaction("ABORT", "b"));
        client.request(Frame::transaction("COMMIT", "a"));
        let messages = broker.drain("q");
        assert_eq!(texts(&messages), ["plain", "c", "a1", "a2"]);
        assert_eq!(messages[1].get("transaction"), None);
    }
}

#[test]
fn an_id_belongs_to_its_connection_and_may_be_used_again() {
    let broker = Broker::start("");
    let [mut first, mut second] = [broker.connect(), broker.connect()];
    begin(&mut first, "t", [Frame::send("q", "aborted")]);
    begin(&mut second, "t", [Frame::send("q", "second")]);
    first.request(Frame::transaction("ABORT", "t"));
    second.request(Frame::transaction("COMMIT", "t"));
    for frames in [vec![], vec![Frame::send("q", "again")]] {
        begin(&mut first, "t", frames);
        first.request(Frame::transaction("COMMIT", "t"));
    }
    assert_eq!(texts(&broker.drain("q")), ["second", "again"]);
}

#[test]
fn an_ack_and_a_send_take_effect_together_or_not_at_all() {
    for ending in ["COMMIT", "ABORT", "DISCONNECT", "dropped socket", "kill"] {
        let mut broker = Broker::start("");
        let mut client = broker.connect();
        client.request_all([Frame::send("in", "order"), Frame::send("out", "earlier")]);
        client.subscribe("in", "client-individual");
        let order = client.message();
        let ack = client.answer("ACK", &order);
        begin(&mut client, "t", [ack, Frame::send("out", "invoice")]);
        assert_eq!(broker.queue("in").number("message_count"), 1);

        match ending {
            "COMMIT" | "ABORT" => client.request(Frame::transaction(ending, "t")),
            "DISCONNECT" => client.disconnect(),
            "dropped socket" => drop(client),
            _ => {}
        }
        match ending {
            "DISCONNECT" | "dropped socket" => broker.wait_for_queue("in", "delivering_count", 0),
            _ => broker.kill_and_restart(),
        }
        let (input, output) = (broker.drain("in"), broker.drain("out"));
        let expected =
            if ending == "COMMIT" { (vec![], vec!["earlier", "invoice"]) } else { (vec!["order"], vec!["earlier"]) };
        assert_eq!((texts(&input), texts(&output)), expected, "after {ending}");
    }
}

#[test]
fn an_aborted_ack_leaves_the_message_with_its_consumer() {
    let broker = Broker::start("");
    for (version, mode) in [("1.0", "client"), ("1.1", "client-individual"), ("1.2", "client")] {
        let mut client = broker.connect_with(version, &[]);
        client.request_all(sends("q", 0..2, 100));
        client.subscribe("q", mode);
        let messages = client.messages(2);
        let acks = Vec::from_iter(messages.iter().map(|message| client.answer("ACK", message)));
        begin(&mut client, "t", acks.clone());
        client.request(Frame::transaction("ABORT", "t"));
        assert_eq!(broker.queue("q").number("delivering_count"), 2);

        client.request_all(acks);
        assert_eq!(broker.queue("q").number("message_count"), 0);
        client.assert_nothing_more_from("q");
        client.disconnect();
        broker.drain("q");
    }
}

#[test]
fn a_nack_in_a_transaction_waits_for_the_commit() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.subscribe("q", "client-individual");
    client.send("q", "refused");
    let message = client.message();
    let nack = client.answer("NACK", &message);
    begin(&mut client, "t", [nack]);
    client.assert_nothing_more_from("q");

    client.request(Frame::transaction("COMMIT", "t"));
    client.message().assert_has(&[("offset", message.header("offset")), ("JMSXDeliveryCount", "2")]);
}

#[test]
fn a_transaction_of_20_mb_outgrows_memory_and_outlasts_a_compaction() {
    let mut broker = Broker::start("global-max-size = '4MiB'\njournal.file-size = '1MiB'");
    let mut client = broker.connect();
    let large = Frame::send("a", numbered(1000, 3_000_000));
    begin(&mut client, "kept", sends("a", 0..1000, 10_000).chain([large]).chain(sends("b", 0..700, 10_000)));
    begin(&mut client, "aborted", sends("a", 5000..5300, 10_000));
    begin(&mut client, "left open", sends("b", 6000..6300, 10_000));
    broker.compact();

    client.request(Frame::transaction("ABORT", "aborted"));
    client.request(Frame::transaction("COMMIT", "kept"));
    broker.kill_and_restart();
    broker.assert_drains("a", 0..1001);
    broker.assert_drains("b", 0..700);
}

#[test]
fn a_commit_to_a_full_address_is_refused_whole_under_fail_and_drop() {
    for policy in ["FAIL", "DROP"] {
        let broker = Broker::with_settings("full", &format!("address-full-policy = '{policy}'\nmax-size-messages = 2"));
        let mut client = broker.connect();
        client.request_all(sends("full", 0..2, 100).chain(sends("roomy", 0..1, 100)));
        begin(&mut client, "t", sends("roomy", 1..2, 100).chain(sends("full", 2..3, 100)));
        client.refused(Frame::transaction("COMMIT", "t")).assert_has(&[("error-code", "address-full")]);
        broker.assert_drains("roomy", 0..1);
        broker.assert_drains("full", 0..2);
    }
}

#[test]
fn a_commit_to_a_blocked_address_waits_and_is_then_admitted_whole() {
    let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 2");
    let [mut producer, mut consumer] = [broker.connect(), broker.connect()];
    producer.request_all(sends("q", 0..2, 100));
    begin(&mut producer, "t", sends("q", 2..10, 100));
    let commit = producer.submit(Frame::transaction("COMMIT", "t"));
    consumer.subscribe("q", "client-individual");
    let first = consumer.message();
    assert_eq!(broker.queue("q").number("message_count"), 2);

    consumer.ack(&first);
    producer.expect_receipt(&commit);
    assert_eq!(numbers(&consumer.messages(9)), Vec::from_iter(1..10));
}

#[test]
fn a_transactions_own_acks_make_room_for_its_sends() {
    let broker = Broker::with_settings("q", "address-full-policy = 'FAIL'\nmax-size-messages = 1");
    let mut client = broker.connect();
    client.send("q", "old");
    client.subscribe("q", "client");
    let old = client.message();
    let ack = client.answer("ACK", &old);
    begin(&mut client, "t", [Frame::send("q", "new"), ack]);
    client.request(Frame::transaction("COMMIT", "t"));
    assert_eq!(client.message().text(), "new");
}
