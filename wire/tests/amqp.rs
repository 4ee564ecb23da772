//! The AMQP codec against itself, against bad input, and against fe2o3-amqp, which gets only valid bytes.

use fe2o3_amqp_types::performatives::Performative as TheirPerformative;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use proptest::{collection, option};
use serde_amqp::Value as TheirValue;
use spillway_message::Transferred;
use spillway_message::value::{self, Value};
use spillway_wire::amqp::*;

const LIMIT: u32 = 1 << 20;

fn frame_of(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], body].concat()
}

fn performative(frame: &[u8]) -> Performative<'_> {
    Frame::read(frame, LIMIT).unwrap().unwrap().performative.unwrap()
}

/// The encodings that must all read as `ours`: our own, and the oracle's of what it read from ours.
fn encodings<'a>(ours: &impl Composite<'a>) -> [Vec<u8>; 2] {
    let mut frame = Vec::new();
    write_frame(&mut frame, 0, ours);
    let theirs: TheirPerformative = serde_amqp::from_slice(&frame[8..]).unwrap();
    [frame, frame_of(&serde_amqp::to_vec(&theirs).unwrap())]
}

/// Small numbers have encodings of their own.
fn number() -> impl Strategy<Value = u32> {
    prop_oneof![0..2u32, 0..300u32, any::<u32>()]
}

fn their_value() -> impl Strategy<Value = TheirValue> {
    let leaf = prop_oneof![
        Just(TheirValue::Null),
        any::<bool>().prop_map(TheirValue::Bool),
        any::<u8>().prop_map(TheirValue::Ubyte),
        any::<u16>().prop_map(TheirValue::Ushort),
        number().prop_map(TheirValue::Uint),
        any::<u64>().prop_map(TheirValue::Ulong),
        any::<i8>().prop_map(TheirValue::Byte),
        any::<i16>().prop_map(TheirValue::Short),
        (-300..300).prop_map(TheirValue::Int),
        any::<i64>().prop_map(TheirValue::Long),
        ".{0,150}".prop_map(TheirValue::String),
        "[a-z:]{0,300}".prop_map(|name| TheirValue::Symbol(name.into())),
        collection::vec(any::<u8>(), 0..300).prop_map(|bytes| TheirValue::Binary(bytes.into())),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            collection::vec(inner.clone(), 0..4).prop_map(TheirValue::List),
            collection::btree_map("[a-z]{1,3}".prop_map(TheirValue::String), inner, 0..4)
                .prop_map(|entries| TheirValue::Map(entries.into_iter().collect())),
        ]
    })
}

/// Numbers may differ in width.
fn is_same(ours: Value, theirs: &TheirValue) -> bool {
    match (ours, theirs) {
        (Value::List(ours), TheirValue::List(theirs)) => {
            ours.count() == theirs.len() && ours.zip(theirs).all(|(ours, theirs)| is_same(ours, theirs))
        }
        (Value::Map(ours), TheirValue::Map(theirs)) => {
            let flat = theirs.iter().flat_map(|(key, value)| [key, value]);
            ours.count() == theirs.len() * 2 && ours.zip(flat).all(|(ours, theirs)| is_same(ours, theirs))
        }
        (_, TheirValue::Null) => ours == Value::Null,
        (_, &TheirValue::Bool(value)) => ours == Value::Bool(value),
        (_, &TheirValue::Ubyte(number)) => ours == Value::Unsigned(number.into()),
        (_, &TheirValue::Ushort(number)) => ours == Value::Unsigned(number.into()),
        (_, &TheirValue::Uint(number)) => ours == Value::Unsigned(number.into()),
        (_, &TheirValue::Ulong(number)) => ours == Value::Unsigned(number),
        (_, &TheirValue::Byte(number)) => ours == Value::Signed(number.into()),
        (_, &TheirValue::Short(number)) => ours == Value::Signed(number.into()),
        (_, &TheirValue::Int(number)) => ours == Value::Signed(number.into()),
        (_, &TheirValue::Long(number)) => ours == Value::Signed(number),
        (_, TheirValue::String(text)) => ours == Value::String(text),
        (_, TheirValue::Symbol(name)) => ours == Value::Symbol(name.as_str()),
        (_, TheirValue::Binary(bytes)) => ours == Value::Binary(bytes),
        _ => false,
    }
}

fn attach_frame(name: &str, selector: &str) -> [Vec<u8>; 2] {
    let filter = selector_filter(selector);
    let source = Source {
        address: Some(name),
        filter: Entries::Given(&[("jms-selector", Value::Encoded(&filter))]),
        default_outcome: Some(Outcome::Released(Released {})),
        capabilities: Symbols::Given(&["topic", "shared"]),
        ..Source::default()
    };
    let target = encode(&Target { address: Some(name), ..Target::default() });
    encodings(&Attach {
        name,
        role: Role::Receiver,
        source: Some(source),
        target: Value::Encoded(&target),
        ..Attach::default()
    })
}

/// Reads `bytes` in each way that a peer's bytes are read.
fn read_in_every_way(bytes: &[u8]) {
    if let Ok(Some(Frame { performative: Some(Performative::Attach(attach)), .. })) =
        Frame::read(&frame_of(bytes), LIMIT)
    {
        let _ = (Target::of(attach.target), attach.desired_capabilities.contains("a"), encode(&attach));
    }
    let _ = (Frame::read(bytes, LIMIT), value::check(&mut &*bytes), Transferred::check(bytes, true));
    let _ = Transferred::read(bytes).sections.group_id();
    if let Ok(value) = Value::read(&mut &*bytes) {
        let _ = (value.to_text(), value.described(), value.symbols().count());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn values_mean_the_same_to_the_oracle_in_both_directions(theirs in their_value()) {
        let bytes = serde_amqp::to_vec(&theirs).unwrap();
        prop_assert_eq!(value::check(&mut &bytes[..]), Ok(()));
        let ours = Value::read(&mut &bytes[..]).unwrap();
        prop_assert!(is_same(ours, &theirs));
        let mut written = Vec::new();
        ours.write(&mut written);
        prop_assert!(is_same(ours, &serde_amqp::from_slice(&written).unwrap()));
    }

    #[test]
    fn the_busy_performatives_survive_a_round_trip(
        [a, b, c] in [number(), number(), number()],
        [x, y, z] in [option::of(number()), option::of(number()), option::of(number())],
        [yes, also] in any::<[bool; 2]>(),
        tag in collection::vec(any::<u8>(), 0..32),
        state in 0..5usize,
    ) {
        let outcome = Some(Outcome::Accepted(Accepted {}));
        let state = [
            None,
            Some(State::Accepted(Accepted {})),
            Some(State::Modified(Modified { delivery_failed: yes, undeliverable_here: also })),
            Some(State::Declared(Declared { txn_id: &tag })),
            Some(State::Transactional(TransactionalState { txn_id: &tag, outcome })),
        ][state];
        let flow = Flow {
            next_incoming_id: x, incoming_window: a, next_outgoing_id: b, outgoing_window: c,
            handle: y, delivery_count: z, link_credit: x, available: None, drain: yes, echo: also,
        };
        let transfer = Transfer {
            handle: a, delivery_id: x, delivery_tag: Some(&tag), message_format: y, settled: yes, more: also, state,
            ..Transfer::default()
        };
        let disposition = Disposition { role: Role::Receiver, first: a, last: x, settled: yes, state };
        for (expected, frames) in [
            (Performative::Flow(flow), encodings(&flow)),
            (Performative::Transfer(transfer), encodings(&transfer)),
            (Performative::Disposition(disposition), encodings(&disposition)),
        ] {
            for frame in frames {
                prop_assert_eq!(&performative(&frame), &expected);
                prop_assert!((0..frame.len()).all(|cut| Frame::read(&frame[..cut], LIMIT) == Ok(None)));
            }
        }
    }

    #[test]
    fn an_attach_keeps_its_termini(name in ".{0,300}", selector in ".{0,300}") {
        for frame in attach_frame(&name, &selector) {
            let Performative::Attach(attach) = performative(&frame) else { panic!("not an attach") };
            let (source, target) = (attach.source.unwrap(), Target::of(attach.target).unwrap().unwrap());
            prop_assert_eq!([Some(attach.name), source.address, target.address], [Some(name.as_str()); 3]);
            prop_assert!(source.capabilities.contains("shared") && !source.capabilities.contains("queue"));
            let filter = source.filter.get("jms-selector").described();
            prop_assert_eq!(filter, Some((Value::Unsigned(SELECTOR_FILTER.0), Value::String(&selector))));
        }
    }

    #[test]
    fn a_message_is_cut_into_frames_within_the_limit(
        pieces in collection::vec(collection::vec(any::<u8>(), 0..900), 0..4),
        limit in MIN_MAX_FRAME_SIZE..700,
    ) {
        let (mut out, mut left) = (Vec::new(), Vec::from_iter(pieces.iter().map(Vec::as_slice)));
        while !write_transfer(&mut out, 7, limit, &Transfer::default(), &mut left) {}
        let (mut rest, mut joined) = (&out[..], Vec::new());
        while let Some(frame) = Frame::read(rest, limit).unwrap() {
            rest = &rest[frame.len..];
            let expected = Performative::Transfer(Transfer { more: !rest.is_empty(), ..Transfer::default() });
            prop_assert_eq!((frame.channel, frame.performative), (7, Some(expected)));
            joined.extend_from_slice(frame.payload);
        }
        prop_assert_eq!(joined, pieces.concat());
    }
}

#[test]
fn arbitrary_and_mutated_bytes_never_panic() {
    let [ours, theirs] = attach_frame("orders", "a = 1");
    let message = b"\0\x53\x70\xc0\x02\x01\x41\0\x53\x73\xc0\x04\x01\xa1\x01i\0\x53\x74\xc1\x05\x02\xa1\x01k\x43\0\x53\x75\xa0\x01b";
    let (samples, mut random) = ([&ours[8..], &theirs[8..], message, &[0; 12]], fastrand::Rng::with_seed(1));
    for _ in 0..100_000 {
        let mut bytes = samples[random.usize(..samples.len())].to_vec();
        for _ in 0..random.usize(1..12) {
            let at = random.usize(..bytes.len());
            match random.u8(..8) {
                0 => bytes.insert(at, random.u8(..)),
                1 => bytes.truncate(at + 1),
                _ => bytes[at] = random.u8(..),
            }
            read_in_every_way(&bytes);
        }
    }
}

fn attach_with_target(target: &[u8]) -> Vec<u8> {
    frame_of(&encode(&Attach { target: Value::Encoded(target), ..Attach::default() }))
}

#[test]
fn deep_nesting_is_refused() {
    let lists = |depth: u32| -> Vec<u8> {
        let head = |inner: u32| [&[0xd0][..], &(inner * 9 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat();
        (0..depth).rev().flat_map(head).chain([0x45]).collect()
    };
    assert!(Frame::read(&attach_with_target(&lists(10)), LIMIT).is_ok());
    for deep in [lists(7000), [[0, 0x44].repeat(7000), vec![0x40]].concat(), [vec![0; 7000], vec![0x40; 7001]].concat()]
    {
        assert_eq!(Frame::read(&attach_with_target(&deep), LIMIT), Err(FrameError::Malformed));
        assert!(Transferred::check(&[b"\0\x53\x70", &deep[..]].concat(), true).is_err());
        read_in_every_way(&deep);
    }
}

#[test]
fn huge_declared_sizes_and_counts_are_refused() {
    let huge: [&[u8]; 6] = [
        b"\xb0\xff\xff\xff\xff",
        b"\xd0\xff\xff\xff\xff\0\0\0\x01\x40",
        b"\xd0\0\0\0\x04\xff\xff\xff\xff",
        b"\xd1\0\0\0\x06\xff\xff\xff\xfe\x40\x40",
        b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40",
        b"\xf0\0\0\0\x05\xff\xff\xff\xff\xa3",
    ];
    for value in huge {
        assert_eq!(Frame::read(&attach_with_target(value), LIMIT), Err(FrameError::Malformed), "{value:x?}");
        read_in_every_way(value);
    }
    let too_large = FrameError::TooLarge { size: u32::MAX, limit: LIMIT };
    assert_eq!(Frame::read(b"\xff\xff\xff\xff\x02\0\0\0", LIMIT), Err(too_large));
    for header in [b"\0\0\0\x07\x02\0\0\0", b"\0\0\0\x08\x01\0\0\0", b"\0\0\0\x08\x03\0\0\0", b"\0\0\0\x08\x02\x02\0\0"]
    {
        assert_eq!(Frame::read(header, LIMIT), Err(FrameError::Framing), "{header:x?}");
    }
}

#[test]
fn a_descriptor_may_be_a_symbol_or_a_long_number() {
    let state = Some(State::Accepted(Accepted {}));
    let expected =
        Performative::Disposition(Disposition { role: Role::Receiver, first: 5, last: None, settled: true, state });
    let symbolic = b"\0\xa3\x15amqp:disposition:list\xc0\x1c\x05\x41\x52\x05\x40\x41\0\xa3\x12amqp:accepted:list\x45";
    let long = b"\0\x80\0\0\0\0\0\0\0\x15\xc0\x11\x05\x41\x52\x05\x40\x41\0\x80\0\0\0\0\0\0\0\x24\x45";
    assert_eq!(performative(&frame_of(symbolic)), expected);
    assert_eq!(performative(&frame_of(long)), expected);
    assert_eq!(Declare::of(Value::Encoded(b"\0\xa3\x11amqp:declare:list\x45")), Ok(Some(Declare::default())));
    assert_eq!(Transferred::read(b"\0\xa3\x10amqp:data:binary\xa0\x02hi").sections.body, b"hi");
}
