//! Bad AMQP ends its delivery, link, session or connection with the right error, and costs nobody else anything.

use spillway_message::value::Value;

use crate::support::amqp::*;
use crate::support::{Broker, assert_mentions, sends, texts};

const DEPTH: usize = 7000;

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes(), &[2, 0, 0, 0], body].concat()
}

fn compound(code: u8, count: u32, items: &[u8]) -> Vec<u8> {
    [&[code], &(items.len() as u32 + 4).to_be_bytes()[..], &count.to_be_bytes(), items].concat()
}

/// Maps of one entry, whose values are nested lists, maps, arrays and descriptions, or lie about their size.
fn hostile_maps() -> Vec<Vec<u8>> {
    let nest = |wrap: fn(&[u8]) -> Vec<u8>| (0..DEPTH).fold(compound(0xd0, 0, &[]), |inner, _| wrap(&inner));
    let values = [
        nest(|inner| compound(0xd0, 1, inner)),
        nest(|inner| compound(0xd1, 2, &[&[0x40], inner].concat())),
        nest(|inner| compound(0xf0, 1, inner)),
        nest(|inner| [&[0, 0x44], inner].concat()),
        compound(0xd0, u32::MAX, &[0x40]),
        compound(0xf0, u32::MAX, &[0x40]),
        b"\xb0\xff\xff\xff\xffshort".to_vec(),
    ];
    values.iter().map(|value| compound(0xd1, 2, &[b"\xa3\x01k", &value[..]].concat())).collect()
}

/// Runs each case after a good send, on a connection of its own with a sender on handle 0, beside a bystander.
fn beside_a_bystander<T>(cases: impl IntoIterator<Item = T>, check: impl Fn(&mut Peer, T)) {
    let broker = Broker::start("max-message-size = '1MiB'");
    let mut bystander = broker.subscriber("q", &[]);
    let before = resident_bytes(&broker);
    for (index, case) in cases.into_iter().enumerate() {
        println!("case {index}");
        let mut peer = broker.peer();
        peer.sender(0, &target("q"));
        assert_eq!(peer.send(0, None, &data(b"before")), ACCEPTED);
        check(&mut peer, case);
        assert_eq!(texts(&bystander.consume(1)), ["before"]);
        bystander.assert_nothing_more_from("q");
    }
    assert!(resident_bytes(&broker) < before + 32e6);
}

/// 0 where the system does not tell.
fn resident_bytes(broker: &Broker) -> f64 {
    let metrics = broker.http("GET", "/metrics", &[], "").text;
    let sample = metrics.lines().find_map(|line| line.strip_prefix("process_resident_memory_bytes "));
    assert!(sample.is_some() || !cfg!(target_os = "linux"));
    sample.map_or(0.0, |number| number.parse().unwrap())
}

fn assert_closes(expected: &str, cases: impl IntoIterator<Item = Vec<u8>>) {
    beside_a_bystander(cases, |peer, bad| {
        peer.write_raw(&bad).submit(0, None, &data(b"after"));
        assert_eq!(condition(next!(peer, Close).error), expected);
        assert_eq!(peer.read_to_end(), b"");
    });
}

#[test]
fn an_impossible_frame_header_closes_the_connection() {
    let headers = [
        b"\xff\xff\xff\xff\x02\0\0\0",
        b"\0\x02\0\x01\x02\0\0\0",
        b"\0\0\0\0\x02\0\0\0",
        b"\0\0\0\x07\x02\0\0\0",
        b"\0\0\0\x08\x01\0\0\0",
        b"\0\0\0\x08\xff\0\0\0",
        b"\0\0\0\x08\x02\x07\0\0",
    ];
    assert_closes("amqp:connection:framing-error", headers.map(Vec::from));
}

#[test]
fn a_malformed_performative_closes_the_connection() {
    let bodies = [
        &b"\x45"[..],
        b"\0\x53\x19\x45",
        b"\0\x53\x14\x40",
        b"\0\x53\x14\x45",
        b"\0\x53\x14\xc0\x04\x01\xa1\x01x",
        b"\0\x53\x14\xd0\xff\xff\xff\xff\0\0\0\x01\x43",
        b"\0\x53\x14\xd0\0\0\0\x05\xff\xff\xff\xff\x43",
        b"\0\x53\x12\xc0\x06\x03\xa1\x01\xff\x43\x41",
        &[0; DEPTH],
    ];
    assert_closes("amqp:decode-error", bodies.map(frame));
}

#[test]
fn deep_nesting_or_a_false_size_in_a_performative_closes_the_connection() {
    let attaches = hostile_maps().into_iter().map(|map| {
        let target = Value::Encoded(&map);
        frame(&encode(&Attach { name: "deep", handle: 1, target, ..Attach::default() }))
    });
    assert_closes("amqp:decode-error", attaches);
}

#[test]
fn a_frame_out_of_place_closes_the_connection() {
    let mut on_another_channel = Vec::new();
    write_frame(&mut on_another_channel, 5, &flow(0, 1));
    let frames = [encode(&Open::default()), encode(&Begin::default()), encode(&SaslInit::default())];
    assert_closes("amqp:illegal-state", frames.map(|body| frame(&body)).into_iter().chain([on_another_channel]));
}

#[test]
fn a_malformed_message_is_rejected_or_closes_its_link_if_it_is_settled() {
    let in_sections = hostile_maps().into_iter().flat_map(|map| {
        let properties = section(0x73, Value::Encoded(&compound(0xd0, 1, &map)));
        [properties, section(0x72, Value::Encoded(&map)), section(0x74, Value::Encoded(&map))]
    });
    let others = [b"plain".to_vec(), b"\0\x53\x75\xb0\xff\xff\xff\xff".to_vec(), section(0x77, Value::Null)];
    beside_a_bystander(in_sections.chain(others), |peer, head| {
        let message = [head, data(b"body")].concat();
        assert_eq!(rejection(peer.send(0, None, &message)).condition.0, "amqp:decode-error");
        let settled = Transfer { settled: true, ..peer.delivery(0) };
        peer.write_message(settled, &message);
        assert_eq!(condition(next!(peer, Detach).error), "amqp:decode-error");
        peer.assert_quiet();
    });
}

#[test]
fn a_message_past_max_message_size_is_rejected() {
    beside_a_bystander([(1 << 20) + 1, 8 << 20], |peer, size| {
        let error = rejection(peer.send(0, None, &data(&vec![0; size])));
        assert_eq!(error.condition.0, "amqp:link:message-size-exceeded");
        assert_mentions(error.description.unwrap(), &["max-message-size"]);
    });
}

#[test]
fn a_bad_handle_or_range_ends_only_its_session() {
    const BACKWARDS: Disposition =
        Disposition { role: Role::Receiver, first: 1, last: Some(0), settled: true, state: Some(ACCEPTED) };
    type Write = fn(&mut Peer) -> &mut Peer;
    let cases: [(Write, &str); 5] = [
        (|peer| peer.submit(7, None, &data(b"x")), "amqp:session:unattached-handle"),
        (|peer| peer.write(&flow(7, 1)), "amqp:session:unattached-handle"),
        (|peer| peer.write(&detach(7)), "amqp:session:unattached-handle"),
        (|peer| peer.write_sender(0, &target("other")), "amqp:session:handle-in-use"),
        (|peer| peer.write(&BACKWARDS), "amqp:invalid-field"),
    ];
    beside_a_bystander(cases, |peer, (write, expected)| {
        write(peer).submit(0, None, &data(b"after"));
        assert_eq!(condition(next!(peer, End).error), expected);
        peer.write(&End::default()).begin(0, WIDE);
    });
}

#[test]
fn a_transfer_without_credit_closes_its_link() {
    beside_a_bystander([()], |peer, ()| {
        peer.write_sender(1, &target("q")).submit(1, None, &data(b"early"));
        next!(peer, Attach);
        assert_eq!(condition(next!(peer, Detach).error), "amqp:link:transfer-limit-exceeded");

        peer.receiver(2, source("other"), 0);
        peer.submit(2, None, &data(b"backwards"));
        assert_eq!(condition(next!(peer, Detach).error), "amqp:not-allowed");
        peer.assert_quiet();
    });
}

#[test]
fn a_feature_that_is_not_offered_is_refused_as_such() {
    beside_a_bystander([()], |peer, ()| {
        let (batch, resumed) = (peer.delivery(0), peer.delivery(0));
        for transfer in [Transfer { message_format: Some(0x8001_3700), ..batch }, Transfer { resume: true, ..resumed }]
        {
            let outcome = peer.write_message(transfer, &data(b"x")).outcome();
            assert_eq!(rejection(outcome).condition.0, "amqp:not-implemented");
        }

        peer.sender(1, &coordinator());
        let global = control(&Declare { global_id: Value::Binary(b"xid") });
        assert_eq!(rejection(peer.send(1, None, &global)).condition.0, "amqp:not-implemented");

        let distributed = Coordinator { capabilities: Symbols::Given(&["amqp:distributed-transactions"]) };
        peer.write_sender(2, &encode(&distributed));
        assert_eq!(next!(peer, Attach).target, Value::Null);
        assert_eq!(condition(next!(peer, Detach).error), "amqp:not-implemented");
    });
}

#[test]
fn a_name_too_long_to_keep_is_refused() {
    let long = "n".repeat(50_000);
    beside_a_bystander([()], |peer, ()| {
        peer.write_sender(1, &encode(&Target { dynamic: true, ..Target::default() }));
        let temporary = Target::of(next!(peer, Attach).target).unwrap().unwrap().address.unwrap();
        let address = format!("{temporary}::{long}");

        let source = Some(Source { durable: Some(2), ..source("other") });
        let subscriber = Attach { name: &long, handle: 3, role: Role::Receiver, source, ..Attach::default() };
        peer.write_sender(2, &target(&address)).write(&subscriber);
        for _ in 0..2 {
            next!(peer, Attach);
            assert_eq!(condition(next!(peer, Detach).error), "amqp:invalid-field");
        }

        peer.sender(4, &encode(&Target::default()));
        let to = addressed(&address);
        assert_eq!(rejection(peer.send(4, None, &to)).condition.0, "amqp:invalid-field");
    });
}

#[test]
fn a_client_that_reads_no_answers_is_not_read_either_and_is_missed_when_it_goes() {
    let broker = Broker::start("");
    broker.send_all(sends("q", 0..1, 100));
    let mut peer = broker.peer();
    peer.receiver(0, source("q"), 1);
    peer.receive();
    let name = &"n".repeat(100_000);
    let taken = peer.flood(|peer| _ = peer.write(&Attach { name, handle: 1, ..Attach::default() }).write(&detach(1)));
    assert!(taken < 100 << 20, "{taken}");
    drop(peer);
    broker.assert_drains("q", 0..1);
}
