//! Changes to the configuration file of a running broker.

use std::fs;
use std::os::unix::fs::symlink;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Broker, Folder, Frame, assert_mentions, wait_until};

fn file(limit: u64) -> String {
    format!("address-settings.q = {{ address-full-policy = 'BLOCK', max-size-messages = {limit} }}\n")
}

fn limit(broker: &Broker) -> Value {
    broker.get("/addresses/q/settings").field("max-size-messages/value")
}

/// Returns once the reload has succeeded or failed.
fn hang_up(broker: &Broker, text: &str) {
    let reloads = || {
        let counts = broker.get("/broker");
        counts.number("configuration/reload_count") + counts.number("configuration/failed_reload_count")
    };
    let before = reloads();
    broker.folder.write_config(text);
    broker.signal(Signal::HUP);
    wait_until("the reload", || reloads() > before);
}

fn detail(broker: &Broker, kind: &str) -> String {
    broker.wait_for_alarm(kind)["detail"].as_str().unwrap().into()
}

#[test]
fn sighup_reloads_settings_and_queues_and_keeps_a_queue_that_is_no_longer_declared() {
    let broker = Broker::start(&(file(1) + "queues = { old = {}, ring.ring-size = 5 }"));
    let mut producer = broker.connect();
    producer.send("q", "fills it");
    let receipt = producer.submit(Frame::send("q", "waits"));
    hang_up(&broker, &(file(5) + "queues = { new.address = 'news', ring.ring-size = 9 }"));
    producer.expect_receipt(&receipt);
    assert_eq!(broker.names("/queues"), ["new", "old", "q", "ring"]);
    assert_eq!(broker.queue("ring").number("ring_size"), 9);
}

#[test]
fn a_bad_file_changes_nothing_and_is_an_alarm_until_a_good_one_comes() {
    let broker = Broker::start(&(file(1) + "queues.taken = {}"));
    for (rest, cause) in [
        ("address-settings.x.address-full-policy = 'SPILL'", "line 3"),
        ("queues.taken.address = 'elsewhere'", r#"[queues."taken"]"#),
    ] {
        hang_up(&broker, &format!("{}queues.fine = {{}}\n{rest}", file(5)));
        assert_mentions(&detail(&broker, "reload-failed"), &[cause]);
        assert_mentions(&broker.wait_for_log(cause), &["nothing changed"]);
        assert_eq!((limit(&broker), broker.names("/queues")), (json!(1), vec!["taken".into()]));
    }
    assert_eq!(broker.metric(r#"alarms{kind="reload-failed"}"#), 1.0);
    assert!(broker.metric("config_reload_failures_total") >= 2.0);
    hang_up(&broker, &file(5));
    wait_until("the alarm to end", || broker.items("/alarms").is_empty());
    assert_eq!(limit(&broker), 5);
}

#[test]
fn an_edit_is_noticed_and_a_missing_file_changes_nothing() {
    let broker = Broker::start(&file(1));
    fs::remove_file(broker.folder.path("spillway.toml")).unwrap();
    assert_mentions(&detail(&broker, "reload-failed"), &["cannot read"]);
    assert_eq!(limit(&broker), 1);
    broker.folder.write_config(&file(2));
    wait_until("the edit to apply", || limit(&broker) == 2 && broker.items("/alarms").is_empty());
}

#[test]
fn an_emptied_file_unsets_everything_only_on_sighup() {
    let broker = Broker::start(&file(1));
    broker.folder.write_config("");
    assert_mentions(&detail(&broker, "reload-failed"), &["empty"]);
    assert_eq!(limit(&broker), 1);
    hang_up(&broker, "");
    assert_eq!(limit(&broker), -1);
}

#[test]
fn a_swap_of_a_linked_folder_is_noticed_as_in_kubernetes() {
    let folder = Folder::new("");
    let publish = |folder: &Folder, version: u64| {
        fs::create_dir(folder.path(&format!("..{version}"))).unwrap();
        fs::write(folder.path(&format!("..{version}/spillway.toml")), file(version)).unwrap();
        symlink(format!("..{version}"), folder.path("..data_tmp")).unwrap();
        fs::rename(folder.path("..data_tmp"), folder.path("..data")).unwrap();
    };
    publish(&folder, 1);
    fs::remove_file(folder.path("spillway.toml")).unwrap();
    symlink("..data/spillway.toml", folder.path("spillway.toml")).unwrap();
    let broker = Broker::start_command(folder.serve(), folder);
    publish(&broker.folder, 2);
    wait_until("the swap to apply", || limit(&broker) == 2);
}

#[test]
fn a_file_value_that_the_api_hides_is_an_alarm_for_as_long_as_it_is_hidden() {
    let mut broker = Broker::start(&file(1));
    broker.patch_settings("q", json!({"max-size-messages": 1, "max-size-bytes": 1000}));
    assert!(broker.items("/alarms").is_empty());

    let assert_hidden = |broker: &Broker, text: &str| {
        assert_mentions(&detail(broker, "hidden-settings"), &[text]);
        broker.wait_for_log(text);
        assert_eq!(broker.metric("config_hidden_settings"), 1.0);
    };
    hang_up(&broker, &file(2));
    assert_hidden(&broker, r#"max-size-messages of "q" is 1, not 2"#);
    broker.patch_settings("q", json!({"max-size-messages": 3}));
    assert_hidden(&broker, "is 3, not 2");
    broker.kill_and_restart();
    assert_hidden(&broker, "is 3, not 2");

    broker.patch_settings("q", json!({"max-size-messages": null}));
    assert!(broker.items("/alarms").is_empty());
    assert_eq!(broker.metric("config_hidden_settings"), 0.0);
}
