//! Passwords: making their hashes, checking them, and keeping them out of sight.

use std::time::{Duration, Instant};

use crate::support::amqp::*;
use crate::support::security::{PASSWORD, grant_all, hash_of, user};
use crate::support::{Broker, Client, Folder, Frame, assert_mentions, run, spillway};

fn start_login(broker: &Broker, user: &str, password: &str) -> Client {
    let mut client = Client::open(&broker.stomp);
    client.write(&Frame::new("CONNECT").with("accept-version", "1.2").with("login", user).with("passcode", password));
    client
}

fn secured() -> String {
    user("ann", &["all"]) + &grant_all("#", "all")
}

#[test]
fn a_wrong_login_is_refused_late_and_alike_whether_or_not_the_user_exists() {
    let (broker, began) = (Broker::start(&(secured() + "[users.certified]")), Instant::now());
    let logins = [("ann", "guess-1"), ("guess-2", PASSWORD), ("certified", PASSWORD)];
    let (mut peer, init) = (Peer::connect(&broker.amqp), Some(&b"\0ann\0guess-3"[..]));
    peer.write_raw(SASL_HEADER).write(&SaslInit { mechanism: Symbol("PLAIN"), initial_response: init, hostname: None });
    peer.write_raw(AMQP_HEADER).write(&Open::default()).read_header();
    for mut client in logins.map(|(user, password)| start_login(&broker, user, password)) {
        _ = client.try_write(&Frame::send("q", "sneaked"));
        let error = client.expect_error();
        error.assert_has(&[("error-code", "not-allowed"), ("message", "the user or password is wrong")]);
        assert!(began.elapsed() >= Duration::from_secs(1));
    }
    next!(peer, SaslMechanisms);
    assert_eq!((next!(peer, SaslOutcome).code, peer.read_to_end()), (1, vec![]));

    let mut ann = broker.connect_as("ann");
    ann.subscribe("q", "auto");
    ann.assert_nothing_more_from("q");
    let log = broker.log();
    assert_mentions(&log, &["login refused", "ann", "127.0.0.1"]);
    assert!(["guess-", PASSWORD, "$argon2"].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn no_way_of_skipping_the_login_gets_in() {
    let broker = Broker::start(&format!("allow-anonymous = true\n{}", secured()));
    assert_mentions(start_login(&broker, "ann", "").expect_error().text(), &["needs a user and password"]);
    let acting_for_another = format!("bob\0ann\0{PASSWORD}");
    for (mechanism, response) in
        [("ANONYMOUS", ""), ("EXTERNAL", "ann"), ("PLAIN", "ann"), ("PLAIN", &acting_for_another)]
    {
        assert_eq!(broker.try_sasl(mechanism, response.as_bytes()).1, 1, "{mechanism}");
    }

    let (mut peer, response) = (Peer::connect(&broker.amqp), format!("\0ann\0{PASSWORD}"));
    peer.write_raw(SASL_HEADER).write(&SaslResponse { response: response.as_bytes() }).read_header();
    assert!(!next!(peer, SaslMechanisms).mechanisms.contains("ANONYMOUS"));
    assert_eq!(next!(peer, SaslOutcome).code, 1, "a response without its init");

    let mut peer = Peer::connect(&broker.amqp);
    peer.write_raw(AMQP_HEADER).write(&Open::default()).write_begin(WIDE).read_header();
    next!(peer, Open);
    assert_eq!(condition(next!(peer, Close).error), "amqp:unauthorized-access");
}

#[test]
fn a_crowd_gets_in_beside_one_with_an_outdated_password_but_a_guesser_is_cut_short() {
    let broker = Broker::start(&(secured() + &user("bob", &[])));
    let crowd = |password| Vec::from_iter((0..200).map(|_| start_login(&broker, "ann", password)));
    let (outdated, current) = (crowd("old"), crowd(PASSWORD));
    let guesses = Vec::from_iter((0..40).map(|guess| start_login(&broker, "bob", &guess.to_string())));
    current.into_iter().for_each(|mut client| _ = client.expect("CONNECTED"));
    let unchecked = |clients: Vec<Client>| {
        clients
            .into_iter()
            .map(|mut client| client.expect_error())
            .filter(|error| error.header("error-code") == "busy")
            .count()
    };
    assert_eq!((unchecked(outdated), unchecked(guesses)), (0, 20));
}

#[test]
fn the_first_user_locks_the_broker_and_removing_the_last_does_not_open_it() {
    let broker = Broker::start("");
    let mut anonymous = broker.connect();
    anonymous.send("q", "x");
    broker.reload(&secured());
    assert_mentions(anonymous.expect_error().text(), &["has users now"]);

    let mut ann = broker.connect_as("ann");
    broker.reload(&format!(
        "[users.ann]\npassword-hash = '{}'\nroles = ['all']\n{}",
        hash_of("new"),
        grant_all("#", "all")
    ));
    ann.send("q", "a new password drops nobody");
    start_login(&broker, "ann", "new").expect("CONNECTED");
    let mut outdated = start_login(&broker, "ann", PASSWORD);

    broker.reload("# nobody\n");
    ann.expect_error();
    outdated.expect_error();
    start_login(&broker, "", "").expect_error();
}

#[test]
fn a_password_has_one_meaning_however_it_was_saved() {
    let saved = ["pä ss", "pä ss\n", "pä ss\r\n", "\u{feff}pä ss\r\n"];
    let users =
        saved.iter().enumerate().map(|(index, text)| format!("users.u{index}.password-hash = '{}'\n", hash_of(text)));
    let broker = Broker::start(&String::from_iter(users));
    (0..saved.len()).for_each(|index| _ = start_login(&broker, &format!("u{index}"), "pä ss").expect("CONNECTED"));
    for bad in ["", "\n", "two\nlines", &"x".repeat(1025)] {
        assert_mentions(&run(spillway().args(["user", "hash"]), bad).failure(), &["one line"]);
    }
}

#[test]
fn a_mistake_in_the_file_is_named_without_its_secret() {
    for (text, cause) in [
        ("[users.ann]\npassword-hash = 'hush'", "spillway user hash"),
        ("[users.ann]\npassword = 'hush'", "password-hash"),
        ("[users.ann]\npassword-hash = \"hush", "line 2"),
        ("[users.ann]\npassword-hash = $argon2id$v=19$hush", "line 2"),
        ("[users.ann]\nhush", "line 2"),
        ("[users]\nann = 'hush'", "line 2"),
        ("[users.ann]\nroles = 'a, b'", "a list of roles"),
        ("[security-settings.'#']\nconsum = ['a']", "consume"),
        ("tls.key-file = '-----BEGIN hush'", "a file's path"),
    ] {
        let folder = Folder::new(text);
        let error = run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "").failure();
        assert!(error.contains(cause) && !error.contains("hush"), "{error}");
    }
}

#[test]
fn a_flood_of_refusals_on_any_port_leaves_few_audit_lines() {
    let broker = Broker::start(&secured());
    let clients = Vec::from_iter((0..100).map(|_| start_login(&broker, "ann", "old")));
    (0..100).for_each(|_| assert_eq!(broker.http("DELETE", "/api/v1/queues/q", &[], "").status, 401));
    clients.into_iter().for_each(|mut client| _ = client.expect_error());
    broker.wait_for_log("too many refusals");
    assert!(broker.log().matches("audit:").count() < 100, "{}", broker.log());
}
