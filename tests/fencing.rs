//! `transactional-id`.

use spillway_message::value::Value;

use crate::support::amqp::{self, Begin, Declare, Entries, Open, Peer, Performative, State, WIDE, next};
use crate::support::{Broker, Client, Frame, numbered, numbers, sends, three_ways, transacted, wait_until};

fn worker(broker: &Broker, id: &str) -> Client {
    broker.connect_with("1.2", &[("transactional-id", id)])
}

fn amqp_worker(broker: &Broker) -> Peer {
    let properties = Entries::Given(&[("transactional-id", Value::String("w"))]);
    let desired_capabilities = amqp::Symbols::Given(&["sole-connection-for-container"]);
    Peer::open(broker, Open { container_id: "worker", properties, desired_capabilities, ..Open::default() })
}

/// Takes the first message of `in`, and sends to `out`, without committing.
fn begin_work(client: &mut Client, size: usize) {
    client.subscribe("in", "client-individual");
    let message = client.message();
    client.request_all(transacted([client.answer("ACK", &message)].into_iter().chain(sends("out", 0..2, size))));
}

#[track_caller]
fn assert_fenced(mut client: Client) {
    client.expect_error().assert_has(&[("error-code", "fenced"), ("retriable", "false")]);
}

#[test]
fn a_newer_connection_closes_the_older_and_rolls_back_its_transaction() {
    for size in [100, 1_500_000] {
        three_ways("", |broker| {
            broker.send_all(sends("in", 0..1, 100));
            let (mut zombie, mut bystander) = (worker(broker, "w"), worker(broker, "other"));
            begin_work(&mut zombie, size);
            broker.let_page();
            let mut successor = worker(broker, "w");
            _ = zombie.try_write(&Frame::transaction("COMMIT", "t").with("receipt", "late"));
            assert_fenced(zombie);
            begin_work(&mut successor, size);
            successor.request(Frame::transaction("COMMIT", "t"));
            successor.disconnect();
            bystander.send("alive", "");
            broker.interlude();
            broker.assert_drains("out", 0..2);
            broker.assert_drains("in", 0..0);
        });
    }
}

#[test]
fn the_end_of_a_fenced_connection_leaves_the_id_with_its_successor() {
    let broker = Broker::start("");
    let [first, second] = [(); 2].map(|()| worker(&broker, "w"));
    assert_fenced(first);
    wait_until("it has gone", || broker.get("/broker").number("connection_count") == 1);
    let _third = worker(&broker, "w");
    assert_fenced(second);
}

#[test]
fn each_protocol_fences_the_other_and_a_successor_may_have_the_same_client_id() {
    let broker = Broker::start("");
    let first = worker(&broker, "w");
    let mut second = amqp_worker(&broker);
    assert_fenced(first);
    second.write(&Begin { incoming_window: WIDE, outgoing_window: WIDE, ..Begin::default() });
    next!(second, Begin);
    second.sender(0, &amqp::target("out"));
    second.sender(1, &amqp::coordinator());
    let State::Declared(declared) = second.send(1, None, &amqp::control(&Declare::default())) else { panic!() };
    second.send(0, Some(amqp::within(declared.txn_id, None)), &amqp::data(&numbered(0, 100)));

    let mut third = amqp_worker(&broker);
    third.begin(0, WIDE);
    let _fourth = worker(&broker, "w");
    for mut peer in [second, third] {
        let info = next!(peer, Close).error.unwrap().info;
        assert_eq!([info.get("error-code"), info.get("retriable")], [Value::String("fenced"), Value::Bool(false)]);
    }
    broker.assert_drains("out", 0..0);
}

#[test]
fn a_commit_that_was_blocked_never_happens_once_its_connection_is_fenced() {
    for has_left in [false, true] {
        let broker = Broker::with_settings("out", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
        broker.send_all(sends("in", 0..1, 100).chain(sends("out", 9..10, 100)));
        let mut zombie = worker(&broker, "w");
        begin_work(&mut zombie, 100);
        zombie.submit(Frame::transaction("COMMIT", "t"));
        broker.wait_for_log("started blocking");
        let zombie = (!has_left).then_some(zombie);
        let mut successor = worker(&broker, "w");
        zombie.into_iter().for_each(assert_fenced);
        successor.subscribe("in", "client-individual");
        assert_eq!(numbers(&successor.consume(1)), [0]);
        broker.assert_drains("out", 9..10);
    }
}

#[test]
fn an_open_transaction_shows_nothing_and_delays_nobody() {
    three_ways("", |broker| {
        let mut slow = worker(broker, "w");
        slow.request_all(transacted(sends("out", 5..40, 60_000)));
        broker.send_all(sends("out", 0..5, 100));
        broker.let_page();
        broker.assert_drains("out", 0..5);
        slow.request(Frame::transaction("COMMIT", "t"));
        broker.assert_drains("out", 5..40);
    });
}
