//! Finds and writes the AMQP sections of a message.

use crate::Message;
use crate::value::{Items, LIST, MAP, Value, write_compound, write_length};

/// Annotations that the broker sets.
pub mod annotation {
    pub const ORIGINAL_ADDRESS: &str = "x-opt-ORIG-ADDRESS";
    pub const ORIGINAL_QUEUE: &str = "x-opt-ORIG-QUEUE";
    /// The address of a message that a wildcard subscription gets.
    pub const SENT_TO: &str = "x-opt-sent-to";
}

const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const DATA: u8 = 0x75;
const VALUE: u8 = 0x77;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    #[default]
    Bytes,
    Text,
}

/// The standard properties that are text in every protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub subject: Option<&'a str>,
    pub reply_to: Option<&'a str>,
    pub correlation_id: Option<&'a str>,
    pub content_type: Option<&'a str>,
    pub group_id: Option<&'a str>,
}

pub(crate) const MESSAGE_ID: usize = 0;
pub(crate) const USER_ID: usize = 1;
pub(crate) const SUBJECT: usize = 3;
pub(crate) const REPLY_TO: usize = 4;
pub(crate) const CORRELATION_ID: usize = 5;
pub(crate) const CONTENT_TYPE: usize = 6;
pub(crate) const CREATION_TIME: usize = 9;
pub(crate) const GROUP_ID: usize = 10;
pub(crate) const GROUP_SEQUENCE: usize = 11;

/// A view of a message's sections. One that is absent is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub annotations: Items<'a>,
    properties: Items<'a>,
    pub application_properties: Items<'a>,
    pub body_kind: BodyKind,
    /// The body, or with a large one the part that precedes its chunks.
    pub body: &'a [u8],
    /// Everything after the annotations, which must never change.
    bare: &'a [u8],
}

impl<'a> Sections<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Sections<'a> {
        let mut rest = &message.sections[..];
        let mut section = |code: u8| match rest.strip_prefix(&[0, 0x53, code]) {
            Some(after) => {
                rest = after;
                match Value::read(&mut rest) {
                    Ok(Value::List(items) | Value::Map(items)) => (items, rest),
                    _ => (Items::default(), rest),
                }
            }
            None => (Items::default(), rest),
        };
        let (annotations, bare) = section(ANNOTATIONS);
        let (properties, _) = section(PROPERTIES);
        let (application_properties, body) = section(APPLICATION_PROPERTIES);
        let (body_kind, body) = match body {
            [0, 0x53, DATA, 0xa0, _, body @ ..] | [0, 0x53, DATA, 0xb0, _, _, _, _, body @ ..] => {
                (BodyKind::Bytes, body)
            }
            [0, 0x53, VALUE, 0xa1, _, body @ ..] | [0, 0x53, VALUE, 0xb1, _, _, _, _, body @ ..] => {
                (BodyKind::Text, body)
            }
            other => (BodyKind::Bytes, other),
        };
        Sections { annotations, properties, application_properties, body_kind, body, bare }
    }

    #[inline]
    pub fn properties(&self) -> Properties<'a> {
        let mut properties = Properties::default();
        for (index, value) in self.properties.enumerate() {
            match index {
                SUBJECT => properties.subject = value.as_str(),
                REPLY_TO => properties.reply_to = value.as_str(),
                CORRELATION_ID => properties.correlation_id = value.as_str(),
                CONTENT_TYPE => properties.content_type = value.as_str(),
                GROUP_ID => properties.group_id = value.as_str(),
                _ => {}
            }
        }
        properties
    }

    pub(crate) fn property(&self, index: usize) -> Value<'a> {
        self.properties.field(index)
    }

    pub fn group_id(&self) -> Option<&'a str> {
        self.properties.field(GROUP_ID).as_str()
    }
}

/// Writes sections, which must be given in the order of these methods.
pub struct SectionsWriter<'a>(pub &'a mut Vec<u8>);

impl SectionsWriter<'_> {
    #[inline]
    pub fn properties(&mut self, properties: &Properties) {
        if *properties == Properties::default() {
            return;
        }
        let mut fields = [Value::Null; GROUP_ID + 1];
        fields[SUBJECT] = properties.subject.map_or(Value::Null, Value::String);
        fields[REPLY_TO] = properties.reply_to.map_or(Value::Null, Value::String);
        fields[CORRELATION_ID] = properties.correlation_id.map_or(Value::Null, Value::String);
        fields[CONTENT_TYPE] = properties.content_type.map_or(Value::Null, Value::Symbol);
        fields[GROUP_ID] = properties.group_id.map_or(Value::Null, Value::String);
        let used = fields.iter().rposition(|field| *field != Value::Null).map_or(0, |last| last + 1);
        self.start(PROPERTIES);
        write_compound(self.0, LIST, fields.into_iter().take(used));
    }

    #[inline]
    pub fn application_properties(&mut self, entries: &[(&str, Value)]) {
        if !entries.is_empty() {
            self.start(APPLICATION_PROPERTIES);
            write_compound(self.0, MAP, entries.iter().flat_map(|&(name, value)| [Value::String(name), value]));
        }
    }

    /// Everything of a body but its `len` bytes, which follow.
    #[inline]
    pub fn start_body(&mut self, kind: BodyKind, len: usize) {
        let (section, code) = if kind == BodyKind::Text { (VALUE, 0xa1) } else { (DATA, 0xa0) };
        self.start(section);
        write_length(self.0, code, len);
    }

    #[inline]
    fn start(&mut self, section: u8) {
        self.0.extend_from_slice(&[0, 0x53, section]);
    }
}

impl Message {
    /// A copy, in an allocation of its own, with these annotations added or replaced.
    pub fn annotated(&self, added: &[(&str, Value)]) -> Message {
        let sections = Sections::of(self);
        let mut old = sections.annotations.encoded();
        let is_replaced = |mut key: &[u8]| {
            Value::read(&mut key)
                .ok()
                .and_then(Value::as_str)
                .is_some_and(|key| added.iter().any(|(name, _)| *name == key))
        };
        let kept = std::iter::from_fn(|| Some([old.next()?, old.next()?])).filter(|[key, _]| !is_replaced(key));
        let new = added.iter().flat_map(|&(name, value)| [Value::Symbol(name), value]);
        let mut head = Vec::new();
        SectionsWriter(&mut head).start(ANNOTATIONS);
        write_compound(&mut head, MAP, kept.flatten().map(Value::Encoded).chain(new));
        Message { header: self.header, sections: [&head, sections.bare].concat().into(), large: self.large }
    }
}
