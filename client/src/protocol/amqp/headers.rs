//! Converts between headers, as STOMP names them, and the sections of an AMQP message.

use std::borrow::Cow;

use anyhow::{Context, Result};
use spillway_message::value::{Items, Value};
use spillway_message::{BodyKind, SectionsWriter, Transferred, annotation, property};
use spillway_wire::amqp::{Composite, MessageHeader};

use super::address::{self, Kind};
use crate::protocol::{Header, Outgoing, SEQUENCE};

/// What all messages of one sender share, encoded once.
pub struct Template {
    /// The sections up to the application properties, which end at `shared_len`, and then the latest message's.
    head: Vec<u8>,
    shared_len: usize,
    application_properties: Vec<u8>,
}

impl Template {
    pub fn new(persistent: bool, headers: &[Header]) -> Result<Template> {
        let mut header = MessageHeader { durable: persistent, ..MessageHeader::default() };
        let (mut annotations, mut fields, mut entries) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (name, value)) in headers.iter().enumerate() {
            let expected = |what| format!("the header {name} must be {what}, not {value:?}");
            match name.as_str() {
                _ if headers[..index].iter().any(|(earlier, _)| earlier == name) => {}
                "persistent" => header.durable = value.parse().ok().with_context(|| expected("true or false"))?,
                "priority" => {
                    header.priority = Some(value.parse().ok().with_context(|| expected("a number from 0 to 9"))?)
                }
                "expires" => match value.parse().ok().with_context(|| expected("milliseconds since 1970"))? {
                    0 => {}
                    time => fields.push((property::EXPIRY_TIME, Value::Timestamp(time))),
                },
                "reply-to" => {
                    let (address, kind) = address::split(value);
                    fields.push((property::REPLY_TO, Value::String(address)));
                    annotations.extend(kind.map(|kind| (annotation::REPLY_TO_KIND, kind.annotation())));
                }
                "content-type" => fields.push((property::CONTENT_TYPE, Value::Symbol(value))),
                "correlation-id" => fields.push((property::CORRELATION_ID, Value::String(value))),
                "type" => fields.push((property::SUBJECT, Value::String(value))),
                "JMSXGroupID" => fields.push((property::GROUP_ID, Value::String(value))),
                name => entries.push((name, Value::String(value))),
            }
        }
        let (mut head, mut application_properties) = (Vec::new(), Vec::new());
        header.append_to(&mut head);
        SectionsWriter(&mut head).changed_annotations(Items::default(), &annotations);
        if !fields.is_empty() {
            SectionsWriter(&mut head).changed_properties(Items::default(), &fields);
        }
        SectionsWriter(&mut application_properties).application_properties(&entries);
        Ok(Template { shared_len: head.len(), head, application_properties })
    }

    /// All that comes before the bytes of the body.
    #[inline]
    pub fn head_for(&mut self, message: &Outgoing) -> &[u8] {
        self.head.truncate(self.shared_len);
        let mut writer = SectionsWriter(&mut self.head);
        let header = message.header.map(|(name, value)| (name, Value::String(value)));
        let sequence = message.sequence.map(|sequence| (SEQUENCE, Value::Signed(sequence as i64)));
        let own: &[_] = match (header, sequence) {
            (Some(header), Some(sequence)) => &[header, sequence],
            (Some(entry), None) | (None, Some(entry)) => &[entry],
            (None, None) => &[],
        };
        if own.is_empty() {
            writer.0.extend_from_slice(&self.application_properties);
        } else {
            let shared = Transferred::read(&self.application_properties).sections.application_properties;
            writer.changed_application_properties(shared, own);
        }
        let kind = if message.text { BodyKind::Text } else { BodyKind::Bytes };
        writer.start_body(kind, message.body.iter().map(|piece| piece.len()).sum());
        &self.head
    }
}

/// A received message, whose headers are decoded only on request.
pub struct Encoded<'a> {
    pub bytes: &'a [u8],
    /// As the subscription names it.
    pub destination: &'a str,
}

impl<'a> Encoded<'a> {
    pub fn property(&self, name: &str) -> Option<&'a str> {
        Transferred::read(self.bytes).sections.application_properties.get(name).as_str()
    }

    pub fn headers(&self) -> Vec<(&'a str, Cow<'a, str>)> {
        let Transferred { header, sections, .. } = Transferred::read(self.bytes);
        let header = MessageHeader::from_fields(header).unwrap_or_default();
        let earlier_deliveries = u64::from(header.delivery_count.unwrap_or(0));
        let is_text = sections.body_kind == BodyKind::Text;
        let time = |index| Some(sections.property(index)).filter(|time| *time != Value::Timestamp(0));
        let standard = [
            ("destination", Value::String(self.destination)),
            ("message-id", sections.property(property::MESSAGE_ID)),
            ("persistent", Value::Bool(header.durable)),
            ("priority", Value::Unsigned(header.priority.unwrap_or(spillway_message::Header::DEFAULT_PRIORITY).into())),
            ("redelivered", Value::Bool(earlier_deliveries > 0)),
            ("JMSXDeliveryCount", Value::Unsigned(earlier_deliveries + 1)),
            ("content-length", if is_text { Value::Null } else { Value::Unsigned(sections.body.len() as u64) }),
            ("content-type", sections.property(property::CONTENT_TYPE)),
            ("correlation-id", sections.property(property::CORRELATION_ID)),
            ("type", sections.property(property::SUBJECT)),
            ("JMSXGroupID", sections.property(property::GROUP_ID)),
            ("expires", time(property::EXPIRY_TIME).unwrap_or_default()),
            ("timestamp", time(property::CREATION_TIME).unwrap_or_default()),
        ];
        let annotations = sections.annotations.entries().filter_map(|(name, value)| match name {
            annotation::ORIGINAL_ADDRESS => Some(("_AMQ_ORIG_ADDRESS", value)),
            annotation::ORIGINAL_QUEUE => Some(("_AMQ_ORIG_QUEUE", value)),
            _ => (!name.starts_with("x-opt-jms-")).then_some((name, value)),
        });
        let reply_to = sections.property(property::REPLY_TO).as_str().map(|address| {
            let kind = Kind::from_annotation(sections.annotations.get(annotation::REPLY_TO_KIND));
            ("reply-to", [kind.map_or("", |kind| kind.prefix), address].concat().into())
        });
        let others = standard.into_iter().chain(annotations).chain(sections.application_properties.entries());
        reply_to.into_iter().chain(others.filter_map(|(name, value)| Some((name, value.to_text()?)))).collect()
    }
}
