//! Bodies come out byte for byte, whether they are read whole or streamed.

use crate::support::{Broker, Frame, VERSIONS, numbered, numbers, random_bytes, texts};

/// Larger bodies are streamed in chunks of this size.
const CHUNK: usize = 256 << 10;
const SIZES: [usize; 8] = [0, 1, 4096, CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 5_000_001];

fn without_nul(size: usize) -> Vec<u8> {
    random_bytes(size).into_iter().map(|byte| byte.max(1)).collect()
}

#[test]
fn binary_bodies_of_any_size_arrive_unchanged() {
    let broker = Broker::start("");
    for version in VERSIONS {
        let mut client = broker.connect_with(version, &[]);
        client.subscribe("/queue/q", "auto");
        for body in SIZES.map(random_bytes).into_iter().chain([b"\0\0\n\nSEND\n\n\0".to_vec()]) {
            client.send("/queue/q", body.clone());
            let message = client.message();
            message.assert_has(&[("content-length", &body.len().to_string())]);
            assert!(message.body == body, "{} bytes over {version} became {message:?}", body.len());
        }
        client.disconnect();
    }
}

#[test]
fn a_body_without_content_length_ends_at_the_nul() {
    let broker = Broker::start("");
    broker.connect().request_all(SIZES.map(|size| Frame::send_text("q", without_nul(size))));
    let messages = broker.drain("q");
    assert_eq!(messages.len(), SIZES.len());
    for (message, size) in messages.iter().zip(SIZES) {
        assert!(message.body == without_nul(size), "{size} bytes became {message:?}");
    }
}

#[test]
fn text_sent_without_content_length_is_delivered_without_one() {
    let broker = Broker::start("");
    // Clients with JMS roots take its absence to mean a text message.
    broker.connect().request(Frame::send_text("q", "grüße"));
    let message = &broker.drain("q")[0];
    assert_eq!((message.text(), message.get("content-length")), ("grüße", None));
}

#[test]
fn bodies_larger_than_the_memory_limit_keep_their_place_across_restarts() {
    let mut broker = Broker::start("global-max-size = '4MiB'");
    let sizes = [100, 12_000_000, 100, 300_000, 6_000_000, 100];
    broker.connect().request_all((0..).zip(sizes).map(|(number, size)| Frame::send("q", numbered(number, size))));
    broker.kill_and_restart();
    broker.stop_and_restart();
    broker.assert_drains("q", 0..6);
}

#[test]
fn a_large_body_reaches_every_subscriber_and_can_be_redelivered() {
    let broker = Broker::start("");
    let mut subscribers = [broker.connect(), broker.connect()];
    subscribers.iter_mut().for_each(|subscriber| subscriber.subscribe("/topic/t", "client-individual"));
    broker.connect().send("/topic/t", numbered(7, 3_000_000));
    for subscriber in &mut subscribers {
        let first = subscriber.message();
        subscriber.nack(&first);
        assert_eq!(numbers(&[first, subscriber.consume(1).remove(0)]), [7, 7]);
    }
    broker.wait_for_address("t", "size_bytes", 0);
}

#[test]
fn a_body_that_is_never_finished_holds_up_nobody_and_is_never_delivered() {
    let mut broker = Broker::start("");
    let frame = Frame::send("q", numbered(0, 4_000_000)).encode("1.2");
    let [mut leaves, mut stays] = [broker.connect(), broker.connect()];
    leaves.write_raw(&frame[..3_000_000]);
    stays.write_raw(&frame[..3_000_000]);
    broker.connect().send("q", "first");
    drop(leaves);
    broker.connect().send("q", "second");
    broker.kill_and_restart();
    assert_eq!(texts(&broker.drain("q")), ["first", "second"]);
}
