//! Converts between STOMP's headers and the stored form of a message.

use foldhash::HashSet;
use smallvec::SmallVec;
use spillway_broker::{Refusal, Stamp};
use spillway_message::value::Value;
use spillway_message::{
    BodyKind, Header, Message, Properties, Sections, SectionsWriter, annotation, property, with_jms_id,
};
use spillway_wire::stomp::FrameWriter;

use super::headers::{flag, invalid, number};
use super::upload::Upload;
use crate::{jms, special};

/// Up to this many names, a search is quicker than a set.
const FEW_HEADERS: usize = 32;

/// The headers of a `SEND`, sorted by what they are for.
#[derive(Default)]
pub struct Envelope<'a> {
    pub destination: Option<&'a str>,
    pub transaction: Option<&'a str>,
    pub has_destination_type: bool,
    pub properties: Properties<'a>,
    persistent: Option<&'a str>,
    priority: Option<&'a str>,
    expires: Option<&'a str>,
    entries: SmallVec<[(&'a str, Value<'a>); 8]>,
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn of(headers: impl Iterator<Item = (&'a str, &'a str)>) -> Envelope<'a> {
        let (mut envelope, mut names) = (Envelope::default(), None);
        for (name, value) in headers {
            // The first of a repeated header counts.
            let field = match name {
                "destination" => &mut envelope.destination,
                "transaction" => &mut envelope.transaction,
                "persistent" => &mut envelope.persistent,
                "priority" => &mut envelope.priority,
                "expires" => &mut envelope.expires,
                "content-type" => &mut envelope.properties.content_type,
                "content-encoding" => &mut envelope.properties.content_encoding,
                "correlation-id" => &mut envelope.properties.correlation_id,
                "reply-to" => &mut envelope.properties.reply_to,
                "type" => &mut envelope.properties.subject,
                "JMSXGroupID" | "_AMQ_GROUP_ID" => &mut envelope.properties.group_id,
                "destination-type" => {
                    envelope.has_destination_type = true;
                    continue;
                }
                _ => {
                    if !is_reserved(name) && envelope.is_new(name, &mut names) {
                        envelope.entries.push((name, Value::String(value)));
                    }
                    continue;
                }
            };
            field.get_or_insert(value);
        }
        envelope
    }

    #[inline]
    fn is_new(&self, name: &'a str, names: &mut Option<HashSet<&'a str>>) -> bool {
        let mut earlier = self.entries.iter().map(|&(name, _)| name);
        if earlier.len() < FEW_HEADERS {
            earlier.all(|earlier| earlier != name)
        } else {
            names.get_or_insert_with(|| earlier.collect()).insert(name)
        }
    }

    /// As in Artemis, a body with `content-length` is bytes, and one without is text.
    #[inline]
    pub fn into_message(
        mut self,
        has_length: bool,
        body: &[u8],
        upload: Option<&Upload>,
        epoch_ms: u64,
        scratch: &mut Vec<u8>,
        last_producer: &mut special::LastProducer,
    ) -> Result<(Message, Option<Box<Stamp>>), Refusal> {
        let mut header =
            Header { untyped: true, grouped: self.properties.group_id.is_some(), ..Header::durable_at(epoch_ms) };
        header.durable = self.persistent.map_or(Ok(true), |value| flag("persistent", value))?;
        header.expires = self.expires.map_or(Ok(0), |value| number("expires", value))?;
        if let Some(value) = self.priority {
            let priority: u64 = value.trim().parse().map_err(|_| invalid("priority", "a number from 0 to 9", value))?;
            header.priority = priority.min(Header::MAX_PRIORITY.into()) as u8;
        }
        let stamp =
            special::read_properties(self.entries.iter().map(|&(name, value)| (name.as_bytes(), value)), &mut header)?
                .map(|numbering| {
                    // They number this send. Passed on, they would number that of a consumer that copies its headers.
                    self.entries.retain(|(name, _)| special::numbering_field(name.as_bytes()).is_none());
                    let checksum = upload.and_then(Upload::checksum).unwrap_or_else(|| special::checksum_of(body));
                    last_producer.stamp(numbering, checksum)
                });
        let (is_text, len) = match upload {
            Some(upload) => (upload.is_text(), upload.len as usize),
            None => (!has_length && simdutf8::basic::from_utf8(body).is_ok(), body.len()),
        };
        scratch.clear();
        let mut writer = SectionsWriter(scratch);
        writer.properties(&self.properties);
        writer.application_properties(&self.entries);
        writer.start_body(if is_text { BodyKind::Text } else { BodyKind::Bytes }, len);
        Ok((Message::new(header, [scratch, body].concat()), stamp))
    }
}

/// Headers that belong to one frame, so a message's own property of that name is not passed on.
#[inline]
fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        "receipt"
            | "content-length"
            | "message-id"
            | "subscription"
            | "ack"
            | "redelivered"
            | "JMSXDeliveryCount"
            | "offset"
            | "browser"
            | "amqp-body"
            | "amqp-message-id"
            | "destination"
    )
}

/// Takes a message's headers. The later methods are for those that need no escaping.
pub trait HeaderSink {
    fn header(&mut self, name: &str, value: &str);

    fn plain(&mut self, name: &'static str, value: &str) {
        self.header(name, value);
    }

    #[inline(always)]
    fn number(&mut self, name: &'static str, value: u64) {
        self.plain(name, itoa::Buffer::new().format(value));
    }
}

impl HeaderSink for FrameWriter<'_> {
    #[inline]
    fn header(&mut self, name: &str, value: &str) {
        FrameWriter::header(self, name, value);
    }

    #[inline(always)]
    fn plain(&mut self, name: &'static str, value: &str) {
        FrameWriter::plain(self, name, value);
    }
}

/// Writes the headers that come from the message, and returns its body, or the start of a large one.
#[inline]
pub fn write_headers<'a>(message: &'a Message, frame: &mut impl HeaderSink) -> &'a [u8] {
    let (header, sections) = (&message.header, Sections::of(message));
    frame.plain("persistent", if header.durable { "true" } else { "false" });
    frame.plain("priority", &"0123456789"[header.priority.into()..][..1]);
    if header.expires != 0 {
        frame.number("expires", header.expires);
    }
    // Text that came over STOMP ended at a NUL, so it holds none.
    let may_hold_nul = !header.untyped && (message.large.is_some() || sections.body.contains(&0));
    if sections.body_kind != BodyKind::Text || may_hold_nul {
        frame.number("content-length", sections.body.len() as u64 + message.large.map_or(0, |body| body.len));
    }
    if sections.body_kind == BodyKind::Encoded {
        frame.plain("amqp-body", "sections");
    }
    let mut timestamp = Some(header.timestamp);
    for (index, value) in sections.properties.enumerate() {
        let name = match (index, value) {
            (_, Value::Null) => continue,
            (property::MESSAGE_ID, _) => "amqp-message-id",
            (property::SUBJECT, _) => "type",
            (property::REPLY_TO, Value::String(name)) => {
                let prefix = jms::prefix_of(sections.annotations.get(annotation::REPLY_TO_KIND), name);
                frame.header("reply-to", &[prefix, name].concat());
                continue;
            }
            (property::CORRELATION_ID, _) => "correlation-id",
            (property::CONTENT_TYPE, _) => "content-type",
            (property::CONTENT_ENCODING, _) => "content-encoding",
            (property::CREATION_TIME, Value::Timestamp(time @ 1..)) => {
                timestamp = Some(time as u64);
                continue;
            }
            (property::GROUP_ID, _) => "JMSXGroupID",
            (property::GROUP_SEQUENCE, _) => "JMSXGroupSeq",
            _ => continue,
        };
        // As JMS spells an id that is not text, so that a JMS client knows it again in a reply.
        let is_typed_id = matches!(index, property::MESSAGE_ID | property::CORRELATION_ID) && value.as_str().is_none();
        let text = if is_typed_id { with_jms_id(value, str::to_owned).map(Into::into) } else { value.to_text() };
        text.into_iter().for_each(|text| frame.header(name, &text));
    }
    let origin: SmallVec<[_; 3]> = special::origin_of(&sections).collect();
    for (name, value) in &origin {
        frame.header(name, value);
    }
    for (name, value) in sections.application_properties.entries() {
        let is_replaced = is_reserved(name) || origin.iter().any(|(replaced, _)| *replaced == name);
        if let Some(value) = value.to_text().filter(|_| !is_replaced && !name.is_empty()) {
            timestamp.take_if(|_| name == "timestamp");
            frame.header(name, &value);
        }
    }
    timestamp.into_iter().for_each(|timestamp| frame.number("timestamp", timestamp));
    sections.body
}
