//! Each of the `[limits]` allows what is within it, and refuses the rest by name.

use std::process::Command;

use serde_json::json;
use spillway_message::value::Value;

use crate::support::amqp::*;
use crate::support::security::{PASSWORD, grant_all, user};
use crate::support::{Broker, Client, Folder, Frame, assert_mentions, numbers, sends, wait_for, wait_until};

/// A key, its value, and the amounts of it that are just within the limit and past it.
type Case<F> = (&'static str, usize, [usize; 2], F);

fn with_limit(key: &str, value: usize) -> Broker {
    println!("case {key}");
    Broker::start(&format!("[limits]\n{key} = {value}"))
}

fn selector_of_size(size: usize) -> String {
    format!("a = '{}'", "x".repeat(size - 6))
}

fn selector_of_depth(depth: usize) -> String {
    format!("{}a{}", "(".repeat(depth), ")".repeat(depth))
}

#[test]
fn each_limit_holds_over_stomp() {
    fn each(count: usize, frame: fn(&str) -> Frame) -> Vec<Frame> {
        (0..count).map(|number| frame(&format!("n{number}"))).collect()
    }
    fn selecting(selector: String) -> Vec<Frame> {
        vec![Frame::subscribe("q", "auto").with("selector", selector)]
    }
    type Frames = fn(usize) -> Vec<Frame>;
    let cases: [Case<Frames>; 10] = [
        ("stomp-header-size", 2000, [1900, 2000], |size| vec![Frame::send("q", "").with("h", "v".repeat(size))]),
        ("stomp-headers", 20, [20, 21], |count| {
            vec![(3..count).fold(Frame::send("q", ""), |frame, name| frame.with(&name.to_string(), ""))]
        }),
        ("subscriptions", 3, [3, 4], |count| each(count, |name| Frame::subscribe(name, "auto"))),
        ("transactions", 3, [3, 4], |count| each(count, |name| Frame::transaction("BEGIN", name))),
        ("temporary-destinations", 3, [3, 4], |count| {
            each(count, |name| Frame::subscribe(&format!("/temp-queue/{name}"), "auto"))
        }),
        ("selector-size", 50, [50, 51], |size| selecting(selector_of_size(size))),
        ("selector-depth", 3, [3, 4], |depth| selecting(selector_of_depth(depth))),
        ("name-length", 70, [70, 71], |length| vec![Frame::send(&"n".repeat(length), "")]),
        ("addresses", 3, [3, 4], |count| each(count, |name| Frame::send(name, ""))),
        ("queues", 3, [3, 4], |count| each(count, |name| Frame::send(name, ""))),
    ];
    for (key, value, [within, past], frames) in cases {
        let broker = with_limit(key, value);
        broker.send_all(frames(within));
        let (mut client, mut frames) = (broker.connect(), frames(past));
        let last = frames.pop().unwrap();
        client.request_all(frames);
        client.submit(last);
        assert_mentions(client.expect_error().header("message"), &[&format!("limits.{key}")]);
    }
}

/// The first error in the answers to what has been written, if there is one.
fn first_error(peer: &mut Peer) -> Option<&'static str> {
    // Answers come in order, so the end of this session is the last.
    peer.write(&End::default());
    loop {
        let error = match peer.read().performative {
            Some(Performative::End(end)) => return end.error.and_then(|error| error.description),
            Some(Performative::Close(Close { error }) | Performative::Detach(Detach { error, .. })) => error,
            Some(Performative::Disposition(Disposition { state: Some(State::Rejected(rejected)), .. })) => {
                rejected.error
            }
            _ => continue,
        };
        return error.unwrap().description;
    }
}

#[test]
fn each_limit_holds_over_amqp() {
    fn receivers(peer: &mut Peer, count: usize) {
        (0..count).for_each(|number| _ = peer.write_receiver(number as u32, source(&format!("n{number}"))));
    }
    fn selecting(peer: &mut Peer, selector: String) {
        let filter = selector_filter(&selector);
        let filter = Entries::Given(&[("jms-selector", Value::Encoded(&filter))]);
        peer.write_receiver(0, Source { filter, ..source("q") });
    }
    fn sending(peer: &mut Peer, head: usize, body: usize) {
        let head = application_properties(&[("h", Value::String(&"v".repeat(head)))]);
        peer.sender(0, &target("q"));
        peer.submit(0, None, &[head, data(&vec![0; body])].concat());
    }
    type Write = fn(&mut Peer, usize);
    let cases: [Case<Write>; 13] = [
        ("amqp-frame-size", 2000, [1900, 2000], |peer, size| sending(peer, 0, size)),
        ("amqp-header-size", 2000, [1900, 2000], |peer, size| sending(peer, size, 10)),
        ("amqp-header-size", 2000, [1900, 2000], |peer, size| sending(peer, size, 600_000)),
        ("subscriptions", 3, [3, 4], receivers),
        ("links", 3, [3, 4], |peer, count| {
            (0..count).for_each(|handle| _ = peer.write_sender(handle as u32, &target("q")))
        }),
        ("sessions", 3, [3, 4], |peer, count| {
            for channel in 1..count {
                peer.channel = channel as u16;
                peer.write_begin(WIDE);
            }
        }),
        ("transactions", 3, [3, 4], |peer, count| {
            peer.sender(0, &coordinator());
            (0..count).for_each(|_| _ = peer.submit(0, None, &control(&Declare::default())));
        }),
        ("temporary-destinations", 3, [3, 4], |peer, count| {
            let dynamic = encode(&Target { dynamic: true, ..Target::default() });
            (0..count).for_each(|handle| _ = peer.write_sender(handle as u32, &dynamic));
        }),
        ("selector-size", 50, [50, 51], |peer, size| selecting(peer, selector_of_size(size))),
        ("selector-depth", 3, [3, 4], |peer, depth| selecting(peer, selector_of_depth(depth))),
        ("name-length", 70, [70, 71], |peer, length| _ = peer.write_sender(0, &target(&"n".repeat(length)))),
        ("addresses", 3, [3, 4], receivers),
        ("queues", 3, [3, 4], receivers),
    ];
    for (key, value, [within, past], write) in cases {
        let broker = with_limit(key, value);
        let [within, past] = [within, past].map(|amount| {
            let mut peer = broker.peer();
            write(&mut peer, amount);
            first_error(&mut peer)
        });
        assert_eq!(within, None);
        assert_mentions(past.expect("a refusal"), &[&format!("limits.{key}")]);
    }
}

/// Why the broker refuses an `open`.
fn refusal_of_open(peer: &mut Peer, container_id: &str) -> &'static str {
    peer.write_raw(AMQP_HEADER).write(&Open { container_id, ..Open::default() }).read_header();
    next!(peer, Open);
    next!(peer, Close).error.unwrap().description.unwrap()
}

fn refusal_of_bytes(broker: &Broker, bytes: &[u8]) -> Frame {
    let mut client = Client::open(&broker.stomp);
    client.write_raw(bytes);
    client.expect_error()
}

#[test]
fn frames_are_small_until_the_login() {
    let (broker, long) = (with_limit("handshake-size", 1024), "v".repeat(1024));
    for start in ["CONNECT\nlogin:", "CONNECT\n\n", "CONNECT\ncontent-length:200000\n\n"] {
        let error = refusal_of_bytes(&broker, format!("{start}{long}").as_bytes());
        assert_mentions(error.header("message"), &["limits.handshake-size"]);
    }
    refusal_of_bytes(&broker, b"SEND\ncontent-length:9000000\n\n").assert_has(&[("error-code", "malformed-frame")]);
    assert_mentions(refusal_of_open(&mut Peer::connect(&broker.amqp), &long), &["limits.handshake-size"]);

    let mut client = Client::open(&broker.stomp);
    let send = Frame::send("q", "").with("h", long.repeat(8)).with("receipt", "r");
    client.write_raw([Frame::new("CONNECT").encode("1.0"), send.encode("1.0")].concat());
    client.expect("CONNECTED");
    client.expect_receipt("r");
}

#[test]
fn a_late_handshake_is_ended() {
    let broker = with_limit("handshake-timeout", 200);
    let mut peer = Peer::connect(&broker.amqp);
    peer.write_raw(AMQP_HEADER).read_header();
    for start in ["", "CONNECT\n"] {
        assert_mentions(refusal_of_bytes(&broker, start.as_bytes()).header("message"), &["limits.handshake-timeout"]);
    }
    next!(peer, Open);
    assert_mentions(next!(peer, Close).error.unwrap().description.unwrap(), &["limits.handshake-timeout"]);
}

fn try_connect(broker: &Broker, login: &str) -> Result<Client, String> {
    let mut client = Client::open(&broker.stomp);
    let connect = Frame::new("CONNECT").with("accept-version", "1.2").with("login", login).with("passcode", PASSWORD);
    match client.try_write(&connect).and_then(|()| client.try_read()) {
        Ok(frame) if frame.command == "CONNECTED" => Ok(client),
        Ok(error) => Err(format!("{} retriable={}", error.header("message"), error.header("retriable"))),
        Err(error) => {
            assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock, "it was left waiting");
            Err(error.to_string())
        }
    }
}

#[test]
fn connections_of_both_protocols_count_together_in_all_and_for_each_user() {
    let users = [user("a", &["r"]), user("b", &["r"]), grant_all("#", "r")].concat();
    for (key, other_is_refused) in [("connections", true), ("connections-per-user", false)] {
        let broker = Broker::start(&format!("[limits]\n{key} = 2\n{users}"));
        let (mut first, second, key) = (broker.connect_as("a"), broker.peer_as("a"), format!("limits.{key}"));
        assert_mentions(&try_connect(&broker, "a").err().unwrap(), &[&key, "retriable=true"]);
        let (mut peer, _) = broker.try_sasl("PLAIN", format!("\0a\0{PASSWORD}").as_bytes());
        assert_mentions(refusal_of_open(&mut peer, "third"), &[&key]);
        assert_eq!(try_connect(&broker, "b").is_err(), other_is_refused);

        first.send("q", "still served");
        drop(second);
        wait_for(|| try_connect(&broker, "a"));
    }
}

#[test]
fn what_is_stored_outlasts_a_lowered_limit() {
    let (mut broker, name) = (Broker::start(""), "n".repeat(100));
    let filter = json!({ "filter": format!("{} OR TRUE", selector_of_depth(20)) });
    broker.put_queue(&name, filter.clone()).ok();
    broker.put_queue("other", json!({})).ok();
    broker
        .folder
        .write_config("[limits]\nselector-size = 9\nselector-depth = 1\nname-length = 64\nqueues = 1\naddresses = 1");
    for restart in [Broker::kill_and_restart, Broker::stop_and_restart] {
        restart(&mut broker);
        broker.send_all(sends(&name, 0..3, 100));
        broker.assert_drains(&name, 0..3);
        assert_mentions(&broker.api("PUT", "/queues/other", filter.clone()).text, &["limits.selector-size"]);
    }
}

const BUSY_DISK: &str = "global-max-size = '1MiB'\njournal.file-size = '256KiB'\njournal.compact-min-files = 2\n\
                         [address-settings.'#']\npage-size-bytes = '256KiB'";

/// Connects until it is refused, and then has an older client make the broker open many files.
fn assert_survives_a_crowd(broker: &mut Broker, mut old: Client, files: usize) {
    let crowd = Vec::from_iter((0..files).map(|_| try_connect(broker, "")));
    assert!(crowd[0].is_ok() && crowd[files - 1].is_err());

    old.request_all(sends("q", 0..1500, 8000));
    assert!(broker.folder.bytes_in("data/paging") > 4 << 20);
    wait_until("compaction", || broker.folder.bytes_in("data/journal") < 6 << 20);
    old.request(Frame::subscribe("q", "client-individual").with("prefetch-count", 1));
    assert_eq!(numbers(&old.consume(50)), Vec::from_iter(0..50));

    drop(crowd);
    wait_for(|| try_connect(broker, ""));
    broker.kill_and_restart();
    broker.assert_drains("q", 50..1500);
}

#[test]
fn a_low_limit_on_open_files_refuses_new_clients_and_harms_no_old_one() {
    let folder = Folder::new(BUSY_DISK);
    let (serve, mut command) = (folder.serve(), Command::new("sh"));
    command.args(["-c", "ulimit -n 128 && exec \"$@\"", "sh"]).arg(serve.get_program()).args(serve.get_args());
    let mut broker = Broker::start_command(command, folder);
    let old = broker.connect();
    assert_survives_a_crowd(&mut broker, old, 128);
}

#[cfg(target_os = "linux")]
#[test]
fn so_does_a_limit_that_is_lowered_while_the_broker_runs() {
    use rustix::process::{Resource, Rlimit, prlimit};

    let mut broker = Broker::start(BUSY_DISK);
    let old = broker.connect();
    prlimit(Some(broker.pid()), Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
    assert_survives_a_crowd(&mut broker, old, 128);
}
