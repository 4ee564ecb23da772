//! Heart-beats in both directions. These are promises about time, so some tests have to let time pass.

use std::time::{Duration, Instant};

use crate::support::{Broker, Client, Frame, assert_mentions, sends};

/// Connects with a `heart-beat` header, and returns the broker's own pair of intervals.
fn connect(broker: &Broker, version: &'static str, offer: &str) -> (Client, [u64; 2]) {
    let mut client = Client::open(&broker.stomp);
    let connected = client.handshake(version, &[("heart-beat", offer)]);
    let (sends, wants) = connected.get("heart-beat").unwrap_or("0,0").split_once(',').unwrap();
    (client, [sends, wants].map(|millis| millis.parse().unwrap()))
}

#[test]
fn the_broker_beats_for_a_client_that_asks() {
    let broker = Broker::start("");
    for (mut client, [sends, _]) in ["1.1", "1.2"].map(|version| connect(&broker, version, "0,200")) {
        assert_ne!(sends, 0);
        (0..3).for_each(|_| client.expect_heart_beat());
        client.disconnect();
    }
}

#[test]
fn no_gap_exceeds_the_interval_from_the_start_or_during_syncs_and_compaction() {
    let broker = Broker::start("journal = { file-size = '1MiB' }");
    let (mut client, _) = connect(&broker, "1.2", "0,1000");
    let mut last = Instant::now();
    std::thread::scope(|scope| {
        let listener = scope.spawn(|| {
            for beat in 0..6 {
                client.expect_heart_beat();
                let gap = std::mem::replace(&mut last, Instant::now()).elapsed();
                assert!(gap <= Duration::from_secs(1), "beat {beat} came after {gap:?}");
            }
        });
        let mut producer = broker.connect();
        while !listener.is_finished() {
            producer.request_all(sends("q", 0..500, 1000));
            broker.compact();
        }
    });
    assert!(broker.get("/broker").number("journal/compaction_count") > 0);
}

#[test]
fn a_client_that_stops_beating_is_closed_and_its_messages_return() {
    let broker = Broker::start("");
    broker.connect().send("q", "held");
    let (mut client, [_, wants]) = connect(&broker, "1.2", "300,0");
    assert_ne!(wants, 0);
    let last_word = Instant::now();
    client.subscribe("q", "client");
    client.message();

    assert_mentions(client.expect_error().header("message"), &["heart-beat"]);
    assert!(last_word.elapsed() >= Duration::from_millis(wants.max(300)), "closed before a beat was due");
    broker.drain("q")[0].assert_has(&[("redelivered", "true")]);
}

#[test]
fn clients_that_beat_or_promised_no_beats_outlast_one_that_broke_its_promise() {
    let broker = Broker::start("");
    let mut quiet = [broker.connect(), connect(&broker, "1.2", "0,0").0, connect(&broker, "1.0", "100,100").0];
    let (mut beating, _) = connect(&broker, "1.2", "1000,0");
    let (mut sending, _) = connect(&broker, "1.2", "1000,0");
    // It connects last and promises less, so the others would be timed out before it.
    let (mut broken, _) = connect(&broker, "1.2", "1300,0");

    std::thread::scope(|scope| {
        let timed_out = scope.spawn(|| broken.expect_error());
        while !timed_out.is_finished() {
            beating.write_raw("\n");
            sending.write(&Frame::send("/topic/nobody", ""));
            beating.assert_silent_for(Duration::from_millis(100));
        }
    });

    for client in &mut quiet {
        client.assert_silent_for(Duration::from_millis(1));
    }
    quiet.into_iter().chain([beating, sending]).for_each(Client::disconnect);
}

#[test]
fn a_blocked_producer_still_gets_heart_beats() {
    let broker = Broker::with_settings("q", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
    broker.connect().send("q", "fills it");
    let (mut client, _) = connect(&broker, "1.2", "0,200");
    let receipt = client.submit(Frame::send("q", "waits"));
    (0..3).for_each(|_| client.expect_heart_beat());

    let mut consumer = broker.connect();
    consumer.subscribe("q", "auto");
    client.expect_receipt(&receipt);
}
