//! Headers on their way from SEND to MESSAGE, and the frame grammar of each version.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::{Broker, Frame, VERSIONS, texts};

#[test]
fn a_message_carries_the_standard_headers_and_the_senders_own() {
    let broker = Broker::start("");
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
    let own = [("content-type", "text/plain"), ("correlation-id", "c-1"), ("reply-to", "/queue/r"), ("größe", "大")];
    for version in VERSIONS {
        let mut client = broker.connect_with(version, &[]);
        let before = now();
        client.request(own.iter().fold(Frame::send("/queue/q", "hi"), |frame, (name, value)| frame.with(name, value)));
        client.request(Frame::new("SUBSCRIBE").with("id", "s").with("destination", "/queue/q").with("ack", "client"));

        let message = client.message();
        message.assert_has(&own);
        message.assert_has(&[("destination", "/queue/q"), ("subscription", "s"), ("content-length", "2")]);
        message.assert_has(&[("persistent", "true"), ("priority", "4")]);
        message.assert_has(&[("redelivered", "false"), ("JMSXDeliveryCount", "1")]);
        assert!((before..=now()).contains(&message.header("timestamp").parse().unwrap()), "{message:?}");
        assert_eq!(message.get("receipt"), None);
        client.ack(&message);
        client.disconnect();
    }
}

#[test]
fn a_sender_cannot_forge_the_headers_that_the_broker_sets() {
    let broker = Broker::start("");
    let names = ["message-id", "subscription", "ack", "redelivered", "offset", "JMSXDeliveryCount"];
    broker.connect().request(names.iter().fold(Frame::send("q", ""), |frame, name| frame.with(name, "forged")));
    let message = &broker.drain("q")[0];
    for name in names {
        assert_ne!(message.header(name), "forged", "{name}");
    }
}

#[test]
fn special_characters_survive_in_names_and_values() {
    let broker = Broker::start("");
    for (version, name, value) in [
        ("1.0", r"back\slash", r"a:b\n\c\t"),
        ("1.1", "a:b\n\\", "colon: newline\n backslash\\n"),
        ("1.2", "a:b\r\n\\", "colon: return\r newline\n backslash\\r"),
        ("1.2", "padded", "  both sides  "),
        ("1.2", "empty", ""),
    ] {
        let mut client = broker.connect_with(version, &[]);
        client.subscribe("/queue/q", "auto");
        client.request(Frame::send("/queue/q", "").with(name, value));
        client.message().assert_has(&[(name, value)]);
        client.disconnect();
    }
}

#[test]
fn headers_are_escaped_for_the_version_of_each_subscriber() {
    let broker = Broker::start("");
    let mut subscribers = VERSIONS.map(|version| broker.connect_with(version, &[]));
    subscribers.iter_mut().for_each(|subscriber| subscriber.subscribe("/topic/t", "auto"));
    broker.connect().request(Frame::send("/topic/t", "body").with("path", r"C:\temp").with("lines", "a\n\nb"));
    for subscriber in &mut subscribers {
        let message = subscriber.message();
        message.assert_has(&[("path", r"C:\temp")]);
        // 1.0 cannot express a line end in a header, but must not let one cut the frame short.
        assert_eq!(message.text(), "body");
    }
}

#[test]
fn each_versions_grammar_is_understood() {
    let broker = Broker::start("");
    for (version, frame, value) in [
        ("1.0", "SEND\ndestination: /queue/q\nkey: spaced\nreceipt: r\n\nbody\0", "spaced"),
        ("1.1", "\n\nSEND\ndestination:/queue/q\nkey:a\\cb\nreceipt:r\n\nbody\0\n\n\n", "a:b"),
        ("1.2", "\r\nSEND\r\ndestination:/queue/q\r\nkey:crlf\r\nreceipt:r\r\n\r\nbody\0\r\n", "crlf"),
        ("1.2", "SEND\ndestination:/queue/q\ndestination:x\nkey:first\nkey:second\nreceipt:r\n\nbody\0", "first"),
        ("1.2", "SEND\nDestination:x\ndestination:/queue/q\nKEY:upper\nkey:lower\nreceipt:r\n\nbody\0", "lower"),
    ] {
        let mut client = broker.connect_with(version, &[]);
        // A byte at a time, so that the frame may be cut anywhere.
        frame.bytes().for_each(|byte| client.write_raw([byte]));
        client.expect_receipt("r");
        let messages = broker.drain("q");
        assert_eq!(texts(&messages), ["body"], "{frame:?}");
        messages[0].assert_has(&[("key", value)]);
    }
}

#[test]
fn among_hundreds_of_headers_the_first_of_each_name_counts() {
    let broker = Broker::start("");
    let headers = String::from_iter((0..800).map(|index| format!("key{}:{}\n", index % 400, index / 400)));
    let mut client = broker.connect();
    client.write_raw(format!("SEND\ndestination:q\n{headers}receipt:r\n\n\0"));
    client.expect_receipt("r");
    let message = String::from_utf8(broker.drain("q")[0].encode("1.2")).unwrap();
    assert!(message.lines().filter(|line| line.starts_with("key")).eq(headers.lines().take(400)), "{message}");
}

#[test]
fn a_header_of_100_kib_is_stored_and_delivered() {
    let mut broker = Broker::start("");
    let value = "v".repeat(100 << 10);
    broker.connect().request(Frame::send("q", "body").with("long", &value));
    broker.kill_and_restart();
    assert!(broker.drain("q")[0].header("long") == value);
}
