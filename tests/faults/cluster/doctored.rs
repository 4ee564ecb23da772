//! The checks pass a sound history, and find what is wrong with each doctored one.

use std::collections::BTreeSet;

use super::checks::Violation::{self, *};
use super::checks::violations;
use super::history::Outcome::{self, Confirmed, Refused, Unknown};
use super::history::{Delivery, History, Id, Message, Operation, PROBES, Separation, Time};

const FIRST: Message = ("q", 0);
const SECOND: Message = ("q", 1);
const OUTPUTS: [Message; 2] = [("left", 0), ("right", 0)];

/// Each step is over before the next begins.
impl History {
    fn next_time(&self) -> Time {
        Time::from_secs((1 + self.operations.len() + self.deliveries.len()) as u64)
    }

    fn add(&mut self, operation: Operation) -> Id {
        let begun = self.next_time();
        self.operations.push(Operation { begun, ended: begun + Time::from_millis(1), ..operation });
        self.operations.len() - 1
    }

    fn connect(&mut self, node: usize) -> Id {
        self.add(Operation { node, connection: self.operations.len(), outcome: Confirmed, ..Operation::default() })
    }

    fn act(&mut self, connection: Id, sends: &[Message], acks: &[Message], outcome: Outcome) -> Id {
        let (node, sends, acks) = (self.operations[connection].node, sends.to_vec(), acks.to_vec());
        self.add(Operation { node, connection, sends, acks, outcome, ..Operation::default() })
    }

    fn send(&mut self, message: Message, outcome: Outcome) -> Id {
        let connection = self.connect(0);
        self.act(connection, &[message], &[], outcome)
    }

    fn deliver(&mut self, connection: Id, message: Message, offset: u64, origin: Id) {
        self.deliveries.push(Delivery { connection, message, offset, origin, at: self.next_time() });
    }

    /// On a new connection, which it returns.
    fn receive(&mut self, message: Message, offset: u64, origin: Id) -> Id {
        let connection = self.connect(0);
        self.deliver(connection, message, offset, origin);
        connection
    }

    fn consume(&mut self, message: Message, offset: u64, origin: Id, outcome: Outcome) {
        let connection = self.receive(message, offset, origin);
        self.act(connection, &[], &[message], outcome);
    }

    /// Returns the send of `FIRST`, and a transaction of unknown outcome that turns it into `OUTPUTS`.
    fn transform(&mut self) -> (Id, Id) {
        let send = self.send(FIRST, Confirmed);
        let worker = self.receive(FIRST, 0, send);
        (send, self.act(worker, &OUTPUTS, &[FIRST], Unknown))
    }
}

#[track_caller]
fn assert_finds(expected: &[Violation], write: impl FnOnce(&mut History)) {
    let mut history = History::default();
    write(&mut history);
    let found = violations(&history);
    assert_eq!(BTreeSet::from_iter(found.iter().map(|(kind, _)| kind)), BTreeSet::from_iter(expected), "{found:#?}");
}

#[test]
fn a_confirmed_message_must_arrive_and_a_refused_one_must_not() {
    for (outcome, if_missing, if_delivered) in
        [(Confirmed, &[Lost][..], &[][..]), (Unknown, &[], &[]), (Refused, &[], &[Invented])]
    {
        assert_finds(if_missing, |history| _ = history.send(FIRST, outcome));
        assert_finds(if_delivered, |history| {
            let send = history.send(FIRST, outcome);
            history.consume(FIRST, 0, send, Confirmed);
        });
    }
}

#[test]
fn a_delivered_message_stays_until_it_is_acknowledged_and_no_longer() {
    assert_finds(&[Vanished], |history| {
        let send = history.send(FIRST, Unknown);
        history.receive(FIRST, 0, send);
    });
    for (outcome, expected) in [(Confirmed, &[BroughtBack][..]), (Unknown, &[])] {
        assert_finds(expected, |history| {
            let send = history.send(FIRST, Confirmed);
            history.consume(FIRST, 0, send, outcome);
            history.consume(FIRST, 0, send, Unknown);
        });
    }
}

#[test]
fn a_resend_must_not_make_a_second_copy_nor_replace_the_first() {
    for offset in [0, 1] {
        assert_finds(&[Duplicated], |history| {
            let [send, resend] = [Unknown, Confirmed].map(|outcome| history.send(FIRST, outcome));
            history.receive(FIRST, 0, send);
            history.consume(FIRST, offset, resend, Confirmed);
        });
    }
}

#[test]
fn messages_must_be_stored_and_delivered_in_order() {
    for (offsets, turns, expected) in
        [([0, 1], [0, 1], &[][..]), ([1, 0], [0, 1], &[Reordered]), ([0, 1], [1, 0], &[Reordered])]
    {
        assert_finds(expected, |history| {
            let (sends, consumer) = ([FIRST, SECOND].map(|it| history.send(it, Confirmed)), history.connect(0));
            for turn in turns {
                history.deliver(consumer, [FIRST, SECOND][turn], offsets[turn], sends[turn]);
            }
            history.act(consumer, &[], &[FIRST, SECOND], Confirmed);
        });
    }
}

#[test]
fn a_transaction_must_be_all_or_nothing() {
    for (outputs, is_input_back, expected) in [
        (2, false, &[][..]),
        (0, true, &[]),
        (1, false, &[PartialTransaction]),
        (2, true, &[PartialTransaction]),
        (0, false, &[Vanished]),
    ] {
        assert_finds(expected, |history| {
            let (send, commit) = history.transform();
            OUTPUTS[..outputs].iter().for_each(|&output| history.consume(output, 0, commit, Confirmed));
            if is_input_back {
                history.consume(FIRST, 0, send, Confirmed);
            }
        });
    }
}

#[test]
fn a_node_that_is_cut_off_must_not_confirm_after_the_others_have() {
    for (is_back, was_leading, expected) in
        [(false, false, &[TwoLeaders][..]), (true, true, &[TwoLeaders]), (true, false, &[])]
    {
        assert_finds(expected, |history| {
            let (old, from) = (history.connect(0), history.next_time());
            let new = history.connect(1);
            history.act(old, &[(PROBES, 0)], &[], Confirmed);
            history.act(new, &[(PROBES, 1)], &[], Confirmed);
            let until = if is_back { history.next_time() } else { Time::MAX };
            history.act(old, &[(PROBES, 2)], &[], Confirmed);
            history.separations.push(Separation { node: 0, was_leading, from, until });
        });
    }
}

#[test]
fn a_subscriber_that_misses_a_confirmed_probe_shows_a_second_leader() {
    for (seen, expected) in [(&[0, 1][..], &[][..]), (&[0], &[]), (&[1], &[TwoLeaders])] {
        assert_finds(expected, |history| {
            let (here, there) = (history.connect(0), history.connect(1));
            let sends =
                [(there, 0), (here, 1)].map(|(at, number)| history.act(at, &[(PROBES, number)], &[], Confirmed));
            seen.iter().for_each(|&probe| history.deliver(here, (PROBES, probe as u64), 0, sends[probe]));
        });
    }
}
