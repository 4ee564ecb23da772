//! `spillway data verify` and `repair` on damaged folders.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Broker, Frame, assert_mentions, numbered, numbers, random_bytes, sends, texts};

const PAGING: &str = "max-size-bytes = '64KiB'";

/// Returns the report, with the broker serving again.
#[track_caller]
fn repair(broker: &mut Broker, damaged_file: &str) -> String {
    let verified = broker.folder.data("verify");
    assert_mentions(&verified.stdout, &[damaged_file, "spillway data repair"]);
    verified.failure();
    broker.folder.data("export").failure();
    let mut before = broker.folder.files("data");
    // It holds no data, so it stays where it is.
    before.retain(|name, _| !name.ends_with("reserve"));
    let report = broker.folder.data("repair").success();
    let (_, originals) = report.trim_end().rsplit_once("the originals are in ").unwrap();
    assert!(broker.folder.files(originals).values().eq(before.values()), "the originals have changed");
    broker.folder.data("verify").success();
    broker.start_again();
    report
}

/// Stops it with everything still in the journal, and all but the last batch attested.
fn kill(broker: &mut Broker) {
    broker.connect().send("last", "attests");
    broker.kill();
}

#[test]
fn an_intact_folder_is_left_alone() {
    let mut broker = Broker::start("");
    kill(&mut broker);
    let before = broker.folder.files("data");
    assert_mentions(&broker.folder.data("repair").success(), &["nothing was changed"]);
    assert!(before == broker.folder.files("data"));
}

#[test]
fn the_batches_after_a_damaged_one_are_salvaged_and_no_offset_is_reused() {
    let mut broker = Broker::start("");
    let mut client = broker.connect();
    sends("q", 0..5, 100).for_each(|send| client.request(send));
    kill(&mut broker);
    let file = broker.folder.damage("data/journal", &numbered(2, 100));
    assert_mentions(&repair(&mut broker, &file), &["may be redelivered"]);
    broker.connect().request_all(sends("q", 5..6, 100));
    let messages = broker.drain("q");
    assert_eq!(numbers(&messages), [0, 1, 3, 4, 5]);
    assert!(messages[4].header("offset").parse::<u64>().unwrap() > 1 << 40);
}

#[test]
fn a_damaged_journal_file_header_loses_nothing() {
    let mut broker = Broker::start("");
    broker.connect().request_all(sends("q", 0..5, 100));
    kill(&mut broker);
    let file = broker.folder.damage("data/journal", b"SPILLJNL");
    repair(&mut broker, &file);
    broker.assert_drains("q", 0..5);
}

#[test]
fn the_messages_of_a_queue_whose_creation_is_lost_get_a_new_one() {
    let mut broker = Broker::start("");
    broker.api("PUT", "/queues/nameless", Value::Null).ok();
    broker.connect().request_all(sends("nameless", 0..5, 100));
    kill(&mut broker);
    let file = broker.folder.damage("data/journal", b"nameless");
    assert_mentions(&repair(&mut broker, &file), &["recovered.2"]);
    broker.assert_drains("recovered.2", 0..5);
}

#[test]
fn losing_any_one_batch_leaves_a_folder_that_can_be_repaired() {
    let mut broker = Broker::start("");
    let mut client = broker.connect();
    for _ in 0..2 {
        client.send("q", "first");
        client.send("q", random_bytes(1_100_000));
        client.subscribe("q", "client-individual");
        client.consume(2);
        client.request(Frame::new("UNSUBSCRIBE").with("id", "q"));
        client.send("q", "left");
        for time in [100_000, -1, 100_000] {
            broker.patch_settings("q", json!({"retention-time": time}));
        }
        broker.api("DELETE", "/addresses/q", Value::Null).ok();
    }
    client.send("q", "kept");
    kill(&mut broker);
    let files = broker.folder.files("data/journal");
    for (path, bytes) in files.iter().filter(|(path, _)| path.extension().is_some_and(|extension| extension == "log")) {
        let salt = &bytes[28..36];
        for at in (4096..bytes.len()).step_by(4096).filter(|&at| bytes[at..].starts_with(salt)) {
            fs::remove_dir_all(broker.folder.path("data")).unwrap();
            fs::create_dir_all(broker.folder.path("data/journal")).unwrap();
            files.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            fs::write(path, [&bytes[..at], &[!bytes[at]], &bytes[at + 1..]].concat()).unwrap();
            broker.folder.data("repair").success();
            broker.folder.data("verify").success();
            broker.start_again();
            broker.kill();
        }
    }
}

#[test]
fn a_damaged_page_loses_one_block_and_the_report_lists_it() {
    let mut broker = Broker::with_settings("q", PAGING);
    broker.connect().request_all(sends("q", 0..2000, 1000));
    broker.stop();
    let file = broker.folder.damage("data/paging", &numbered(1000, 1000));
    let report = repair(&mut broker, &file);
    let kept = numbers(&broker.drain("q"));
    let lost = Vec::from_iter((0..2000).filter(|number| !kept.contains(number)));
    assert!(lost.contains(&1000) && lost.len() < 260, "{lost:?}");
    assert_mentions(&report, &[&format!("lost {} messages, at offsets {}", lost.len(), lost[0])]);
}

#[test]
fn a_message_whose_large_body_is_damaged_is_dropped_whole() {
    let mut broker = Broker::start("");
    let (mut client, body) = (broker.connect(), random_bytes(2_000_000));
    client.send("q", body.clone());
    client.send("q", "small");
    broker.stop();
    let file = broker.folder.damage("data/paging", &body[1_000_000..1_000_016]);
    assert_mentions(&repair(&mut broker, &file), &["lost 1 messages, at offsets 0"]);
    assert_eq!(texts(&broker.drain("q")), ["small"]);
}

#[test]
fn without_a_checkpoint_pages_and_journal_give_the_messages_back_in_order() {
    for is_missing in [false, true] {
        let journal = "journal = { file-size = '256KiB', compact-min-files = 2 }";
        let mut broker = Broker::start(&format!("{journal}\naddress-settings.q.{PAGING}"));
        broker.connect().request_all(sends("q", 0..3000, 1000));
        broker.compact();
        broker.connect().request_all(sends("q", 3000..3010, 1000));
        kill(&mut broker);
        broker.folder.damage("data/checkpoint", b"SPILLCKP");
        if is_missing {
            fs::remove_file(broker.folder.path("data/checkpoint")).unwrap();
            _ = fs::remove_file(broker.folder.path("data/journal/000000000001.log"));
        }
        let report = repair(&mut broker, "checkpoint");
        broker.assert_drains(if report.contains("recovered.2") { "recovered.2" } else { "q" }, 0..3010);
    }
}

#[test]
fn paged_messages_get_a_queue_where_only_their_retention_is_known() {
    let mut broker = Broker::start(&format!("journal.file-size = '256KiB'\naddress-settings.q.{PAGING}"));
    broker.send_all(sends("q", 0..1000, 1000).chain(sends("other", 0..900, 2000)));
    // A few that were left in memory would go into the checkpoint, and be lost with it.
    broker.patch_settings("q", json!({"max-size-bytes": 0}));
    broker.wait_for_address("q", "paged_messages", 1000);
    broker.compact();
    broker.patch_settings("q", json!({"retention-time": "1h"}));
    kill(&mut broker);
    broker.folder.damage("data/checkpoint", b"SPILLCKP");
    let journal = broker.folder.files("data/journal");
    // Files that await recycling would still name the queue.
    let names_it = |bytes: &[u8]| bytes.windows(31).any(|window| window.ends_with(b" 00000000001000 "));
    journal.iter().filter(|(_, bytes)| names_it(bytes)).for_each(|(path, _)| fs::remove_file(path).unwrap());
    repair(&mut broker, "checkpoint");
    let queues = broker.names("/queues");
    let most = queues.iter().map(|name| broker.queue(name).number("message_count")).max().unwrap();
    // Up to 32 KiB of the newest may have been in the checkpoint itself.
    assert!((968..=1000).contains(&most), "{most} in one of {queues:?}");
}
