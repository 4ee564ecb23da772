//! Application properties that mean something to the broker, in every protocol.

use std::borrow::Cow;
use std::sync::Arc;

use crc_fast::{CrcAlgorithm, Digest};
use spillway_broker::{Code, DUPLICATE_ID, Refusal, Sequenced, Stamp};
use spillway_message::value::Value;
use spillway_message::{Header, Sections, annotation};

const MAX_PRODUCER_ID_BYTES: usize = 256;

/// What an idempotent producer says of a send.
pub struct Numbering<'a> {
    producer: Cow<'a, str>,
    epoch: u64,
    sequence: u64,
}

/// Spares a connection an allocation for each send.
#[derive(Default)]
pub struct LastProducer(Option<Arc<str>>);

impl LastProducer {
    #[inline]
    pub fn stamp(&mut self, numbering: Numbering, checksum: u32) -> Box<Stamp> {
        let Numbering { producer, epoch, sequence } = numbering;
        self.0.take_if(|last| **last != *producer);
        let producer = self.0.get_or_insert_with(|| producer.into()).clone();
        Box::new(Stamp::Sequenced(Sequenced { producer, epoch, sequence, checksum }))
    }
}

/// Checksums are stored, so these two functions are a part of the format.
#[inline]
pub fn checksum_of(body: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(body)
}

/// For a body that comes in pieces.
pub fn new_checksum() -> Box<Digest> {
    Box::new(Digest::new(CrcAlgorithm::Crc32Iscsi))
}

/// JMS allows no hyphen in a name, so each has a second spelling.
#[inline]
pub fn numbering_field(name: &[u8]) -> Option<usize> {
    match name.strip_prefix(b"producer")? {
        b"-id" | b"_id" => Some(0),
        b"-epoch" | b"_epoch" => Some(1),
        b"-sequence" | b"_sequence" => Some(2),
        _ => None,
    }
}

#[inline]
fn whole_number(value: Value) -> Option<i64> {
    match value {
        Value::Signed(number) | Value::Timestamp(number) => Some(number),
        value => value.to_text()?.trim().parse().ok(),
    }
}

/// False for most of the names that [`read_properties`] ignores.
#[inline]
pub fn may_matter(name: &[u8]) -> bool {
    matches!(name, [b'_' | b'A' | b'p', ..])
}

/// A time beats a delay. Without a sequence, a producer id is a property like any other.
#[inline]
pub fn read_properties<'a>(
    entries: impl Iterator<Item = (&'a [u8], Value<'a>)>,
    header: &mut Header,
) -> Result<Option<Numbering<'a>>, Refusal> {
    let mut numbering = [None; 3];
    for (name, value) in entries {
        let milliseconds = || {
            let problem =
                || Code::Invalid.because(format!("{} must be a whole number of milliseconds", name.escape_ascii()));
            whole_number(value).map(|number| number.max(0) as u64).ok_or_else(problem)
        };
        match name {
            _ if name == DUPLICATE_ID.as_bytes() => header.has_duplicate_id = true,
            b"AMQ_SCHEDULED_TIME" | b"_AMQ_SCHED_DELIVERY" => header.deliver_at = milliseconds()?,
            b"AMQ_SCHEDULED_DELAY" if header.deliver_at == 0 => header.deliver_at = header.timestamp + milliseconds()?,
            _ => numbering_field(name).into_iter().for_each(|field| numbering[field] = Some(value)),
        }
    }
    let [producer, epoch, Some(sequence)] = numbering else { return Ok(None) };
    let number = |name, value| {
        let problem = || Code::Invalid.because(format!("{name} must be a whole number from 0 up"));
        whole_number(value).and_then(|number| number.try_into().ok()).ok_or_else(problem)
    };
    let producer = producer.and_then(Value::to_text).filter(|id| (1..=MAX_PRODUCER_ID_BYTES).contains(&id.len()));
    let no_id = || {
        Code::Invalid.because(format!("producer-sequence needs a producer-id of 1 to {MAX_PRODUCER_ID_BYTES} bytes"))
    };
    Ok(Some(Numbering {
        producer: producer.ok_or_else(no_id)?,
        epoch: epoch.map_or(Ok(0), |epoch| number("producer-epoch", epoch))?,
        sequence: number("producer-sequence", sequence)?,
    }))
}

/// The properties that say where a dead, expired or diverted message came from, and why.
#[inline]
pub fn origin_of<'a>(sections: &Sections<'a>) -> impl Iterator<Item = (&'static str, &'a str)> + use<'a> {
    let annotations = sections.annotations;
    [
        ("_AMQ_ORIG_ADDRESS", annotation::ORIGINAL_ADDRESS),
        ("_AMQ_ORIG_QUEUE", annotation::ORIGINAL_QUEUE),
        ("_AMQ_DLQ_REASON", annotation::DEAD_LETTER_REASON),
    ]
    .into_iter()
    .filter_map(move |(name, key)| Some((name, annotations.get(key).as_str()?)))
}
