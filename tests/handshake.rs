//! CONNECT: version negotiation and what may be said around it.

use crate::support::{Broker, Client, Frame, assert_mentions};

#[test]
fn the_highest_common_version_is_chosen() {
    let broker = Broker::start("");
    for (offer, chosen) in [
        ("", "1.0"),
        ("accept-version:1.0\n", "1.0"),
        ("accept-version:1.0,1.1\n", "1.1"),
        ("accept-version:1.2,1.0,1.1\n", "1.2"),
        ("accept-version:1.1,2.0\n", "1.1"),
    ] {
        for command in ["CONNECT", "STOMP"] {
            let mut client = Client::open(&broker.stomp);
            client.write_raw(format!("{command}\n{offer}\n\0"));
            let connected = client.expect("CONNECTED");
            assert_eq!(connected.get("version").unwrap_or("1.0"), chosen, "{command} {offer}");
        }
    }
}

#[test]
fn a_client_with_no_version_in_common_is_told_the_supported_ones() {
    let broker = Broker::start("");
    let mut client = Client::open(&broker.stomp);
    client.write(&Frame::new("CONNECT").with("accept-version", "2.0,2.1"));
    assert_mentions(client.expect_error().header("version"), &["1.0", "1.1", "1.2"]);
}

#[test]
fn connected_names_the_server_and_a_session_of_its_own() {
    let broker = Broker::start("");
    let [first, second] = [(); 2].map(|()| Client::open(&broker.stomp).handshake("1.2", &[]));
    assert_mentions(&first.header("server").to_lowercase(), &["spillway"]);
    assert_ne!(first.header("session"), second.header("session"));
}

#[test]
fn any_login_is_accepted_on_loopback_and_connect_is_never_unescaped() {
    let broker = Broker::start("");
    let mut client = broker.connect_with("1.2", &[("login", r"domain\user"), ("passcode", r"a:b\t")]);
    client.send("/queue/q", "in");
    assert_eq!(broker.queue("q").number("message_count"), 1);
}

#[test]
fn frames_may_follow_connect_without_waiting_for_the_answer() {
    let broker = Broker::start("");
    let mut client = Client::open(&broker.stomp);
    client.write_raw("CONNECT\naccept-version:1.2\n\n\0SEND\ndestination:q\nreceipt:early\n\nhello\0");
    client.expect("CONNECTED");
    client.expect_receipt("early");
    assert_eq!(broker.drain("q")[0].text(), "hello");
}

#[test]
fn a_frame_before_connect_is_refused() {
    let broker = Broker::start("");
    let error = Client::open(&broker.stomp).refused(Frame::send("/queue/q", "too early"));
    assert_mentions(error.header("message"), &["CONNECT"]);
    assert_eq!(broker.get("/broker").number("queue_count"), 0);
}
