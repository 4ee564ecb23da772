//! `spillway send`, `receive` and `perf` against a live broker.

use serde_json::{Value, json};

use crate::support::{Broker, Outcome, assert_mentions, run, spillway, texts};

/// `line` is split at spaces.
#[track_caller]
fn command(broker: &Broker, line: &str, input: &str) -> Outcome {
    run(spillway().args(line.split(' ')).args(["--url", &format!("stomp://{}", broker.stomp)]), input)
}

#[track_caller]
fn perf(broker: &Broker, flags: &str) -> Value {
    serde_json::from_str(&command(broker, &format!("perf --json {flags}"), "").success()).unwrap()
}

#[test]
fn send_stores_its_argument_or_its_input_before_it_exits() {
    let mut broker = Broker::start("");
    command(&broker, "send q argument --count 2 -H colour:red", "").success();
    command(&broker, "send /queue/q", "whole\ninput\0").success();
    command(&broker, "send q --lines", "one\r\ntwo\n").success();
    broker.kill_and_restart();

    let messages = broker.drain("q");
    assert_eq!(texts(&messages), ["argument", "argument", "whole\ninput\0", "one", "two"]);
    messages[0].assert_has(&[("colour", "red")]);
}

#[test]
fn send_fails_with_the_brokers_reason() {
    let broker = Broker::with_settings("q", "address-full-policy = 'FAIL'\nmax-size-messages = 1");
    assert_mentions(&command(&broker, "send q body --count 2", "").failure(), &["address-full", "max-size-messages"]);
}

#[test]
fn receive_takes_exactly_its_count_and_leaves_the_rest_unmarked() {
    let broker = Broker::start("");
    command(&broker, "send q --lines", "a\nb\nc\nd\n").success();
    assert_eq!(command(&broker, "receive q --count 2", "").success(), "a\nb\n");

    let line: Value = serde_json::from_str(&command(&broker, "receive q --count 1 --json", "").success()).unwrap();
    assert_eq!([&line["body"], &line["headers"]["redelivered"]], ["c", "false"]);
    assert_eq!(texts(&broker.drain("q")), ["d"]);
}

#[test]
fn receive_fails_at_its_timeout_only_if_a_count_was_not_reached() {
    let broker = Broker::start("");
    assert_eq!(command(&broker, "receive q --timeout 500ms", "").success(), "");
    assert_eq!(command(&broker, "receive q --timeout 500ms --count 1", "").failure().lines().count(), 1);
}

#[test]
fn perf_verifies_every_message_in_each_of_its_modes() {
    let broker = Broker::start("");
    for (flags, delivered) in [
        ("--size 1KiB", 2000),
        ("--size 10 --ack client --non-persistent", 2000),
        ("--ack auto --queues 2", 2000),
        ("--transaction 50", 2000),
        ("--destination /topic/t --consumers 3 --durable", 6000),
    ] {
        let report = perf(&broker, &format!("--count 2000 {flags}"));
        assert_eq!([&report["confirmed"]["messages"], &report["delivered"]["messages"]], [2000, delivered], "{flags}");
        assert_eq!(report["faults"], json!({"lost": 0, "duplicated": 0, "reordered": 0, "corrupted": 0}), "{flags}");
        assert!(report["loss_checked"] == true && report["confirmed"]["latency_us"]["p99"].is_number(), "{report}");
    }
}

#[test]
fn perf_drains_after_a_kill_what_it_filled_before() {
    let mut broker = Broker::with_settings("perf", "max-size-bytes = '256KiB'");
    perf(&broker, "--consumers 0 --count 3000");
    broker.kill_and_restart();
    assert_eq!(perf(&broker, "--producers 0 --count 3000")["delivered"]["messages"], 3000);
    broker.assert_drains("perf", 0..0);
}

#[test]
fn perf_fails_when_confirmed_messages_do_not_arrive() {
    let broker = Broker::with_settings("perf", "address-full-policy = 'DROP'\nmax-size-messages = 1");
    let outcome = command(&broker, "perf --json --count 1000 --timeout 2s", "");
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    assert_eq!(report["faults"]["lost"], broker.address("perf").field("dropped_count"), "{report}");
    outcome.failure();
}
