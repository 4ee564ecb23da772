//! Finds and writes the AMQP sections of a message.

use bytes::Buf;

use crate::value::{self, Items, LIST, MAP, Value, write_compound, write_length};
use crate::{Malformed, Message};

/// Annotations that the broker sets or reads.
pub mod annotation {
    pub const ORIGINAL_ADDRESS: &str = "x-opt-ORIG-ADDRESS";
    pub const ORIGINAL_QUEUE: &str = "x-opt-ORIG-QUEUE";
    pub const DEAD_LETTER_REASON: &str = "x-opt-dead-letter-reason";
    /// The address of a message that a wildcard subscription gets.
    pub const SENT_TO: &str = "x-opt-sent-to";
    /// Delivery annotations: where a replay is, and which message a bridge forwards.
    pub const OFFSET: &str = "x-opt-offset";
    pub const FORWARDED: &str = "x-opt-forwarded";
    /// What kind of JMS destination `to` and `reply-to` name.
    pub const TO_KIND: &str = "x-opt-jms-dest";
    pub const REPLY_TO_KIND: &str = "x-opt-jms-reply-to";
    pub const DELIVERY_TIME: &str = "x-opt-delivery-time";
    pub const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
}

/// Places in the list of standard properties.
pub mod property {
    pub const MESSAGE_ID: usize = 0;
    pub const USER_ID: usize = 1;
    pub const TO: usize = 2;
    pub const SUBJECT: usize = 3;
    pub const REPLY_TO: usize = 4;
    pub const CORRELATION_ID: usize = 5;
    pub const CONTENT_TYPE: usize = 6;
    pub const CONTENT_ENCODING: usize = 7;
    pub const EXPIRY_TIME: usize = 8;
    pub const CREATION_TIME: usize = 9;
    pub const GROUP_ID: usize = 10;
    pub const GROUP_SEQUENCE: usize = 11;
    pub const COUNT: usize = 13;
}

const HEADER: u8 = 0x70;
const DELIVERY_ANNOTATIONS: u8 = 0x71;
const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const VALUE: u8 = 0x77;
const FOOTER: u8 = 0x78;
/// The symbolic descriptors, from `HEADER` on.
const NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];
/// Enough of a body's first section to tell its kind and length.
const BODY_START: usize = 40;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    #[default]
    Bytes,
    Text,
    /// Anything else that AMQP can say. The body is then its sections, as they are encoded.
    Encoded,
}

/// The standard properties that are text in every protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub subject: Option<&'a str>,
    pub reply_to: Option<&'a str>,
    pub correlation_id: Option<&'a str>,
    pub content_type: Option<&'a str>,
    pub content_encoding: Option<&'a str>,
    pub group_id: Option<&'a str>,
}

/// A view of a message's sections. One that is absent is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub annotations: Items<'a>,
    pub properties: Items<'a>,
    pub application_properties: Items<'a>,
    pub body_kind: BodyKind,
    /// The body, or with a large one the part that precedes its chunks.
    pub body: &'a [u8],
    /// The sections of the body and the footer.
    pub tail: &'a [u8],
    /// Everything after the annotations, which must never change.
    bare: &'a [u8],
}

/// Takes a section's descriptor, and returns its code.
#[inline]
fn section_code(input: &mut &[u8]) -> Option<u8> {
    if let [0, 0x53, code @ HEADER..=FOOTER, rest @ ..] = *input {
        *input = rest;
        return Some(*code);
    }
    *input = input.strip_prefix(&[0])?;
    match Value::read(input).ok()? {
        Value::Unsigned(code @ 0x70..=0x78) => Some(code as u8),
        Value::Symbol(name) => Some(HEADER + NAMES.iter().position(|known| *known == name)? as u8),
        _ => None,
    }
}

/// Takes the section `code` if it comes next.
#[inline]
fn take_section<'a>(input: &mut &'a [u8], code: u8) -> Items<'a> {
    let mut rest = *input;
    if section_code(&mut rest) != Some(code) {
        return Items::default();
    }
    let value = Value::read(&mut rest);
    *input = rest;
    if let Ok(Value::List(items) | Value::Map(items)) = value { items } else { Items::default() }
}

/// The kind and length of a first section of text or bytes, and all that follows its length.
#[inline]
fn body_start(mut tail: &[u8]) -> Option<(BodyKind, u32, &[u8])> {
    let (kind, len) = match (section_code(&mut tail)?, tail.try_get_u8().ok()?) {
        (DATA | VALUE, 0xa0) => (BodyKind::Bytes, tail.try_get_u8().ok()?.into()),
        (DATA | VALUE, 0xb0) => (BodyKind::Bytes, tail.try_get_u32().ok()?),
        (VALUE, 0xa1) => (BodyKind::Text, tail.try_get_u8().ok()?.into()),
        (VALUE, 0xb1) => (BodyKind::Text, tail.try_get_u32().ok()?),
        (VALUE, 0x40) => (BodyKind::Text, 0),
        _ => return None,
    };
    Some((kind, len, tail))
}

/// The body, if it is one piece of text or bytes. `tail` is continued by `more` bytes.
#[inline]
fn plain_body(tail: &[u8], more: u64) -> Option<(BodyKind, &[u8])> {
    if tail.is_empty() {
        return Some((BodyKind::Bytes, tail));
    }
    let (kind, len, tail) = body_start(tail)?;
    if tail.len() as u64 + more == u64::from(len) {
        return Some((kind, tail));
    }
    let (body, mut rest) = tail.split_at_checked(len as usize).filter(|_| more == 0)?;
    (section_code(&mut rest)? == FOOTER).then_some((kind, body))
}

impl<'a> Sections<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Sections<'a> {
        Sections::find(&message.sections, message.large.map_or(0, |body| body.len))
    }

    #[inline]
    fn find(mut rest: &'a [u8], more: u64) -> Sections<'a> {
        let (annotations, bare) = (take_section(&mut rest, ANNOTATIONS), rest);
        let properties = take_section(&mut rest, PROPERTIES);
        let application_properties = take_section(&mut rest, APPLICATION_PROPERTIES);
        let (body_kind, body) = plain_body(rest, more).unwrap_or((BodyKind::Encoded, rest));
        Sections { annotations, properties, application_properties, body_kind, body, tail: rest, bare }
    }

    /// The tail from the first byte of text or bytes on. Unlike `body`, it needs no more than the start of a message.
    #[inline]
    pub fn content(&self) -> &'a [u8] {
        body_start(self.tail).map_or(self.tail, |(_, _, content)| content)
    }

    /// How many bytes at the end may go into chunks. The rest must stay with the message.
    pub fn separable_len(&self) -> usize {
        self.tail.len().saturating_sub(BODY_START)
    }

    #[inline]
    pub fn property(&self, index: usize) -> Value<'a> {
        self.properties.field(index)
    }

    pub fn group_id(&self) -> Option<&'a str> {
        self.property(property::GROUP_ID).as_str()
    }
}

/// A message as AMQP transfers it.
pub struct Transferred<'a> {
    pub header: Items<'a>,
    pub delivery_annotations: Items<'a>,
    /// All but the header and the delivery annotations, which last one hop.
    pub stored: &'a [u8],
    pub sections: Sections<'a>,
}

impl<'a> Transferred<'a> {
    /// Checks the order of the sections, and all that they hold but the body.
    /// Unless `is_whole`, `bytes` may end anywhere after the start of the body.
    #[inline]
    pub fn check(mut bytes: &[u8], is_whole: bool) -> Result<(), Malformed> {
        let mut last = 0;
        while !bytes.is_empty() {
            let code = section_code(&mut bytes).ok_or(Malformed)?;
            let is_body = (DATA..=VALUE).contains(&code);
            let is_in_order = if is_body && last >= DATA { code == last && code != VALUE } else { code > last };
            let is_of_its_type = match (code, bytes.first().ok_or(Malformed)?) {
                (DATA, constructor) => matches!(constructor, 0xa0 | 0xb0),
                (VALUE, _) | (_, 0x40) => true,
                (HEADER | PROPERTIES | 0x76, constructor) => matches!(constructor, 0x45 | 0xc0 | 0xd0),
                (_, constructor) => matches!(constructor, 0xc1 | 0xd1),
            };
            match is_body {
                _ if !is_in_order || !is_of_its_type => return Err(Malformed),
                true if !is_whole => return if bytes.len() > BODY_START { Ok(()) } else { Err(Malformed) },
                true => _ = value::skip(&mut bytes)?,
                false => value::check(&mut bytes)?,
            }
            last = code;
        }
        if is_whole { Ok(()) } else { Err(Malformed) }
    }

    #[inline]
    pub fn read(mut bytes: &'a [u8]) -> Transferred<'a> {
        let header = take_section(&mut bytes, HEADER);
        let delivery_annotations = take_section(&mut bytes, DELIVERY_ANNOTATIONS);
        Transferred { header, delivery_annotations, stored: bytes, sections: Sections::find(bytes, 0) }
    }

    /// `stored` without these application properties, and without the last `cut` bytes of its tail.
    pub fn stored_without(&self, is_left_out: impl Fn(&[u8]) -> bool, cut: usize) -> Vec<u8> {
        let (Sections { application_properties, tail, .. }, mut rest) = (self.sections, self.sections.bare);
        take_section(&mut rest, PROPERTIES);
        let mut stored = Vec::with_capacity(self.stored.len() - cut);
        stored.extend_from_slice(&self.stored[..self.stored.len() - rest.len()]);
        SectionsWriter(&mut stored).start(APPLICATION_PROPERTIES);
        write_compound(&mut stored, MAP, entries_except(application_properties, is_left_out));
        stored.extend_from_slice(&tail[..tail.len() - cut]);
        stored
    }
}

/// The keys and values of a map, as they are encoded.
#[inline]
fn entries_except<'a>(map: Items<'a>, is_left_out: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = Value<'a>> {
    let mut items = map.encoded();
    let is_kept = move |key: &[u8]| !value::text_bytes(key).is_some_and(&is_left_out);
    let entries = std::iter::from_fn(move || Some([items.next()?, items.next()?]));
    entries.filter(move |[key, _]| is_kept(key)).flatten().map(Value::Encoded)
}

/// Writes sections, which must be given in the order in which AMQP has them.
pub struct SectionsWriter<'a>(pub &'a mut Vec<u8>);

impl SectionsWriter<'_> {
    #[inline]
    pub fn delivery_annotation(&mut self, name: &str, value: Value) {
        self.start(DELIVERY_ANNOTATIONS);
        write_compound(self.0, MAP, [Value::Symbol(name), value]);
    }

    /// `old`, with these entries added or replaced.
    pub fn changed_annotations(&mut self, old: Items, changes: &[(&str, Value)]) {
        self.changed_map(ANNOTATIONS, old, changes, |name| Value::Symbol(name));
    }

    #[inline]
    pub fn properties(&mut self, properties: &Properties) {
        if *properties != Properties::default() {
            let Properties { subject, reply_to, correlation_id, content_type, content_encoding, group_id } =
                *properties;
            let fields = [
                (property::SUBJECT, subject.map(Value::String)),
                (property::REPLY_TO, reply_to.map(Value::String)),
                (property::CORRELATION_ID, correlation_id.map(Value::String)),
                (property::CONTENT_TYPE, content_type.map(Value::Symbol)),
                (property::CONTENT_ENCODING, content_encoding.map(Value::Symbol)),
                (property::GROUP_ID, group_id.map(Value::String)),
            ];
            self.changed_properties(Items::default(), &fields.map(|(index, value)| (index, value.unwrap_or_default())));
        }
    }

    /// `old`, with the fields at these places replaced.
    pub fn changed_properties(&mut self, old: Items, changes: &[(usize, Value)]) {
        let mut fields = [Value::Null; property::COUNT];
        fields.iter_mut().zip(old.encoded()).for_each(|(field, old)| *field = Value::Encoded(old));
        changes.iter().for_each(|&(index, value)| fields[index] = value);
        let used = fields.iter().rposition(|field| *field != Value::Null).map_or(0, |last| last + 1);
        self.start(PROPERTIES);
        write_compound(self.0, LIST, fields.into_iter().take(used));
    }

    #[inline]
    pub fn application_properties(&mut self, entries: &[(&str, Value)]) {
        self.changed_application_properties(Items::default(), entries);
    }

    #[inline]
    pub fn changed_application_properties(&mut self, old: Items, changes: &[(&str, Value)]) {
        self.changed_map(APPLICATION_PROPERTIES, old, changes, |name| Value::String(name));
    }

    /// Everything of a body of text or bytes but its `len` bytes, which follow.
    #[inline]
    pub fn start_body(&mut self, kind: BodyKind, len: usize) {
        let (section, code) = if kind == BodyKind::Text { (VALUE, 0xa1) } else { (DATA, 0xa0) };
        self.start(section);
        write_length(self.0, code, len);
    }

    #[inline]
    fn changed_map(&mut self, section: u8, old: Items, changes: &[(&str, Value)], key: fn(&str) -> Value) {
        if old.is_empty() && changes.is_empty() {
            return;
        }
        let kept = entries_except(old, |key| changes.iter().any(|(name, _)| name.as_bytes() == key));
        let new = changes.iter().flat_map(|&(name, value)| [key(name), value]);
        self.start(section);
        write_compound(self.0, MAP, kept.chain(new));
    }

    #[inline]
    fn start(&mut self, section: u8) {
        self.0.extend_from_slice(&[0, 0x53, section]);
    }
}

impl Message {
    /// A copy, in an allocation of its own, with these annotations added or replaced.
    pub fn annotated(&self, added: &[(&str, Value)]) -> Message {
        let (sections, mut head) = (Sections::of(self), Vec::new());
        SectionsWriter(&mut head).changed_annotations(sections.annotations, added);
        Message { header: self.header, sections: [&head, sections.bare].concat().into(), large: self.large }
    }
}
