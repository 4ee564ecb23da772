//! Appends, reads and releases messages.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use foldhash::HashMap;
use spillway_journal::Damage;
use spillway_message::Message;

use crate::block::{Slots, Stored};
use crate::cache::Cache;
use crate::log::Log;
use crate::pages::Pages;
use crate::pressure::Pressure;
use crate::task::Write;
use crate::timers::next_time;
use crate::{Limits, LogId, LogUsage, OffsetSet, View};

/// Blocks read ahead of a reader that is going through a log in order.
const READ_AHEAD: usize = 12;

/// Tells which offsets of a log something still holds. The store only counts them.
pub trait Liveness {
    fn live_in(&self, log: LogId, range: Range<u64>) -> OffsetSet;
}

#[derive(Debug)]
pub enum Unavailable {
    /// An [`Event::Readable`] will follow.
    Loading,
    Damaged(Damage),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    /// Readers that were waiting should try again.
    Readable(LogId),
    /// Messages have left memory.
    Evicted(LogId),
}

#[derive(Default)]
pub struct Store {
    pub(crate) logs: HashMap<LogId, Log>,
    pub(crate) pages: Pages,
    pub(crate) cache: Cache,
    pub(crate) pressure: Pressure,
    /// Logs that may have something to write, in turn.
    pub(crate) spilling: VecDeque<LogId>,
    /// Writes whose places are taken, waiting to start.
    pub(crate) queued_writes: VecDeque<Write>,
    /// The numbers of writes that are queued or running.
    pub(crate) unfinished_writes: BTreeSet<u64>,
    pub(crate) write_count: u64,
    pub(crate) failed_write_count: u64,
    /// Each log with a timer, by when that is due.
    pub(crate) timers: BTreeSet<(u64, LogId)>,
    pub(crate) is_salvaging: bool,
    pub(crate) events: Vec<Event>,
    pub(crate) first_damage: Option<Damage>,
    pub(crate) logs_no_damage: bool,
    pub(crate) running_reads: usize,
    pub(crate) is_removing: bool,
    pub(crate) removal_holds: usize,
    /// After a shortage of space or descriptors, the tick at which to try again.
    pub(crate) writes_resume_at: u64,
    pub(crate) reads_resume_at: u64,
    pub(crate) is_out_of_space: bool,
}

impl Store {
    /// `budget` is the memory that all logs may take together, read-ahead included.
    pub fn new(budget: u64) -> Store {
        let mut store = Store { pressure: Pressure::new(budget), ..Store::default() };
        store.cache.budget = (budget / 4).clamp(1 << 20, 64 << 20);
        store
    }

    /// Creates the log if it is new.
    pub fn set_limits(&mut self, id: LogId, limits: Limits) {
        self.logs.entry(id).or_default().limits = limits;
        self.relieve(id);
    }

    /// Forgets a log with all its messages, without reading any.
    pub fn remove_log(&mut self, id: LogId) {
        let Some(log) = self.logs.remove(&id) else { return };
        self.timers.remove(&(log.listed_due, id));
        self.pressure.resident -= log.resident.memory;
        for (&key, block) in &log.blocks {
            self.cache.remove((id, key));
            if let Some(place) = block.place() {
                self.pages.release_bytes(place.page, block.live.bytes);
                self.pages.unpin(place.page, None);
            }
        }
    }

    /// Adds a message above all earlier offsets. Only a durable one is kept by checkpoints.
    #[inline]
    pub fn append(&mut self, id: LogId, offset: u64, message: Message, is_durable: bool) {
        let log = self.logs.get_mut(&id).expect("a log is created before it is used");
        (log.appended_at, log.is_yielding) = (self.pages.ticks, false);
        let has_earlier_timer = (message.header.expires | message.header.deliver_at) != 0
            && (log.timers.is_empty() || next_time(&message.header, 0) < log.listed_due);
        self.pressure.resident += log.append(offset, message, is_durable).memory;
        if !log.is_spilling && log.exceeds(log.resident, self.pressure.level) {
            log.is_spilling = true;
            self.spilling.push_back(id);
        }
        if has_earlier_timer {
            self.list_timer(id);
        }
    }

    /// Forgets messages that are all live. `size` is that of each, where the caller knows it.
    pub fn release(&mut self, id: LogId, mut range: Range<u64>, size: Option<u64>) {
        let log = self.logs.get_mut(&id).expect("a live message has a log");
        while !range.is_empty() {
            let (&key, block) = log.blocks.range_mut(..=range.start).next_back().expect("a live message has a block");
            let end = range.end.min(block.end);
            assert!(range.start < end, "released a message that is not live");
            let (released, freed) = block.release(range.start..end, size);
            range.start = end;
            log.live -= released;
            log.resident -= freed;
            self.pressure.resident -= freed.memory;
            if let Stored::Writing(_) = block.stored {
                log.writing -= freed;
            }
            let (place, is_dead) = (block.place(), block.live.count == 0);
            if is_dead {
                log.remove_block(key);
            }
            if let Some(place) = place {
                self.pages.release_bytes(place.page, released.bytes);
                if is_dead {
                    self.cache.remove((id, key));
                    self.pages.unpin(place.page, Some(log));
                }
            }
        }
    }

    /// A view that holds the live message at `offset`, and likely its neighbours.
    pub fn read(&mut self, id: LogId, offset: u64) -> Result<View<'_>, Unavailable> {
        let (key, block) = self.logs[&id].block_of(offset).expect("a live message has a block");
        if block.resident.as_ref().is_none_or(|slots| slots.get(offset).is_none()) {
            return self.read_stored(id, key).map(View);
        }
        Ok(View(self.logs[&id].blocks[&key].resident.as_deref().expect("the block just looked at")))
    }

    /// All that a block was written with.
    pub(crate) fn read_stored(&mut self, id: LogId, key: u64) -> Result<&Slots, Unavailable> {
        let log = &self.logs[&id];
        if let Some(damage) = log.damaged.get(&key) {
            return Err(Unavailable::Damaged(damage.clone()));
        }
        let cache = &mut self.cache;
        let depth = match cache.touch((id, key), self.pages.ticks) {
            Some(entry) if entry.slots.is_none() || entry.is_touched => 0,
            Some(entry) => {
                entry.is_touched = true;
                let previous = log.blocks.range(..key).next_back();
                if let Some(previous) = previous.and_then(|(&previous, _)| cache.entries.get_mut(&(id, previous))) {
                    previous.is_passed = true;
                }
                READ_AHEAD
            }
            None => {
                cache.demanded.replace((id, key), ());
                1
            }
        };
        for (&next, block) in log.blocks.range(key + 1..).take(depth) {
            if block.footprint().messages.count < block.live.count {
                cache.want_ahead((id, next));
            }
        }
        cache.entries.get(&(id, key)).and_then(|entry| entry.slots.as_ref()).ok_or(Unavailable::Loading)
    }

    /// When a live message arrived or, if it is not in memory, the first message of its block.
    pub fn timestamp(&self, id: LogId, offset: u64) -> Option<u64> {
        let (key, block) = self.logs.get(&id)?.block_of(offset)?;
        let cached = self.cache.entries.get(&(id, key)).and_then(|entry| entry.slots.as_ref());
        let message = block.resident.as_deref().into_iter().chain(cached).find_map(|slots| slots.get(offset));
        Some(message.map_or(block.timestamp, |message| message.header.timestamp))
    }

    #[inline]
    pub fn usage(&self, id: LogId) -> LogUsage {
        let log = &self.logs[&id];
        LogUsage {
            live: log.live,
            resident: log.resident.messages,
            memory: log.resident.memory,
            file_bytes: log.file_bytes,
        }
    }

    pub fn has_log(&self, id: LogId) -> bool {
        self.logs.contains_key(&id)
    }

    pub fn memory(&self) -> u64 {
        self.pressure.resident + self.cache.memory
    }

    pub fn file_bytes(&self) -> u64 {
        self.pages.file_bytes + self.bytes_awaiting_checkpoint()
    }

    /// The size of the pages that a checkpoint would free.
    pub fn bytes_awaiting_checkpoint(&self) -> u64 {
        self.pages.awaiting_checkpoint.iter().map(|(_, len)| len).sum()
    }

    /// The last write failed for want of space, and there is still something to write.
    pub fn is_out_of_space(&self) -> bool {
        self.is_out_of_space
    }

    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    pub fn next_event(&mut self) -> Option<Event> {
        let event = self.events.pop()?;
        if let Event::Readable(log) = event {
            self.list_timer(log);
        }
        Some(event)
    }

    /// Whether [`tick`](Self::tick) has anything to do.
    pub fn needs_tick(&self) -> bool {
        self.pressure.needs_tick()
            || self.is_out_of_space
            || !(self.cache.entries.is_empty() && self.cache.demanded.is_empty() && self.pages.sparse.is_empty())
    }

    /// Call it about ten times a second while it is needed.
    pub fn tick(&mut self) {
        self.pages.ticks += 1;
        self.cache.drop_unused(self.pages.ticks);
        self.tick_pressure();
        self.is_out_of_space &= !(self.spilling.is_empty() && self.unfinished_writes.is_empty());
    }
}
