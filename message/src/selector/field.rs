//! What each identifier means, and where a message holds it.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::operand::Operand;
use crate::sections::{annotation, property};
use crate::value::Value;
use crate::{Message, Sections};

#[derive(Clone, Copy)]
pub enum Field {
    Application,
    Annotation,
    Origin(&'static str),
    Standard(usize),
    MessageId,
    CorrelationId,
    UserId,
    DeliveryMode,
    Durable,
    Priority,
    Timestamp,
    Expiration,
    DeliveryTime,
    Size,
    Address,
    /// JMS leaves STOMP's names to applications, so a property of that name comes first.
    Stomp(&'static Field),
}

impl Field {
    pub fn named(name: &str) -> Field {
        match name {
            "JMSMessageID" | "AMQUserID" => Field::MessageId,
            "JMSCorrelationID" => Field::CorrelationId,
            "JMSDeliveryMode" => Field::DeliveryMode,
            "AMQDurable" => Field::Durable,
            "JMSPriority" | "AMQPriority" => Field::Priority,
            "JMSTimestamp" | "AMQTimestamp" => Field::Timestamp,
            "JMSExpiration" | "AMQExpiration" => Field::Expiration,
            "JMSDeliveryTime" => Field::DeliveryTime,
            "JMSType" => Field::Standard(property::SUBJECT),
            "JMSXGroupID" | "AMQGroupID" => Field::Standard(property::GROUP_ID),
            "JMSXGroupSeq" => Field::Stomp(&Field::Standard(property::GROUP_SEQUENCE)),
            "JMSXUserID" => Field::UserId,
            "AMQSize" => Field::Size,
            "AMQAddress" => Field::Address,
            "_AMQ_ORIG_ADDRESS" => Field::Origin(annotation::ORIGINAL_ADDRESS),
            "_AMQ_ORIG_QUEUE" => Field::Origin(annotation::ORIGINAL_QUEUE),
            "correlation-id" => Field::Stomp(&Field::CorrelationId),
            "content-type" => Field::Stomp(&Field::Standard(property::CONTENT_TYPE)),
            "content-encoding" => Field::Stomp(&Field::Standard(property::CONTENT_ENCODING)),
            "reply-to" => Field::Stomp(&Field::Standard(property::REPLY_TO)),
            "type" => Field::Stomp(&Field::Standard(property::SUBJECT)),
            "priority" => Field::Stomp(&Field::Priority),
            _ if name.starts_with("m.") => Field::Annotation,
            _ => Field::Application,
        }
    }
}

/// One message under evaluation. Its sections are found at most once.
pub struct Scope<'a> {
    message: &'a Message,
    address: Option<&'a str>,
    converts_text: bool,
    sections: OnceCell<Sections<'a>>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub fn new(message: &'a Message, address: Option<&'a str>, converts_text: bool) -> Scope<'a> {
        Scope { message, address, converts_text: converts_text || message.header.untyped, sections: OnceCell::new() }
    }

    #[inline]
    fn sections(&self) -> &Sections<'a> {
        self.sections.get_or_init(|| Sections::of(self.message))
    }

    #[inline]
    pub fn property(&self, name: &str) -> Operand<'a> {
        Operand::of(self.sections().application_properties.get(name), self.converts_text)
    }

    pub fn read(&self, field: Field, name: &str) -> Operand<'a> {
        let header = &self.message.header;
        let operand = |value| Operand::of(value, self.converts_text);
        let unsigned = |number| operand(Value::Unsigned(number));
        let standard = |index| self.sections().property(index);
        let annotation = |name| operand(self.sections().annotations.get(name));
        match field {
            Field::Application => self.property(name),
            Field::Annotation => annotation(&name["m.".len()..]).or_else(|| self.property(name)),
            Field::Origin(key) => annotation(key).or_else(|| self.property(name)),
            Field::Stomp(field) => self.property(name).or_else(|| self.read(*field, name)),
            Field::Standard(index) => operand(standard(index)),
            Field::MessageId => match standard(property::MESSAGE_ID) {
                Value::Null => Operand::Null,
                id => Operand::Id(id),
            },
            Field::CorrelationId => match standard(property::CORRELATION_ID) {
                id @ (Value::Null | Value::String(_)) => operand(id),
                id => Operand::Id(id),
            },
            Field::UserId => match standard(property::USER_ID) {
                Value::Binary(bytes) => str::from_utf8(bytes).map_or(Operand::Null, Operand::Text),
                _ => self.property(name),
            },
            Field::DeliveryMode => Operand::Text(if header.durable { "PERSISTENT" } else { "NON_PERSISTENT" }),
            Field::Durable => Operand::Text(if header.durable { "DURABLE" } else { "NON_DURABLE" }),
            Field::Priority => unsigned(header.priority.into()),
            Field::Timestamp => operand(standard(property::CREATION_TIME)).or_else(|| unsigned(header.timestamp)),
            Field::Expiration => unsigned(header.expires),
            Field::DeliveryTime => unsigned(header.deliver_at.max(header.timestamp)),
            Field::Size => unsigned(self.message.size()),
            Field::Address => self.address.map_or(Operand::Null, Operand::Text),
        }
    }
}

impl Message {
    /// What a selector means by the identifier `name`, as text. A message does not know its `AMQAddress`.
    pub fn property_text(&self, name: &str) -> Option<Cow<'_, str>> {
        Scope::new(self, None, false).read(Field::named(name), name).to_text()
    }
}
