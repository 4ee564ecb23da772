//! A bad frame gets an ERROR that names the cause, and costs only its own connection.

use crate::support::{Broker, Client, Frame, assert_mentions, numbered, random_bytes, sends};

/// Sends each case between good frames, on a connection of its own, beside a bystander.
fn assert_refused(config: &str, version: &'static str, cases: &[(&[u8], &str)]) {
    let broker = Broker::start(config);
    let mut bystander = broker.connect();
    bystander.subscribe("q", "client-individual");
    for &(bad, cause) in cases {
        println!("case: {}", bad[..bad.len().min(100)].escape_ascii());
        let before = Frame::send("q", "before").with("receipt", "before").encode(version);
        let after = Frame::send("q", "after").with("receipt", "after").encode(version);
        let mut client = broker.connect_with(version, &[]);
        client.write_raw([&before, bad, &after].concat());

        client.expect_receipt("before");
        assert_mentions(client.expect_error().header("message"), &[cause]);
        assert_eq!(bystander.consume(1)[0].text(), "before");
        bystander.assert_nothing_more_from("q");
    }
}

#[test]
fn a_malformed_frame_is_refused_by_name() {
    assert_refused(
        "",
        "1.2",
        &[
            (b"PUBLISH\ndestination:q\n\n\0", "PUBLISH"),
            (b"send\ndestination:q\n\n\0", "send"),
            (b"MESSAGE\ndestination:q\n\n\0", "MESSAGE"),
            (b"SEND\ndestination:q\nlonely\n\n\0", "colon"),
            (b"SEND\ndestination:q\0", "NUL"),
            (b"SEND\ndestination:q\nkey:a\\tb\n\n\0", "escape"),
            (b"SEND\ndestination:q\nkey:a\\\n\n\0", "escape"),
            (b"SEND\ndestination:q\nkey:\xff\xfe\n\n\0", "UTF-8"),
            (b"SEND\ndestination:q\ncontent-length:many\n\n\0", "content-length"),
            (b"SEND\ndestination:q\ncontent-length:-1\n\n\0", "content-length"),
            (b"SEND\ndestination:q\ncontent-length:99999999999999999999999\n\n\0", "content-length"),
            (b"SEND\ndestination:q\ncontent-length:2\n\nlonger\0", "content-length"),
        ],
    );
}

#[test]
fn a_missing_or_bad_header_is_refused_by_name() {
    assert_refused(
        "",
        "1.2",
        &[
            (b"SEND\n\nbody\0", "destination"),
            (b"SEND\ndestination:\n\nbody\0", "name"),
            (b"SEND\ndestination:/queue/\n\nbody\0", "name"),
            (b"SEND\ndestination:q\npriority:urgent\n\n\0", "priority"),
            (b"SUBSCRIBE\nid:s\n\n\0", "destination"),
            (b"SUBSCRIBE\ndestination:x\n\n\0", "id"),
            (b"SUBSCRIBE\nid:s\ndestination:x\nack:sometimes\n\n\0", "client-individual"),
            (b"SUBSCRIBE\nid:s\ndestination:x\nprefetch-count:lots\n\n\0", "prefetch-count"),
            (b"SUBSCRIBE\nid:s\ndestination:/topic/t\ndurable-subscription-name:d\n\n\0", "client-id"),
            (b"UNSUBSCRIBE\n\n\0", "id"),
            (b"ACK\n\n\0", "id"),
            (b"BEGIN\n\n\0", "transaction"),
        ],
    );
}

#[test]
fn a_frame_that_does_not_fit_the_connections_state_is_refused_by_name() {
    assert_refused(
        "",
        "1.2",
        &[
            (b"CONNECT\naccept-version:1.2\n\n\0", "CONNECT"),
            (b"SUBSCRIBE\nid:twice\ndestination:x\n\n\0SUBSCRIBE\nid:twice\ndestination:y\n\n\0", "twice"),
            (b"UNSUBSCRIBE\nid:ghost\n\n\0", "ghost"),
            (b"ACK\nid:ghost\n\n\0", "ghost"),
            (b"NACK\nid:ghost\n\n\0", "ghost"),
            (b"BEGIN\ntransaction:twice\n\n\0BEGIN\ntransaction:twice\n\n\0", "twice"),
            (b"SEND\ndestination:q\ntransaction:ghost\n\n\0", "ghost"),
            (b"COMMIT\ntransaction:ghost\n\n\0", "ghost"),
            (b"ABORT\ntransaction:ghost\n\n\0", "ghost"),
            (b"BEGIN\ntransaction:over\n\n\0COMMIT\ntransaction:over\n\n\0COMMIT\ntransaction:over\n\n\0", "over"),
        ],
    );
}

#[test]
fn older_versions_are_held_to_their_own_rules() {
    assert_refused("", "1.0", &[(b"NACK\nmessage-id:1\n\n\0", "NACK"), (b"ACK\n\n\0", "message-id")]);
    assert_refused(
        "",
        "1.1",
        &[
            (b"SEND\ndestination:q\nkey:a\\rb\n\n\0", "escape"),
            (b"SUBSCRIBE\ndestination:x\n\n\0", "id"),
            (b"ACK\nsubscription:s\n\n\0", "message-id"),
        ],
    );
}

#[test]
fn an_oversized_frame_is_refused_with_the_limit_that_it_broke() {
    let many_headers = (0..1001).fold(Frame::send("q", ""), |frame, name| frame.with(&name.to_string(), ""));
    assert_refused(
        "max-message-size = '1MiB'",
        "1.2",
        &[
            (&Frame::send("q", "").with("long", "v".repeat(129 << 10)).encode("1.2"), "limit"),
            (&many_headers.encode("1.2"), "headers"),
            (&Frame::send("q", numbered(0, 2 << 20)).encode("1.2"), "max-message-size"),
            (&Frame::send_text("q", numbered(0, 2 << 20)).encode("1.2"), "max-message-size"),
            // Refused on its word, before any of the body has come.
            (b"SEND\ndestination:q\ncontent-length:1000000000000\n\n", "max-message-size"),
        ],
    );
}

#[test]
fn max_message_size_also_limits_bodies_too_small_to_be_streamed() {
    let broker = Broker::start("max-message-size = '10KiB'");
    let mut client = broker.connect();
    client.request_all(sends("q", 0..1, 9_000));
    let error = client.refused(Frame::send("q", numbered(1, 11_000)));
    error.assert_has(&[("retriable", "false")]);
    assert_mentions(error.header("message"), &["max-message-size"]);
    broker.assert_drains("q", 0..1);
}

#[test]
fn a_bad_heart_beat_header_is_refused_by_name() {
    let broker = Broker::start("");
    for value in ["fast", "100", "-1,5", "1,2,3"] {
        let mut client = Client::open(&broker.stomp);
        client.write(&Frame::new("CONNECT").with("accept-version", "1.2").with("heart-beat", value));
        assert_mentions(client.expect_error().header("message"), &["heart-beat"]);
    }
}

#[test]
fn every_earlier_receipt_comes_before_the_error() {
    let broker = Broker::start("");
    let mut client = broker.connect();
    let receipts = Vec::from_iter(sends("q", 0..500, 1000).map(|frame| client.submit(frame)));
    let bad = client.submit(Frame::new("SEND"));
    receipts.iter().for_each(|id| client.expect_receipt(id));
    client.expect_error().assert_has(&[("receipt-id", &bad), ("retriable", "false")]);
    broker.assert_drains("q", 0..500);
}

#[test]
fn noise_and_stalled_sockets_do_not_disturb_other_clients() {
    let broker = Broker::start("");
    let mut stalled = [Client::open(&broker.stomp), broker.connect()];
    stalled.iter_mut().for_each(|client| client.write_raw("SEND\ndestina"));
    for size in 1000..1050 {
        let mut client = if size % 2 == 0 { Client::open(&broker.stomp) } else { broker.connect() };
        client.write_raw([&random_bytes(size)[..], b"\n\n\0"].concat());
        client.expect_error();
    }
    broker.connect().request_all(sends("q", 0..10, 100));
    broker.assert_drains("q", 0..10);
}
