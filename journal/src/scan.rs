//! Finds every batch in the journal's files, whole or not. Changes nothing and judges nothing.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::disk::{self, BLOCK, Buffer, Disk};
use crate::files::{self, Prepared, file_name};
use crate::format::{BATCH_HEADER_LEN, BatchHeader, checksum, padded_len};
use crate::{Damage, Position, StorageError};

const READ_SIZE: usize = 4 << 20;

/// A batch whose header is sound.
#[derive(Clone, Copy, Debug)]
pub struct Found {
    pub start: Position,
    pub end: Position,
    /// The last batch that was known to be durable when this one was written.
    pub attests: u64,
    /// Its payload passes the checksum.
    pub intact: bool,
}

impl Position {
    pub fn file_name(&self) -> String {
        file_name(self.file)
    }

    /// Where the batch that should follow this position must have been, if `next` was found instead.
    pub fn break_before(self, next: Position) -> Position {
        if next.sequence == self.sequence {
            next
        } else if next.file > self.file && next.offset > BLOCK as u64 {
            Position { offset: BLOCK as u64, ..next }
        } else {
            self
        }
    }
}

pub struct Scanner {
    disk: Arc<dyn Disk>,
    from: Position,
    unopened: Range<u64>,
    current: Option<Prepared>,
    offset: u64,
    /// A window on the current file, and the offsets that it covers.
    window: Buffer,
    covered: Range<u64>,
    payload: Range<usize>,
}

impl Scanner {
    pub fn new(disk: Arc<dyn Disk>, from: Position) -> io::Result<Scanner> {
        let listing = files::list(&*disk)?;
        let expected = (from != Position::START).then_some(from.file);
        let newest = listing.files.iter().copied().chain(listing.marker).chain(expected).max().unwrap_or(0);
        let (unopened, window) = (from.file..newest + 1, disk::buffer(0));
        Ok(Scanner { disk, from, unopened, current: None, offset: 0, window, covered: 0..0, payload: 0..0 })
    }

    /// The numbers of the files that the scan has yet to open.
    pub fn files_left(&self) -> Range<u64> {
        self.unopened.clone()
    }

    /// The payload of the batch just found, if it is intact.
    pub fn payload(&self) -> &[u8] {
        &self.window[self.payload.clone()]
    }

    /// After reporting damage to a file, it goes on with whatever can still be read.
    pub fn next_batch(&mut self) -> Result<Option<Found>, StorageError> {
        loop {
            let Some(file) = self.current.as_ref().map(|current| current.header).filter(|file| self.offset < file.size)
            else {
                match self.unopened.next() {
                    Some(number) => self.open(number)?,
                    None => return Ok(None),
                }
                continue;
            };
            let block = self.read(BLOCK)?;
            let Some(header) = BatchHeader::decode(&self.window[block], file.salt) else {
                self.offset += BLOCK as u64;
                continue;
            };
            let len = padded_len(header.len as usize).min(file.size - self.offset);
            let bytes = self.read(len as usize)?;
            let payload = bytes.start + BATCH_HEADER_LEN..bytes.start + BATCH_HEADER_LEN + header.len as usize;
            let intact = payload.end <= bytes.end && checksum(&self.window[payload.clone()]) == header.checksum;
            self.payload = if intact { payload } else { 0..0 };
            let start = Position { file: file.number, offset: self.offset, sequence: header.sequence };
            let end = Position { offset: self.offset + len, sequence: header.sequence.saturating_add(1), ..start };
            self.offset = if intact { end.offset } else { self.offset + BLOCK as u64 };
            return Ok(Some(Found { start, end, attests: header.synced, intact }));
        }
    }

    fn open(&mut self, number: u64) -> Result<(), StorageError> {
        self.current = None;
        self.offset = if number == self.from.file { self.from.offset } else { BLOCK as u64 };
        self.covered = 0..0;
        let opened = Prepared::open(&*self.disk, number);
        let opened = opened.inspect_err(|_| self.current = Prepared::salvage(&*self.disk, number))?;
        let current = self.current.insert(opened);
        let (len, expected) = (current.file.size()?, current.header.size);
        if len < expected {
            current.header.size = len;
            return Err(Damage::truncated(&*self.disk, &file_name(number), len, expected).into());
        }
        Ok(())
    }

    /// Brings `len` bytes at the current offset into the window, or as many as the file has.
    fn read(&mut self, len: usize) -> io::Result<Range<usize>> {
        if self.offset < self.covered.start || self.offset + len as u64 > self.covered.end {
            let current = self.current.as_ref().expect("a file is open");
            let wanted = len.max(READ_SIZE.min((current.header.size - self.offset) as usize)).next_multiple_of(BLOCK);
            if self.window.len() < wanted {
                self.window = disk::zeros(wanted);
            }
            let read = current.file.read_at(&mut self.window[..wanted], self.offset)?;
            self.covered = self.offset..self.offset + read as u64;
        }
        let index = |offset: u64| (offset.min(self.covered.end) - self.covered.start) as usize;
        Ok(index(self.offset)..index(self.offset + len as u64))
    }
}
