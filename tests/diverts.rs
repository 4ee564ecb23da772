//! `[diverts.NAME]`.

use crate::support::{Broker, Frame, numbers, sends, texts, three_ways};

#[test]
fn a_divert_copies_with_the_origin_and_copies_are_diverted_in_turn() {
    let config = "[diverts]
        first = { address = 'a', forwarding-address = 'b' }
        second = { address = 'b', forwarding-address = 'c' }";
    three_ways(config, |broker| {
        broker.send_all(sends("a", 0..3, 100).chain(sends("a", 3..4, 400_000)));
        broker.interlude();
        broker.wait_for_queue("c", "message_count", 4);
        for (queue, origin) in [("a", None), ("b", Some("a")), ("c", Some("b"))] {
            let messages = broker.subscriber(queue, &[]).consume(4);
            assert_eq!(numbers(&messages), [0, 1, 2, 3]);
            assert_eq!(messages[3].get("_AMQ_ORIG_ADDRESS"), origin);
        }
    });
}

#[test]
fn an_exclusive_divert_takes_its_matches_from_the_queues_and_the_other_diverts() {
    let config = "[diverts]
        copy = { address = 'orders', forwarding-address = 'audit' }
        large = { address = 'orders', forwarding-address = 'review', filter = 'total > 100', exclusive = true }";
    three_ways(config, |broker| {
        broker.send_all(["5", "500"].map(|total| Frame::send("orders", total).with("total", total)));
        broker.interlude();
        for (queue, expected) in [("audit", "5"), ("review", "500"), ("orders", "5")] {
            assert_eq!(texts(&broker.drain(queue)), [expected], "in {queue}");
        }
    });
}

#[test]
fn a_divert_turns_a_queues_messages_into_a_topics_when_they_are_committed() {
    let config = "queues.sub = { address = 't', routing-type = 'MULTICAST' }
        diverts.publish = { address = 'q', forwarding-address = 't', routing-type = 'MULTICAST' }";
    three_ways(config, |broker| {
        for ending in ["ABORT", "COMMIT"] {
            let send = Frame::send("/queue/q", ending).with("transaction", "t");
            broker.send_all([Frame::transaction("BEGIN", "t"), send, Frame::transaction(ending, "t")]);
        }
        broker.interlude();
        assert_eq!(broker.queue("sub").number("message_count"), 1);
        assert_eq!(texts(&broker.subscriber("t::sub", &[]).consume(1)), ["COMMIT"]);
    });
}

#[test]
fn a_loop_of_diverts_ends() {
    let broker = Broker::start(
        "diverts.there = { address = 'a', forwarding-address = 'b' }
         diverts.back = { address = 'b', forwarding-address = 'a' }",
    );
    broker.connect().send("a", "round");
    let copies: u64 = ["a", "b"].map(|queue| broker.queue(queue).number("message_count")).iter().sum();
    assert!((2..=9).contains(&copies), "{copies}");
}
