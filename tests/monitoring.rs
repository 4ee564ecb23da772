//! Metrics, alarms and the log.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::{Broker, Folder, Frame, assert_mentions, column, epoch_millis, run, sends, wait_until};

#[test]
fn metrics_account_for_every_message() {
    let broker = Broker::start(
        "[address-settings]
         '#'.max-size-messages = 10
         drops.address-full-policy = 'DROP'
         fails.address-full-policy = 'FAIL'
         blocks.address-full-policy = 'BLOCK'",
    );
    let mut client = broker.connect();
    for (destination, count) in [("pages", 50), ("drops", 13), ("fails", 10), ("blocks", 10), ("/topic/void", 2)] {
        client.request_all(sends(destination, 0..count, 100));
    }
    broker.connect().refused(Frame::send("fails", ""));
    client.request(Frame::subscribe("drops", "client-individual"));
    client.consume(4);
    broker.wait_for_address("pages", "paging", true);
    wait_until("the refused connection to go", || broker.get("/broker").number("connection_count") == 1);

    for (series, value) in [
        ("connections", 1),
        ("queues", 4),
        (r#"address_paging{address="pages"}"#, 1),
        (r#"address_blocked{address="blocks"}"#, 1),
        (r#"address_dropped_total{address="drops"}"#, 3),
        (r#"address_rejected_total{address="fails"}"#, 1),
        (r#"address_unrouted_total{address="void"}"#, 2),
        (r#"queue_added_total{address="drops",queue="drops"}"#, 10),
        (r#"queue_acknowledged_total{address="drops",queue="drops"}"#, 4),
        (r#"queue_messages{address="drops",queue="drops"}"#, 6),
    ] {
        assert_eq!(broker.metric(series), f64::from(value), "{series}");
    }
    assert!(broker.metric("journal_syncs_total") > 0.0 && broker.metric("memory_bytes") > 0.0);
}

#[test]
fn metrics_count_duplicate_expired_replaced_and_displaced_messages() {
    let broker = Broker::start("queues = { last.last-value = true, ring.ring-size = 1 }");
    for _ in 0..2 {
        broker.send_all([
            Frame::send("once", "").with("_AMQ_DUPL_ID", "id"),
            Frame::send("stale", "").with("expires", 1),
            Frame::send("last", "").with("_AMQ_LVQ_NAME", "key"),
            Frame::send("ring", ""),
        ]);
    }
    for (series, value) in [
        (r#"address_duplicate_total{address="once"}"#, 1.0),
        (r#"queue_expired_total{address="stale",queue="stale"}"#, 2.0),
        (r#"queue_replaced_total{address="last",queue="last"}"#, 1.0),
        (r#"queue_displaced_total{address="ring",queue="ring"}"#, 1.0),
    ] {
        wait_until(series, || broker.metric(series) == value);
    }
}

#[test]
fn awkward_names_are_escaped_and_series_go_with_their_address() {
    let broker = Broker::start("");
    broker.connect().send(r#"a"b\c"#, "");
    assert_eq!(broker.metric(r#"address_messages{address="a\"b\\c"}"#), 1.0);
    broker.api("DELETE", "/addresses/a%22b%5Cc", Value::Null).ok();
    assert!(!broker.scrape().contains("address=\""));
}

#[test]
fn the_age_of_the_oldest_message_runs_on_across_a_restart() {
    let mut broker = Broker::start("");
    broker.connect().send("q", "waiting");
    wait_until("the message to age", || broker.queue("q").number("oldest_message_age_ms") >= 300);
    broker.stop_and_restart();
    assert!(broker.metric(r#"queue_oldest_message_age_seconds{address="q",queue="q"}"#) >= 0.3);
    broker.drain("q");
    assert_eq!(broker.queue("q").field("oldest_message_age_ms"), Value::Null);
}

#[test]
fn metrics_count_what_an_operator_removes() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..10, 100));
    broker.act("q", "purge", json!({"limit": 1}));
    broker.act("q", "move", json!({"limit": 2, "target": "other"}));
    assert_eq!(broker.metric(r#"queue_purged_total{address="q",queue="q"}"#), 1.0);
    assert_eq!(broker.metric(r#"queue_moved_total{address="q",queue="q"}"#), 2.0);
    broker.api("DELETE", "/queues/q", Value::Null).ok();
    assert_eq!(broker.metric(r#"address_deleted_total{address="q"}"#), 7.0);
}

#[test]
fn histograms_count_every_write_in_its_bucket() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100_000));
    let up_to = |bytes| broker.metric(&format!(r#"journal_batch_size_bytes_bucket{{le="{bytes}"}}"#));
    assert_eq!(up_to("131072") - up_to("65536"), 1.0);
    assert_eq!(up_to("+Inf"), broker.metric("journal_batch_size_bytes_count"));
    assert_eq!(broker.metric("journal_batch_size_bytes_sum"), broker.metric("journal_written_bytes_total"));
    assert!(broker.metric("journal_sync_duration_seconds_sum") > 0.0);
}

#[test]
fn alarms_say_who_is_held_up_by_which_limit_and_since_when_until_it_is_over() {
    let broker = Broker::start(
        "[address-settings]
         '#'.max-size-messages = 1
         drops.address-full-policy = 'DROP'
         fails.address-full-policy = 'FAIL'
         blocks.address-full-policy = 'BLOCK'",
    );
    assert_eq!(broker.get("/alarms").json(), json!({"items": [], "next": null, "total": 0}));
    let (began, mut producer) = (epoch_millis(), broker.connect());
    producer.request_all(sends("pages", 0..5, 100).chain(sends("drops", 0..2, 100)));
    producer.request_all([Frame::send("fails", ""), Frame::send("blocks", "")]);
    broker.connect().refused(Frame::send("fails", ""));
    let receipt = producer.submit(Frame::send("blocks", ""));

    for (kind, address) in [("paging", "pages"), ("dropping", "drops"), ("refusing", "fails"), ("blocking", "blocks")] {
        let alarm = broker.wait_for_alarm(kind);
        assert_eq!(alarm["address"], address);
        assert_mentions(alarm["detail"].as_str().unwrap(), &["max-size-messages = 1"]);
        assert!((began..=epoch_millis()).contains(&alarm["since"].as_u64().unwrap()), "{alarm}");
        assert_eq!(broker.address(address).field("alarms"), json!([alarm]));
        assert_eq!(broker.metric(&format!(r#"alarms{{kind="{kind}"}}"#)), 1.0);
    }
    let severities = column(&broker.items("/alarms?limit=3"), "severity");
    assert_eq!(severities, json!(["critical", "critical", "critical", "info"]));
    let blocked_time = || broker.metric(r#"address_blocked_seconds_total{address="blocks"}"#);
    wait_until("blocked time to run while it lasts", || blocked_time() > 0.0);

    broker.patch_settings("*", json!({"max-size-messages": -1}));
    producer.expect_receipt(&receipt);
    broker.drain("pages");
    wait_until("the alarms to end", || broker.items("/alarms").is_empty());
    assert!(blocked_time() > 0.0 && blocked_time() == blocked_time());
}

#[test]
fn a_full_disk_is_an_alarm() {
    let broker = Broker::start("min-disk-free = '1000000TiB'");
    assert_mentions(broker.wait_for_alarm("disk-full")["detail"].as_str().unwrap(), &["min-disk-free"]);
}

#[test]
fn every_metric_that_etc_names_exists_and_the_manual_has_them_all() {
    let target = Broker::start("");
    let broker =
        Broker::start(&format!("queues.q = {{}}\nbridges.b = {{ queue = 'q', url = 'amqp://{}' }}", target.amqp));
    wait_until("the bridge to report", || broker.scrape().contains("spillway_bridge_"));
    let mut cluster = Cluster::plan(1, "");
    let leader = cluster.start_next();
    wait_until("a leader", || cluster[leader].metric("cluster_has_leader") == 1.0);
    let (metrics, root) = (broker.scrape() + &cluster[leader].scrape(), concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| word.starts_with("spillway_") || word.starts_with("process_")).map(String::from).collect()
    };
    let (served, mut named) = (names(&metrics), BTreeSet::new());
    for file in fs::read_dir(format!("{root}/etc")).unwrap() {
        named.extend(names(&fs::read_to_string(file.unwrap().path()).unwrap()));
    }
    named.retain(|name| cfg!(target_os = "linux") || !name.starts_with("process_"));
    assert!(named.len() > 20 && named.is_subset(&served), "{:?}", named.difference(&served));

    let manual = fs::read_to_string(format!("{root}/docs/monitoring.md")).unwrap();
    for family in metrics.lines().filter_map(|line| line.strip_prefix("# TYPE spillway_")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{family}`")), "{family} is not in the manual");
    }
}

#[test]
fn the_log_is_json_on_request_down_to_the_reason_for_not_starting() {
    let lines = |log: &str| Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    let folder = Folder::new("");
    let mut command = folder.serve();
    command.args(["--log-format", "json"]);
    let mut broker = Broker::launch_command(command, folder);
    broker.wait_for_log(r#""message":"ready""#);
    broker.stop();
    assert!(lines(&broker.log()).iter().all(|line| line["timestamp"].is_string() && line["level"].is_string()));

    broker.folder.write_config("max-mesage-size = 1");
    let log = run(broker.folder.serve().env("SPILLWAY_LOG_FORMAT", "json"), "").failure();
    assert_mentions(lines(&log)[0]["message"].as_str().unwrap(), &["max-message-size"]);
    assert!(run(broker.folder.serve().env("SPILLWAY_LOG_FORMAT", ""), "").failure().contains("max-message-size"));
}
