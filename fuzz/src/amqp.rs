//! AMQP frames, values and message sections.

use spillway_message::value::{self, Value};
use spillway_message::{Header, Message, Sections, Transferred};
use spillway_wire::amqp::{Frame, Performative, write_frame};

use crate::choices::Choices;

pub fn run(input: &[u8]) {
    let mut choices = Choices(input);
    let (kind, bytes) = (choices.below(4), choices.0);
    match kind {
        0 => check_frame(bytes),
        // With a header that fits, so that a mutation need not mend the size.
        1 => check_frame(&[&(bytes.len() as u32 + 8).to_be_bytes(), &[2, 0, 0, 0], bytes].concat()),
        2 => check_value(bytes),
        _ => check_message(bytes),
    }
}

fn check_frame(bytes: &[u8]) {
    let Ok(Some(frame)) = Frame::read(bytes, 1 << 16) else { return };
    assert!((0..frame.len).all(|len| Frame::read(&bytes[..len], 1 << 16) == Ok(None)), "a part passes for a frame");
    let Some(performative) = frame.performative else { return };
    // The first encoding may be shorter than the input. It must then stay as it is.
    let encoded = encode(&performative);
    let again = Frame::read(&encoded, u32::MAX).expect("an encoded frame can be read");
    assert_eq!(encode(&again.unwrap().performative.unwrap()), encoded);
}

fn encode(performative: &Performative) -> Vec<u8> {
    let mut out = Vec::new();
    match performative {
        Performative::Transfer(fields) => write_frame(&mut out, 0, fields),
        Performative::Disposition(fields) => write_frame(&mut out, 0, fields),
        Performative::Flow(fields) => write_frame(&mut out, 0, fields),
        Performative::Attach(fields) => write_frame(&mut out, 0, &**fields),
        Performative::Detach(fields) => write_frame(&mut out, 0, fields),
        Performative::Begin(fields) => write_frame(&mut out, 0, fields),
        Performative::End(fields) => write_frame(&mut out, 0, fields),
        Performative::Open(fields) => write_frame(&mut out, 0, &**fields),
        Performative::Close(fields) => write_frame(&mut out, 0, fields),
        Performative::SaslMechanisms(fields) => write_frame(&mut out, 0, fields),
        Performative::SaslInit(fields) => write_frame(&mut out, 0, fields),
        Performative::SaslChallenge(fields) => write_frame(&mut out, 0, fields),
        Performative::SaslResponse(fields) => write_frame(&mut out, 0, fields),
        Performative::SaslOutcome(fields) => write_frame(&mut out, 0, fields),
    }
    out
}

fn check_value(bytes: &[u8]) {
    let (mut checked, mut read) = (bytes, bytes);
    let is_sound = value::check(&mut checked).is_ok();
    let Ok(value) = Value::read(&mut read) else { return };
    _ = (value.to_text(), value.described(), value.symbols().count());
    if is_sound {
        assert_eq!(checked.len(), read.len());
        let (mut first, mut second) = (Vec::new(), Vec::new());
        value.write(&mut first);
        value::check(&mut &first[..]).expect("a sound value stays sound");
        Value::read(&mut &first[..]).unwrap().write(&mut second);
        assert_eq!(first, second);
    }
}

fn check_message(bytes: &[u8]) {
    // An import can bring any bytes, so reading must not rely on the check.
    let message = Message::new(Header::durable_at(1), Transferred::read(bytes).stored.to_vec());
    let sections = Sections::of(&message);
    _ = (sections.content(), sections.group_id(), spillway_protocol::headers_of(&message));
    assert!(sections.separable_len() <= message.sections.len());
    let annotated = message.annotated(&[("x-added", Value::Bool(true))]);
    _ = Transferred::check(bytes, false);
    if Transferred::check(bytes, true).is_ok() {
        Transferred::check(&annotated.sections, true).expect("a sound message stays sound");
        assert_eq!(Sections::of(&annotated).annotations.get("x-added"), Value::Bool(true));
        assert_eq!(Sections::of(&annotated).tail, sections.tail);
    }
}
