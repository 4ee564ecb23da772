//! The bytes of a page file: self-describing blocks, each starting on a disk block.

use std::io::ErrorKind;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use spillway_journal::disk::{self, BLOCK, Buffer, Disk};
use spillway_journal::{Damage, FORMAT_VERSION, StorageError, checksum};
use spillway_message::Message;

use crate::LogId;

pub const FOLDER: &str = "paging";

const MAGIC: &[u8; 8] = b"SPILLPAG";
/// The magic, then a checksum of everything after it.
const CHECKED_FROM: usize = 12;
const IDENTITY_FROM: usize = 16;
const HEADER_LEN: usize = 44;
/// What a block stores beside each message: its offset.
pub(crate) const ENTRY_OVERHEAD: u64 = 8;

pub(crate) fn page_name(log: LogId, page: u64) -> String {
    format!("{FOLDER}/{log:08}-{page:010}.page")
}

/// Refuses pages of a newer format. The last to be begun speaks for all, so that a start need not read each.
pub fn check_format(disk: &dyn Disk) -> Result<(), StorageError> {
    let number = |name: &String| name.strip_suffix(".page")?.split_once('-')?.1.parse::<u64>().ok();
    let Some(name) = disk.list(FOLDER)?.into_iter().max_by_key(number) else { return Ok(()) };
    let header = disk.open(&format!("{FOLDER}/{name}")).and_then(|file| Ok((file.read(0, BLOCK)?, file.size()?)));
    let claim =
        header.ok().and_then(|(header, size)| Place::claimed_by(&header).filter(|(_, it)| size >= it.len.into()));
    claim.map_or(Ok(()), |(log, place)| StorageError::only_newer(place.read(disk, log)))
}

/// Where a block is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub page: u64,
    pub at: u32,
    /// Without the padding.
    pub len: u32,
}

impl Place {
    pub(crate) fn block_len(entries: &[(u64, Message)]) -> u32 {
        (HEADER_LEN + entries.iter().map(|(_, message)| ENTRY_OVERHEAD as usize + message.encoded_len()).sum::<usize>())
            as u32
    }

    /// What the block that starts with `header` says of itself. Only reading it shows whether that is true.
    pub(crate) fn claimed_by(header: &[u8]) -> Option<(LogId, Place)> {
        let mut input = header.get(IDENTITY_FROM..HEADER_LEN).filter(|_| header.starts_with(MAGIC))?;
        let log = input.get_u64_le();
        Some((log, Place { page: input.get_u64_le(), at: input.get_u32_le(), len: input.get_u32_le() }))
    }

    pub fn padded_len(&self) -> u64 {
        u64::from(self.len).next_multiple_of(BLOCK as u64)
    }

    pub fn file_name(&self, log: LogId) -> String {
        page_name(log, self.page)
    }

    /// Says which block this is, so that one written to or read from the wrong place does not pass.
    fn identity(&self, log: LogId) -> [u8; 24] {
        let mut identity = [0; 24];
        let mut out = &mut identity[..];
        out.put_u64_le(log);
        out.put_u64_le(self.page);
        out.put_u32_le(self.at);
        out.put_u32_le(self.len);
        identity
    }

    pub(crate) fn encode(&self, log: LogId, entries: &[(u64, Message)], out: &mut Buffer) {
        let start = out.len();
        out.extend_from_slice(MAGIC);
        out.extend_from_slice(&[0; 4]);
        out.extend_from_slice(&FORMAT_VERSION.to_le_bytes());
        out.extend_from_slice(&self.identity(log));
        out.extend_from_slice(&(entries.len() as u32).to_le_bytes());
        for (offset, message) in entries {
            out.extend_from_slice(&offset.to_le_bytes());
            message.encode(|piece| out.extend_from_slice(piece));
        }
        let (unchecked, checked) = out[start..].split_at_mut(CHECKED_FROM);
        unchecked[MAGIC.len()..].copy_from_slice(&checksum(checked).to_le_bytes());
        disk::pad(out);
    }

    /// Reads and checks the block. Its messages share one buffer.
    pub fn read(&self, disk: &dyn Disk, log: LogId) -> Result<Vec<(u64, Message)>, StorageError> {
        let name = self.file_name(log);
        let bytes = match disk.open(&name).and_then(|file| file.read(self.at.into(), self.len as usize)) {
            Ok(bytes) => Bytes::from_owner(bytes),
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Damage::missing(disk, &name).into()),
            Err(error) if disk::is_out_of_space(&error) => return Err(error.into()),
            Err(error) => return Err(Damage::new(disk, &name, format!("is unreadable ({error})")).into()),
        };
        let damaged = || Damage::at(disk, &name, self.at.into());
        StorageError::check_version(disk, &name, checked_version(&bytes).ok_or_else(damaged)?)?;
        Ok(self.decode(log, &bytes).ok_or_else(damaged)?)
    }

    fn decode(&self, log: LogId, bytes: &Bytes) -> Option<Vec<(u64, Message)>> {
        let mut input = bytes.get(IDENTITY_FROM..)?.strip_prefix(&self.identity(log))?;
        let count = input.try_get_u32_le().ok()? as usize;
        let mut entries = Vec::with_capacity(count.min(input.len() / ENTRY_OVERHEAD as usize));
        for _ in 0..count {
            entries.push((input.try_get_u64_le().ok()?, Message::decode_shared(&mut input, bytes).ok()?));
        }
        Some(entries)
    }
}

/// The version of a block that passes its checksum.
fn checked_version(block: &[u8]) -> Option<u32> {
    let mut input = block.strip_prefix(MAGIC)?;
    input.try_get_u32_le().ok().filter(|&sum| sum == checksum(input))?;
    input.try_get_u32_le().ok()
}
