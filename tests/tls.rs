//! TLS on the messaging ports and on bridges.

use std::fs;
use std::io::{BufRead, Read};
use std::net::TcpListener;

use crate::support::amqp::*;
use crate::support::security::{Authority, Identity, PASSWORD, TLS, grant_all, user};
use crate::support::{Broker, Client, Folder, Frame, assert_mentions, random_bytes, run, spillway, texts, wait_until};

fn connect() -> Frame {
    Frame::new("CONNECT").with("accept-version", "1.2")
}

#[test]
fn messages_of_any_size_and_websockets_pass_and_plaintext_is_told_why_not() {
    let authority = Authority::generate();
    let broker = Broker::start_with_tls(&authority, TLS);
    let mut client = authority.dial(&broker.stomp, None);
    assert_eq!(client.ask(connect()).unwrap().command, "CONNECTED");
    let bodies = [0, 4096, 16_384, 70_000, 3_000_000].map(random_bytes);
    for body in &bodies {
        assert_eq!(client.ask(Frame::send("q", body.clone()).with("receipt", "r")).unwrap().command, "RECEIPT");
    }
    client.write(&Frame::subscribe("q", "auto").encode("1.2")).unwrap();
    bodies.iter().for_each(|body| assert!(Frame::read(&mut client.0, "1.2").unwrap().body == *body));

    for address in [&broker.stomp, &broker.amqp] {
        let (mut browser, mut status) = (authority.dial(address, None), String::new());
        let upgrade = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\
                       Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";
        browser.write(upgrade.as_bytes()).and_then(|()| browser.0.read_line(&mut status)).unwrap();
        assert_mentions(&status, &["101"]);
    }

    let mut plain = Client::open(&broker.stomp);
    plain.write(&connect());
    assert_mentions(plain.expect_error().text(), &["needs TLS"]);
    let mut peer = Peer::connect(&broker.amqp);
    peer.write_raw(AMQP_HEADER).write(&Open::default()).read_header();
    next!(peer, Open);
    assert_mentions(next!(peer, Close).error.unwrap().description.unwrap(), &["needs TLS"]);
    broker.reload(&format!("{TLS}allow-plaintext = true\n"));
    broker.connect().send("q", "x");
}

#[test]
fn a_plaintext_amqp_client_is_asked_for_no_password_and_learns_that_tls_is_needed() {
    let broker = Broker::start_with_tls(&Authority::generate(), &format!("{TLS}{}", user("ann", &[])));
    let mut peer = Peer::connect(&broker.amqp);
    peer.write_raw(SASL_HEADER).read_header();
    let offered = next!(peer, SaslMechanisms).mechanisms;
    assert!(offered.contains("ANONYMOUS") && !offered.contains("PLAIN"));
    peer.write(&SaslInit { mechanism: Symbol("ANONYMOUS"), initial_response: None, hostname: None });
    assert_eq!(next!(peer, SaslOutcome).code, 0);
    peer.write_raw(AMQP_HEADER).write(&Open::default()).read_header();
    next!(peer, Open);
    assert_mentions(next!(peer, Close).error.unwrap().description.unwrap(), &["needs TLS"]);
}

#[test]
fn a_bridge_sends_no_password_to_a_target_that_asks_for_none() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("amqp://ann:hush@{}", listener.local_addr().unwrap());
    let _source = Broker::start(&format!("bridges.b = {{ queue = 'q', url = '{url}' }}"));
    let mut peer = Peer::over(listener.accept().unwrap().0);
    peer.write_raw(SASL_HEADER).write(&SaslMechanisms { mechanisms: Symbols::Given(&["ANONYMOUS"]) }).read_header();
    let init = next!(peer, SaslInit);
    assert_eq!((init.mechanism.0, init.initial_response.unwrap_or_default().len()), ("ANONYMOUS", 0));
}

#[test]
fn a_client_certificate_logs_in_only_the_user_that_it_names() {
    let (authority, stranger) = (Authority::generate(), Authority::generate());
    let users = format!("[users.ann]\nroles = ['all']\n{}{}", user("bob", &[]), grant_all("#", "all"));
    let broker = Broker::start_with_tls(&authority, &format!("{TLS}{users}"));
    let answer = |identity: Option<&Identity>, connect: Frame| {
        let mut client = authority.dial(&broker.stomp, identity);
        match client.ask(connect) {
            Ok(frame) if frame.command == "CONNECTED" => {
                client.ask(Frame::send("q", "x").with("receipt", "r")).unwrap().command
            }
            other => other.map_or("no TLS".into(), |_| "no login".into()),
        }
    };
    let (ann, as_bob) = (authority.issue("ann"), || connect().with("login", "bob").with("passcode", PASSWORD));
    assert_eq!(answer(Some(&ann), connect()), "RECEIPT");
    assert_eq!(answer(Some(&ann), as_bob()), "ERROR");
    assert_eq!(answer(Some(&authority.issue("bob")), connect().with("login", "ann")), "ERROR");
    assert_eq!(answer(Some(&authority.issue("eve")), connect()), "no login");
    assert_eq!(answer(None, connect()), "no login");
    assert_eq!(answer(Some(&stranger.issue("ann")), connect()), "no TLS");

    let (mut peer, mut bytes) = (authority.dial(&broker.amqp, Some(&ann)), SASL_HEADER.to_vec());
    write_frame(&mut bytes, 0, &SaslInit { mechanism: Symbol("EXTERNAL"), initial_response: None, hostname: None });
    let mut expected = SASL_HEADER.to_vec();
    write_frame(&mut expected, 0, &SaslMechanisms { mechanisms: Symbols::Given(&["EXTERNAL", "PLAIN"]) });
    write_frame(&mut expected, 0, &SaslOutcome { code: 0 });
    let mut answered = vec![0; expected.len()];
    peer.write(&bytes).and_then(|()| peer.0.read_exact(&mut answered)).unwrap();
    assert_eq!(answered, expected);

    broker.reload(&format!("{TLS}require-client-cert = true\n{users}"));
    assert_eq!(answer(None, as_bob()), "no TLS");
    assert_eq!(answer(Some(&ann), connect()), "RECEIPT");
}

#[test]
fn a_renewed_certificate_is_taken_up_and_a_broken_one_is_not_and_neither_drops_a_client() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let broker = Broker::start_with_tls(&old, TLS);
    let mut client = old.dial(&broker.stomp, None);
    client.ask(connect()).unwrap();

    fs::write(broker.folder.path("server.pem"), new.issue("server").cert).unwrap();
    assert_mentions(&broker.wait_for_log("reload failed"), &["server.key", "server.pem"]);
    old.dial(&broker.stomp, None).ask(connect()).unwrap();

    new.install(&broker.folder);
    wait_until("the new certificate", || new.dial(&broker.stomp, None).ask(connect()).is_ok());
    assert_eq!(client.ask(Frame::send("q", "x").with("receipt", "r")).unwrap().command, "RECEIPT");
}

#[test]
fn files_are_taken_as_editors_save_them_and_bad_ones_are_named() {
    let (folder, identity) = (Folder::new(TLS), Authority::generate().issue("server"));
    Authority::generate().install(&folder);
    let check = || run(spillway().args(["config", "check"]).arg(folder.path("spillway.toml")), "");
    let windows = |text: &str| format!("\u{feff}{}", text.trim().replace('\n', "\r\n"));
    Identity { cert: windows(&identity.cert), key: windows(&identity.key) }.save(&folder, "server");
    check().success();
    Identity { cert: identity.key.clone(), key: identity.cert.clone() }.save(&folder, "server");
    let error = check().failure();
    assert_mentions(&error, &["server.pem", "expected PEM certificates"]);
    assert!(!error.contains(identity.key.lines().nth(1).unwrap()));
    folder.write_config("tls.cert-file = 'server.pem'");
    assert_mentions(&check().failure(), &["key-file"]);
}

#[test]
fn a_bridge_trusts_only_its_authority_and_logs_in_with_its_certificate() {
    let (authority, users) = (Authority::generate(), user("bridge", &["all"]) + &grant_all("#", "all"));
    let target = Broker::start_with_tls(&authority, &format!("{TLS}allow-plaintext = true\n{users}"));
    let files = "ca-file = 'ca.pem', cert-file = 'own.pem', key-file = 'own.key'";
    let folder = Folder::new(&format!("bridges.b = {{ queue = 'q', url = 'amqps://{}', {files} }}", target.amqp));
    authority.issue("bridge").save(&folder, "own");
    Authority::generate().install(&folder);
    let source = Broker::start_command(folder.serve(), folder);
    source.connect().send("q", "over");
    assert_mentions(&source.wait_for_log("has failed"), &["certificate"]);

    authority.install(&source.folder);
    let mut consumer = target.connect_as("bridge");
    consumer.subscribe("q", "auto");
    assert_eq!(texts(&consumer.messages(1)), ["over"]);
}
