//! Converts between a message as AMQP transfers it and the stored form, which differ in little but the header.

use smallvec::SmallVec;
use spillway_broker::{Code, DUPLICATE_ID, Delivery, Destination, Forwarded, Refusal, RoutingType, Stamp};
use spillway_message::value::{MAX_DEPTH, Value};
use spillway_message::{Header, Sections, SectionsWriter, Transferred, annotation, property};
use spillway_wire::amqp::{Composite, MessageHeader};

use crate::jms;
use crate::special::{self, LastProducer};

/// What a link adds to each message that it delivers.
#[derive(Clone, Copy)]
pub enum Marks {
    None,
    /// For a replay.
    Offset,
    /// For a bridge to a broker of this kind, and to any other.
    Origin {
        origin: u64,
        floor: u64,
    },
    DuplicateId {
        origin: u64,
    },
}

pub fn malformed() -> Refusal {
    Code::MalformedFrame.because(format!("the message's sections are malformed, or nested more than {MAX_DEPTH} deep"))
}

/// A prefix beats `routing`, since a client that does not know the prefixes takes them all for queues.
pub fn destination(address: &str, routing: Option<RoutingType>) -> Destination {
    let destination = Destination::parse(address.strip_prefix(jms::TEMPORARY_QUEUE).unwrap_or(address));
    Destination { routing: destination.routing.or(routing), ..destination }
}

#[inline]
fn milliseconds(value: Value) -> Option<u64> {
    match value {
        Value::Signed(number) | Value::Timestamp(number) => u64::try_from(number).ok(),
        Value::Unsigned(number) => Some(number),
        _ => None,
    }
    .filter(|&number| number > 0)
}

fn forwarded(value: Value) -> Option<Forwarded> {
    let Value::Binary(bytes) = value else { return None };
    let (&[origin, offset, floor], []) = bytes.as_chunks() else { return None };
    let [origin, offset, floor] = [origin, offset, floor].map(u64::from_be_bytes);
    (floor <= offset && offset < 1 << 63).then_some(Forwarded { origin, offset, floor })
}

/// The checksum in the stamp covers as much of the body as is there.
#[inline]
pub fn header_of(
    message: &Transferred,
    now: u64,
    last_producer: &mut LastProducer,
) -> Result<(Header, Option<Box<Stamp>>), Refusal> {
    let (given, sections) = (MessageHeader::from_fields(message.header).map_err(|_| malformed())?, &message.sections);
    let by_ttl = given.ttl.filter(|&ttl| ttl > 0).map(|ttl| now + u64::from(ttl));
    let mut header = Header {
        durable: given.durable,
        priority: given.priority.unwrap_or(Header::DEFAULT_PRIORITY).min(Header::MAX_PRIORITY),
        grouped: sections.group_id().is_some(),
        timestamp: now,
        expires: milliseconds(sections.property(property::EXPIRY_TIME)).or(by_ttl).unwrap_or(0),
        ..Header::default()
    };
    let by_delay = || Some(now.saturating_add(milliseconds(sections.annotations.get(annotation::DELIVERY_DELAY))?));
    header.deliver_at =
        milliseconds(sections.annotations.get(annotation::DELIVERY_TIME)).or_else(by_delay).unwrap_or(0);
    let numbering =
        special::read_properties(sections.application_properties.entries_where(special::may_matter), &mut header)?;
    Ok(match message.delivery_annotations.get(annotation::FORWARDED) {
        Value::Null => (
            header,
            numbering.map(|numbering| last_producer.stamp(numbering, special::checksum_of(sections.content()))),
        ),
        // The first broker has checked its numbers, and waited for its time.
        value => (
            Header { deliver_at: 0, ..header },
            Some(Box::new(Stamp::Forwarded(forwarded(value).ok_or_else(malformed)?))),
        ),
    })
}

/// The sections to store, but for the last `cut` bytes.
#[inline]
pub fn stored(message: &Transferred, stamp: Option<&Stamp>, cut: usize) -> Vec<u8> {
    match stamp {
        // Passed on, its numbering would number the send of a consumer that forwards it.
        Some(Stamp::Sequenced(_)) => message.stored_without(|name| special::numbering_field(name).is_some(), cut),
        _ => message.stored[..message.stored.len() - cut].to_vec(),
    }
}

/// Replaces `head` with the start of a delivery, and returns the stored sections that follow it.
#[inline]
pub fn write_head<'a>(delivery: &'a Delivery, marks: Marks, now: u64, head: &mut Vec<u8>) -> &'a [u8] {
    let header = &delivery.message.header;
    head.clear();
    head.shrink_to(4096);
    MessageHeader {
        durable: header.durable,
        priority: (header.priority != Header::DEFAULT_PRIORITY).then_some(header.priority),
        ttl: (header.expires != 0).then(|| header.expires.saturating_sub(now).max(1).try_into().ok()).flatten(),
        first_acquirer: false,
        delivery_count: (delivery.count > 1).then(|| (delivery.count - 1).try_into().unwrap_or(u32::MAX)),
    }
    .append_to(head);
    let mut duplicate_id = None;
    match marks {
        Marks::None => {}
        Marks::Offset => {
            SectionsWriter(head).delivery_annotation(annotation::OFFSET, Value::Signed(delivery.offset as i64))
        }
        Marks::Origin { origin, floor } => {
            let numbers = [origin, delivery.offset, floor.min(delivery.offset)].map(u64::to_be_bytes);
            SectionsWriter(head).delivery_annotation(annotation::FORWARDED, Value::Binary(numbers.as_flattened()));
        }
        Marks::DuplicateId { origin } => {
            duplicate_id = (!header.has_duplicate_id).then(|| format!("{origin:016x}-{}", delivery.offset));
        }
    }
    if header.untyped || header.is_moved || duplicate_id.is_some() {
        return write_completed(delivery, duplicate_id.as_deref(), head);
    }
    &delivery.message.sections
}

/// Gives a message from STOMP the properties that JMS expects, and one that was moved its origin and no expiry.
fn write_completed<'a>(delivery: &'a Delivery, duplicate_id: Option<&str>, head: &mut Vec<u8>) -> &'a [u8] {
    let (header, sections) = (&delivery.message.header, Sections::of(&delivery.message));
    let time = |ms: u64| if ms == 0 { Value::Null } else { Value::Timestamp(ms.try_into().unwrap_or(i64::MAX)) };
    let (mut reply_kind, id) = (None, header.untyped.then(|| format!("ID:{}-{}", delivery.queue, delivery.offset)));
    let mut properties = SmallVec::<[_; 5]>::from_iter([(property::EXPIRY_TIME, time(header.expires))]);
    if let Some(id) = &id {
        properties
            .extend([(property::MESSAGE_ID, Value::String(id)), (property::CREATION_TIME, time(header.timestamp))]);
        if let Some((kind, name)) = sections.property(property::REPLY_TO).as_str().and_then(jms::split_prefix) {
            reply_kind = Some((annotation::REPLY_TO_KIND, kind));
            properties.push((property::REPLY_TO, Value::String(name)));
        }
        properties.push((property::TO, sections.annotations.get(annotation::SENT_TO)));
    }
    let added: SmallVec<[_; 4]> = special::origin_of(&sections)
        .chain(duplicate_id.map(|id| (DUPLICATE_ID, id)))
        .map(|(name, value)| (name, Value::String(value)))
        .collect();
    let mut writer = SectionsWriter(head);
    writer.changed_annotations(sections.annotations, reply_kind.as_slice());
    writer.changed_properties(sections.properties, &properties);
    writer.changed_application_properties(sections.application_properties, &added);
    sections.tail
}
