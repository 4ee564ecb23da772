use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway_message::value::Value;
use spillway_message::{BodyKind, Header, Message, Properties, Sections, SectionsWriter, Transferred, property};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_message_survives_storage_and_annotation(
        body in prop::collection::vec(any::<u8>(), 0..600),
        text in ".{0,300}",
        number in any::<i64>(),
        group_id in prop::option::of(".{0,9}"),
        expires in 0u64..2,
    ) {
        let properties = Properties { reply_to: Some(&text), group_id: group_id.as_deref(), ..Properties::default() };
        let entries = [("text", Value::String(&text)), ("number", Value::Signed(number))];
        let mut bytes = Vec::new();
        let mut writer = SectionsWriter(&mut bytes);
        writer.properties(&properties);
        writer.application_properties(&entries);
        writer.start_body(BodyKind::Bytes, body.len());
        bytes.extend_from_slice(&body);
        let message = Message::new(Header { expires, ..Header::durable_at(7) }, bytes)
            .annotated(&[("a", Value::Bool(true)), ("b", Value::Bool(true))])
            .annotated(&[("a", Value::Bool(false))]);

        let mut stored = Vec::new();
        message.encode(|piece| stored.extend_from_slice(piece));
        prop_assert_eq!(stored.len(), message.encoded_len());
        prop_assert_eq!(&Message::decode(&mut &stored[..]).unwrap(), &message);

        prop_assert_eq!(Transferred::check(&message.sections, true), Ok(()));
        let sections = Sections::of(&message);
        prop_assert_eq!(sections.body, &body[..]);
        prop_assert_eq!(sections.property(property::REPLY_TO).as_str(), properties.reply_to);
        prop_assert_eq!(sections.group_id(), group_id.as_deref());
        prop_assert_eq!(sections.application_properties.get("number"), Value::Signed(number));
        prop_assert_eq!(sections.application_properties.entries().collect::<Vec<_>>(), entries);
        prop_assert_eq!(sections.annotations.entries().collect::<Vec<_>>(), [("b", Value::Bool(true)), ("a", Value::Bool(false))]);
    }

    #[test]
    fn noise_is_refused_or_read_within_its_bounds(noise in prop::collection::vec(any::<u8>(), 0..40)) {
        let mut rest = &noise[..];
        if Value::read(&mut rest).is_ok() {
            prop_assert!(rest.len() < noise.len());
        }
        if let Ok(message) = Message::decode(&mut &noise[..]) {
            prop_assert!(message.encoded_len() <= noise.len());
        }
    }
}

#[test]
fn an_entry_that_cannot_be_read_hides_no_other() {
    let (described_key, binary_key): (&[u8], &[u8]) = (b"\x00\x53\x01\x40\x41", b"\xa0\x01k\x41");
    for odd in [described_key, binary_key, b"\xa3\x01\xff\x41", b"\xa3\x01k\xa1\x01\xff"] {
        let map = [&[0xc1, odd.len() as u8 + 5, 4], odd, b"\xa3\x01k\x42"].concat();
        let Ok(Value::Map(items)) = Value::read(&mut &map[..]) else { panic!("{map:?} is a map") };
        assert_eq!(items.get("k"), Value::Bool(false), "{odd:?}");
        assert_eq!(Vec::from_iter(items.entries()), [("k", Value::Bool(false))], "{odd:?}");
    }
}

#[test]
fn the_elements_of_a_list_or_map_are_written_as_they_came() {
    let elements = b"\x50\x07\xa1\x01\xff";
    for code in [0xc0, 0xc1] {
        let (read, mut written) = ([&[code, 6, 2][..], elements].concat(), Vec::new());
        Value::read(&mut &read[..]).unwrap().write(&mut written);
        assert_eq!(written, [&[code | 0x10, 0, 0, 0, 9, 0, 0, 0, 2][..], elements].concat());
    }
}
