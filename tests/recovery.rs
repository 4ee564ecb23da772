//! Restarts that have caught other brokers out.

use std::fs;

use serde_json::Value;

use crate::support::{Broker, Frame, numbers, sends, wait_until};

#[test]
fn work_from_before_and_after_a_crash_survives_the_second_restart_whatever_the_tail() {
    let mut broker = Broker::start("journal = { file-size = '64KiB', compact-min-files = 0 }");
    let (mut sent, mut taken) = (0, 0);
    // Tails that end around the edges of blocks and of files.
    for size in (3990..4110).step_by(10).chain([32, 8150, 30_000, 61_000, 70_000]) {
        let mut client = broker.connect();
        client.subscribe("q", "client-individual");
        client.request_all(sends("q", sent..sent + 2, 100));
        assert_eq!(numbers(&client.consume(1)), [taken]);
        client.request_all(sends("q", sent + 2..sent + 3, size));
        (sent, taken) = (sent + 3, taken + 1);
        broker.kill_and_restart();
    }
    broker.assert_drains("q", taken..sent);
}

#[test]
fn a_backlog_across_1000_queues_comes_back_without_being_loaded() {
    let mut broker = Broker::start("global-max-size = '4MiB'");
    for (round, restart) in (0..).zip([Broker::stop_and_restart, Broker::kill_and_restart]) {
        let queues = Vec::from_iter((0..1000).map(|queue| format!("q{queue}")));
        broker.connect().request_all(queues.iter().flat_map(|queue| sends(queue, round * 20..(round + 1) * 20, 1000)));
        restart(&mut broker);
        wait_until("memory within its limit", || broker.get("/broker").number("memory_bytes") <= 4 << 20);
    }
    for queue in ["q0", "q500", "q999"] {
        broker.assert_drains(queue, 0..40);
    }
}

#[test]
fn an_auto_delete_queue_with_only_paged_messages_survives_restarts() {
    let mut broker = Broker::with_settings("q", "auto-delete-queues = true\nmax-size-bytes = '16KiB'");
    broker.connect().request_all(sends("q", 0..500, 1000));
    for restart in [Broker::kill_and_restart, Broker::stop_and_restart, Broker::kill_and_restart] {
        restart(&mut broker);
        assert_eq!(broker.queue("q").number("message_count"), 500);
    }
    // A tail of under 32 KiB is in the checkpoint itself.
    assert!(broker.address("q").number("paged_messages") > 450);
    broker.assert_drains("q", 0..500);
}

#[test]
fn deleting_the_last_subscription_frees_its_pages_without_reading_them() {
    let mut broker = Broker::with_settings("t", "max-size-bytes = '16KiB'\npage-size-bytes = '4KiB'");
    let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
    client.request(Frame::subscribe("/topic/t", "client").with("durable-subscription-name", "away"));
    client.disconnect();
    broker.connect().request_all(sends("/topic/t", 0..300, 130_000));
    broker.stop();
    // Reading any of these would now be logged as damage.
    let pages = Vec::from_iter(fs::read_dir(broker.folder.path("data/paging")).unwrap().flatten());
    assert!(pages.len() >= 100, "only {} pages", pages.len());
    for page in pages {
        fs::write(page.path(), vec![0; page.metadata().unwrap().len() as usize]).unwrap();
    }
    broker.start_again();

    broker.api("DELETE", "/queues/app.away", Value::Null).ok();
    broker.connect().request_all(sends("other", 0..100, 100));
    broker.assert_drains("other", 0..100);
    wait_until("the pages to go", || broker.folder.bytes_in("data/paging") == 0);
    assert!(!broker.log().contains("damaged"));
}
