//! The store's part in a checkpoint: every durable message, in a listed block or inline.
//!
//! The order of these fields and variants is the format.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use spillway_journal::disk::Disk;
use spillway_message::Message;

use crate::block::{Block, Stored};
use crate::format::page_name;
use crate::log::Log;
use crate::pressure::sorted;
use crate::{FOLDER, Liveness, LogId, Place, Store, Tally};

/// A log with less than this unwritten is not worth a file and a sync.
const MAX_INLINE: u64 = 32 * 1024;
/// A log with more than this in memory is written before the capture, which would otherwise stall traffic.
const FLUSH_ABOVE: u64 = 8 << 20;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StoreImage {
    pub last_page: u64,
    pub logs: Vec<LogImage>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogImage {
    pub id: LogId,
    pub blocks: Vec<BlockImage>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BlockImage {
    Listed { first: u64, end: u64, live: Tally, timestamp: u64, due: u64, first_expiry: u64, place: Place },
    Inline(Vec<(u64, Message)>),
}

/// What must happen to page files around the writing of one checkpoint.
pub struct Capture {
    /// Writes with lower numbers hold listed blocks.
    barrier: u64,
    failed_writes: u64,
    unsynced: Vec<(LogId, u64)>,
    superseded: usize,
}

impl Capture {
    /// Blocks. Call it once the capture is written, and before the checkpoint is.
    pub fn sync_pages(&self, disk: &dyn Disk) -> io::Result<()> {
        for &(log, page) in &self.unsynced {
            match disk.open(&page_name(log, page)) {
                // All its messages have been released since, and the journal says so.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                opened => opened?.sync()?,
            }
        }
        disk.sync_folder(FOLDER)
    }
}

impl Store {
    /// Starts writing large backlogs, at the pace of the disk.
    pub fn start_flush(&mut self) {
        let large =
            self.logs.iter_mut().filter(|(_, log)| log.resident.memory > FLUSH_ABOVE).filter_map(|(&id, log)| {
                log.flush_below = log.unwritten.iter().rev().copied().find(|key| log.blocks[key].has_durable)?;
                Some(id)
            });
        sorted(large.collect()).for_each(|id| self.relieve(id));
    }

    pub fn is_flushed(&self) -> bool {
        let is_behind = |log: &Log| log.unwritten.first().is_some_and(|&key| key < log.flush_below);
        self.is_out_of_space() || !self.spilling.iter().filter_map(|id| self.logs.get(id)).any(is_behind)
    }

    /// Lists every durable message as of now, and queues the writes that make the list true.
    pub fn capture(&mut self) -> (StoreImage, Capture) {
        let mut logs = Vec::new();
        for id in sorted(self.logs.iter().filter(|(_, log)| log.live.count > 0).map(|(&id, _)| id).collect()) {
            let log = self.logs.get_mut(&id).expect("a log just listed");
            log.flush_below = 0;
            let mut durable =
                log.unwritten.iter().copied().filter(|key| log.blocks[key].has_durable).collect::<Vec<_>>().into_iter();
            if durable.clone().map(|key| log.blocks[&key].footprint().memory).sum::<u64>() > MAX_INLINE {
                // A block may have been merged into the one before it.
                while self.queue_write(id, |log| durable.find(|key| log.unwritten.contains(key))) {}
            }
            let blocks = self.logs[&id].blocks.iter().filter(|(_, block)| block.has_durable);
            logs.push(LogImage { id, blocks: blocks.map(|(&first, block)| image_of(first, block)).collect() });
        }
        let unsynced = std::mem::take(&mut self.pages.unsynced)
            .into_iter()
            .map(|page| (self.pages.by_id[&page].log, page))
            .collect();
        self.pages.listed_through = self.pages.listed_through.and(Some(self.pages.next_id));
        let capture = Capture {
            barrier: self.write_count,
            failed_writes: self.failed_write_count,
            unsynced,
            superseded: self.pages.awaiting_checkpoint.len(),
        };
        (StoreImage { last_page: self.pages.next_id, logs }, capture)
    }

    /// `None` while its writes are under way, then whether they all succeeded.
    pub fn is_written(&self, capture: &Capture) -> Option<bool> {
        let is_settled = self.unfinished_writes.first().is_none_or(|&number| number >= capture.barrier);
        is_settled.then_some(self.failed_write_count == capture.failed_writes)
    }

    /// The checkpoint is durable, or has been abandoned.
    pub fn end_capture(&mut self, capture: Capture, is_durable: bool) {
        let pages = &mut self.pages;
        if is_durable {
            pages.removable.extend(pages.awaiting_checkpoint.drain(..capture.superseded).map(|(name, _)| name));
        } else {
            pages
                .unsynced
                .extend(capture.unsynced.iter().map(|&(_, page)| page).filter(|page| pages.by_id.contains_key(page)));
        }
    }

    /// Takes back what a checkpoint listed, as far as something still holds it. The logs must exist.
    pub fn restore(&mut self, image: StoreImage, liveness: &impl Liveness) {
        self.pages.next_id = image.last_page;
        for LogImage { id, blocks } in image.logs {
            let live = liveness.live_in(id, 0..u64::MAX);
            for block in blocks.into_iter().filter(|_| !live.is_empty()) {
                match block {
                    BlockImage::Inline(entries) => {
                        let entries = entries.into_iter().filter(|(offset, _)| live.contains(*offset));
                        entries.for_each(|(offset, message)| self.append(id, offset, message, true));
                    }
                    BlockImage::Listed { first, end, live: listed, timestamp, due, first_expiry, place } => {
                        // Fewer than listed, where some were not durable.
                        let count = live.count_in(first..end);
                        if count > 0 {
                            let live = Tally { count, bytes: listed.bytes * count / listed.count.max(1) };
                            let log = self.logs.get_mut(&id).expect("a live message has a log");
                            let stored = Stored::At(place);
                            log.blocks.insert(
                                first,
                                Block {
                                    end,
                                    live,
                                    stored,
                                    has_durable: true,
                                    first_expiry,
                                    ..Block::new(first, timestamp)
                                },
                            );
                            log.open_block = None;
                            log.live += live;
                            self.pages.add_block(id, log, place, first..end, live.bytes, false);
                            // Which messages have expired is not stored, so those are found again.
                            self.set_timer(id, first, due.min(first_expiry));
                        }
                    }
                }
            }
        }
    }

    /// From now on, a page that a checkpoint lists stays until the next, even if its messages are gone.
    pub fn keep_listed_pages(&mut self) {
        self.pages.listed_through = Some(self.pages.next_id);
    }

    /// Removes the page files that the restored checkpoint does not need. The journal has what was in them.
    pub fn remove_unlisted(&self, disk: &dyn Disk) -> io::Result<()> {
        let listed: HashSet<String> = self.pages.by_id.iter().map(|(&id, page)| page_name(page.log, id)).collect();
        let found = disk.list(FOLDER)?.into_iter().map(|name| format!("{FOLDER}/{name}"));
        found.filter(|name| name.ends_with(".page") && !listed.contains(name)).try_for_each(|name| disk.remove(&name))
    }
}

fn image_of(first: u64, block: &Block) -> BlockImage {
    match (block.place(), &block.resident) {
        (Some(place), _) => {
            let Block { end, live, timestamp, due, first_expiry, .. } = *block;
            BlockImage::Listed { first, end, live, timestamp, due, first_expiry, place }
        }
        (None, slots) => BlockImage::Inline(slots.as_ref().expect("an unwritten block is resident").to_entries()),
    }
}
