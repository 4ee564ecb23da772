//! The first admin, and variables that mean nothing.

use std::fs;

use crate::support::security::{PASSWORD, grant_all, user};
use crate::support::{Broker, Folder, Outcome, assert_mentions, run, spillway};

type Variables<'a> = &'a [(&'a str, &'a str)];

fn start(config: &str, variables: Variables) -> Broker {
    let folder = Folder::new(config);
    let mut command = folder.serve();
    command.envs(variables.iter().copied());
    Broker::start_command(command, folder)
}

fn command(broker: &Broker, variables: Variables, words: &str) -> Outcome {
    let mut command = spillway();
    command.env("SPILLWAY_URL", format!("stomp://{}", broker.stomp));
    command.env("SPILLWAY_ADMIN_URL", format!("http://{}", broker.admin));
    run(command.envs(variables.iter().copied()).args(words.split(' ')), "")
}

#[test]
fn the_first_admin_may_do_everything_whatever_a_reload_brings() {
    let secrets = Folder::new("");
    let file = secrets.path("password");
    fs::write(&file, "open sesame\n").unwrap();
    for password in [("SPILLWAY_PASSWORD", "open sesame\n"), ("SPILLWAY_PASSWORD_FILE", file.to_str().unwrap())] {
        let login = [("SPILLWAY_USER", "root"), password];
        let broker = start("", &login);
        command(&broker, &[], "send orders anonymous").failure();
        command(&broker, &login, "send orders first").success();

        broker.reload(&(user("ops", &["admin"]) + &grant_all("orders", "shop")));
        assert_mentions(&command(&broker, &login, "queue list").success(), &["orders"]);
        assert_eq!(command(&broker, &login, "receive orders --count 1").success(), "first\n");
        let other = [("SPILLWAY_USER", "ops"), ("SPILLWAY_PASSWORD", PASSWORD)];
        assert_mentions(&command(&broker, &other, "send orders second").failure(), &["permission"]);
        let log = broker.log();
        assert!(!log.contains("sesame") && !log.contains("changed the user") && !log.contains("removed"), "{log}");
    }
}

#[test]
fn the_login_of_a_user_in_the_file_gains_nothing() {
    let login = [("SPILLWAY_USER", "shop"), ("SPILLWAY_PASSWORD", PASSWORD)];
    let broker = start(&(user("shop", &["shop"]) + &grant_all("orders", "shop")), &login);
    command(&broker, &login, "send orders first").success();
    command(&broker, &login, "send other first").failure();
    command(&broker, &login, "queue list").failure();

    broker.reload(&user("ops", &["admin"]));
    command(&broker, &login, "queue list").failure();
}

#[test]
fn half_a_login_is_refused_at_the_start() {
    let cases: [(Variables, &str); 5] = [
        (&[("SPILLWAY_USER", "root")], "SPILLWAY_PASSWORD"),
        (&[("SPILLWAY_USER", "root"), ("SPILLWAY_PASSWORD", "")], "password"),
        (&[("SPILLWAY_USER", "root"), ("SPILLWAY_PASSWORD_FILE", "no-such-file")], "no-such-file"),
        (&[("SPILLWAY_USER", "root:sesame"), ("SPILLWAY_PASSWORD", "sesame")], "colon"),
        (&[("SPILLWAY_PASSWORD", "sesame")], "SPILLWAY_USER"),
    ];
    for (variables, part) in cases {
        let error = run(Folder::new("").serve().envs(variables.iter().copied()), "").failure();
        assert!(error.contains(part) && !error.contains("sesame"), "{error}");
    }
}

#[test]
fn a_mistyped_variable_is_named_but_not_those_of_kubernetes_or_of_other_commands() {
    let variables = [
        ("SPILLWAY_GLOBAL_MAX_SISE", "1GiB"),
        ("SPILLWAY_PASWORD", "sesame"),
        ("SPILLWAY_AMQP_PORT", "5673"),
        ("SPILLWAY_PORT", "tcp://127.0.0.1:5672"),
        ("SPILLWAY_ADMIN_SERVICE_PORT_HTTP", "8161"),
        ("SPILLWAY_CLUSTER_PORT_7001_TCP_ADDR", "127.0.0.1"),
        ("SPILLWAY_URL", "stomp://127.0.0.1"),
    ];
    let log = start("", &variables).log();
    assert_eq!(log.matches("unknown variable").count(), 3, "{log}");
    let parts = ["SISE\"; the nearest valid name is SPILLWAY_GLOBAL_MAX_SIZE", "is SPILLWAY_PASSWORD\n", "AMQP_PORT"];
    assert_mentions(&log, &parts);
    assert!(!log.contains("sesame"), "{log}");
}
