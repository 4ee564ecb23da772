//! `spillway data export`, `import` and `print`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{
    Broker, Folder, Frame, assert_mentions, epoch_millis, numbers, random_bytes, sends, sequenced, texts,
};

const SMALL: &str = r#"{"spillway":{"version":1}}
{"address":{"id":1,"definition":{"name":"q","routing":null},"is_blocked_by_hand":false,"next_offset":0,"large":{}}}
{"queue":{"id":2,"definition":{"name":"q","address":1,"routing":"anycast","lifetime":"Declared"},"is_paused":false,"backlog":{"lanes":[],"waiting":[],"delayed":{},"doomed":[],"attempts":[],"seen":[]}}}
{"message":{"address":1,"offset":7,"queues":[2],"header":{"durable":true,"untyped":true,"grouped":false,"priority":4,"timestamp":1,"expires":0,"deliver_at":0},"sections":"AFN1oAJoaQ=="}}
{"end":{}}
"#;

fn imported(lines: &str) -> Folder {
    let folder = Folder::new("");
    folder.data_with_input("import", lines).success();
    folder
}

/// A copy's queues get new ones.
fn without_incarnation(line: &str) -> String {
    let mut line: Value = serde_json::from_str(line).unwrap();
    line.pointer_mut("/queue/definition/incarnation").map(Value::take);
    line.to_string()
}

#[test]
fn everything_durable_survives_export_and_import() {
    let mut broker = Broker::with_settings("deep", "max-size-bytes = '64KiB'");
    broker.patch_settings("slow", json!({"redelivery-delay": "1h"}));
    let mut client = broker.connect();
    for name in ["a", "b"] {
        broker.api("PUT", &format!("/queues/{name}"), json!({"address": "t", "routing_type": "multicast"})).ok();
    }
    client.request_all(sends("deep", 0..1000, 1000).chain(sends("/topic/t", 0..5, 100)));
    client.send("large", random_bytes(3_000_000));
    broker.compact();
    client.request_all(sends("deep", 1000..1100, 1000));
    client.request(Frame::send("deep", "forgotten").with("persistent", "false"));
    client.subscribe("/queue/a", "client-individual");
    let held = client.messages(5);
    held[..2].iter().for_each(|message| client.ack(message));
    client.request(Frame::new("UNSUBSCRIBE").with("id", "/queue/a"));
    client.send("slow", "later");
    client.subscribe("slow", "client-individual");
    let message = client.message();
    client.nack(&message);
    broker.api("POST", "/queues/slow/pause", Value::Null).ok();
    broker.api("POST", "/addresses/slow/block", Value::Null).ok();
    broker.kill();

    let before = broker.folder.files("data");
    let export = broker.folder.data("export").success();
    assert_mentions(&broker.folder.data("verify").success(), &["1107 messages"]);
    assert_mentions(
        &broker.folder.data("print").success(),
        &["\"deep\"", "1100 messages", "1 delayed, paused", "blocked"],
    );
    assert!(before == broker.folder.files("data"), "reading changed the folder");

    let folder = imported(&export);
    // Addresses take turns as they did in the journal, which the copy does not have.
    let lines = |export: &str| BTreeSet::from_iter(export.lines().map(without_incarnation));
    assert_eq!(lines(&folder.data("export").success()).symmetric_difference(&lines(&export)).next(), None);
    let copy = folder.start();
    copy.assert_drains("deep", 0..1100);
    copy.assert_drains("b", 0..5);
    let returned = copy.drain("a");
    assert_eq!(numbers(&returned), [2, 3, 4]);
    returned[0].assert_has(&[("JMSXDeliveryCount", "2"), ("offset", "2")]);
    assert!(copy.drain("large")[0].body == random_bytes(3_000_000));
    assert_eq!(copy.queue("slow").field("paused"), true);
    assert_eq!(copy.get("/address-settings/slow").number("redelivery-delay"), 3_600_000);
}

#[test]
fn schedules_expiry_duplicate_ids_last_values_and_queue_options_survive_export_and_import() {
    let mut broker = Broker::start("");
    let options = json!({"filter": "k <> 'no'", "last_value_key": "k", "ring_size": 9, "max_consumers": 2});
    broker.put_queue("prices", options.clone());
    let soon = epoch_millis() + 1500;
    broker.send_all([
        Frame::send("prices", "old").with("k", "a"),
        Frame::send("prices", "kept").with("k", "b"),
        Frame::send("timed", "tomorrow").with("AMQ_SCHEDULED_DELAY", 86_400_000),
        Frame::send("timed", "soon").with("AMQ_SCHEDULED_TIME", soon),
        Frame::send("stale", "").with("expires", soon),
        Frame::send("once", "").with("_AMQ_DUPL_ID", "id"),
    ]);
    broker.drain("once");
    broker.kill();

    let copy = imported(&broker.folder.data("export").success()).start();
    options.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(copy.queue("prices").field(name), *value));
    copy.send_all([Frame::send("prices", "new").with("k", "a"), Frame::send("once", "").with("_AMQ_DUPL_ID", "id")]);
    copy.wait_for_queue("prices", "message_count", 2);
    assert_eq!(texts(&copy.subscriber("prices", &[]).consume(2)), ["kept", "new"]);
    copy.assert_drains("once", 0..0);
    assert_eq!(texts(&copy.subscriber("timed", &[]).consume(1)), ["soon"]);
    assert!(epoch_millis() >= soon);
    assert_eq!(copy.queue("timed").number("scheduled_count"), 1);
    copy.wait_for_queue("stale", "message_count", 0);
}

#[test]
fn retention_replays_and_producers_survive_export_and_import() {
    let mut broker = Broker::start("");
    broker.patch_settings("q", json!({"retention-time": "1h"}));
    broker.send_all(sequenced("q", 0..10, 100));
    // The name that the retention of the first address has inside.
    broker.put_queue("$retention.1", Value::Null);
    broker.subscriber("q", &[]).consume(10);
    broker.rewind("q", 8).ok();
    let durable = Frame::subscribe("q", "client").with("durable-subscription-name", "s").with("from-offset", 3);
    broker.connect_with("1.2", &[("client-id", "c")]).request(durable.clone());
    broker.kill();
    let printed = broker.folder.data("print").success();
    assert_mentions(&printed, &["1 idempotent producers", "retention (id 2): 10 messages from offset 0", "replay"]);
    assert_mentions(&broker.folder.data("verify").success(), &["10 messages"]);

    let export = broker.folder.data("export").success();
    let bad = Folder::new("").data_with_input("import", &export.replace("\"next\":10", "\"next\":0"));
    assert_mentions(&bad.failure(), &["producer"]);
    let copy = imported(&export).start();
    copy.send_all(sequenced("q", 0..11, 100));
    copy.assert_replays("q", "first", 0..11);
    let mut reader = copy.connect_with("1.2", &[("client-id", "c")]);
    reader.request(durable);
    assert_eq!(numbers(&reader.consume(8)), Vec::from_iter(3..11));
    copy.assert_drains("q", 8..11);
}

#[test]
fn unfinished_work_is_carried_over_and_then_finished() {
    let send = r#"{"staged":{"stage":9,"offset":0,"committed":true,"timestamp":1,"bytes":"AnR4AAABBAEAAAAAAAAACQAAAABTdaAEbGF0ZQ=="}}"#;
    let lines = SMALL.replace(r#""doomed":[]"#, r#""doomed":[[7,8]]"#).replace("{\"end", &format!("{send}\n{{\"end"));
    let broker = imported(&imported(&lines).data("export").success()).start();
    broker.wait_for_queue("DLQ.q", "message_count", 1);
    assert_eq!(texts(&broker.drain("DLQ.q")), ["hi"]);
    assert_eq!(texts(&broker.drain("tx")), ["late"]);
}

#[test]
fn delays_of_messages_that_never_follow_are_left_out() {
    let folder = imported(&SMALL.replace(r#""delayed":{}"#, r#""delayed":{"9000000000000":[[0,4000000000]]}"#));
    assert_mentions(&folder.data("export").success(), &[r#""delayed":{"9000000000000":[[7,8]]}"#]);
}

#[test]
fn an_export_saved_on_windows_imports() {
    let broker = imported(&format!("\u{feff}{}\r\n", SMALL.replace('\n', "\r\n"))).start();
    assert_eq!(texts(&broker.drain("q")), ["hi"]);
}

#[test]
fn bad_input_names_its_line_and_leaves_no_folder() {
    let message = SMALL.lines().nth(3).unwrap();
    let attempts = format!("\"attempts\":[{}]", ["[[7,8]]"; 65].join(","));
    for (from, to, expected) in [
        ("\"version\":1", "\"version\":9", ["line 1", "format 9"]),
        ("\"routing\":null", "\"routing\":null,\"lifetime\":\"Temporary\"", ["line 2", "lifetime"]),
        ("\"id\":2", "\"id\":1", ["line 3", "taken"]),
        ("\"seen\":[]", "\"seen\":[[5,2]]", ["line 3", "run of offsets"]),
        ("\"seen\":[]", "\"seen\":[[0,4000000000],[5000000000,9000000000]]", ["line 3", "more than"]),
        ("\"attempts\":[]", &attempts, ["line 3", "attempts"]),
        ("\"delayed\":{}", "\"delayed\":{\"0\":[[7,8]]}", ["line 3", "delayed"]),
        ("\"seen\":[]", "\"releases\":[[9,[[7,8]]],[1,[]]]", ["line 3", "releases"]),
        ("\"queues\":[2]", "\"queues\":[3]", ["line 4", "no queue 3"]),
        ("\"priority\":4", "\"priority\":40", ["line 4", "priority"]),
        ("AFN1", "A!N1", ["line 4", "base64"]),
        ("\"sections", "\"large\":{\"stage\":8,\"len\":9},\"sections", ["line 4", "whole body"]),
        ("{\"end\":{}}", message, ["line 5", "must rise"]),
        ("{\"end\":{}}\n", "", ["line 4", "no `end` line"]),
        ("{\"end\":{}}\n", "{\"en", ["line 5", "column"]),
    ] {
        let folder = Folder::new("");
        assert_mentions(&folder.data_with_input("import", &SMALL.replace(from, to)).failure(), &expected);
        assert!(!folder.path("data").exists());
    }
}

#[test]
fn the_tools_refuse_a_running_broker_a_missing_folder_and_to_overwrite() {
    let (mut broker, missing) = (Broker::start(""), Folder::new(""));
    for tool in ["verify", "print", "repair", "restore", "export"] {
        assert_mentions(&broker.folder.data(tool).failure(), &["locked"]);
        assert_mentions(&missing.data(tool).failure(), &["no data folder"]);
    }
    assert!(!missing.path("data").exists());
    assert_mentions(&broker.folder.data_with_input("import", SMALL).failure(), &["locked"]);
    broker.stop();
    assert_mentions(&broker.folder.data_with_input("import", SMALL).failure(), &["not empty"]);
    broker.folder.data("verify").success();
}
