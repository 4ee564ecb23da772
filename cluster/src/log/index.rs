//! Every entry that the log holds, and where its records are. Those of the newest are in memory too.

use std::collections::VecDeque;
use std::ops::Range;

use spillway_journal::disk::BLOCK;
use spillway_journal::{Position, checksum};

use super::format::{Change, Head};
use crate::types::{Entry, LogId, Proposal, Vote, len_of, records_of};

const CACHE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub batch: Position,
    /// Within the batch's file.
    pub at: u64,
    pub checksum: u32,
}

impl Place {
    pub fn new(batch: Position, within: usize, records: &[u8]) -> Place {
        Place { batch, at: batch.payload_offset() + within as u64, checksum: checksum(records) }
    }
}

pub struct Slot {
    pub entry: Entry,
    /// Known once it is durable.
    pub place: Option<Place>,
    /// The weight of the entries up to here, counted from any point. One weighs about what it takes in the journal.
    end: u64,
}

#[derive(Default)]
pub struct Index {
    slots: VecDeque<Slot>,
    pub purged: Option<LogId>,
    pub vote: Option<Vote>,
    /// The weight before the first slot.
    start: u64,
    /// No entry below this index has its records in memory.
    cached_from: u64,
    cached_bytes: usize,
}

fn cached_in(slot: &Slot) -> usize {
    records_of(&slot.entry).map_or(0, |records| records.len())
}

impl Index {
    pub fn after(head: &Head) -> Index {
        Index { purged: head.purged, vote: head.vote, ..Index::default() }
    }

    /// How many slots are below this index.
    fn rank(&self, index: u64) -> usize {
        self.slots.partition_point(|slot| slot.entry.log_id.index < index)
    }

    pub fn range(&self, indices: Range<u64>) -> impl Iterator<Item = &Slot> {
        self.slots.range(self.rank(indices.start)..self.rank(indices.end.max(indices.start)))
    }

    pub fn get(&self, id: LogId) -> Option<&Slot> {
        self.slots.get(self.rank(id.index)).filter(|slot| slot.entry.log_id == id)
    }

    pub fn last(&self) -> Option<LogId> {
        self.slots.back().map(|slot| slot.entry.log_id).or(self.purged)
    }

    pub fn is_gapless(&self) -> bool {
        let first = self.purged.map_or(0, |purged| purged.index + 1);
        self.slots.iter().zip(first..).all(|(slot, index)| slot.entry.log_id.index == index)
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Append(entry) if self.purged.is_some_and(|purged| entry.log_id.index <= purged.index) => {}
            Change::Append(entry) => {
                self.apply(&Change::TruncateFrom(entry.log_id.index));
                let end = self.weight_below(u64::MAX) + len_of(entry).max(1).next_multiple_of(BLOCK) as u64;
                let slot = Slot { entry: entry.clone(), place: None, end };
                self.cached_bytes += cached_in(&slot);
                self.slots.push_back(slot);
            }
            Change::Vote(vote) => self.vote = Some(*vote),
            Change::TruncateFrom(index) => {
                self.cached_bytes -= self.slots.drain(self.rank(*index)..).map(|slot| cached_in(&slot)).sum::<usize>();
                self.cached_from = self.cached_from.min(*index);
            }
            Change::Purge(last) => {
                self.start = self.weight_below(last.index.saturating_add(1));
                let gone = self.slots.drain(..self.rank(last.index.saturating_add(1)));
                self.cached_bytes -= gone.map(|slot| cached_in(&slot)).sum::<usize>();
                self.purged = self.purged.max(Some(*last));
            }
        }
    }

    /// Applies a batch that has been read from the journal. `None` says that it is malformed.
    pub fn replay(&mut self, start: Position, batch: &[u8]) -> Option<()> {
        let mut rest = batch;
        while !rest.is_empty() {
            let (change, records) = Change::decode(&mut rest)?;
            self.apply(&change);
            if let Change::Append(entry) = change {
                self.on_durable(entry.log_id, Place::new(start, batch.len() - rest.len() - records.len(), records));
            }
        }
        Some(())
    }

    pub fn on_durable(&mut self, id: LogId, place: Place) {
        let rank = self.rank(id.index);
        if let Some(slot) = self.slots.get_mut(rank).filter(|slot| slot.entry.log_id == id) {
            slot.place = Some(place);
        }
        let oldest = self.rank(self.cached_from);
        for slot in self.slots.range_mut(oldest..).take_while(|slot| slot.place.is_some()) {
            if self.cached_bytes <= CACHE_BYTES {
                break;
            }
            self.cached_bytes -= cached_in(slot);
            self.cached_from = slot.entry.log_id.index + 1;
            Proposal::of_mut(&mut slot.entry).map(|proposal| proposal.records.take());
        }
    }

    /// Where the first entry is, if that is durable.
    pub fn first_batch(&self) -> Option<Position> {
        Some(self.slots.front()?.place?.batch)
    }

    fn weight_below(&self, index: u64) -> u64 {
        self.rank(index).checked_sub(1).map_or(self.start, |last| self.slots[last].end)
    }

    pub fn weight(&self, indices: Range<u64>) -> u64 {
        self.weight_below(indices.end).saturating_sub(self.weight_below(indices.start))
    }

    /// The last index that can go while this much weight stays.
    pub fn last_beyond(&self, kept: u64) -> Option<u64> {
        let cut = self.weight_below(u64::MAX).checked_sub(kept)?;
        Some(self.slots[self.slots.partition_point(|slot| slot.end <= cut).checked_sub(1)?].entry.log_id.index)
    }
}
