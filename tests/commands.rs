//! `spillway send`, `receive` and `perf` against a live broker.

use serde_json::{Value, json};

use crate::support::{Broker, Outcome, assert_mentions, run, spillway, texts};

type Url = fn(&Broker) -> String;

/// Runs a scenario over each protocol. A failure names it as its thread.
fn both_ways(scenario: fn(Url)) {
    let stomp: Url = |broker| format!("stomp://{}", broker.stomp);
    let amqp: Url = |broker| format!("amqp://{}", broker.amqp);
    for (name, url) in [("STOMP", stomp), ("AMQP", amqp)] {
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || scenario(url));
        assert!(thread.unwrap().join().is_ok(), "failed over {name}");
    }
}

/// `line` is split at spaces.
#[track_caller]
fn command(url: &str, line: &str, input: &str) -> Outcome {
    run(spillway().args(line.split(' ')).args(["--url", url]), input)
}

#[track_caller]
fn perf(url: &str, flags: &str) -> Value {
    serde_json::from_str(&command(url, &format!("perf --json {flags}"), "").success()).unwrap()
}

#[test]
fn send_stores_its_argument_or_its_input_before_it_exits() {
    both_ways(|url| {
        let mut broker = Broker::start("");
        command(&url(&broker), "send q argument --count 2 -H colour:red", "").success();
        command(&url(&broker), "send /queue/q", "whole\ninput\0").success();
        command(&url(&broker), "send q --lines", "one\r\ntwo\n").success();
        broker.kill_and_restart();

        let messages = broker.drain("q");
        assert_eq!(texts(&messages), ["argument", "argument", "whole\ninput\0", "one", "two"]);
        messages[0].assert_has(&[("colour", "red")]);
    });
}

#[test]
fn send_fails_with_the_brokers_reason() {
    both_ways(|url| {
        let broker = Broker::with_settings("q", "address-full-policy = 'FAIL'\nmax-size-messages = 1");
        assert_mentions(
            &command(&url(&broker), "send q body --count 2", "").failure(),
            &["address-full", "max-size-messages"],
        );
    });
}

#[test]
fn receive_takes_exactly_its_count_and_leaves_the_rest_unmarked() {
    both_ways(|url| {
        let broker = Broker::start("");
        command(&url(&broker), "send q --lines", "a\nb\nc\nd\n").success();
        assert_eq!(command(&url(&broker), "receive q --count 2", "").success(), "a\nb\n");

        let line: Value =
            serde_json::from_str(&command(&url(&broker), "receive q --count 1 --json", "").success()).unwrap();
        assert_eq!([&line["body"], &line["headers"]["redelivered"]], ["c", "false"]);
        assert_eq!(texts(&broker.drain("q")), ["d"]);
    });
}

#[test]
fn receive_takes_a_message_with_more_headers_than_a_stomp_send_may_have() {
    both_ways(|url| {
        let broker = Broker::start("");
        let headers = String::from_iter((0..1100).map(|number| format!(" -H h{number}:{number:0150}")));
        command(&format!("amqp://{}", broker.amqp), &format!("send q body{headers}"), "").success();
        assert_eq!(command(&url(&broker), "receive q --count 1", "").success(), "body\n");
    });
}

#[test]
fn receive_fails_at_its_timeout_only_if_a_count_was_not_reached() {
    both_ways(|url| {
        let broker = Broker::start("");
        assert_eq!(command(&url(&broker), "receive q --timeout 500ms", "").success(), "");
        assert_eq!(command(&url(&broker), "receive q --timeout 500ms --count 1", "").failure().lines().count(), 1);
    });
}

#[test]
fn perf_verifies_every_message_in_each_of_its_modes() {
    both_ways(|url| {
        let broker = Broker::start("");
        for (flags, delivered) in [
            ("--size 1KiB", 2000),
            ("--size 10 --ack client --non-persistent", 2000),
            ("--ack auto --queues 2", 2000),
            ("--transaction 50", 2000),
            ("--idempotent --size 10 -H colour:red", 2000),
            ("--idempotent --transaction 50 --queues 8", 2000),
            ("--destination /topic/t --consumers 3 --durable", 6000),
        ] {
            let report = perf(&url(&broker), &format!("--count 2000 {flags}"));
            assert_eq!(
                [&report["confirmed"]["messages"], &report["delivered"]["messages"]],
                [2000, delivered],
                "{flags}"
            );
            assert_eq!(
                report["faults"],
                json!({"lost": 0, "duplicated": 0, "reordered": 0, "corrupted": 0}),
                "{flags}"
            );
            assert!(report["loss_checked"] == true && report["confirmed"]["latency_us"]["p99"].is_number(), "{report}");
        }
    });
}

#[test]
fn perf_drains_after_a_kill_what_it_filled_before() {
    both_ways(|url| {
        let mut broker = Broker::with_settings("perf", "max-size-bytes = '256KiB'");
        perf(&url(&broker), "--consumers 0 --count 3000");
        broker.kill_and_restart();
        assert_eq!(perf(&url(&broker), "--producers 0 --count 3000")["delivered"]["messages"], 3000);
        broker.assert_drains("perf", 0..0);
    });
}

#[test]
fn perf_numbers_its_sends_and_replays_for_each_consumer() {
    both_ways(|url| {
        let broker = Broker::with_settings("perf", "retention-time = '1h'");
        perf(&url(&broker), "--idempotent --producers 2 --count 1000");
        let producers = broker.get("/addresses/perf/producers");
        assert_eq!([0, 1].map(|index| producers.number(&format!("items/{index}/next_sequence"))), [500, 500]);
        let report = perf(&url(&broker), "--from-offset first --producers 0 --consumers 2 --count 1000");
        assert_eq!(report["delivered"]["messages"], 2000);
    });
}

#[test]
fn perf_fails_when_confirmed_messages_do_not_arrive() {
    both_ways(|url| {
        let broker = Broker::with_settings("perf", "address-full-policy = 'DROP'\nmax-size-messages = 1");
        let outcome = command(&url(&broker), "perf --json --count 1000 --timeout 2s", "");
        let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(report["faults"]["lost"], broker.address("perf").field("dropped_count"), "{report}");
        outcome.failure();
    });
}
