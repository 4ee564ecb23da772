//! The label that makes a message verifiable. It opens the body, or travels in a header if the body is too small.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};

pub const HEADER: &str = "perf_stamp";
pub const BYTES: usize = 32;
pub const TEXT_BYTES: usize = (BYTES * 4).div_ceil(3);
const MAGIC: [u8; 4] = *b"\xa7SPW";

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub run: u32,
    pub lane: u32,
    pub sequence: u64,
    /// Nanoseconds on the clock of its run.
    pub sent_at: u64,
}

/// A stamp as it was received, and whether it and the payload match their checksum.
pub struct Reading {
    pub stamp: Stamp,
    pub intact: bool,
}

impl Stamp {
    /// `payload` is all of the body but the stamp.
    #[inline]
    pub fn seal(&self, payload: &[u8]) -> [u8; BYTES] {
        let mut bytes = [0; BYTES];
        bytes[..4].copy_from_slice(&MAGIC);
        bytes[4..8].copy_from_slice(&self.run.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.lane.to_le_bytes());
        bytes[12..20].copy_from_slice(&self.sequence.to_le_bytes());
        bytes[20..28].copy_from_slice(&self.sent_at.to_le_bytes());
        let checksum = crc_fast::crc32_iscsi(&bytes[..28]) ^ crc_fast::crc32_iscsi(payload);
        bytes[28..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// `None` for a message that `perf` did not send.
    #[inline]
    pub fn read<'a>(body: &[u8], header: impl FnOnce() -> Option<&'a str>) -> Option<Reading> {
        let (bytes, payload) = match body.split_first_chunk() {
            Some((bytes, payload)) => (*bytes, payload),
            None => (from_text(header()?)?, body),
        };
        let stamp = Stamp {
            run: u32::from_le_bytes(*bytes[4..].first_chunk()?),
            lane: u32::from_le_bytes(*bytes[8..].first_chunk()?),
            sequence: u64::from_le_bytes(*bytes[12..].first_chunk()?),
            sent_at: u64::from_le_bytes(*bytes[20..].first_chunk()?),
        };
        bytes.starts_with(&MAGIC).then(|| Reading { stamp, intact: stamp.seal(payload) == bytes })
    }
}

pub fn to_text<'a>(sealed: &[u8; BYTES], text: &'a mut [u8; TEXT_BYTES]) -> &'a str {
    BASE64.encode_slice(sealed, text).expect("the buffer fits a stamp");
    str::from_utf8(text).expect("base64 is ASCII")
}

fn from_text(text: &str) -> Option<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    (BASE64.decode_slice(text, &mut bytes) == Ok(BYTES)).then_some(bytes)
}

/// Hands out random payloads that repeat too far apart for a compressor to gain.
pub struct Payloads {
    noise: Vec<u8>,
    size: usize,
    next: usize,
}

impl Payloads {
    /// A prime, so that payloads of any size start at ever new places.
    const PERIOD: usize = 2_097_143;

    pub fn new(body_size: usize) -> Payloads {
        let size = body_size.checked_sub(BYTES).unwrap_or(body_size);
        let mut noise = vec![0; Self::PERIOD + size];
        fastrand::fill(&mut noise);
        Payloads { noise, size, next: 0 }
    }

    pub fn take(&mut self) -> &[u8] {
        let start = self.next;
        self.next = (start + self.size) % Self::PERIOD;
        &self.noise[start..start + self.size]
    }
}
