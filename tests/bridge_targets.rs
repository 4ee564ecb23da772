//! A bridge to another kind of broker, which the test plays.

use std::net::TcpListener;

use spillway_message::Transferred;

use crate::support::amqp::*;
use crate::support::{Broker, Frame, numbered, numbers, sends, wait_for};

fn start() -> (Broker, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("amqp://ann:p%40ss@{}", listener.local_addr().unwrap());
    (Broker::start(&format!("bridges.b = {{ queue = 'q', url = '{url}' }}")), listener)
}

/// Takes the bridge's call, as far as a link without credit.
fn answer(listener: &TcpListener, max_message_size: Option<u64>) -> Peer {
    let (socket, _) = wait_for(|| listener.accept().map_err(|error| error.to_string()));
    socket.set_nonblocking(false).unwrap();
    let mut peer = Peer::over(socket);
    assert_eq!(&peer.read_header(), SASL_HEADER);
    peer.write_raw(SASL_HEADER).write(&SaslMechanisms { mechanisms: Symbols::Given(&["PLAIN"]) });
    assert_eq!(next!(peer, SaslInit).initial_response, Some(&b"\0ann\0p@ss"[..]));
    assert_eq!(&peer.write(&SaslOutcome::default()).read_header(), AMQP_HEADER);
    peer.write_raw(AMQP_HEADER).write(&Open { container_id: "other", ..Open::default() });
    next!(peer, Open);
    next!(peer, Begin);
    let attach = next!(peer, Attach);
    peer.write(&Begin { remote_channel: Some(0), incoming_window: WIDE, outgoing_window: WIDE, ..Begin::default() });
    peer.write(&Attach { role: Role::Receiver, max_message_size, ..*attach });
    peer
}

fn duplicate_ids(peer: &mut Peer, count: u32) -> Vec<String> {
    peer.write(&flow(0, count));
    let id_of = |message: &[u8]| {
        Transferred::read(message).sections.application_properties.get("_AMQ_DUPL_ID").as_str().unwrap().to_owned()
    };
    (0..count).map(|_| id_of(&peer.receive().1)).collect()
}

fn reject(peer: &mut Peer, id: u32, condition: &str) {
    let error = Error { condition: Symbol(condition), description: Some("not for me"), ..Error::default() };
    peer.settle(id, true, State::Rejected(Rejected { error: Some(error) })).flush().unwrap();
}

#[test]
fn each_message_has_a_duplicate_id_that_outlasts_a_kill() {
    let (mut broker, listener) = start();
    broker.send_all(sends("q", 0..2, 100).chain([Frame::send("q", "").with("_AMQ_DUPL_ID", "own")]));
    let mut peer = answer(&listener, None);
    let ids = duplicate_ids(&mut peer, 3);
    assert!(ids[0] != ids[1] && ids[2] == "own", "{ids:?}");
    broker.kill_and_restart();
    assert_eq!(duplicate_ids(&mut answer(&listener, None), 3), ids);
}

#[test]
fn only_a_rejection_that_no_retry_can_help_dead_letters() {
    let (broker, listener) = start();
    broker.send_all(sends("q", 0..2, 100));
    let mut peer = answer(&listener, None);
    let ids = duplicate_ids(&mut peer, 2);
    reject(&mut peer, 0, "amqp:decode-error");
    reject(&mut peer, 1, "amqp:resource-limit-exceeded");
    peer.hang_up();
    assert_eq!(duplicate_ids(&mut answer(&listener, None), 1), ids[1..]);
    broker.wait_for_queue("DLQ.q", "message_count", 1);
    let dead = broker.drain("DLQ.q");
    assert_eq!((numbers(&dead), dead[0].header("_AMQ_DLQ_REASON")), (vec![0], "not for me"));
}

#[test]
fn what_the_bridge_adds_counts_against_the_targets_size_limit() {
    let (broker, listener) = start();
    broker.send_all(sends("q", 0..1, 980).chain(sends("q", 1..2, 100)));
    let mut peer = answer(&listener, Some(1000));
    assert!(peer.write(&flow(0, 1)).receive().1.ends_with(&numbered(1, 100)));
    broker.wait_for_queue("DLQ.q", "message_count", 1);
}

#[test]
fn credit_that_is_taken_back_and_given_again_keeps_the_order() {
    let (broker, listener) = start();
    broker.send_all(sends("q", 0..8000, 1000));
    let mut peer = answer(&listener, None);
    for number in 0..8000 {
        for credit in [0, 8000] {
            peer.write(&flow(0, credit)).flush().unwrap();
        }
        assert!(peer.receive().1.ends_with(&numbered(number, 1000)), "{number} was overtaken");
    }
}

#[test]
fn a_target_that_talks_nonsense_is_left_and_called_again() {
    let (broker, listener) = start();
    broker.send_all(sends("q", 0..1, 100));
    let nonsense: [fn(&mut Peer) -> &mut Peer; 4] = [
        |peer| peer.write(&flow(7, 1)),
        |peer| peer.submit(0, None, &data(b"the wrong way")),
        |peer| peer.write_sender(0, &target("q")),
        |peer| peer.write_raw(b"HTTP/1.1 400 Bad Request\r\n\r\n"),
    ];
    nonsense.iter().for_each(|say| _ = say(&mut answer(&listener, None)).read_to_end());
    let mut peer = answer(&listener, None);
    peer.write(&flow(0, 1)).receive();
    peer.settle(0, true, ACCEPTED).flush().unwrap();
    broker.wait_for_bridge("b", "lag", 0);
}
