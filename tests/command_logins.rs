//! `spillway send`, `receive` and `perf` with logins and TLS.

use std::fs;
use std::process::Command;

use crate::support::security::{Authority, PASSWORD, TLS, grant_all, user};
use crate::support::{Broker, assert_mentions, run, spillway};

const CERTIFIED: &str = "--ca-file ca.pem --cert-file ann.pem --key-file ann.key";

fn secured(tls_keys: &str) -> Broker {
    let authority = Authority::generate();
    let config = format!("{TLS}{tls_keys}\n{}{}", user("ann", &["app"]), grant_all("#", "app"));
    let broker = Broker::start_with_tls(&authority, &config);
    authority.issue("ann").save(&broker.folder, "ann");
    broker
}

/// A command for each protocol, in the broker's folder. `infix` stands between the protocol's name and the address.
fn commands(broker: &Broker, infix: &str, line: &str) -> [Command; 2] {
    [("stomp", &broker.stomp), ("amqp", &broker.amqp)].map(|(protocol, address)| {
        let mut command = spillway();
        command.current_dir(broker.folder.path("")).args(line.split(' '));
        command.args(["--url", &format!("{protocol}{infix}{address}")]).env("SPILLWAY_PASSWORD", PASSWORD);
        command
    })
}

#[track_caller]
fn assert_fails(broker: &Broker, infix: &str, flags: &str, reason: &str) {
    for mut command in commands(broker, infix, &format!("send q body {flags}")) {
        let error = run(&mut command, "").failure();
        assert_mentions(&error, &[reason]);
        assert!(!error.contains(PASSWORD), "{error}");
    }
}

#[test]
fn every_kind_of_login_works_over_tls() {
    let broker = secured("");
    fs::write(broker.folder.path("password"), format!("\u{feff}{PASSWORD}\r\n \r\n")).unwrap();
    let in_url = format!("s://ann:{}@", PASSWORD.replace(' ', "%20"));
    for (infix, flags) in [
        ("s://", "--ca-file ca.pem --user ann"),
        ("+ssl://", "--ca-file ca.pem --user ann --password-file password"),
        (&in_url, "--ca-file ca.pem --user nobody"),
        ("s://", CERTIFIED),
    ] {
        for mut command in commands(&broker, infix, &format!("send q body {flags}")) {
            run(&mut command, "").success();
        }
    }
    for mut command in commands(&broker, "s://", &format!("receive q --count 4 {CERTIFIED}")) {
        assert_eq!(run(&mut command, "").success(), "body\n".repeat(4));
    }
}

#[test]
fn perf_verifies_small_and_large_messages_over_tls() {
    let broker = secured("");
    for load in ["--count 3000", "--count 8 --size 3MiB"] {
        for mut command in commands(&broker, "s://", &format!("perf {load} {CERTIFIED}")) {
            run(&mut command, "").success();
        }
    }
}

#[test]
fn a_failed_login_says_why() {
    let broker = secured("");
    fs::write(broker.folder.path("wrong"), "wrong").unwrap();
    fs::write(broker.folder.path("two"), format!("ann\n{PASSWORD}\n")).unwrap();
    assert_fails(&broker, "s://", "--ca-file ca.pem --user ann --password-file wrong", "password is wrong");
    assert_fails(&broker, "s://", "--ca-file ca.pem --user ann --password-file two", "one line");
    assert_fails(&broker, "s://", "--ca-file ca.pem", "user and");
}

#[test]
fn a_password_that_would_make_its_user_the_host_is_refused() {
    let broker = Broker::start("");
    for mark in ['/', '?', '#'] {
        for (line, scheme, address) in [("send q body", "stomp", &broker.stomp), ("queue list", "http", &broker.admin)]
        {
            let url = format!("{scheme}://{address}{mark}hush@{address}");
            let error = run(spillway().args(line.split(' ')).args(["--url", &url]), "").failure();
            assert_mentions(&error, &["percent-encoded"]);
            assert!(!error.contains("hush"), "{error}");
        }
    }
}

#[test]
fn a_failure_of_tls_says_why() {
    let (broker, stranger) = (secured("require-client-cert = true"), Authority::generate());
    fs::write(broker.folder.path("other.pem"), stranger.pem()).unwrap();
    stranger.issue("ann").save(&broker.folder, "ann");
    assert_fails(&broker, "s://", "--ca-file other.pem", "not trusted");
    assert_fails(&broker, "s://", "--ca-file ca.pem", "needs a client certificate");
    assert_fails(&broker, "s://", CERTIFIED, "does not accept the client certificate");
    assert_fails(&broker, "://", "--user ann", "needs TLS");
    assert_fails(&Broker::start(""), "s://", "--user ann", "does not answer in TLS");
}
