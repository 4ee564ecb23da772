//! `spillway queue`, `address`, `settings`, `connection`, `top` and `completions` against a live broker.

use serde_json::{Value, json};

use crate::support::{Broker, Frame, Outcome, assert_mentions, run, sends, spillway};

#[track_caller]
fn operate(broker: &Broker, words: &[&str]) -> Outcome {
    run(spillway().args(words).args(["--url", &format!("http://{}", broker.admin)]), "")
}

#[track_caller]
fn answer(broker: &Broker, words: &[&str]) -> Value {
    serde_json::from_str(&operate(broker, &[words, &["--json"]].concat()).success()).unwrap()
}

#[test]
fn messages_are_browsed_purged_moved_and_retried() {
    let broker = Broker::with_settings("#", "max-size-bytes = 0");
    broker.send_all((0..3000).map(|n| Frame::send("q", format!("body {n}")).with("n", n.to_string())));
    assert_mentions(&operate(&broker, &["queue", "list"]).success(), &["MESSAGES", "3,000"]);
    assert_mentions(&operate(&broker, &["queue", "browse", "q", "--selector", "n = 2999"]).success(), &["body 2999"]);
    assert_eq!(answer(&broker, &["queue", "browse", "q", "--limit", "2500"])["items"].as_array().unwrap().len(), 2500);

    assert_eq!(operate(&broker, &["queue", "purge", "q", "--offsets", "0,1"]).success(), "purged 2 messages\n");
    assert_eq!(answer(&broker, &["queue", "move", "q", "parked", "--limit", "10"]), json!({"count": 10}));
    assert_eq!(answer(&broker, &["queue", "retry", "parked", "--selector", "n < 5"]), json!({"count": 3}));
    assert_eq!(answer(&broker, &["queue", "show", "q"])["message_count"], 2991);
    operate(&broker, &["queue", "pause", "q"]).success();
    assert_eq!(broker.queue("q").field("paused"), true);
    operate(&broker, &["queue", "delete", "parked"]).success();
    assert_eq!(broker.names("/queues"), ["q"]);
}

#[test]
fn a_changed_policy_shows_with_its_origin_and_its_alarm() {
    let broker = Broker::start("");
    broker.send_all(sends("orders.eu", 0..5, 100));
    let set = ["settings", "set", "orders.#", "address-full-policy=drop", "max-size-messages=5", "max-size-bytes=1MiB"];
    assert_mentions(&operate(&broker, &set).success(), &["matches 1 "]);
    broker.send_all(sends("orders.eu", 5..7, 100));

    let origin = json!({"value": 1 << 20, "match": "orders.#", "source": "api"});
    assert_eq!(answer(&broker, &["settings", "show", "orders.eu"])["max-size-bytes"], origin);
    assert_mentions(&operate(&broker, &["settings", "list"]).success(), &["orders.#", "DROP"]);
    assert_mentions(&operate(&broker, &["address", "list"]).success(), &["dropping", "max-size-messages"]);
    assert_mentions(&operate(&broker, &["top", "--interval", "50"]).success(), &["dropping", "max-size-messages = 5"]);
    operate(&broker, &["settings", "unset", "orders.#", "max-size-messages"]).success();
    assert_eq!(answer(&broker, &["address", "show", "orders.eu"])["full_by"], Value::Null);
}

#[test]
fn the_holder_of_the_oldest_message_is_found_and_closed() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100));
    let mut hung = broker.subscriber("q", &[]);
    hung.message();
    let consumer = &answer(&broker, &["connection", "consumers", "--queue", "q"])["items"][0];
    assert_eq!(answer(&broker, &["top", "--interval", "50"])["queues"][0]["holder"], consumer["peer"]);
    operate(&broker, &["connection", "close", &consumer["connection"].to_string()]).success();
    hung.expect_error().assert_has(&[("error-code", "ended-by-operator")]);
    broker.wait_for_queue("q", "delivering_count", 0);
}

#[test]
fn any_name_works_and_cannot_steer_a_terminal() {
    let broker = Broker::start("");
    let name = "a/b #?%\"<i>名\u{1b}[2J\u{9b}";
    operate(&broker, &["queue", "create", name, "ring-size=3"]).success();
    assert_eq!(answer(&broker, &["queue", "show", name])["ring_size"], 3);
    for words in
        [&["queue", "list"][..], &["queue", "list", "--json"], &["queue", "show", name], &["queue", "pause", name]]
    {
        assert!(!operate(&broker, words).success().contains(['\u{1b}', '\u{9b}']), "{words:?}");
    }
}

#[test]
fn the_exit_status_tells_why_a_command_failed() {
    let mut broker = Broker::start("queues.q = {}");
    broker.send_all(sends("q", 0..1, 100));
    let status = |broker: &Broker, words: &[&str]| operate(broker, words).status.code().unwrap();
    assert_eq!(status(&broker, &["settings", "set", "#", "max-size-byte=1"]), 2);
    assert_eq!(status(&broker, &["queue", "show", "absent"]), 3);
    assert_eq!(status(&broker, &["queue", "move", "q", "q"]), 4);
    broker.kill();
    assert_eq!(status(&broker, &["queue", "list"]), 5);
}

#[test]
fn completions_know_the_subcommands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_mentions(&run(spillway().args(["completions", shell]), "").success(), &["close-consumer", "selector"]);
    }
}
