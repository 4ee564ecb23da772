//! Bridges from one broker to another.

use std::fs;
use std::time::Duration;

use serde_json::Value;

use crate::support::{
    Broker, Folder, Frame, Proxy, assert_mentions, numbers, sends, sequenced, texts, three_ways, wait_until,
};

fn config(link: &Proxy) -> String {
    format!("bridges.b = {{ queue = 'q', url = 'amqp://ann:hush@{}', address = 'far' }}\n", link.address)
}

/// A source with these further lines of configuration, and the link to its target.
fn source_for(target: &Broker, more: &str) -> (Broker, Proxy) {
    let link = Proxy::new();
    link.lead_to(&target.amqp);
    let source = Broker::start(&(config(&link) + more));
    source.wait_for_bridge("b", "state", "connected");
    (source, link)
}

#[test]
fn a_backlog_waits_for_its_target_and_arrives_whole_and_in_order() {
    three_ways("", |source| {
        let (link, target) = (Proxy::new(), Broker::start(""));
        source.restart_with(&config(&link));
        source.send_all(sequenced("q", 0..3000, 100).chain(sequenced("q", 3000..3002, 2_500_000)));
        source.send_all(sequenced("q", 3002..3003, 100).map(|frame| frame.with("colour", "red")));
        source.interlude();
        source.wait_for_bridge("b", "state", "retrying");
        assert_eq!(source.get("/bridges").number("items/0/lag"), 3003);
        link.lead_to(&target.amqp);
        source.wait_for_bridge("b", "lag", 0);
        let messages = target.drain("far");
        assert_eq!(numbers(&messages), Vec::from_iter(0..3003));
        messages[3002].assert_has(&[("colour", "red"), ("persistent", "true"), ("JMSXDeliveryCount", "1")]);
    });
}

#[test]
fn it_backs_off_and_shows_its_state_but_never_its_password() {
    let (link, target) = (Proxy::new(), Broker::start(""));
    let source = Broker::start(&config(&link));
    source.send_all(sends("q", 0..2, 100));
    wait_until("five attempts", || link.calls().len() >= 5);
    assert!(link.calls()[4] - link.calls()[3] >= Duration::from_millis(200));
    let (report, metrics) = (source.get("/bridges/b"), || source.http("GET", "/metrics", &[], "").text);
    assert!(report.field("state") == "retrying" && report.field("last_error").is_string(), "{report:?}");
    assert!(report.number("failure_count") >= 4 && report.number("oldest_message_age_ms") > 0, "{report:?}");
    assert_mentions(&metrics(), &["bridge_connected{bridge=\"b\"} 0", "bridge_lag_messages{bridge=\"b\"} 2"]);

    link.lead_to(&target.amqp);
    source.wait_for_bridge("b", "lag", 0);
    assert_mentions(&metrics(), &["bridge_connected{bridge=\"b\"} 1", "bridge_forwarded_total{bridge=\"b\"} 2"]);
    assert!(![report.text, metrics(), source.log()].concat().contains("hush"));
    assert_eq!(source.api("GET", "/bridges/none", Value::Null).status, 404);
}

#[test]
fn what_was_stored_but_not_confirmed_is_not_stored_again_whichever_end_restarts() {
    three_ways("", |target| {
        let (mut source, link) = source_for(target, "address-settings.q.max-delivery-attempts = 1");
        link.lose_answers();
        // By priority, so that offsets do not arrive in order.
        let frames = sends("q", 0..100, 100).zip(0..).map(|(frame, number)| frame.with("priority", number % 10));
        source.send_all(frames.chain(sends("q", 100..101, 2_500_000)));
        target.wait_for_queue("far", "message_count", 101);
        target.drain("far");
        link.cut();
        source.kill_and_restart();
        target.interlude();
        source.send_all(sends("q", 101..103, 100));
        link.lead_to(&target.amqp);
        source.wait_for_bridge("b", "lag", 0);
        target.assert_drains("far", 101..103);
        assert_eq!(source.names("/queues"), ["q"]);
    });
}

#[test]
fn a_full_target_holds_the_bridge_up_and_loses_nothing() {
    for (policy, state) in [("BLOCK", "blocked"), ("FAIL", "retrying")] {
        let target =
            Broker::with_settings("far", &format!("address-full-policy = '{policy}'\nmax-size-messages = 500"));
        let (source, _link) = source_for(&target, "address-settings.q.max-delivery-attempts = 1");
        source.send_all(sends("q", 0..4000, 100));
        source.wait_for_bridge("b", "lag", 3500);
        source.wait_for_bridge("b", "state", state);
        wait_until("retries", || policy == "BLOCK" || source.get("/bridges/b").number("failure_count") > 2);
        assert!(source.log().matches("is full").count() <= 1, "{}", source.log());
        assert_eq!(numbers(&target.subscriber("far", &[]).consume(4000)), Vec::from_iter(0..4000));
        source.wait_for_bridge("b", "lag", 0);
        assert_eq!(target.queue("far").number("added_count"), 4000);
    }
}

#[test]
fn a_target_without_the_queue_is_tried_until_it_has_it() {
    let (link, target) = (Proxy::new(), Broker::with_settings("#", "auto-create-queues = false"));
    link.lead_to(&target.amqp);
    let source = Broker::start(&config(&link));
    source.send_all(sends("q", 0..2, 100));
    source.wait_for_bridge("b", "state", "retrying");
    assert_mentions(&source.get("/bridges/b").text, &["amqp:not-found"]);
    target.put_queue("far", Value::Null);
    source.wait_for_bridge("b", "lag", 0);
    target.assert_drains("far", 0..2);
}

#[test]
fn a_message_that_is_too_large_is_dead_lettered_with_the_reason_and_blocks_nothing() {
    let target = Broker::start("max-message-size = '100KiB'");
    let (mut source, _link) = source_for(&target, "");
    let sizes = [100, 2_500_000, 102_380, 100];
    source.send_all((0..).zip(sizes).flat_map(|(number, size)| sends("q", number..number + 1, size)));
    source.wait_for_bridge("b", "lag", 0);
    let report = source.get("/bridges/b");
    assert_eq!(["forwarded_count", "dead_lettered_count", "failure_count"].map(|name| report.number(name)), [2, 2, 0]);
    assert_eq!(numbers(&target.drain("far")), [0, 3]);
    source.kill_and_restart();
    let dead = source.drain("DLQ.q");
    assert_eq!(numbers(&dead), [1, 2]);
    dead.iter().for_each(|message| assert_mentions(message.header("_AMQ_DLQ_REASON"), &["larger", "102400"]));
}

#[test]
fn a_rewind_a_new_queue_and_a_restore_each_forward_afresh() {
    let target = Broker::start("");
    let (mut source, link) = source_for(&target, "address-settings.q.retention-time = '1h'");
    let assert_forwards = |source: &Broker, expected| {
        source.wait_for_bridge("b", "lag", 0);
        target.assert_drains("far", expected);
    };
    source.send_all(sends("q", 0..5, 100));
    assert_forwards(&source, 0..5);
    source.rewind("q", 2).ok();
    assert_forwards(&source, 2..5);

    source.api("DELETE", "/addresses/q", Value::Null).ok();
    source.send_all(sends("q", 5..8, 100));
    assert_forwards(&source, 5..8);

    // A copy and its original give the same offsets to different messages.
    source.stop();
    let copy = Folder::new(&config(&link));
    copy.data_with_input("import", &source.folder.data("export").success()).success();
    source.start_again();
    source.send_all(sends("q", 8..10, 100));
    assert_forwards(&source, 8..10);
    let mut copy = copy.start();
    copy.send_all(sends("q", 10..12, 100));
    assert_forwards(&copy, 10..12);
    copy.stop();
    copy.folder.data("restore").success();
    copy.start_again();
    copy.send_all(sends("q", 12..13, 100));
    assert_forwards(&copy, 12..13);
}

#[test]
fn a_snapshot_that_is_served_unrestored_keeps_its_messages_until_it_is_restored() {
    let target = Broker::start("");
    let (mut source, link) = source_for(&target, "");
    source.stop();
    let snapshot = Folder::new(&config(&link));
    for (path, bytes) in source.folder.files("data") {
        let path = snapshot.path("data").join(path.strip_prefix(source.folder.path("data")).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    source.start_again();
    for number in 0..5 {
        source.send_all(sends("q", number..number + 1, 100));
        source.wait_for_bridge("b", "lag", 0);
    }
    source.stop();

    let mut snapshot = snapshot.start();
    snapshot.send_all(sends("q", 5..7, 100));
    snapshot.wait_for_log("spillway data restore");
    snapshot.stop();
    snapshot.folder.data("restore").success();
    snapshot.start_again();
    snapshot.wait_for_bridge("b", "lag", 0);
    target.assert_drains("far", 0..7);
}

#[test]
fn a_delay_is_waited_for_once_and_later_messages_do_not_make_it_look_old() {
    let target = Broker::start("");
    let (source, _link) = source_for(&target, "");
    source.send_all([Frame::send("q", "late").with("AMQ_SCHEDULED_DELAY", 300)]);
    for _ in 0..2 {
        source.send_all([Frame::send("q", "prompt")]);
    }
    source.wait_for_bridge("b", "lag", 0);
    assert_eq!(target.queue("far").number("scheduled_count"), 0);
    let messages = target.drain("far");
    assert!(messages.len() == 3 && texts(&messages).contains(&"late"), "{messages:?}");
}
