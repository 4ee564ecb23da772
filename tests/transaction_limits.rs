//! How large and how old a transaction may get.

use crate::support::{Frame, sends, three_ways};

#[test]
fn a_transaction_larger_than_memory_reaches_many_addresses_whole() {
    three_ways("global-max-size = '1MiB'", |broker| {
        let queues = Vec::from_iter((0..10).map(|n| format!("q{n}")));
        let mut client = broker.connect();
        client.request(Frame::transaction("BEGIN", "t"));
        client
            .request_all(queues.iter().flat_map(|q| sends(q, 0..30, 10_000)).map(|send| send.with("transaction", "t")));
        client.request(Frame::transaction("COMMIT", "t"));
        broker.interlude();
        queues.iter().for_each(|queue| broker.assert_drains(queue, 0..30));
    });
}

#[test]
fn a_transaction_past_its_time_out_is_rolled_back_and_ends_its_connection() {
    three_ways("limits.transaction-timeout = 500", |broker| {
        broker.send_all(sends("q", 0..1, 100));
        let mut client = broker.subscriber("q", &[]);
        let message = client.message();
        client.write(&Frame::transaction("BEGIN", "t"));
        client.write(&client.answer("ACK", &message).with("transaction", "t"));
        client.write(&Frame::send("q", "never").with("transaction", "t"));
        client.expect_error().assert_has(&[("error-code", "timed-out")]);
        broker.interlude();
        broker.assert_drains("q", 0..1);
    });
}

#[test]
fn a_transaction_past_its_size_is_rolled_back_and_ends_its_connection() {
    three_ways("limits.transaction-size = '100KiB'\nqueues.q = {}", |broker| {
        let mut client = broker.connect();
        let send = Frame::send("q", vec![b'x'; 60_000]).with("transaction", "t");
        client.request_all([Frame::transaction("BEGIN", "t"), send.clone()]);
        client.refused(send).assert_has(&[("error-code", "limit-exceeded")]);
        broker.interlude();
        broker.assert_drains("q", 0..0);
    });
}
