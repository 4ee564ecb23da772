//! Decides what leaves memory, and writes it first.
//!
//! A log keeps to its own limits. When all logs together near the budget, a common *level* caps each of them,
//! set so that the largest give way first and small ones are left alone.

use crate::block::{BLOCK_SIZE, Stored};
use crate::log::Log;
use crate::task::Write;
use crate::{Event, LogId, Place, Store};

/// The most that one write takes, so that the journal never waits long behind it.
const WRITE_SIZE: u64 = 4 * BLOCK_SIZE;
/// A smaller open block is written only at a tick, so that a slow producer does not cost a block per message.
const MIN_PROMPT_BLOCK: u64 = 32 * 1024;
/// How far a log may run over its limits before its producers wait for the disk.
const SLACK: u64 = 8 << 20;
/// Ticks without an append.
const IDLE_AFTER: u64 = 3;

#[derive(Debug, Default)]
pub(crate) struct Pressure {
    budget: u64,
    /// The memory of all resident messages.
    pub resident: u64,
    /// Memory that the owner holds elsewhere, and wants counted.
    other: u64,
    pub level: u64,
    /// The memory in use at which the level is worked out again.
    review_at: u64,
    /// Logs that are over their limits by a small open block.
    lingering: Vec<LogId>,
    is_tick_due: bool,
}

impl Pressure {
    pub fn new(budget: u64) -> Pressure {
        Pressure { budget, level: u64::MAX, review_at: budget - budget / 16, ..Pressure::default() }
    }

    pub fn needs_tick(&self) -> bool {
        !self.lingering.is_empty() || self.is_tick_due
    }
}

impl Store {
    /// Counts memory that the caller holds against the budget.
    pub fn set_other_memory(&mut self, bytes: u64) {
        self.pressure.other = bytes;
    }

    /// Page writes are behind, so producers to this log should wait.
    #[inline]
    pub fn is_congested(&self, id: LogId) -> bool {
        let log = &self.logs[&id];
        let mut resident = log.resident;
        if !self.is_over_budget() {
            if resident.memory < SLACK {
                return false;
            }
            // Takes off the slack as a share of every measure, since the limits may be in any of them.
            let kept = 1.0 - SLACK as f64 / resident.memory as f64;
            for measure in [&mut resident.memory, &mut resident.messages.bytes, &mut resident.messages.count] {
                *measure = (*measure as f64 * kept) as u64;
            }
        }
        log.exceeds(resident, self.pressure.level)
    }

    /// The memory that a checkpoint would have to write out, roughly.
    pub fn resident_memory(&self) -> u64 {
        self.pressure.resident
    }

    #[inline]
    fn is_over_budget(&self) -> bool {
        self.memory() + self.pressure.other > self.pressure.budget + SLACK / 4
    }

    pub(crate) fn update_level(&mut self) {
        if self.memory() + self.pressure.other >= self.pressure.review_at {
            self.set_level();
        }
    }

    fn set_level(&mut self) {
        let (budget, used) = (self.pressure.budget, self.memory() + self.pressure.other);
        let room = (budget - budget / 8).saturating_sub(used - self.pressure.resident).max(budget / 8);
        let mut level = self.level_within(room, used > budget / 2);
        if level < 2 * MIN_PROMPT_BLOCK {
            // Busy logs would write tiny blocks, each with its place in the index, while idle ones keep the memory.
            let is_idle = |log: &&mut Log| log.appended_at + IDLE_AFTER <= self.pages.ticks;
            self.logs.values_mut().filter(is_idle).for_each(|log| log.is_yielding = true);
            level = self.level_within(room, true);
        }
        self.pressure.level = level;
        self.pressure.review_at = (budget - budget / 16).max(used + budget / 32);
        let over: Vec<LogId> =
            self.logs.iter().filter(|(_, log)| log.exceeds(log.resident, level)).map(|(&id, _)| id).collect();
        self.pressure.is_tick_due = !over.is_empty();
        sorted(over).for_each(|id| self.relieve(id));
    }

    /// The highest level at which the logs fit in `room`. Near the budget there is one even if they fit, so that
    /// eviction keeps pace with arrivals instead of coming in bursts.
    fn level_within(&self, mut room: u64, is_near_budget: bool) -> u64 {
        let kept = self.logs.values().filter(|log| log.resident.memory > 0 && !log.is_yielding);
        let mut sizes: Vec<u64> = kept.map(|log| log.resident.memory).collect();
        sizes.sort_unstable();
        for (index, &size) in sizes.iter().enumerate() {
            let share = room / (sizes.len() - index) as u64;
            if size > share || (index + 1 == sizes.len() && is_near_budget) {
                return share;
            }
            room -= size;
        }
        u64::MAX
    }

    pub(crate) fn tick_pressure(&mut self) {
        if self.pressure.is_tick_due {
            self.set_level();
        }
        for id in std::mem::take(&mut self.pressure.lingering) {
            if let Some(log) = self.logs.get_mut(&id) {
                log.open_block = None;
                log.is_lingering = false;
                self.relieve(id);
            }
        }
    }

    /// Evicts what a log has too much of, and lists it for writing if that is not enough.
    pub(crate) fn relieve(&mut self, id: LogId) {
        self.evict(id);
        if let Some(log) =
            self.logs.get_mut(&id).filter(|log| !log.is_spilling && next_to_write(log, self.pressure.level).is_some())
        {
            log.is_spilling = true;
            self.spilling.push_back(id);
        }
    }

    fn evict(&mut self, id: LogId) {
        let freed = self.logs.get_mut(&id).map_or(0, |log| log.evict(self.pressure.level));
        if freed > 0 {
            self.pressure.resident -= freed;
            self.pressure.is_tick_due |= self.pressure.level != u64::MAX;
            self.events.push(Event::Evicted(id));
        }
    }

    /// Evicts from the log that is next in turn, without waiting for a write to end.
    pub(crate) fn evict_spilling(&mut self) {
        if let Some(&id) = self.spilling.back() {
            self.evict(id);
        }
    }

    /// Queues one write, for the next log that needs one.
    pub(crate) fn spill(&mut self) {
        while let Some(id) = self.spilling.pop_front() {
            self.evict(id);
            let (level, is_urgent) = (self.pressure.level, self.is_over_budget());
            let Some(log) = self.logs.get_mut(&id) else { continue };
            log.is_spilling = false;
            let is_due =
                |log: &Log, key| is_urgent || !log.is_open(key) || log.blocks[&key].stored_size() >= MIN_PROMPT_BLOCK;
            match next_to_write(log, level) {
                Some(key) if is_due(log, key) => {
                    self.queue_write(id, |log| next_to_write(log, level).filter(|&key| is_due(log, key)));
                    return self.relieve(id);
                }
                Some(_) if !log.is_lingering => {
                    log.is_lingering = true;
                    self.pressure.lingering.push(id);
                }
                _ => {}
            }
        }
    }

    /// Takes places for the blocks that `next` picks, as far as one write goes. Returns whether it picked any.
    pub(crate) fn queue_write(&mut self, id: LogId, mut next: impl FnMut(&Log) -> Option<u64>) -> bool {
        let log = self.logs.get_mut(&id).expect("a log with blocks to write");
        let mut write = Write { number: self.write_count, log: id, blocks: Vec::new(), entries: Vec::new() };
        while let Some(key) = next(log) {
            log.close_and_merge(key);
            let entries = log.blocks[&key].resident.as_ref().expect("an unwritten block is resident").to_entries();
            let place = self.pages.allocate(log, Place::block_len(&entries));
            let block = log.blocks.get_mut(&key).expect("the block just closed");
            let is_moved =
                std::mem::replace(&mut block.stored, Stored::Writing(place)) == Stored::No { is_moved: true };
            let (offsets, live_bytes) = (key..block.end, block.live.bytes);
            log.writing += block.footprint();
            log.unwritten.remove(&key);
            self.pages.add_block(id, log, place, offsets, live_bytes, is_moved);
            write.blocks.push((key, place));
            write.entries.push(entries);
            if write.len() >= WRITE_SIZE || u64::from(place.at) + place.padded_len() >= log.limits.page_size {
                break;
            }
        }
        let Some(&(_, place)) = write.blocks.first() else { return false };
        self.pages.pin(place.page);
        self.unfinished_writes.insert(write.number);
        self.write_count += 1;
        self.queued_writes.push_back(write);
        true
    }
}

/// The oldest unwritten block, if a checkpoint wants it or the writes under way will not free enough.
fn next_to_write(log: &Log, level: u64) -> Option<u64> {
    let mut staying = log.resident;
    staying -= log.writing;
    log.unwritten.first().copied().filter(|&key| key < log.flush_below || log.exceeds(staying, level))
}

/// A hash map's order would differ from run to run, and a simulation must replay from its seed.
pub(crate) fn sorted(mut ids: Vec<LogId>) -> impl Iterator<Item = LogId> {
    ids.sort_unstable();
    ids.into_iter()
}
