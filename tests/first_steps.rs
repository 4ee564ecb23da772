//! The slips of a new user.

use std::fs;

use rustix::process::Signal;

use crate::support::security::{Authority, TLS, grant_all, user};
use crate::support::{Broker, Folder, assert_mentions, run, spillway, wait_until};

#[test]
fn the_file_in_the_current_folder_is_read_without_being_named() {
    let folder =
        Folder::new("listen = { stomp = '127.0.0.1:0', amqp = '127.0.0.1:0', admin = '127.0.0.1:0' }\nqueues.q = {}");
    let mut command = spillway();
    command.arg("serve").current_dir(folder.path(""));
    let broker = Broker::start_command(command, folder);
    broker.queue("q").ok();
    assert_mentions(&broker.log(), &["configured by spillway.toml"]);
}

#[test]
fn a_wrong_port_is_told_by_what_it_serves() {
    let broker = Broker::start("");
    for (url, advice) in [
        (format!("stomp://{}", broker.amqp), "serves AMQP"),
        (format!("amqp://{}", broker.stomp), "serves STOMP"),
        (format!("stomp://{}", broker.admin), "admin port"),
        (format!("amqp://{}", broker.admin), "admin port"),
    ] {
        assert_mentions(&run(spillway().args(["send", "q", "body", "--url", &url]), "").failure(), &[advice]);
    }
}

#[test]
fn a_blocked_send_says_that_it_waits() {
    let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
    let notices = broker.folder.path("notices");
    let mut command = spillway();
    command.args(["send", "q", "body", "--count", "2", "--url", &format!("stomp://{}", broker.stomp)]);
    let mut sender = command.stderr(fs::File::create(&notices).unwrap()).spawn().unwrap();
    wait_until("its notice", || fs::read_to_string(&notices).unwrap().contains("waiting for the broker"));
    broker.wait_for_queue("q", "message_count", 1);
    broker.subscriber("q", &[]).consume(2);
    assert!(sender.wait().unwrap().success());
}

#[test]
fn a_check_doubts_roles_without_permissions_and_wildcards_within_words() {
    let folder = Folder::new(&(user("ann", &["order", "viewer"]) + &grant_all("orders*", "orders")));
    let checked = run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "");
    assert_mentions(&checked.stderr, &["the role \"order\" nothing; the nearest is \"orders\"", "\"orders*\""]);
    assert_eq!(checked.stderr.lines().count(), 2, "{checked:?}");
    checked.success();
}

#[test]
fn an_origin_is_allowed_and_forbidden_again_by_a_reload() {
    const PAGE: &str = "http://localhost:5173";
    let broker = Broker::start("");
    let ask = || broker.http("GET", "/api/v1/broker", &[("Origin", PAGE)], "");
    for (origins, status) in [(format!("'{PAGE}'"), 200), (String::new(), 403)] {
        broker.folder.write_config(&format!("allowed-origins = [{origins}]\n"));
        broker.signal(Signal::HUP);
        wait_until("the reload", || ask().status == status);
        assert_eq!(ask().header("access-control-allow-origin"), (status == 200).then_some(PAGE));
    }
}

#[test]
fn a_browser_that_forgets_tls_is_sent_to_it() {
    let broker = Broker::start_with_tls(&Authority::generate(), TLS);
    let reply = broker.http("GET", "/", &[("Host", "localhost:8161")], "");
    assert_eq!((reply.status, reply.header("location")), (307, Some("https://localhost:8161/")));
}
