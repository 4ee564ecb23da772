//! Damage to confirmed data is reported with its file and a remedy, and is never delivered or skipped.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{Broker, Frame, assert_mentions, number, numbered, run, sends};

#[derive(Clone, Copy, Debug)]
enum Harm {
    FlippedBit,
    Truncation,
    Loss,
}

const HARMS: [Harm; 3] = [Harm::FlippedBit, Harm::Truncation, Harm::Loss];

/// Harms the file in `folder` that holds the body of a numbered message, at that body. Returns the file's name.
fn harm(broker: &Broker, folder: &str, number: u64, size: usize, harm: Harm) -> String {
    let body = &numbered(number, size)[..31];
    let find = |path: PathBuf| {
        let bytes = fs::read(&path).ok()?;
        let at = bytes.windows(body.len()).position(|window| window == body)?;
        Some((path, bytes, at))
    };
    let mut files = fs::read_dir(broker.folder.path(folder)).unwrap().map(|entry| entry.unwrap().path());
    let (path, mut bytes, at) = files.find_map(find).expect("no file holds the message");
    bytes[at] ^= 1;
    match harm {
        Harm::FlippedBit => fs::write(&path, bytes),
        Harm::Truncation => fs::write(&path, &bytes[..at]),
        Harm::Loss => fs::remove_file(&path),
    }
    .unwrap();
    name_of(&path)
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}

#[track_caller]
fn assert_reports(text: &str, file: &str) {
    assert_mentions(text, &[file, "backup", "spillway data repair"]);
}

#[track_caller]
fn assert_refuses_to_start(broker: &Broker, file: &str) {
    // Twice, since a refusal must not tidy the evidence away.
    for _ in 0..2 {
        assert_reports(&run(&mut broker.folder.serve(), "").failure(), file);
    }
}

#[test]
fn a_damaged_journal_file_refuses_the_start() {
    for (how, victim) in HARMS.into_iter().flat_map(|how| [0, 50, 98].map(|victim| (how, victim))) {
        let mut broker = Broker::start("journal = { file-size = '128KiB', compact-min-files = 0 }");
        let mut producer = broker.connect();
        sends("q", 0..100, 100).for_each(|frame| producer.request(frame));
        broker.kill();
        assert_refuses_to_start(&broker, &harm(&broker, "data/journal", victim, 100, how));
    }
}

#[test]
fn a_damaged_checkpoint_refuses_the_start() {
    for how in HARMS {
        let mut broker = Broker::start("journal.file-size = '64KiB'");
        let mut producer = broker.connect();
        // Enough syncs to leave the first journal file behind, and few enough bytes to go into the checkpoint.
        sends("q", 0..80, 100).for_each(|frame| producer.request(frame));
        broker.compact();
        sends("q", 80..100, 100).for_each(|frame| producer.request(frame));
        broker.stop();
        assert_refuses_to_start(&broker, &harm(&broker, "data", 50, 100, how));
    }
}

#[test]
fn a_journal_folder_that_is_missing_refuses_the_start() {
    let mut broker = Broker::start("");
    broker.connect().send("q", "kept");
    broker.stop();
    fs::remove_dir_all(broker.folder.path("data/journal")).unwrap();
    assert_refuses_to_start(&broker, ".log");
}

#[test]
fn a_damaged_page_stops_its_own_address_at_the_damage_and_no_other() {
    for how in HARMS {
        let mut broker = Broker::with_settings("#", "max-size-bytes = '64KiB'\npage-size-bytes = '256KiB'");
        broker.connect().request_all(sends("hurt", 0..1000, 2000).chain(sends("sound", 0..1000, 1000)));
        broker.stop();
        let file = harm(&broker, "data/paging", 500, 2000, how);
        broker.start_again();

        let mut consumer = broker.connect();
        consumer.write(&Frame::subscribe("hurt", "client-individual").with("prefetch-count", 1000));
        let mut next = 0;
        let error = loop {
            match consumer.read() {
                message if message.command == "MESSAGE" => assert_eq!(number(&message), next),
                error => break error,
            }
            next += 1;
        };
        assert!(next <= 500, "{how:?}: {next} were delivered");
        error.assert_has(&[("error-code", "damaged")]);
        assert_reports(error.header("message"), &file);
        assert_reports(&broker.wait_for_log(&file), &file);
        assert_reports(broker.address("hurt").field("damage").as_str().unwrap(), &file);
        broker.assert_drains("sound", 0..1000);

        broker.stop_and_restart();
        assert_eq!(broker.queue("hurt").number("message_count"), 1000);
    }
}

#[test]
fn a_large_body_with_a_damaged_page_is_neither_delivered_nor_given_up() {
    const SIZE: usize = 2_000_000;
    for how in HARMS {
        let mut broker = Broker::with_settings("#", "page-size-bytes = '256KiB'\nmax-delivery-attempts = 2");
        broker.connect().request_all(sends("hurt", 0..1, SIZE).chain(sends("sound", 0..100, 1000)));
        broker.stop();
        let file = harm(&broker, "data/paging", 0, SIZE, how);
        broker.start_again();

        // Each attempt finds it still there, even one that would acknowledge on delivery.
        for ack in ["client", "client", "client", "auto", "client"] {
            let mut consumer = broker.connect();
            consumer.write(&Frame::subscribe("hurt", ack));
            match consumer.try_read() {
                Ok(error) => assert_reports(error.header("message"), &file),
                Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof, "{how:?}, {ack}"),
            }
            broker.wait_for_queue("hurt", "consumer_count", 0);
            assert_eq!(broker.queue("hurt").number("message_count"), 1, "{how:?}, {ack}");
        }
        assert_reports(&broker.wait_for_log(&file), &file);
        assert_reports(broker.address("hurt").field("damage").as_str().unwrap_or_default(), &file);
        broker.assert_drains("sound", 0..100);
    }
}
