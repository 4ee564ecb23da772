//! Everything of a message but its body. Core keeps JMS headers, and what it knows of AMQP, among the properties.

use anyhow::Result;
use spillway_broker::{DUPLICATE_ID, RoutingType, is_pattern};
use spillway_message::value::{Items, Value};
use spillway_message::{Header, SectionsWriter, annotation, property};

use super::bindings::{Bindings, Queue};
use super::body::{Encoding, Kind};
use super::property::{Property, code, encode, encode_id, fixed};
use super::xml::Tag;
use crate::names;

const ANNOTATION_PREFIX: &str = "JMS_AMQP_MA_";
const JMS_TYPE: &str = "x-opt-jms-msg-type";
const REPLY_TO_GROUP_ID: usize = 12;
const JAVA_OBJECT: &str = "application/x-java-serialized-object";
/// Each with the number by which JMS marks that kind of destination.
const DESTINATION_PREFIXES: [(&str, u8); 6] =
    [("queue://", 0), ("topic://", 1), ("temp-queue://", 2), ("temp-topic://", 3), ("/queue/", 0), ("/topic/", 1)];
/// Properties that become fields or annotations, or only served Artemis.
const NOT_THE_SENDERS: &[&str] = &[
    "JMSCorrelationID",
    "JMSReplyTo",
    "JMSType",
    "JMSXDeliveryCount",
    "JMSXGroupSeq",
    "JMSXUserID",
    "NATIVE_MESSAGE_ID",
    "_AMQ_CONTENT_TYPE",
    "_AMQ_GROUP_ID",
    "_AMQ_GROUP_SEQUENCE",
    "_AMQ_LARGE_COMPRESSED",
    "_AMQ_LARGE_SIZE",
    "_AMQ_ORIG_ADDRESS",
    "_AMQ_ORIG_QUEUE",
    "_AMQ_PREFIX",
    "_AMQ_ROUTING_TYPE",
    "_AMQ_SCHED_DELIVERY",
    "_AMQ_VALIDATED_USER",
    "__AMQ_CID",
];

pub struct Head {
    pub kind: Kind,
    priority: u8,
    timestamp: u64,
    expires: u64,
    /// Artemis's name for the JMS message id.
    user_id: Option<String>,
    pub properties: Vec<Property>,
}

impl Head {
    pub fn of(tag: &Tag) -> Result<Head> {
        let time = |name| tag.parsed(name, "a time in milliseconds").map(|time: i64| time.max(0) as u64);
        Ok(Head {
            kind: tag.parsed("type", "one of default, text, bytes, map, object, stream")?,
            priority: tag.parsed::<i8>("priority", "a priority")?.clamp(0, Header::MAX_PRIORITY as i8) as u8,
            timestamp: time("timestamp")?,
            expires: time("expiration")?,
            user_id: tag.optional("user-id")?,
            properties: Vec::new(),
        })
    }

    fn get(&self, name: &str) -> Value<'_> {
        self.properties.iter().find(|property| property.name == name).map_or(Value::Null, Property::value)
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_str()
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.get(name).to_text()?.parse().ok()
    }

    pub fn is_compressed(&self) -> bool {
        self.get("_AMQ_LARGE_COMPRESSED") == Value::Bool(true)
    }

    pub fn large_size(&self) -> Option<u64> {
        self.number("_AMQ_LARGE_SIZE")?.try_into().ok()
    }

    pub fn original_encoding(&self) -> Option<Encoding> {
        self.number("JMS_AMQP_ORIGINAL_ENCODING").map(Encoding::numbered)
    }

    fn is_from_stomp(&self) -> bool {
        self.user_id.is_none() && self.original_encoding().is_none() && self.text("destination").is_some()
    }

    /// The stored header, and the sections before the body.
    pub fn convert(&self, jms_type: u8, queues: &[&Queue], bindings: &Bindings, now: u64) -> (Header, Vec<u8>) {
        let due = self.number("_AMQ_SCHED_DELIVERY").filter(|&time| time > 0);
        let header = Header {
            durable: true,
            untyped: self.is_from_stomp(),
            grouped: self.text("_AMQ_GROUP_ID").is_some(),
            has_duplicate_id: self.get(DUPLICATE_ID) != Value::Null,
            is_moved: self.text("_AMQ_ORIG_ADDRESS").is_some(),
            priority: self.priority,
            // It is the sender's, whose clock may be ahead.
            timestamp: if self.timestamp == 0 { now } else { self.timestamp.min(now) },
            expires: self.expires,
            deliver_at: due.map(i64::unsigned_abs).filter(|&time| time > now).unwrap_or(0),
        };

        // An export does not say where a message was sent, but any of its queues without a wildcard does.
        let direct = queues.iter().find(|queue| !is_pattern(&queue.address));
        let named = self.text("destination").filter(|_| header.untyped).map(names::without_prefix);
        let to = direct.map(|queue| queue.address.as_str()).or(named);
        let to_kind = u8::from(direct.unwrap_or(&queues[0]).routing == RoutingType::Multicast);
        let is_copied = queues.iter().any(|queue| is_pattern(&queue.address));
        let reply_to = self.text("JMSReplyTo").map(split_destination);
        let reply_kind = reply_to.and_then(|(kind, _)| kind);

        let [jms_type, to_kind] = [jms_type, to_kind].map(|number| [code::BYTE, number]);
        let reply_kind = reply_kind.map(|number| [code::BYTE, number]);
        let old_address = self.text("_AMQ_ORIG_ADDRESS").map(names::without_prefix);
        let old_queue = self.text("_AMQ_ORIG_QUEUE").map(|name| bindings.new_name(name));
        let derived = [
            // What came over AMQP says so itself, or else is told by its body as it was before.
            (JMS_TYPE, self.original_encoding().is_none().then_some(Value::Encoded(&jms_type))),
            (annotation::TO_KIND, Some(Value::Encoded(&to_kind))),
            (annotation::REPLY_TO_KIND, reply_kind.as_ref().map(|kind| Value::Encoded(kind))),
            (annotation::DELIVERY_TIME, due.map(Value::Signed)),
            (annotation::SENT_TO, to.filter(|_| is_copied).map(Value::String)),
            (annotation::ORIGINAL_ADDRESS, old_address.map(Value::String)),
            (annotation::ORIGINAL_QUEUE, old_queue.map(Value::String)),
        ];

        let mut sections = Vec::new();
        let mut writer = SectionsWriter(&mut sections);
        writer.changed_annotations(Items::default(), &self.annotations(&derived));
        self.write_fields(&mut writer, to, reply_to.map(|(_, name)| name));
        writer.application_properties(&self.application_properties());
        (header, sections)
    }

    /// The sender's own, and then those derived ones that it lacks. Origins are always derived, for their new names.
    fn annotations<'a>(&'a self, derived: &[(&'a str, Option<Value<'a>>)]) -> Vec<(&'a str, Value<'a>)> {
        let given = |property: &'a Property| {
            let name = property.name.strip_prefix(ANNOTATION_PREFIX)?;
            let is_origin = [annotation::ORIGINAL_ADDRESS, annotation::ORIGINAL_QUEUE].contains(&name);
            (!is_origin).then_some((name, Value::Encoded(&property.encoded)))
        };
        let mut annotations: Vec<_> = self.properties.iter().filter_map(given).collect();
        for &(name, value) in derived {
            if annotations.iter().all(|(given, _)| *given != name) {
                annotations.extend(value.map(|value| (name, value)));
            }
        }
        annotations
    }

    fn write_fields(&self, writer: &mut SectionsWriter, to: Option<&str>, reply_to: Option<&str>) {
        let id = |name| match self.get(name) {
            Value::String(text) => Some(encode_id(text)),
            Value::Null => None,
            other => Some(encode(other)),
        };
        let message_id = id("NATIVE_MESSAGE_ID").or_else(|| Some(encode_id(&format!("ID:{}", self.user_id.as_ref()?))));
        let correlation_id = id("JMSCorrelationID");
        let sequence = self.number("_AMQ_GROUP_SEQUENCE").or(self.number("JMSXGroupSeq"));
        let sequence = sequence.map(|number| fixed(code::UINT, &(number as u32).to_be_bytes()));
        let user = self.text("JMSXUserID").or(self.text("_AMQ_VALIDATED_USER"));
        let content_type = (self.kind == Kind::Object).then_some(JAVA_OBJECT);
        let content_type = content_type.or(self.text("JMS_AMQP_ContentType")).or(self.text("_AMQ_CONTENT_TYPE"));
        let time = |time: u64| (time > 0).then_some(Value::Timestamp(time as i64));
        let fields = [
            (property::MESSAGE_ID, message_id.as_deref().map(Value::Encoded)),
            (property::USER_ID, user.map(|user| Value::Binary(user.as_bytes()))),
            (property::TO, to.map(Value::String)),
            (property::SUBJECT, self.text("JMSType").map(Value::String)),
            (property::REPLY_TO, reply_to.map(Value::String)),
            (property::CORRELATION_ID, correlation_id.as_deref().map(Value::Encoded)),
            (property::CONTENT_TYPE, content_type.map(Value::Symbol)),
            (property::CONTENT_ENCODING, self.text("JMS_AMQP_ContentEncoding").map(Value::Symbol)),
            (property::EXPIRY_TIME, time(self.expires)),
            (property::CREATION_TIME, time(self.timestamp)),
            (property::GROUP_ID, self.text("_AMQ_GROUP_ID").map(Value::String)),
            (property::GROUP_SEQUENCE, sequence.as_deref().map(Value::Encoded)),
            (REPLY_TO_GROUP_ID, self.text("JMS_AMQP_ReplyToGroupID").map(Value::String)),
        ];
        writer.changed_properties(Items::default(), &fields.map(|(index, value)| (index, value.unwrap_or_default())));
    }

    fn application_properties(&self) -> Vec<(&str, Value<'_>)> {
        let of_frame: &[&str] = if self.is_from_stomp() { &["destination", "content-length"] } else { &[] };
        let is_senders = |name: &str| {
            !name.starts_with("JMS_AMQP_") && !NOT_THE_SENDERS.contains(&name) && !of_frame.contains(&name)
        };
        let kept = self.properties.iter().filter(|property| is_senders(&property.name));
        kept.map(|property| (property.name.as_str(), Value::Encoded(&property.encoded))).collect()
    }
}

fn split_destination(destination: &str) -> (Option<u8>, &str) {
    let split = |(prefix, kind)| Some((Some(kind), destination.strip_prefix(prefix)?));
    DESTINATION_PREFIXES.into_iter().find_map(split).unwrap_or((None, destination))
}
