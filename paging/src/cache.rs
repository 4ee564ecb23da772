//! Blocks read back from pages, within one budget for all logs.

use std::collections::VecDeque;

use hashlink::LinkedHashMap;

use crate::block::Slots;
use crate::{LogId, Place};

/// A log and the first offset of one of its blocks.
pub(crate) type Key = (LogId, u64);

/// Ticks after which an unused block makes way for read-ahead, and after which it goes anyway.
const STALE_AFTER: u64 = 10;
const DROPPED_AFTER: u64 = 50;
const MAX_WANTED_AHEAD: usize = 64;

#[derive(Debug)]
pub(crate) struct Entry {
    pub place: Place,
    /// `None` while it is being read.
    pub slots: Option<Slots>,
    pub is_touched: bool,
    /// A reader has gone on to the next block.
    pub is_passed: bool,
    memory: u64,
    used_at: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// Least recently used first.
    pub entries: LinkedHashMap<Key, Entry>,
    /// Blocks that a reader is waiting for.
    pub demanded: LinkedHashMap<Key, ()>,
    pub wanted_ahead: VecDeque<Key>,
    pub budget: u64,
    pub memory: u64,
}

impl Cache {
    pub fn want_ahead(&mut self, key: Key) {
        if self.wanted_ahead.len() < MAX_WANTED_AHEAD
            && !self.entries.contains_key(&key)
            && !self.wanted_ahead.contains(&key)
        {
            self.wanted_ahead.push_back(key);
        }
    }

    /// Takes room for a block that is about to be read. Read-ahead never pushes out a block that is still of use.
    pub fn reserve(&mut self, key: Key, place: Place, is_demanded: bool, now: u64) -> bool {
        while self.memory + place.padded_len() > self.budget {
            let mut loaded = self.entries.iter().filter(|(_, entry)| entry.slots.is_some());
            let oldest = loaded.clone().next().filter(|_| is_demanded);
            match loaded.find(|(_, entry)| entry.is_passed || entry.used_at + STALE_AFTER < now).or(oldest) {
                Some((&victim, _)) => self.remove(victim),
                None if is_demanded => break,
                None => return false,
            }
        }
        self.memory += place.padded_len();
        let entry =
            Entry { place, slots: None, is_touched: false, is_passed: false, memory: place.padded_len(), used_at: now };
        self.entries.insert(key, entry);
        true
    }

    /// Returns false if the block has gone while it was being read.
    pub fn fill(&mut self, key: Key, place: Place, slots: Slots, now: u64) -> bool {
        let Some(entry) = self.touch(key, now).filter(|entry| entry.place == place && entry.slots.is_none()) else {
            return false;
        };
        let index = slots.footprint.messages.count * size_of::<(u64, spillway_message::Message)>() as u64;
        entry.memory += index;
        entry.slots = Some(slots);
        self.memory += index;
        true
    }

    pub fn touch(&mut self, key: Key, now: u64) -> Option<&mut Entry> {
        let entry = self.entries.to_back(&key)?;
        entry.used_at = now;
        Some(entry)
    }

    pub fn remove(&mut self, key: Key) {
        if let Some(entry) = self.entries.remove(&key) {
            self.memory -= entry.memory;
        }
    }

    pub fn drop_unused(&mut self, now: u64) {
        while let Some((&key, _)) =
            self.entries.front().filter(|(_, entry)| entry.slots.is_some() && entry.used_at + DROPPED_AFTER < now)
        {
            self.remove(key);
        }
    }
}
