//! Receipts, and the orderly end of a connection.

use crate::support::{Broker, Frame, VERSIONS, numbers, sends};

#[test]
fn every_kind_of_frame_gets_its_receipt_in_order() {
    let broker = Broker::start("");
    for version in VERSIONS {
        let queue = format!("/queue/v{version}");
        let mut client = broker.connect_with(version, &[]);
        client.subscribe(&queue, "client");
        client.request_all(sends(&queue, 0..2, 100));
        let held = client.messages(2);

        let mut frames = vec![client.answer("ACK", &held[0])];
        frames.extend((version != "1.0").then(|| client.answer("NACK", &held[1])));
        frames.extend([
            Frame::send("other", "durable"),
            Frame::send("other", "not durable").with("persistent", false),
            Frame::send("/topic/nobody", "unrouted"),
            Frame::transaction("BEGIN", "a"),
            Frame::send("other", "committed").with("transaction", "a"),
            Frame::transaction("COMMIT", "a"),
            Frame::transaction("BEGIN", "b"),
            Frame::transaction("ABORT", "b"),
            Frame::subscribe("/topic/t", "auto"),
            Frame::new("UNSUBSCRIBE").with("id", &queue),
            Frame::new("DISCONNECT"),
        ]);
        client.request_all(frames);
        client.expect_close();
    }
}

#[test]
fn a_receipt_id_comes_back_exactly() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    for id in ["a:b\\c\nd", "same", "same", " é "] {
        client.write(&Frame::send("q", "").with("receipt", id));
        client.expect_receipt(id);
    }
}

#[test]
fn the_receipt_of_subscribe_comes_before_the_first_message() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..10, 100));
    client.submit(Frame::subscribe("q", "auto"));
    client.expect("RECEIPT");
    assert_eq!(numbers(&client.messages(10)), Vec::from_iter(0..10));
}

#[test]
fn no_topic_message_is_missed_after_the_receipt_of_subscribe() {
    let broker = Broker::start("");
    let (mut subscriber, mut publisher) = (broker.connect(), broker.connect());
    for round in 0..200 {
        let topic = format!("/topic/t{round}");
        subscriber.subscribe(&topic, "auto");
        publisher.write(&Frame::send(&topic, round.to_string()));
        assert_eq!(subscriber.message().text(), round.to_string());
    }
}

#[test]
fn the_receipt_of_disconnect_confirms_every_earlier_send() {
    let mut broker = Broker::start("");
    let mut client = broker.connect();
    sends("q", 0..1000, 1000).for_each(|frame| client.write(&frame));
    client.disconnect();
    broker.kill_and_restart();
    broker.assert_drains("q", 0..1000);
}

#[test]
fn the_receipt_of_disconnect_arrives_behind_deliveries_in_flight() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..1000, 10_000));
    client.subscribe("q", "client");
    client.message();
    client.disconnect();
    broker.assert_drains("q", 0..1000);
}

#[test]
fn frames_received_before_the_socket_closes_are_still_processed() {
    let broker = Broker::start("");
    for (queue, farewell) in [("polite", Some(Frame::new("DISCONNECT"))), ("abrupt", None)] {
        let mut client = broker.connect();
        sends(queue, 0..200, 100).chain(farewell).for_each(|frame| client.write(&frame));
        drop(client);
        broker.wait_for_queue(queue, "message_count", 200);
        broker.assert_drains(queue, 0..200);
    }
}

#[test]
fn nothing_after_disconnect_is_processed() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..1, 100));
    client.write_raw("DISCONNECT\nreceipt:bye\n\n\0SEND\ndestination:q\nreceipt:late\n\nlate\0");
    client.expect_receipt("bye");
    client.expect_close();
    broker.assert_drains("q", 0..1);
}
