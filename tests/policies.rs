//! BLOCK, DROP and FAIL, at each kind of limit.

use std::ops::RangeInclusive;
use std::thread;
use std::time::Duration;

use crate::support::{Broker, Frame, assert_mentions, numbered, numbers, sends, wait_until};

const SIZE: usize = 10_000;

/// Each limit, and how many messages of `SIZE` it admits. The range leaves room for a message's encoding.
const LIMITS: [(&str, &str, RangeInclusive<u64>); 2] =
    [("max-size-bytes", "'1MiB'", 102..=105), ("max-size-messages", "50", 50..=50)];

fn start(policy: &str, key: &str, limit: &str) -> Broker {
    Broker::with_settings("full", &format!("address-full-policy = '{policy}'\n{key} = {limit}"))
}

#[test]
fn block_stalls_its_producers_and_nobody_else_and_then_resumes() {
    for (key, limit, admitted) in LIMITS {
        let broker = start("BLOCK", key, limit);
        let held = || broker.queue("full").number("message_count");
        let mut producer = broker.connect();
        let producer = thread::spawn(move || producer.request_all(sends("full", 0..1000, SIZE)));
        broker.wait_for_address("full", "blocked", true);
        wait_until("the address to fill", || held() >= *admitted.start());
        assert_mentions(&broker.wait_for_log("started blocking"), &["\"full\"", key]);

        broker.connect().request_all(sends("other", 0..500, SIZE));
        broker.assert_drains("other", 0..500);
        assert!(admitted.contains(&held()) && !producer.is_finished(), "{key} let in {}", held());

        let mut consumer = broker.connect();
        consumer.subscribe("full", "client-individual");
        assert_eq!(numbers(&consumer.consume(1000)), Vec::from_iter(0..1000));
        producer.join().unwrap();
        broker.wait_for_address("full", "blocked", false);
        broker.wait_for_log("stopped blocking");
        let address = broker.address("full");
        assert_eq!(["dropped_count", "rejected_count", "size_bytes"].map(|name| address.number(name)), [0; 3]);
    }
}

#[test]
fn a_block_address_that_was_full_is_still_full_after_a_restart() {
    for (key, limit, admitted) in LIMITS {
        let mut broker = start("BLOCK", key, limit);
        let mut producer = broker.connect();
        let mut sent = 0;
        while sent == 0 || broker.address("full").field("blocked") == false {
            producer.send("full", numbered(sent, SIZE));
            sent += 1;
        }
        assert!(admitted.contains(&sent), "{key} let in {sent}");

        // A clean stop leaves the messages in a checkpoint or in pages, where they must count all the same.
        for restart in [Broker::kill_and_restart, Broker::stop_and_restart] {
            restart(&mut broker);
            assert_eq!(broker.address("full").field("blocked"), true);
        }
        let mut producer = broker.connect();
        let receipt = producer.submit(Frame::send("full", numbered(sent, SIZE)));
        producer.assert_silent_for(Duration::from_millis(100));
        assert_eq!(broker.queue("full").number("message_count"), sent);

        let mut consumer = broker.connect();
        consumer.subscribe("full", "client");
        assert_eq!(numbers(&consumer.consume(sent as usize + 1)), Vec::from_iter(0..=sent));
        producer.expect_receipt(&receipt);
    }
}

#[test]
fn a_blocked_producer_that_is_also_the_only_consumer_frees_itself() {
    let broker = start("BLOCK", "max-size-messages", "5");
    let mut client = broker.connect();
    client.subscribe("full", "client-individual");
    sends("full", 0..100, 100).for_each(|frame| client.write(&frame));
    assert_eq!(numbers(&client.consume(100)), Vec::from_iter(0..100));
}

#[test]
fn disconnect_waits_behind_blocked_sends() {
    let broker = start("BLOCK", "max-size-messages", "1");
    let mut producer = broker.connect();
    sends("full", 0..3, 100).for_each(|frame| producer.write(&frame));
    let farewell = producer.submit(Frame::new("DISCONNECT"));
    broker.wait_for_address("full", "blocked", true);
    producer.assert_silent_for(Duration::from_millis(100));

    let mut consumer = broker.connect();
    consumer.subscribe("full", "auto");
    assert_eq!(numbers(&consumer.messages(3)), [0, 1, 2]);
    producer.expect_receipt(&farewell);
}

#[test]
fn drop_confirms_everything_keeps_the_oldest_and_counts_the_rest() {
    for (key, limit, admitted) in LIMITS {
        let broker = start("DROP", key, limit);
        let mut producer = broker.connect();
        producer.request_all(sends("full", 0..500, SIZE).chain(sends("full", 500..501, 1_000_000)));
        let kept = broker.queue("full").number("message_count");
        assert!(admitted.contains(&kept), "{key} let in {kept}");
        assert_eq!(broker.address("full").number("dropped_count"), 501 - kept);
        assert_mentions(&broker.wait_for_log("started dropping"), &["\"full\"", key]);

        broker.assert_drains("full", 0..kept);
        broker.wait_for_log("stopped dropping");
    }
}

#[test]
fn fail_refuses_the_first_message_over_the_limit_and_counts_each_refusal() {
    for (key, limit, admitted) in LIMITS {
        let broker = start("FAIL", key, limit);
        let mut producer = broker.connect();
        let receipts = Vec::from_iter(sends("full", 0..120, SIZE).map(|frame| producer.submit(frame)));
        let mut confirmed = 0;
        let error = loop {
            let reply = producer.read();
            reply.assert_has(&[("receipt-id", &receipts[confirmed as usize])]);
            if reply.command != "RECEIPT" {
                break reply;
            }
            confirmed += 1;
        };
        producer.expect_close();
        error.assert_has(&[("error-code", "address-full"), ("retriable", "true")]);
        assert_mentions(error.header("message"), &["full", key]);
        assert!(admitted.contains(&confirmed), "{key} let in {confirmed}");

        // What followed the first refusal was never processed, so it is not counted.
        for size in [100, SIZE, 1_000_000] {
            broker.connect().refused(Frame::send("full", numbered(0, size)));
        }
        assert_eq!(broker.address("full").number("rejected_count"), 4);
        assert_mentions(&broker.wait_for_log("started refusing"), &["\"full\"", key]);
        broker.assert_drains("full", 0..confirmed);
    }
}

#[test]
fn a_message_larger_than_the_limit_is_admitted_while_the_address_is_below_it() {
    let broker = start("FAIL", "max-size-bytes", "'1MiB'");
    broker.connect().request_all(sends("full", 0..1, 3_000_000));
    broker.connect().refused(Frame::send("full", "no room"));
    broker.assert_drains("full", 0..1);
}

#[test]
fn below_min_disk_free_producers_wait_or_fail_and_consumers_go_on() {
    let mut broker = Broker::start("");
    broker.connect().request_all(sends("waits", 0..3, 100));
    broker.folder.write_config("min-disk-free = '1000T'\naddress-settings.fails.disk-full-policy = 'FAIL'");
    broker.stop_and_restart();
    wait_until("the disk to count as full", || broker.get("/broker").field("disk/full") == true);

    broker.connect().refused(Frame::send("fails", "no room")).assert_has(&[("error-code", "disk-full")]);
    let [mut producer, mut consumer] = [broker.connect(), broker.connect()];
    producer.submit(Frame::send("waits", "no room"));
    consumer.subscribe("waits", "client");
    assert_eq!(numbers(&consumer.consume(3)), [0, 1, 2]);
    producer.assert_silent_for(Duration::from_millis(100));
    assert_eq!(broker.http("GET", "/readyz", &[], "").status, 200);
}
