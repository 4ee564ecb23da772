//! Compaction keeps the journal small, and keeps everything that is alive.

use serde_json::json;

use crate::support::{Broker, Frame, epoch_millis, numbers, sends, texts, three_ways, wait_for};

const SMALL_FILES: &str = "journal = { file-size = '256KiB', compact-min-files = 4 }";

#[track_caller]
fn wait_for_folder_within(broker: &Broker, folder: &str, limit: u64) {
    wait_for(|| match broker.folder.bytes_in(folder) {
        size if size <= limit => Ok(()),
        size => Err(format!("{folder} takes {size} bytes, not {limit}: {}", broker.get("/broker").text)),
    });
}

#[test]
fn the_journal_stays_bounded_while_one_message_is_never_acknowledged() {
    let mut broker = Broker::start(SMALL_FILES);
    let mut client = broker.connect();
    client.subscribe("q", "client-individual");
    client.send("q", "pinned");
    client.message();

    // 40 MB in all, which is 150 journal files.
    for first in (0..10_000).step_by(100) {
        client.request_all(sends("q", first..first + 100, 4000));
        assert_eq!(numbers(&client.consume(100)), Vec::from_iter(first..first + 100));
    }
    wait_for_folder_within(&broker, "data/journal", 5 << 20);
    assert!(broker.get("/broker").number("journal/compaction_count") > 1);

    broker.kill_and_restart();
    assert_eq!(texts(&broker.drain("q")), ["pinned"]);
}

#[test]
fn disk_use_levels_off_when_traffic_leaves_only_by_expiry() {
    let config = format!("{SMALL_FILES}\naddress-settings.q = {{ expiry-delay = 50, page-size-bytes = '256KiB' }}");
    three_ways(&config, |broker| {
        broker.send_all([Frame::send("q", "pinned").with("expires", epoch_millis() + 3_600_000)]);
        broker.send_all(sends("q", 0..2000, 4000));
        broker.interlude();
        broker.send_all(sends("q", 0..2000, 4000));
        broker.wait_for_queue("q", "message_count", 1);
        wait_for_folder_within(broker, "data", 7 << 20);
        assert_eq!(texts(&broker.subscriber("q", &[]).consume(1)), ["pinned"]);
    });
}

#[test]
fn a_paged_backlog_does_not_stay_in_the_journal() {
    let mut broker = Broker::start(&format!("{SMALL_FILES}\naddress-settings.q.max-size-bytes = '64KiB'"));
    broker.connect().request_all(sends("q", 0..5000, 4000));
    wait_for_folder_within(&broker, "data/journal", 5 << 20);
    broker.kill_and_restart();
    broker.assert_drains("q", 0..5000);
}

#[test]
fn compacting_on_request_frees_files_and_keeps_messages_subscriptions_and_settings() {
    let mut broker = Broker::start("journal = { file-size = '256KiB', compact-min-files = 1000 }");
    broker.patch_settings("q", json!({"max-delivery-attempts": 3}));
    let mut client = broker.connect_with("1.2", &[("client-id", "app")]);
    client.request(Frame::subscribe("/topic/t", "client").with("durable-subscription-name", "empty"));
    client.request_all(sends("q", 0..1000, 4000));
    client.subscribe("q", "client-individual");
    client.consume(990);
    assert!(broker.get("/broker").number("journal/files") >= 10);

    broker.compact();
    assert!(broker.get("/broker").number("journal/files") <= 2);
    // These come after the checkpoint, and must be applied on top of it.
    client.consume(5);
    client.request_all(sends("q", 1000..1005, 4000));

    broker.kill_and_restart();
    broker.assert_drains("q", 995..1005);
    assert_eq!(broker.queue("app.empty").field("address"), "t");
    assert_eq!(broker.get("/address-settings/q").number("max-delivery-attempts"), 3);
}
