//! A message, and its encoding in the journal and in pages.

use std::num::NonZeroU64;
use std::ops::Range;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("malformed message encoding")]
pub struct Malformed;

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Malformed {
        Malformed
    }
}

/// Names data that the broker holds before, or apart from, any queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StageId(pub NonZeroU64);

/// The continuation of a message's sections, stored apart in chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LargeBody {
    pub stage: StageId,
    pub len: u64,
}

/// What the broker needs without reading the sections. Times are epoch milliseconds, and 0 is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header {
    pub durable: bool,
    /// The sender's protocol has only text, so a property may stand for a number.
    pub untyped: bool,
    /// The properties hold a group id.
    pub grouped: bool,
    /// The application properties hold a duplicate id.
    #[serde(default)]
    pub has_duplicate_id: bool,
    /// The broker has dead-lettered it or moved it on expiry, and its annotations say from where.
    #[serde(default)]
    pub is_moved: bool,
    pub priority: u8,
    /// When the broker received it.
    pub timestamp: u64,
    pub expires: u64,
    pub deliver_at: u64,
}

impl Header {
    pub const DEFAULT_PRIORITY: u8 = 4;
    pub const MAX_PRIORITY: u8 = 9;

    pub fn durable_at(timestamp: u64) -> Header {
        Header { durable: true, priority: Header::DEFAULT_PRIORITY, timestamp, ..Header::default() }
    }

    #[inline]
    pub fn is_expired(&self, now: u64) -> bool {
        self.expires != 0 && self.expires <= now
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    pub header: Header,
    pub sections: Bytes,
    pub large: Option<LargeBody>,
}

const DURABLE: u8 = 1;
const UNTYPED: u8 = 2;
const GROUPED: u8 = 4;
const TIMED: u8 = 8;
const LARGE: u8 = 16;
const DUPLICATE_ID: u8 = 32;
const MOVED: u8 = 64;

impl Message {
    pub fn new(header: Header, sections: impl Into<Bytes>) -> Message {
        Message { header, sections: sections.into(), large: None }
    }

    /// What the message counts against limits.
    #[inline]
    pub fn size(&self) -> u64 {
        self.encoded_len() as u64 + self.large.map_or(0, |body| body.len)
    }

    #[inline]
    pub fn encoded_len(&self) -> usize {
        14 + 16 * (usize::from(self.is_timed()) + usize::from(self.large.is_some())) + self.sections.len()
    }

    #[inline]
    fn is_timed(&self) -> bool {
        (self.header.expires | self.header.deliver_at) != 0
    }

    /// Hands the encoding to `put`, piece by piece.
    #[inline]
    pub fn encode(&self, mut put: impl FnMut(&[u8])) {
        let header = &self.header;
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        let mut fixed = [0; 14];
        fixed[0] = flag(header.durable, DURABLE)
            | flag(header.untyped, UNTYPED)
            | flag(header.grouped, GROUPED)
            | flag(header.has_duplicate_id, DUPLICATE_ID)
            | flag(header.is_moved, MOVED)
            | flag(self.is_timed(), TIMED)
            | flag(self.large.is_some(), LARGE);
        fixed[1] = header.priority;
        fixed[2..10].copy_from_slice(&header.timestamp.to_le_bytes());
        fixed[10..].copy_from_slice(&(self.sections.len() as u32).to_le_bytes());
        put(&fixed);
        if self.is_timed() {
            put(&header.expires.to_le_bytes());
            put(&header.deliver_at.to_le_bytes());
        }
        if let Some(body) = self.large {
            put(&body.stage.0.get().to_le_bytes());
            put(&body.len.to_le_bytes());
        }
        put(&self.sections);
    }

    /// Decodes a message from the front of `input` into an allocation of its own.
    pub fn decode(input: &mut &[u8]) -> Result<Message, Malformed> {
        let whole = *input;
        Message::decode_with(input, |sections| Bytes::copy_from_slice(&whole[sections]))
    }

    /// Decodes a message from the front of `input`, which lies within `buffer`. The message pins all of `buffer`.
    pub fn decode_shared(input: &mut &[u8], buffer: &Bytes) -> Result<Message, Malformed> {
        let whole = *input;
        Message::decode_with(input, |sections| buffer.slice_ref(&whole[sections]))
    }

    #[inline]
    fn decode_with(input: &mut &[u8], keep: impl FnOnce(Range<usize>) -> Bytes) -> Result<Message, Malformed> {
        let available = input.len();
        let (flags, priority) = (input.try_get_u8()?, input.try_get_u8()?);
        let (timestamp, len) = (input.try_get_u64_le()?, input.try_get_u32_le()? as usize);
        let has = |bit: u8| flags & bit != 0;
        let (expires, deliver_at) =
            if has(TIMED) { (input.try_get_u64_le()?, input.try_get_u64_le()?) } else { (0, 0) };
        let large = if has(LARGE) {
            let stage = StageId(NonZeroU64::new(input.try_get_u64_le()?).ok_or(Malformed)?);
            Some(LargeBody { stage, len: input.try_get_u64_le()? })
        } else {
            None
        };
        if len > input.len() || priority > Header::MAX_PRIORITY {
            return Err(Malformed);
        }
        let start = available - input.len();
        input.advance(len);
        let header = Header {
            durable: has(DURABLE),
            untyped: has(UNTYPED),
            grouped: has(GROUPED),
            has_duplicate_id: has(DUPLICATE_ID),
            is_moved: has(MOVED),
            priority,
            timestamp,
            expires,
            deliver_at,
        };
        Ok(Message { header, sections: keep(start..start + len), large })
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::with_capacity(self.encoded_len());
        self.encode(|piece| bytes.extend_from_slice(piece));
        serializer.serialize_bytes(&bytes)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Message, D::Error> {
        Message::decode(&mut <&[u8]>::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
