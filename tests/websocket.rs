//! STOMP over WebSocket: framing, the handshake, and which web pages get in.

use crate::support::{Broker, Frame, WebSocket, assert_mentions, number, random_bytes, sends};

#[test]
fn a_frame_may_come_whole_or_in_pieces_or_with_others() {
    let broker = Broker::start("");
    let mut client = WebSocket::connect(&broker.stomp);
    let body = random_bytes(1 << 20);
    let frame = Frame::send("q", body.clone()).with("receipt", "r").encode("1.2");

    client.write(WebSocket::BINARY, &frame);
    frame.chunks(8192).for_each(|piece| client.write(WebSocket::BINARY, piece));
    client.write(WebSocket::BINARY, &frame.repeat(3));
    client.write(WebSocket::BINARY & !WebSocket::FINAL, &[]);
    frame.chunks(8191).for_each(|fragment| client.write(0, fragment));
    client.write(WebSocket::FINAL, &[]);

    (0..6).for_each(|_| drop(client.expect("RECEIPT")));
    let messages = broker.drain("q");
    assert!(messages.len() == 6 && messages.iter().all(|message| message.body == body));
}

#[test]
fn each_frame_goes_out_as_one_message_even_to_a_late_reader() {
    let broker = Broker::start("");
    let mut client = WebSocket::connect(&broker.stomp);
    client.send(&Frame::subscribe("/queue/q", "auto"));
    let large = [
        Frame::send("q", random_bytes(8 << 20)),
        Frame::send_text("q", "é\n\n".repeat(1 << 19)),
        Frame::send("q", "\0\n\ncontent-length:1\n\n\0"),
        Frame::send("q", ""),
    ];
    broker.connect().request_all(large.iter().cloned().chain(sends("q", 0..2000, 1000)));

    large.iter().for_each(|sent| assert!(client.expect("MESSAGE").body == sent.body, "{sent:?}"));
    (0..2000).for_each(|expected| assert_eq!(number(&client.expect("MESSAGE")), expected));
}

#[test]
fn messages_are_text_unless_they_are_not_utf_8() {
    let broker = Broker::start("");
    let mut client = WebSocket::connect(&broker.stomp);
    client.send(&Frame::subscribe("q", "auto"));
    for (body, kind) in [("é".as_bytes(), WebSocket::TEXT), (b"\xff", WebSocket::BINARY)] {
        client.send(&Frame::send("q", body));
        assert_eq!(client.read().0, kind);
    }
}

#[test]
fn only_max_message_size_limits_and_a_message_is_read_as_it_comes() {
    let broker = Broker::start("max-message-size = '1MiB'");
    let mut client = WebSocket::connect(&broker.stomp);
    let fits = Frame::send("q", random_bytes(900_000)).with("receipt", "r").encode("1.2");
    let too_large = Frame::send_text("q", "x".repeat(2 << 20)).encode("1.2");
    // A terabyte that never ends, so nothing would be answered by a broker that collects messages.
    client.write_start(WebSocket::BINARY, 1 << 40, &[fits.repeat(3), too_large].concat());

    (0..3).for_each(|_| drop(client.expect("RECEIPT")));
    assert_mentions(client.expect("ERROR").header("message"), &["max-message-size"]);
    client.expect_close(1000);
}

#[test]
fn pings_are_answered_and_a_close_loses_nothing_sent_before_it() {
    let broker = Broker::start("");
    let mut client = WebSocket::connect(&broker.stomp);
    client.write(WebSocket::PING, b"anyone?");
    assert_eq!(client.read(), (WebSocket::PONG, b"anyone?".to_vec()));

    sends("q", 0..100, 100).for_each(|frame| client.send(&frame));
    client.write(WebSocket::CLOSE, &1000u16.to_be_bytes());
    client.expect_close(1000);
    broker.assert_drains("q", 0..100);
}

#[test]
fn a_stopping_broker_says_so_and_closes() {
    let mut broker = Broker::start("");
    let mut client = WebSocket::connect(&broker.stomp);
    broker.stop();
    client.expect("ERROR").assert_has(&[("retriable", "true")]);
    client.expect_close(1000);
}

#[test]
fn a_frame_against_the_rules_closes_with_a_protocol_error() {
    let broker = Broker::start("");
    let frames: [(&str, &[u8]); 6] = [
        ("unmasked", b"\x81\x01\n"),
        ("compressed", b"\xc1\x80mask"),
        ("unknown opcode", b"\x83\x80mask"),
        ("stray continuation", b"\x80\x80mask"),
        ("fragmented ping", b"\x09\x80mask"),
        ("long ping", b"\x89\xfe\xff\xffmask"),
    ];
    for (case, frame) in frames {
        println!("{case}");
        let mut client = WebSocket::connect(&broker.stomp);
        client.write_raw(frame);
        client.expect_close(1002);
    }
}

#[test]
fn the_best_offered_subprotocol_is_chosen() {
    let broker = Broker::start("");
    let offer = |names| WebSocket::upgrade(&broker.stomp, "localhost", &[("Sec-WebSocket-Protocol", names)]);
    for (names, chosen) in
        [("v10.stomp", "v10.stomp"), ("mqtt,v11.stomp", "v11.stomp"), ("v10.stomp, v12.stomp", "v12.stomp")]
    {
        assert_mentions(&offer(names).answer, &[" 101 ", chosen, "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="]);
    }
    let refused = offer("mqtt");
    assert_eq!(refused.status(), 400);
    assert_mentions(&refused.rest(), &["v12.stomp"]);
}

#[test]
fn other_http_requests_are_told_what_the_port_is_for() {
    let broker = Broker::start("limits.handshake-timeout = '3s'");
    for (request, status) in [
        ("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n", 426),
        ("POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 10\r\n\r\nCONNECT\n\n\0", 426),
        (&format!("GET / HTTP/1.1\r\nCookie: {}", "x".repeat(40_000)), 431),
        ("GET / HTTP/1.1\r\nHost: never finished", 408),
    ] {
        let client = WebSocket::request(&broker.stomp, request);
        assert_eq!(client.status(), status);
        assert_mentions(&client.rest(), &["STOMP", "WebSocket", "admin port"]);
    }
}

#[test]
fn foreign_origins_and_hosts_are_refused_unless_listed() {
    let broker = Broker::start("allowed-origins = ['https://app.example', 'http://localhost:5173']");
    let own = broker.stomp.as_str();
    for (host, origin, status) in [
        (own, None, 101),
        (own, Some(format!("http://{own}").as_str()), 101),
        (own, Some("https://app.example"), 101),
        (own, Some("http://localhost:5173"), 101),
        ("app.example:61613", None, 101),
        (own, Some("https://foreign.example"), 403),
        (own, Some("http://app.example"), 403),
        (own, Some("http://localhost:3000"), 403),
        (own, Some("null"), 403),
        ("rebound.example", None, 403),
        ("rebound.example", Some("http://rebound.example"), 403),
    ] {
        let client = WebSocket::upgrade(own, host, origin.map(|origin| ("Origin", origin)).as_slice());
        assert_eq!(client.status(), status, "{host} from {origin:?}");
        if status == 403 {
            assert_mentions(&client.rest(), &["allowed-origins"]);
        }
    }
    broker.wait_for_log("foreign.example");
}
