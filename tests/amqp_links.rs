//! AMQP sessions and links at the edges that client libraries seldom reach.

use spillway_message::value::Value;

use crate::support::amqp::*;
use crate::support::{Broker, numbered, numbers, sends};

fn narrow_peer(broker: &Broker, window: u32) -> Peer {
    let mut peer = Peer::open(broker, Open { max_frame_size: Some(512), ..Open::default() });
    peer.begin(0, window);
    peer
}

fn browser(address: &str) -> Source<'_> {
    Source { distribution_mode: Some(Symbol("copy")), ..source(address) }
}

#[test]
fn a_handle_can_be_used_again_hard_behind_its_detach() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100));
    let mut peer = broker.peer();
    peer.sender(0, &target("old"));
    peer.submit(0, None, &data(&numbered(0, 100))).write(&detach(0));
    peer.write_receiver(0, source("q")).write(&flow(0, 1));

    assert_eq!(peer.outcome(), ACCEPTED);
    assert_eq!(next!(peer, Detach), detach(0));
    assert_eq!(next!(peer, Attach).role, Role::Sender);
    assert!(peer.receive().1.ends_with(&numbered(0, 100)));
    broker.assert_drains("old", 0..1);
}

#[test]
fn a_channel_can_be_used_again_hard_behind_its_end() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..2, 100));
    let mut peer = broker.peer();
    peer.receiver(0, source("q"), 1);
    for _ in 0..20 {
        let (transfer, message) = peer.receive();
        assert!(transfer.delivery_id == Some(0) && message.ends_with(&numbered(0, 100)));
        peer.write(&End::default()).write_begin(WIDE).write_receiver(0, source("q")).write(&flow(0, 1));
        assert_eq!(next!(peer, End).error, None);
        next!(peer, Begin);
        next!(peer, Attach);
    }
}

#[test]
fn a_window_of_one_frame_of_512_bytes_carries_messages_of_any_size() {
    let broker = Broker::start("");
    let sizes = [100, 460, 2000, 300_000];
    broker.send_all(sizes.into_iter().flat_map(|size| sends("q", 0..1, size)));
    let mut peer = narrow_peer(&broker, 0);
    peer.write_receiver(0, source("q")).write(&Flow { incoming_window: 0, ..flow(0, 10) });
    next!(peer, Attach);

    let mut frames = 0;
    for size in sizes {
        let (mut message, mut more) = (Vec::new(), true);
        while more {
            peer.assert_quiet();
            let frame =
                peer.write(&Flow { next_incoming_id: Some(frames), incoming_window: 1, ..Flow::default() }).read();
            let Some(Performative::Transfer(transfer)) = frame.performative else { panic!("{frame:?}") };
            message.extend_from_slice(frame.payload);
            (frames, more) = (frames + 1, transfer.more);
            // Without a flow, rhea would not reopen its window.
            assert!(!more || next!(peer, Flow).next_outgoing_id == frames);
        }
        assert!(message.ends_with(&data(&numbered(0, size))), "of {size} bytes");
    }
}

#[test]
fn the_longest_error_fits_in_512_bytes() {
    let broker = Broker::start("address-settings.'#'.auto-create-queues = false");
    let mut peer = narrow_peer(&broker, WIDE);
    peer.sender(0, &encode(&Target::default()));
    assert_eq!(rejection(peer.send(0, None, &addressed(&"é".repeat(400)))).condition.0, "amqp:not-found");
}

#[test]
fn an_attach_whose_answer_would_not_fit_in_a_frame_closes_the_connection() {
    let broker = Broker::start("");
    let mut peer = narrow_peer(&broker, WIDE);
    peer.write_sender(0, &target(&"n".repeat(500)));
    assert_eq!(condition(next!(peer, Close).error), "amqp:frame-size-too-small");
    assert_eq!(peer.read_to_end(), b"");
}

#[test]
fn frames_of_several_deliveries_may_interleave_and_one_may_be_aborted() {
    let broker = Broker::start("");
    let mut peer = broker.peer();
    for size in [3_000, 900_000] {
        let queues = ["a", "b", "aborted"];
        (0..3).for_each(|handle| _ = peer.sender(handle, &target(queues[handle as usize])));
        let messages = [0, 1, 2].map(|number| data(&numbered(number, size)));
        let mut transfers = [0, 1, 2].map(|handle| Transfer { more: true, ..peer.delivery(handle) });
        for start in (0..messages[0].len()).step_by(size / 10) {
            for (transfer, message) in transfers.iter_mut().zip(&messages) {
                peer.write_transfer(*transfer, &message[start..message.len().min(start + size / 10)]);
                *transfer = Transfer { handle: transfer.handle, more: true, ..Transfer::default() };
            }
        }
        for handle in [2, 1, 0] {
            peer.write_transfer(Transfer { handle, aborted: handle == 2, ..Transfer::default() }, &[]);
        }
        assert_eq!([peer.outcome(), peer.outcome()], [ACCEPTED; 2]);
        assert_eq!(queues.map(|queue| numbers(&broker.drain(queue))), [vec![0], vec![1], vec![]]);
        peer.write(&End::default());
        next!(peer, End);
        peer.begin(0, WIDE);
    }
}

#[test]
fn a_sender_that_skips_its_credit_gets_more() {
    let broker = Broker::start("");
    let mut peer = broker.peer();
    let credit = peer.sender(0, &target("q"));
    peer.write(&Flow { delivery_count: Some(credit), ..flow(0, 0) });
    let granted = next!(peer, Flow);
    assert_eq!((granted.delivery_count, granted.link_credit), (Some(credit), Some(credit)));
}

#[test]
fn a_browser_of_a_queue_takes_nothing_though_its_source_is_durable() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100));
    let mut peer = broker.peer();
    peer.receiver(0, Source { durable: Some(1), capabilities: Symbols::Given(&["queue"]), ..browser("q") }, 1);
    peer.receive();
    peer.settle(0, true, ACCEPTED).assert_quiet();
    assert_eq!(broker.queue("q").number("message_count"), 1);
}

#[test]
fn a_browser_is_told_when_its_own_connection_deletes_the_queue() {
    let broker = Broker::start("");
    for is_attached_first in [true, false] {
        let mut peer = broker.peer();
        peer.receiver(0, Source { durable: Some(2), ..source("/topic/t") }, 0);
        peer.write_receiver(1, browser("t::test.link-0"));
        if is_attached_first {
            next!(peer, Attach);
        }
        peer.write(&Flow { drain: true, ..flow(1, 10) }).write(&detach(0));
        if !is_attached_first {
            next!(peer, Attach);
        }
        assert_eq!(next!(peer, Detach), detach(0));
        assert_eq!(condition(next!(peer, Detach).error), "amqp:resource-deleted");
    }
}

#[test]
fn a_full_address_takes_back_the_credit_of_its_own_link_only() {
    let broker = Broker::with_settings("full", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
    let mut peer = broker.peer();
    peer.sender(0, &target("full"));
    peer.sender(1, &target("free"));
    assert_eq!(peer.send(0, None, &data(b"fits")), ACCEPTED);
    peer.submit(0, None, &data(b"waits"));
    let revoked = next!(peer, Flow);
    assert_eq!((revoked.handle, revoked.link_credit), (Some(0), Some(0)));
    assert_eq!(peer.send(1, None, &section(0x77, Value::String("passes"))), ACCEPTED);

    broker.subscriber("full", &[]).consume(1);
    assert_eq!(peer.outcome(), ACCEPTED);
    assert!(next!(peer, Flow).link_credit > Some(0));
}

#[test]
fn a_message_over_a_receivers_limit_closes_its_link_and_stays() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 5000));
    let mut peer = broker.peer();
    let (source, max_message_size) = (Some(source("q")), Some(1000));
    peer.write(&Attach { name: "small", role: Role::Receiver, source, max_message_size, ..Attach::default() });
    peer.write(&flow(0, 1));
    next!(peer, Attach);
    assert_eq!(condition(next!(peer, Detach).error), "amqp:link:message-size-exceeded");
    broker.assert_drains("q", 0..1);
}
