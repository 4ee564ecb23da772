//! A disk that is really full: of the broker's own messages, or of another program's file.

use std::ops::Range;
use std::thread;

use crate::support::{Broker, Frame, assert_mentions, number, numbered, numbers, sends};
use crate::volume::Volume;

const SIZE: usize = 4000;
/// Confirming each acknowledgement of this many takes far more journal than is prepared ahead.
const BACKLOG: u64 = 1500;

const PAGED: &str = "
    min-disk-free = '8MiB'
    journal.file-size = '256KiB'
    address-settings.q.max-size-bytes = '256KiB'
    address-settings.impatient.disk-full-policy = 'FAIL'";
/// The backlog is only in memory and in the journal, so a checkpoint has all of it to write.
const UNPAGED: &str = "
    min-disk-free = '8MiB'
    journal.file-size = '1MiB'
    address-settings.impatient.disk-full-policy = 'FAIL'";

fn start_with_backlog(volume: &Volume, config: &str) -> Broker {
    let broker = volume.start(config);
    broker.connect().request_all(sends("q", 0..BACKLOG, SIZE));
    broker
}

/// The costliest way to consume: each acknowledgement takes a block of the journal.
pub fn consume_one_by_one(broker: &Broker, expected: Range<u64>) {
    let mut consumer = broker.connect();
    consumer.subscribe("q", "client-individual");
    for expected in expected {
        assert_eq!(numbers(&consumer.consume(1)), [expected]);
    }
}

/// Replaces each message with a small one in the queue `out`.
fn consume_in_transactions(broker: &Broker, expected: Range<u64>) {
    let mut consumer = broker.connect();
    consumer.subscribe("q", "client-individual");
    for expected in expected {
        let message = consumer.message();
        assert_eq!(number(&message), expected);
        consumer.write(&Frame::transaction("BEGIN", "t"));
        consumer.write(&Frame::send("out", numbered(expected, 100)).with("transaction", "t"));
        consumer.write(&consumer.answer("ACK", &message).with("transaction", "t"));
        consumer.request(Frame::transaction("COMMIT", "t"));
    }
}

fn assert_refuses_the_impatient(broker: &Broker) {
    broker.connect().refused(Frame::send("impatient", "no")).assert_has(&[("error-code", "disk-full")]);
}

#[test]
fn at_min_disk_free_a_producer_waits_until_a_consumer_has_made_room() {
    // More than the volume holds.
    const COUNT: u64 = 12_000;
    let volume = Volume::new(48);
    let broker = volume.start(PAGED);
    let mut producer = broker.connect();
    let producer = thread::spawn(move || producer.request_all(sends("q", 0..COUNT, SIZE)));
    assert_mentions(&broker.wait_for_log("full, so producers"), &["is free"]);
    assert!(!producer.is_finished());

    consume_in_transactions(&broker, 0..500);
    let mut consumer = broker.connect();
    consumer.subscribe("q", "client-individual");
    assert_eq!(numbers(&consumer.consume(COUNT as usize - 500)), Vec::from_iter(500..COUNT));
    producer.join().unwrap();
    broker.wait_for_log("the disk has room again");
    broker.assert_drains("out", 0..500);
}

#[test]
fn a_producer_that_a_foreign_file_has_stopped_resumes_when_it_is_removed() {
    let volume = Volume::new(64);
    let mut broker = start_with_backlog(&volume, PAGED);
    let mut producer = broker.connect();
    volume.fill();
    let producer = thread::spawn(move || producer.request_all(sends("q", BACKLOG..3 * BACKLOG, SIZE)));
    let line = broker.wait_for_log("the disk is full");
    assert!(line.contains("min-disk-free") || line.contains("no space"), "{line}");
    assert_refuses_the_impatient(&broker);
    assert!(!producer.is_finished());

    volume.remove_filling();
    producer.join().unwrap();
    broker.wait_for_log("the disk has room again");
    broker.kill_and_restart();
    broker.assert_drains("q", 0..3 * BACKLOG);
}

#[test]
fn consumers_drain_a_disk_without_a_free_byte_each_time_that_it_fills() {
    for config in [PAGED, UNPAGED] {
        let volume = Volume::new(64);
        let broker = volume.start(config);
        for consume in [consume_one_by_one, consume_in_transactions] {
            broker.connect().request_all(sends("q", 0..BACKLOG, SIZE));
            volume.fill();
            consume(&broker, 0..BACKLOG);
            volume.remove_filling();
        }
        broker.assert_drains("out", 0..BACKLOG);
    }
}

fn starts_on_a_full_disk(end: fn(&mut Broker)) {
    for config in [PAGED, UNPAGED] {
        let volume = Volume::new(64);
        let mut broker = start_with_backlog(&volume, config);
        end(&mut broker);
        volume.fill();
        broker.start_again();
        assert_refuses_the_impatient(&broker);
        consume_one_by_one(&broker, 0..BACKLOG);
        broker.stop_and_restart();
        assert_eq!(broker.queue("q").number("message_count"), 0);
    }
}

#[test]
fn a_killed_broker_starts_on_a_full_disk_and_can_be_drained() {
    starts_on_a_full_disk(Broker::kill);
}

#[test]
fn a_stopped_broker_starts_on_a_full_disk_and_can_be_drained() {
    starts_on_a_full_disk(Broker::stop);
}

#[test]
fn sigterm_stops_cleanly_on_a_full_disk_and_loses_nothing() {
    for config in [PAGED, UNPAGED] {
        let volume = Volume::new(64);
        let mut broker = start_with_backlog(&volume, config);
        // The second time, whatever the broker had set aside is gone too.
        for _ in 0..2 {
            volume.fill();
            broker.stop_and_restart();
        }
        volume.remove_filling();
        broker.assert_drains("q", 0..BACKLOG);
    }
}
