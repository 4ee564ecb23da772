//! Appends batches and reports, in order, when they are durable.
//!
//! Invariant: `durable <= next`, and neither moves backwards. Any error ends the journal for good: the kernel
//! may have dropped the data, so a retry that succeeds proves nothing.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, ready};

use crate::disk::{BLOCK, SyncedWriter, Write};
use crate::format::padded_len;
use crate::{Batch, Position, Preparation, Prepared};

/// Files grow from this size up to the configured one, so that a new broker starts at once and a quiet one stays small.
pub(crate) const FIRST_FILE_SIZE: u64 = 1 << 20;
const GROWTH: u64 = 4;
/// Prepared files kept ahead of the current one. They also take acknowledgements when the disk is full.
const FILES_AHEAD: usize = 2;
const POOLED_BUFFERS: usize = 4;

pub struct Journal {
    writer: Box<dyn SyncedWriter>,
    file_size: u64,
    /// The current file, then those prepared to follow it.
    open: VecDeque<Prepared>,
    /// Number and size of earlier files that no checkpoint covers yet.
    filled: VecDeque<(u64, u64)>,
    recyclable: VecDeque<(u64, u64)>,
    is_preparing: bool,
    /// A batch that fits in no open file needs one of this size.
    needed_size: u64,
    next: Position,
    durable: Position,
    /// The end of each batch being written, and whether it is done.
    in_flight: VecDeque<(Position, bool)>,
    is_sealed: bool,
    pool: Vec<Batch>,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// Files that a restart would replay, the current one included.
    pub files: usize,
    /// The size of those that are full.
    pub filled_bytes: u64,
    /// The size of all files.
    pub bytes: u64,
}

impl Journal {
    pub(crate) fn new(writer: Box<dyn SyncedWriter>, file_size: u64, end: Position, is_sealed: bool) -> Journal {
        Journal {
            writer,
            file_size: file_size.next_multiple_of(BLOCK as u64),
            open: VecDeque::new(),
            filled: VecDeque::new(),
            recyclable: VecDeque::new(),
            is_preparing: false,
            needed_size: 0,
            next: end,
            durable: end,
            in_flight: VecDeque::new(),
            is_sealed,
            pool: Vec::new(),
        }
    }

    pub(crate) fn add_filled(&mut self, number: u64, size: u64) {
        self.filled.push_back((number, size));
    }

    pub(crate) fn add_prepared(&mut self, file: Prepared) {
        self.open.push_back(file);
    }

    pub fn backend(&self) -> &'static str {
        self.writer.name()
    }

    /// The end of the last durable batch.
    pub fn durable(&self) -> Position {
        self.durable
    }

    /// Where the batch that [`make_room`](Self::make_room) has made room for will start.
    pub fn next(&self) -> Position {
        self.next
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    /// False until an empty batch follows the last real one, to attest that it was synced.
    pub fn is_sealed(&self) -> bool {
        self.is_sealed
    }

    pub fn new_batch(&mut self) -> Batch {
        self.pool.pop().unwrap_or_default()
    }

    /// Keeps the memory of an empty batch for the next.
    pub fn recycle(&mut self, batch: Batch) {
        if self.pool.len() < POOLED_BUFFERS {
            self.pool.push(batch);
        }
    }

    /// Gives back the memory of a burst.
    pub fn release_buffers(&mut self) {
        self.pool.clear();
    }

    /// An empty batch would fit.
    pub fn has_room(&self) -> bool {
        self.open.len() > 1 || self.next.offset < self.open[0].header.size
    }

    /// Moves on to a file that can take `len` bytes of payload. If there is none, a preparation will make one.
    pub fn make_room(&mut self, len: usize) -> bool {
        let len = padded_len(len);
        while self.next.offset + len > self.open[0].header.size {
            if !self.open.iter().skip(1).any(|later| BLOCK as u64 + len <= later.header.size) {
                self.needed_size = BLOCK as u64 + len;
                return false;
            }
            let full = self.open.pop_front().expect("a later file exists").header;
            self.add_filled(full.number, full.size);
            self.next = Position { file: full.number + 1, offset: BLOCK as u64, ..self.next };
        }
        self.needed_size = 0;
        true
    }

    /// Starts writing a batch for which [`make_room`](Self::make_room) has just succeeded.
    pub fn submit(&mut self, batch: Batch) -> io::Result<()> {
        let (current, start) = (&self.open[0], self.next);
        self.is_sealed = batch.is_empty() && self.in_flight.is_empty();
        let buffer = batch.finish(current.header.salt, start.sequence, self.durable.sequence - 1);
        self.next = Position { offset: start.offset + buffer.len() as u64, sequence: start.sequence + 1, ..start };
        assert!(self.next.offset <= current.header.size, "submitted a batch without making room");
        self.in_flight.push_back((self.next, false));
        self.writer.submit(Write { id: start.sequence, file: current.file.clone(), at: start.offset, buffer })
    }

    /// Ready when the oldest batch in flight is durable.
    pub fn poll_durable(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        loop {
            match self.in_flight.front() {
                None => return Poll::Pending,
                Some(&(end, true)) => {
                    self.in_flight.pop_front();
                    self.durable = end;
                    return Poll::Ready(Ok(()));
                }
                Some(_) => {
                    let write = ready!(self.writer.poll_complete(context))?;
                    self.in_flight[(write.id - self.durable.sequence) as usize].1 = true;
                    self.recycle(Batch::reusing(write.buffer));
                }
            }
        }
    }

    /// Work to run off the caller's thread and answer with [`on_prepared`](Self::on_prepared).
    pub fn next_preparation(&mut self) -> Option<Preparation> {
        let newest = self.open.back().map(|file| file.header);
        let wanted_ahead = if self.next.file == Position::START.file { 1 } else { FILES_AHEAD };
        let has_needed = self.open.iter().skip(1).any(|file| file.header.size >= self.needed_size);
        if self.is_preparing || (self.open.len() > wanted_ahead && has_needed) {
            return None;
        }
        self.is_preparing = true;
        let grown = newest.map_or(FIRST_FILE_SIZE, |file| file.size * GROWTH).min(self.file_size);
        let recycled = self.recyclable.pop_back();
        let sparing = recycled.map_or(FIRST_FILE_SIZE, |(_, size)| size).min(self.file_size);
        Some(Preparation {
            number: newest.map_or(Position::START.file, |file| file.number + 1),
            size: grown.max(self.needed_size),
            sparing_size: sparing.max(self.needed_size),
            recycled: recycled.map(|(number, _)| number),
        })
    }

    /// `None` says that there was no space for the file.
    pub fn on_prepared(&mut self, file: Option<Prepared>) {
        self.is_preparing = false;
        self.open.extend(file);
    }

    /// A durable checkpoint covers everything before `position`.
    pub fn release_before(&mut self, position: Position) {
        let covered = self.filled.iter().take_while(|(number, _)| *number < position.file).count();
        self.recyclable.extend(self.filled.drain(..covered));
    }

    /// Gives up the recyclable files beyond `keep`, and returns their names for removal.
    pub fn take_surplus(&mut self, keep: usize) -> Vec<String> {
        let surplus = self.recyclable.len().saturating_sub(keep);
        self.recyclable.drain(..surplus).map(|(number, _)| crate::files::file_name(number)).collect()
    }

    pub fn usage(&self) -> Usage {
        let total = |files: &VecDeque<(u64, u64)>| files.iter().map(|(_, size)| size).sum::<u64>();
        let open: u64 = self.open.iter().map(|file| file.header.size).sum();
        Usage {
            files: self.filled.len() + 1,
            filled_bytes: total(&self.filled),
            bytes: total(&self.filled) + total(&self.recyclable) + open,
        }
    }
}
