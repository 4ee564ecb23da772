//! AMQP transactions that go wrong. The outcome of a discharge must always be the truth.

use spillway_message::value::Value;

use crate::support::amqp::*;
use crate::support::{Broker, numbered, sends, wait_until};

const SENDER: u32 = 0;
const COORDINATOR: u32 = 1;
const RECEIVER: u32 = 2;
const TAKEN: Option<Outcome> = Some(Outcome::Accepted(Accepted {}));

fn transacted(broker: &Broker) -> Peer {
    let mut peer = broker.peer();
    peer.sender(SENDER, &target("q"));
    peer.sender(COORDINATOR, &coordinator());
    peer
}

#[track_caller]
fn declare(peer: &mut Peer) -> &'static [u8] {
    let State::Declared(declared) = peer.send(COORDINATOR, None, &control(&Declare::default())) else { panic!() };
    declared.txn_id
}

fn discharge<'a>(peer: &'a mut Peer, txn_id: &[u8], fail: bool) -> &'a mut Peer {
    peer.submit(COORDINATOR, None, &control(&Discharge { txn_id, fail: Some(fail) }))
}

#[track_caller]
fn send(peer: &mut Peer, id: &[u8], number: u64, size: usize) -> bool {
    peer.send(SENDER, Some(within(id, None)), &data(&numbered(number, size))) == within(id, TAKEN)
}

/// The commit fails for this reason, and the next transaction works.
#[track_caller]
fn assert_only_it_fails(broker: &Broker, peer: &mut Peer, id: &[u8], code: &str) {
    assert_eq!(rejection(discharge(peer, id, false).outcome()).info.get("error-code"), Value::String(code));
    broker.assert_drains("q", 0..0);
    let next = declare(peer);
    let commit = discharge(peer.submit(SENDER, Some(within(next, None)), &data(&numbered(7, 100))), next, false);
    assert_eq!([commit.outcome(), commit.outcome()], [within(next, TAKEN), ACCEPTED]);
    broker.assert_drains("q", 7..8);
}

#[test]
fn a_transaction_past_its_time_out_fails_at_commit_and_its_connection_lives() {
    let broker = Broker::start("limits.transaction-timeout = 300");
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    wait_until("a send is refused", || !send(&mut peer, id, 0, 100));
    assert_only_it_fails(&broker, &mut peer, id, "timed-out");
}

#[test]
fn a_transaction_past_its_size_fails_at_commit_and_its_connection_lives() {
    let broker = Broker::start("limits.transaction-size = '100KiB'");
    broker.send_all(sends("in", 0..1, 100));
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    peer.receiver(RECEIVER, source("in"), 1);
    peer.receive();
    peer.settle(0, true, within(id, TAKEN));
    assert_eq!([0, 1].map(|number| send(&mut peer, id, number, 60_000)), [true, false]);
    assert_only_it_fails(&broker, &mut peer, id, "limit-exceeded");
    broker.assert_drains("in", 0..1);
}

#[test]
fn a_send_behind_the_commit_is_refused_and_the_commit_stands() {
    let broker = Broker::start("");
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    assert!(send(&mut peer, id, 0, 100));
    let late = discharge(&mut peer, id, false).send(SENDER, Some(within(id, None)), &data(b"late"));
    assert_eq!(rejection(late).condition.0, "amqp:transaction:unknown-id");
    assert_eq!(peer.outcome(), ACCEPTED);
    broker.assert_drains("q", 0..1);
}

#[test]
fn a_settled_send_in_no_open_transaction_closes_its_link() {
    let broker = Broker::start("");
    let mut peer = transacted(&broker);
    let transfer = Transfer { settled: true, state: Some(within(b"unknown", None)), ..peer.delivery(SENDER) };
    peer.write_message(transfer, &data(b"lost"));
    assert_eq!(condition(next!(peer, Detach).error), "amqp:transaction:unknown-id");
}

#[test]
fn a_transaction_with_an_unfinished_send_cannot_commit() {
    let broker = Broker::start("");
    for is_link_closed in [false, true] {
        let mut peer = transacted(&broker);
        let id = declare(&mut peer);
        assert!(send(&mut peer, id, 0, 100));
        peer.sender(5, &target("q"));
        let transfer = Transfer { more: true, state: Some(within(id, None)), ..peer.delivery(5) };
        peer.write_transfer(transfer, &data(b"unfinished")[..8]);
        if is_link_closed {
            peer.write(&detach(5));
            next!(peer, Detach);
        }
        assert_only_it_fails(&broker, &mut peer, id, "invalid");
    }
}

#[test]
fn a_settled_send_on_a_link_that_the_broker_has_closed_fails_the_commit() {
    let broker = Broker::start("");
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    peer.sender(5, &target("q"));
    for (state, message) in [(None, b"malformed".to_vec()), (Some(within(id, None)), data(b"unheard"))] {
        let transfer = Transfer { settled: true, state, ..peer.delivery(5) };
        peer.write_message(transfer, &message);
    }
    next!(peer, Detach);
    assert_only_it_fails(&broker, &mut peer, id, "invalid");
}

#[test]
fn a_rollback_requeues_what_was_settled_after_its_outcome_and_leaves_the_rest() {
    let broker = Broker::start("");
    broker.send_all(sends("in", 0..3, 100));
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    peer.receiver(RECEIVER, source("in"), 3);
    (0..3).for_each(|_| _ = peer.receive());
    let state = Some(within(id, TAKEN));
    peer.write(&Disposition { role: Role::Receiver, first: 0, last: Some(2), settled: false, state });
    peer.settle(1, true, within(id, TAKEN));
    assert_eq!(discharge(&mut peer, id, true).outcome(), ACCEPTED);

    peer.settle(0, true, ACCEPTED).settle(2, true, ACCEPTED).assert_quiet();
    broker.wait_for_queue("in", "delivering_count", 0);
    broker.assert_drains("in", 1..2);
}

#[test]
fn an_acknowledgement_of_what_the_broker_has_taken_back_fails_the_commit() {
    let broker = Broker::start("");
    for is_session_ended in [false, true] {
        broker.send_all(sends("in", 0..1, 100));
        let mut peer = transacted(&broker);
        let id = declare(&mut peer);
        peer.begin(1, WIDE);
        peer.receiver(RECEIVER, source("in"), 1);
        peer.receive();
        // Either is a mistake that costs the client its link.
        peer.submit(if is_session_ended { 9 } else { RECEIVER }, None, &data(b"x")).read();
        peer.settle(0, true, within(id, TAKEN)).channel = 0;
        assert_only_it_fails(&broker, &mut peer, id, "invalid");
        broker.assert_drains("in", 0..1);
    }
}

#[test]
fn a_commit_settles_the_deliveries_that_the_client_has_not() {
    let broker = Broker::start("");
    broker.send_all(sends("in", 0..2, 100));
    let mut peer = transacted(&broker);
    let id = declare(&mut peer);
    peer.receiver(RECEIVER, source("in"), 2);
    (0..2).for_each(|_| _ = peer.receive());
    peer.settle(0, false, within(id, TAKEN)).settle(1, false, within(id, TAKEN)).settle(0, true, within(id, TAKEN));
    discharge(&mut peer, id, false);
    let settled = next!(peer, Disposition);
    assert_eq!((settled.role, settled.first, settled.last, settled.settled), (Role::Sender, 1, Some(1), true));
    assert_eq!(peer.outcome(), ACCEPTED);
    broker.assert_drains("in", 0..0);
}
