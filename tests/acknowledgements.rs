//! The three ack modes, and how each version names what it acknowledges.

use crate::support::{Broker, Frame, VERSIONS, numbers, sends};

#[test]
fn the_ack_mode_decides_what_is_left_after_acknowledging_the_middle_message() {
    let mut broker = Broker::start("");
    let cases = [
        ("1.0", "client", &[3, 4][..]),
        ("1.1", "client", &[3, 4]),
        ("1.2", "client", &[3, 4]),
        ("1.1", "client-individual", &[0, 1, 3, 4]),
        ("1.2", "client-individual", &[0, 1, 3, 4]),
    ];
    for (version, mode, left) in cases {
        let queue = format!("{mode}-{version}");
        let mut client = broker.connect_with(version, &[]);
        client.request_all(sends(&queue, 0..5, 100));
        client.subscribe(&queue, mode);
        let messages = client.messages(5);
        client.ack(&messages[2]);
        assert_eq!(broker.queue(&queue).number("delivering_count"), left.len() as u64, "{queue}");
    }
    broker.kill_and_restart();
    for (version, mode, left) in cases {
        assert_eq!(numbers(&broker.drain(&format!("{mode}-{version}"))), left, "{mode} in {version}");
    }
}

#[test]
fn auto_is_the_default_and_needs_no_acknowledgement() {
    let broker = Broker::start("");
    for version in VERSIONS {
        let mut client = broker.connect_with(version, &[]);
        // More than the default prefetch, which must not hold this mode back.
        client.request_all(sends("q", 0..1500, 100));
        client.request(Frame::new("SUBSCRIBE").with("id", "s").with("destination", "q"));
        let messages = client.messages(1500);
        assert_eq!(numbers(&messages), Vec::from_iter(0..1500));
        assert_eq!(messages[0].get("ack"), None);
        client.disconnect();
        broker.wait_for_queue("q", "message_count", 0);
    }
}

#[test]
fn a_cumulative_ack_covers_only_its_own_subscription() {
    let broker = Broker::start("");
    for version in VERSIONS {
        let mut client = broker.connect_with(version, &[]);
        let [_, second] = ["first", "second"].map(|queue| {
            client.request_all(sends(queue, 0..3, 100));
            client.subscribe(queue, "client");
            client.messages(3)
        });
        client.ack(&second[2]);
        client.disconnect();
        broker.assert_drains("first", 0..3);
        broker.assert_drains("second", 0..0);
    }
}

#[test]
fn a_nack_returns_earlier_messages_too_only_in_client_mode() {
    let broker = Broker::start("");
    for version in ["1.1", "1.2"] {
        for (mode, returned) in [("client", &[0, 1][..]), ("client-individual", &[1])] {
            let queue = format!("{mode}-{version}");
            let mut client = broker.connect_with(version, &[]);
            client.request_all(sends(&queue, 0..3, 100));
            client.subscribe(&queue, mode);
            let messages = client.messages(3);
            client.nack(&messages[1]);
            assert_eq!(numbers(&client.messages(returned.len())), returned, "{queue}");
            client.assert_nothing_more_from(&queue);
        }
    }
}

#[test]
fn a_message_can_be_acknowledged_only_once_and_only_by_its_holder() {
    let broker = Broker::start("");
    let [mut holder, mut stranger] = [broker.connect(), broker.connect()];
    holder.request_all(sends("q", 0..2, 100));
    holder.subscribe("q", "client-individual");
    let messages = holder.messages(2);
    stranger.subscribe("q", "client-individual");

    stranger.refused(stranger.answer("ACK", &messages[1]));
    holder.ack(&messages[0]);
    holder.refused(holder.answer("ACK", &messages[0]));
    broker.assert_drains("q", 1..2);
}

#[test]
fn version_1_0_subscribes_and_unsubscribes_by_destination_alone() {
    let broker = Broker::start("");
    let mut client = broker.connect_with("1.0", &[]);
    client.request(Frame::new("SUBSCRIBE").with("destination", "/queue/q").with("ack", "client"));
    client.request_all(sends("/queue/q", 0..1, 100));
    assert_eq!(numbers(&client.consume(1)), [0]);

    client.request(Frame::new("UNSUBSCRIBE").with("destination", "/queue/q"));
    client.request_all(sends("/queue/q", 1..2, 100));
    broker.assert_drains("q", 1..2);
}
