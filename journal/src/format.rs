//! The bytes of a journal file: a header block, then batches that each start on a block boundary.

use bytes::{Buf, BufMut};
use crc_fast::crc32_iscsi;
use serde::{Deserialize, Serialize};

use crate::disk::{self, BLOCK, Buffer};

/// One version covers every file in a data folder. "Changing a format" in docs/storage.md says how to raise it.
pub const FORMAT_VERSION: u32 = 1;

const FILE_MAGIC: &[u8; 8] = b"SPILLJNL";
const FILE_HEADER_LEN: usize = 40;
pub(crate) const BATCH_HEADER_LEN: usize = 36;

/// CRC-32C.
pub fn checksum(bytes: &[u8]) -> u32 {
    crc32_iscsi(bytes)
}

/// Where a batch starts, or where the next one would.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub file: u64,
    pub offset: u64,
    pub sequence: u64,
}

impl Position {
    pub const START: Position = Position { file: 1, offset: BLOCK as u64, sequence: 1 };

    /// Where in its file the payload of a batch that starts here is.
    pub fn payload_offset(&self) -> u64 {
        self.offset + BATCH_HEADER_LEN as u64
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FileHeader {
    pub version: u32,
    pub number: u64,
    pub size: u64,
    /// New for each use of a file, so that neither its old batches nor a message that imitates one can pass.
    pub salt: u64,
}

impl FileHeader {
    pub fn encode(&self) -> Buffer {
        let mut block = disk::zeros(BLOCK);
        let mut out = &mut block[..];
        out.put_slice(FILE_MAGIC);
        out.put_u32_le(self.version);
        out.put_u64_le(self.number);
        out.put_u64_le(self.size);
        out.put_u64_le(self.salt);
        seal(&mut block[..FILE_HEADER_LEN]);
        block
    }

    pub fn decode(block: &[u8]) -> Option<FileHeader> {
        let mut input = unseal(block.get(..FILE_HEADER_LEN)?)?.strip_prefix(FILE_MAGIC)?;
        let version = input.get_u32_le();
        Some(FileHeader { version, number: input.get_u64_le(), size: input.get_u64_le(), salt: input.get_u64_le() })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchHeader {
    pub sequence: u64,
    /// The last batch that was known to be durable when this one was written.
    pub synced: u64,
    pub len: u32,
    pub checksum: u32,
}

impl BatchHeader {
    pub fn decode(block: &[u8], salt: u64) -> Option<BatchHeader> {
        let bytes = block.get(..BATCH_HEADER_LEN).filter(|bytes| bytes.starts_with(&salt.to_le_bytes()))?;
        let mut input = &unseal(bytes)?[8..];
        let (sequence, synced) = (input.get_u64_le(), input.get_u64_le());
        Some(BatchHeader { sequence, synced, len: input.get_u32_le(), checksum: input.get_u32_le() })
    }
}

pub(crate) fn padded_len(payload_len: usize) -> u64 {
    (BATCH_HEADER_LEN + payload_len).next_multiple_of(BLOCK) as u64
}

/// Bytes that become durable together or not at all.
pub struct Batch(Buffer);

impl Default for Batch {
    fn default() -> Batch {
        Batch::reusing(disk::buffer(BLOCK))
    }
}

impl Batch {
    pub(crate) fn reusing(mut buffer: Buffer) -> Batch {
        buffer.clear();
        buffer.extend_from_slice(&[0; BATCH_HEADER_LEN]);
        Batch(buffer)
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len() - BATCH_HEADER_LEN
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn payload(&self) -> &[u8] {
        &self.0[BATCH_HEADER_LEN..]
    }

    /// Keeps its memory.
    pub fn emptied(self) -> Batch {
        Batch::reusing(self.0)
    }

    pub(crate) fn finish(self, salt: u64, sequence: u64, synced: u64) -> Buffer {
        let Batch(mut buffer) = self;
        let (header, payload) = buffer.split_at_mut(BATCH_HEADER_LEN);
        let mut out = &mut *header;
        out.put_u64_le(salt);
        out.put_u64_le(sequence);
        out.put_u64_le(synced);
        out.put_u32_le(payload.len() as u32);
        out.put_u32_le(checksum(payload));
        seal(header);
        disk::pad(&mut buffer);
        buffer
    }
}

/// Puts the checksum of a header in its last four bytes.
fn seal(header: &mut [u8]) {
    let (fields, sum) = header.split_at_mut(header.len() - 4);
    sum.copy_from_slice(&checksum(fields).to_le_bytes());
}

fn unseal(header: &[u8]) -> Option<&[u8]> {
    let (fields, sum) = header.split_last_chunk()?;
    (checksum(fields) == u32::from_le_bytes(*sum)).then_some(fields)
}
