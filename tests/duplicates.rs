//! `_AMQ_DUPL_ID`.

use std::ops::Range;

use crate::support::{Frame, numbers, sends, three_ways};

/// Each message has its number as its id.
fn identified(destination: &str, numbers: Range<u64>) -> impl Iterator<Item = Frame> {
    sends(destination, numbers.clone(), 100).zip(numbers).map(|(frame, id)| frame.with("_AMQ_DUPL_ID", id))
}

#[test]
fn a_duplicate_is_confirmed_counted_and_left_out_even_after_the_first_was_consumed() {
    three_ways("", |broker| {
        broker.send_all(identified("q", 0..5).chain(identified("q", 4..5)));
        assert_eq!(broker.address("q").number("duplicate_count"), 1);
        broker.assert_drains("q", 0..5);
        broker.send_all(identified("q", 5..7));
        broker.interlude();
        broker.send_all(identified("q", 0..9).chain(identified("other", 0..9)));
        broker.assert_drains("q", 5..9);
        broker.assert_drains("other", 0..9);
    });
}

#[test]
fn only_the_latest_ids_are_remembered() {
    three_ways("address-settings = { q.id-cache-size = 3, off.id-cache-size = 0 }", |broker| {
        broker.send_all(identified("q", 0..4).chain(identified("off", 0..1)));
        broker.interlude();
        broker.send_all(identified("q", 1..4).chain(identified("q", 0..1)).chain(identified("off", 0..1)));
        assert_eq!(numbers(&broker.drain("q")), [0, 1, 2, 3, 0]);
        assert_eq!(numbers(&broker.drain("off")), [0, 0]);
    });
}

#[test]
fn a_transaction_leaves_out_only_its_duplicates_and_an_abort_uses_up_no_id() {
    three_ways("", |broker| {
        broker.send_all(identified("q", 0..1));
        for ending in ["ABORT", "COMMIT", "COMMIT"] {
            let sends = identified("q", 0..3).chain(identified("q", 2..4)).map(|frame| frame.with("transaction", "t"));
            let [begin, end] = ["BEGIN", ending].map(|command| Frame::transaction(command, "t"));
            broker.send_all([begin].into_iter().chain(sends).chain([end]));
            broker.interlude();
        }
        broker.assert_drains("q", 0..4);
    });
}

#[test]
fn a_refused_send_uses_up_no_id() {
    three_ways("address-settings.q = { address-full-policy = 'FAIL', max-size-bytes = '1M' }", |broker| {
        broker.send_all(sends("q", 0..1, 1 << 20));
        broker.connect().refused(identified("q", 1..2).next().unwrap());
        broker.subscriber("q", &[]).consume(1);
        broker.interlude();
        broker.send_all(identified("q", 1..2));
        broker.assert_drains("q", 1..2);
    });
}
