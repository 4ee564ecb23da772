//! The admin port's TLS and limits, and the commands that log in to it.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::admin_security::staff;
use crate::support::security::{Authority, PASSWORD, TLS};
use crate::support::*;

fn open(broker: &Broker, request: &str) -> TcpStream {
    let mut socket = TcpStream::connect(&broker.admin).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

fn rest_of(mut socket: impl Read) -> String {
    let mut text = String::new();
    socket.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn commands_log_in_over_tls_and_say_what_is_missing() {
    let authority = Authority::generate();
    let broker = Broker::start_with_tls(&authority, &format!("queues.q = {{}}\n{TLS}{}", staff()));
    authority.issue("ann").save(&broker.folder, "ann");
    Authority::generate().issue("ann").save(&broker.folder, "forged");
    std::fs::write(broker.folder.path("password"), format!("{PASSWORD}\r\n")).unwrap();
    let _silent = open(&broker, "");
    let cases = [
        ("https://", "queue list --ca-file ca.pem --user vic", 0, "q"),
        ("https://", "queue purge q --ca-file ca.pem --user ann --password-file password", 0, "0"),
        ("https://ann:correct%20horse@", "connection list --ca-file ca.pem --json", 0, "items"),
        ("https://", "backup copy --ca-file ca.pem --cert-file ann.pem --key-file ann.key", 0, "copied"),
        ("https://", "queue purge q --ca-file ca.pem --user vic", 4, "needs the role admin"),
        ("https://", "queue list --ca-file ca.pem", 4, "give --user"),
        ("https://ann:hush@", "queue list --ca-file ca.pem", 4, "password is wrong"),
        ("https://ann:hush@", "queue list", 5, "--ca-file"),
        ("https://ann:1/hush@", "queue list", 2, "percent-encoded"),
        ("https://", "queue list --ca-file ca.pem --cert-file forged.pem --key-file forged.key", 5, "cannot reach"),
        ("https://", "queue list --ca-file ca.pem --cert-file ann.pem --key-file forged.key", 2, "forged.key"),
        ("http://", "queue list --user ann", 4, "needs TLS: use https://"),
    ];
    for (start, words, code, text) in cases {
        let mut command = spillway();
        command.current_dir(broker.folder.path("")).env("SPILLWAY_PASSWORD", PASSWORD).args(words.split(' '));
        let Outcome { status, stdout, stderr } = run(command.args(["--url", &format!("{start}{}", broker.admin)]), "");
        let output = stdout + &stderr;
        assert!(status.code() == Some(code) && output.contains(text) && !output.contains("hush"), "{words}: {output}");
    }

    let mut socket = authority.dial(&broker.admin, Some(&authority.issue("vic")));
    socket.write(b"DELETE /api/v1/session HTTP/1.1\r\nconnection: close\r\n\r\n").unwrap();
    assert_mentions(&rest_of(socket.0), &["204 No Content", "; Secure"]);
}

#[test]
fn slow_heads_slow_bodies_idle_connections_and_large_bodies_are_ended() {
    let broker = Broker::start("[limits]\nhandshake-timeout = '1s'\nhttp-body-size = '4KiB'");
    let requests = [
        "",
        "GET /healthz HT",
        "GET /healthz HTTP/1.1\r\n\r\n",
        "PUT /api/v1/queues/q HTTP/1.1\r\ncontent-length: 9\r\n\r\n{",
    ];
    let answers = requests.map(|request| open(&broker, request)).map(rest_of);
    assert_eq!(answers.each_ref().map(|answer| answer.split(' ').nth(1)), [None, None, Some("200"), Some("408")]);
    let reply = broker.http("PUT", "/api/v1/queues/q", &[], &" ".repeat(4097));
    assert_eq!(reply.status, 413);
    assert_mentions(&reply.text, &["limits.http-body-size"]);
}

#[test]
fn idle_connections_give_way_to_newcomers_and_work_does_not() {
    let broker = Broker::start("queues.q = {}\n[limits]\nhandshake-timeout = '1h'");
    let mut at_work = open(
        &broker,
        "PUT /api/v1/queues/q HTTP/1.1\r\nconnection: close\r\ncontent-length: 2\r\nexpect: 100-continue\r\n\r\n",
    );
    at_work.read_exact(&mut [0; 12]).unwrap();
    let idle = Vec::from_iter((0..300).map(|_| open(&broker, "")));
    broker.http("GET", "/readyz", &[], "").ok();
    assert_eq!(rest_of(&idle[0]), "");
    at_work.write_all(b"{}").unwrap();
    assert_mentions(&rest_of(at_work), &["200 OK"]);
}

#[test]
fn a_stranger_is_refused_before_the_body_is_read() {
    let broker = Broker::start(&staff());
    let socket = open(&broker, "PUT /api/v1/queues/q HTTP/1.1\r\ncontent-length: 1000\r\n\r\n");
    assert!(rest_of(socket).starts_with("HTTP/1.1 401"));
}

#[test]
fn only_the_probes_answer_plaintext_on_a_tls_port() {
    let broker = Broker::start_with_tls(&Authority::generate(), &format!("{TLS}require-client-cert = true"));
    let paths = ["/healthz", "/readyz", "/metrics", "/api/v1/queues", "/healthz/../metrics", "/"];
    assert_eq!(paths.map(|path| broker.http("GET", path, &[], "").status), [200, 200, 403, 403, 403, 307]);
}

#[test]
fn too_many_open_requests_are_refused_as_busy_while_probes_answer() {
    let broker = Broker::start("");
    let request = "PUT /api/v1/queues/q HTTP/1.1\r\ncontent-length: 2\r\nexpect: 100-continue\r\n\r\n";
    let is_at_work = |mut socket: &TcpStream| {
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        status.ends_with(b"100")
    };
    let at_work = Vec::from_iter((0..1000).map(|_| open(&broker, request)).take_while(|socket| is_at_work(socket)));
    let reply = broker.http("GET", "/api/v1/queues", &[], "");
    assert_eq!((reply.status, reply.field("code"), reply.field("retriable")), (503, "busy".into(), true.into()));
    broker.http("GET", "/readyz", &[], "").ok();
    drop(at_work);
    wait_until("a free place", || broker.http("GET", "/api/v1/queues", &[], "").status == 200);
}
