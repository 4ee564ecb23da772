//! One address's blocks, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};

use spillway_journal::Damage;
use spillway_message::Message;

use crate::block::{BLOCK_SIZE, Block, Footprint, NEVER, Stored};
use crate::format::ENTRY_OVERHEAD;
use crate::timers::next_time;
use crate::{Place, Tally};

/// What a log may keep in memory, and how large its pages get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub bytes: u64,
    pub messages: u64,
    pub page_size: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { bytes: u64::MAX, messages: u64::MAX, page_size: 16 << 20 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LogUsage {
    pub live: Tally,
    pub resident: Tally,
    pub memory: u64,
    pub file_bytes: u64,
}

impl LogUsage {
    pub fn paged(&self) -> Tally {
        self.live - self.resident
    }
}

#[derive(Debug, Default)]
pub(crate) struct Log {
    /// By first offset. Every block has a live message.
    pub blocks: BTreeMap<u64, Block>,
    /// Blocks that are in memory only.
    pub unwritten: BTreeSet<u64>,
    /// Stored blocks that still have messages in memory.
    pub evictable: BTreeSet<u64>,
    /// When each block that has a timer is due.
    pub timers: BTreeSet<(u64, u64)>,
    /// The time under which the store lists this log.
    pub listed_due: u64,
    pub damaged: BTreeMap<u64, Damage>,
    /// What has gone into the last block, while that takes more.
    pub open_block: Option<u64>,
    pub open_page: Option<u64>,
    pub live: Tally,
    pub resident: Footprint,
    /// The part of `resident` whose blocks are being written.
    pub writing: Footprint,
    pub file_bytes: u64,
    pub limits: Limits,
    /// Blocks below this offset are to be written ahead of a checkpoint.
    pub flush_below: u64,
    /// It is on the store's list of logs to write from.
    pub is_spilling: bool,
    /// It is on the list of logs whose open block is closed at the next tick.
    pub is_lingering: bool,
    /// The tick of its last append.
    pub appended_at: u64,
    /// It is idle, and gives up all its memory to logs that are not.
    pub is_yielding: bool,
}

impl Log {
    #[inline]
    pub fn append(&mut self, offset: u64, message: Message, is_durable: bool) -> Footprint {
        let filled = self.open_block.unwrap_or_else(|| {
            self.blocks.insert(offset, Block::new(offset, message.header.timestamp));
            self.unwritten.insert(offset);
            0
        }) + message.encoded_len() as u64
            + ENTRY_OVERHEAD;
        self.open_block = (filled < BLOCK_SIZE).then_some(filled);
        let entry = self.blocks.last_entry().expect("a block is open");
        let (key, block, due) = (*entry.key(), entry.into_mut(), next_time(&message.header, 0));
        if message.header.expires != 0 {
            block.first_expiry = block.first_expiry.min(message.header.expires);
        }
        if due < block.due {
            self.timers.remove(&(std::mem::replace(&mut block.due, due), key));
            self.timers.insert((due, key));
        }
        assert!(offset >= block.end, "offsets only rise");
        block.end = offset + 1;
        block.has_durable |= is_durable;
        let added = block.resident.get_or_insert_default().push(offset, message);
        block.live += added.messages;
        self.live += added.messages;
        self.resident += added;
        added
    }

    #[inline]
    pub fn block_of(&self, offset: u64) -> Option<(u64, &Block)> {
        self.blocks
            .range(..=offset)
            .next_back()
            .filter(|(_, block)| offset < block.end)
            .map(|(key, block)| (*key, block))
    }

    pub fn set_due(&mut self, key: u64, due: u64) {
        let block = self.blocks.get_mut(&key).expect("a block of this log");
        self.timers.remove(&(std::mem::replace(&mut block.due, due), key));
        if due != NEVER {
            self.timers.insert((due, key));
        }
    }

    pub fn is_open(&self, key: u64) -> bool {
        self.open_block.is_some() && self.blocks.last_key_value().is_some_and(|(last, _)| *last == key)
    }

    pub fn remove_block(&mut self, key: u64) -> Block {
        if self.is_open(key) {
            self.open_block = None;
        }
        self.unwritten.remove(&key);
        self.evictable.remove(&key);
        self.damaged.remove(&key);
        let block = self.blocks.remove(&key).expect("a block of this log");
        self.timers.remove(&(block.due, key));
        block
    }

    /// Whether `resident` is more than this log may keep, when no log may take more than `level`.
    #[inline]
    pub fn exceeds(&self, resident: Footprint, level: u64) -> bool {
        resident.messages.bytes > self.limits.bytes
            || resident.messages.count > self.limits.messages
            || resident.memory > if self.is_yielding { 0 } else { level }
    }

    /// Evicts stored messages, oldest first, until it is within its limits. Subscribers that keep up
    /// want the newest, and one that is behind reads ahead. Returns the memory freed.
    pub fn evict(&mut self, level: u64) -> u64 {
        let before = self.resident.memory;
        while let Some(&key) = self.evictable.first().filter(|_| self.exceeds(self.resident, level)) {
            let mut left = self.resident;
            let slots = self.blocks[&key].resident.iter().flat_map(|slots| slots.iter());
            let kept_from = slots.into_iter().find_map(|(offset, message)| {
                let is_enough = !self.exceeds(left, level);
                left -= Footprint::of(message);
                is_enough.then_some(offset)
            });
            let block = self.blocks.get_mut(&key).expect("an evictable block exists");
            match (kept_from, &mut block.resident) {
                (Some(kept_from), Some(slots)) => self.resident -= slots.remove(key..kept_from),
                _ => {
                    self.resident -= block.footprint();
                    block.resident = None;
                    self.evictable.remove(&key);
                }
            }
        }
        before - self.resident.memory
    }

    /// Closes an unwritten block, and folds into it the unwritten neighbours that fit.
    pub fn close_and_merge(&mut self, key: u64) {
        while let Some((&next_key, next)) = self.blocks.range(key + 1..).next() {
            if next.place().is_some() || self.blocks[&key].stored_size() + next.stored_size() > BLOCK_SIZE {
                break;
            }
            let next = self.remove_block(next_key);
            self.set_due(key, next.due.min(self.blocks[&key].due));
            self.blocks.get_mut(&key).expect("the block being closed").absorb(next);
        }
        if self.is_open(key) {
            self.open_block = None;
        }
    }

    /// Notes how the write of a block ended, unless the block has gone meanwhile.
    pub fn end_write(&mut self, key: u64, place: Place, is_stored: bool) -> Option<&Block> {
        let block = self.blocks.get_mut(&key).filter(|block| block.stored == Stored::Writing(place))?;
        self.writing -= block.footprint();
        if is_stored {
            block.stored = Stored::At(place);
            self.evictable.insert(key);
        } else {
            block.stored = Stored::No { is_moved: false };
            self.unwritten.insert(key);
        }
        Some(block)
    }
}
