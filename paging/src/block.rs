//! A stretch of a log that is written, read and forgotten as one.

use std::collections::VecDeque;
use std::ops::{AddAssign, Range, Sub, SubAssign};

use serde::{Deserialize, Serialize};
use spillway_message::Message;

use crate::Place;
use crate::format::ENTRY_OVERHEAD;

/// A block is closed once this much has gone into it.
pub(crate) const BLOCK_SIZE: u64 = 252 * 1024;

pub(crate) const NEVER: u64 = u64::MAX;

/// A number of messages, and their size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
}

impl Tally {
    #[inline]
    pub fn of(message: &Message) -> Tally {
        Tally { count: 1, bytes: message.size() }
    }
}

impl AddAssign for Tally {
    #[inline]
    fn add_assign(&mut self, other: Tally) {
        self.count += other.count;
        self.bytes += other.bytes;
    }
}

impl SubAssign for Tally {
    #[inline]
    fn sub_assign(&mut self, other: Tally) {
        *self = *self - other;
    }
}

impl Sub for Tally {
    type Output = Tally;

    #[inline]
    fn sub(self, other: Tally) -> Tally {
        Tally { count: self.count - other.count, bytes: self.bytes - other.bytes }
    }
}

/// Messages in memory: their size as limits count it, and the memory that they really take.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    pub messages: Tally,
    pub memory: u64,
}

impl Footprint {
    #[inline]
    pub fn of(message: &Message) -> Footprint {
        // A slot with its spare capacity, the reference count, and the allocator's rounding.
        let len = message.sections.len() as u64;
        Footprint { messages: Tally::of(message), memory: 160 + len + len / 5 }
    }
}

impl AddAssign for Footprint {
    #[inline]
    fn add_assign(&mut self, other: Footprint) {
        self.messages += other.messages;
        self.memory += other.memory;
    }
}

impl SubAssign for Footprint {
    #[inline]
    fn sub_assign(&mut self, other: Footprint) {
        self.messages -= other.messages;
        self.memory -= other.memory;
    }
}

/// Messages by rising offset. One that leaves from the middle leaves a hole, until holes are most of it.
#[derive(Debug, Default)]
pub(crate) struct Slots {
    slots: VecDeque<(u64, Option<Message>)>,
    pub footprint: Footprint,
}

impl Slots {
    #[inline]
    pub fn push(&mut self, offset: u64, message: Message) -> Footprint {
        let footprint = Footprint::of(&message);
        self.footprint += footprint;
        self.slots.push_back((offset, Some(message)));
        footprint
    }

    #[inline]
    fn index_from(&self, offset: u64) -> usize {
        let guess = offset.saturating_sub(self.slots.front().map_or(0, |(first, _)| *first)) as usize;
        match self.slots.get(guess) {
            Some((found, _)) if *found == offset => guess,
            _ => self.slots.partition_point(|(found, _)| *found < offset),
        }
    }

    #[inline]
    pub fn get(&self, offset: u64) -> Option<&Message> {
        self.slots.get(self.index_from(offset)).filter(|(found, _)| *found == offset)?.1.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Message)> {
        self.slots.iter().filter_map(|(offset, message)| Some((*offset, message.as_ref()?)))
    }

    pub fn to_entries(&self) -> Vec<(u64, Message)> {
        let mut entries = Vec::with_capacity(self.footprint.messages.count as usize);
        entries.extend(self.iter().map(|(offset, message)| (offset, message.clone())));
        entries
    }

    /// Returns what left.
    pub fn remove(&mut self, range: Range<u64>) -> Footprint {
        let mut removed = Footprint::default();
        let start = self.index_from(range.start);
        for (_, message) in self.slots.range_mut(start..).take_while(|(offset, _)| *offset < range.end) {
            if let Some(message) = message.take() {
                removed += Footprint::of(&message);
            }
        }
        self.footprint -= removed;
        while self.slots.pop_front_if(|(_, message)| message.is_none()).is_some() {}
        let count = self.footprint.messages.count as usize;
        if count > 0 && self.slots.capacity() > 8 * count + 8 {
            self.slots.retain(|(_, message)| message.is_some());
            self.slots.shrink_to_fit();
        }
        removed
    }

    pub fn append(&mut self, later: Slots) {
        self.footprint += later.footprint;
        self.slots.extend(later.slots.into_iter().filter(|(_, message)| message.is_some()));
    }
}

impl FromIterator<(u64, Message)> for Slots {
    fn from_iter<I: IntoIterator<Item = (u64, Message)>>(entries: I) -> Slots {
        let entries = entries.into_iter();
        let mut slots = Slots { slots: VecDeque::with_capacity(entries.size_hint().0), ..Slots::default() };
        entries.for_each(|(offset, message)| _ = slots.push(offset, message));
        slots
    }
}

/// The messages around an offset that can be read without waiting.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(crate) &'a Slots);

impl<'a> View<'a> {
    #[inline]
    pub fn get(&self, offset: u64) -> Option<&'a Message> {
        self.0.get(offset)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stored {
    /// In memory only. It was on a page before if it is being moved off a sparse one.
    No {
        is_moved: bool,
    },
    Writing(Place),
    At(Place),
}

#[derive(Debug)]
pub(crate) struct Block {
    /// One past its last offset. Its first is its key in the log.
    pub end: u64,
    /// The messages that something still holds.
    pub live: Tally,
    pub stored: Stored,
    /// Live messages that have not been evicted: all of them, until the block is stored.
    pub resident: Option<Box<Slots>>,
    /// A checkpoint needs this block.
    pub has_durable: bool,
    /// When its first message arrived.
    pub timestamp: u64,
    /// The next delivery time or expiry of any of its messages, and the earliest expiry of all.
    pub due: u64,
    pub first_expiry: u64,
}

impl Block {
    pub fn new(first: u64, timestamp: u64) -> Block {
        let stored = Stored::No { is_moved: false };
        Block {
            end: first,
            live: Tally::default(),
            stored,
            resident: None,
            has_durable: false,
            timestamp,
            due: NEVER,
            first_expiry: NEVER,
        }
    }

    pub fn place(&self) -> Option<Place> {
        match self.stored {
            Stored::No { .. } => None,
            Stored::Writing(place) | Stored::At(place) => Some(place),
        }
    }

    pub fn footprint(&self) -> Footprint {
        self.resident.as_ref().map_or_else(Footprint::default, |slots| slots.footprint)
    }

    /// About what its live messages take in a page.
    pub fn stored_size(&self) -> u64 {
        self.live.bytes + self.live.count * ENTRY_OVERHEAD
    }

    /// Forgets live messages. Returns their tally, and the part of them that was in memory.
    ///
    /// An evicted message counts as `size` where that is known, and else as the average of the block.
    pub fn release(&mut self, range: Range<u64>, size: Option<u64>) -> (Tally, Footprint) {
        let count = range.end - range.start;
        let freed = self.resident.as_mut().map_or_else(Footprint::default, |slots| slots.remove(range));
        let evicted = self.live - freed.messages - self.footprint().messages;
        let mut released = Tally { count: count - freed.messages.count, bytes: evicted.bytes };
        if released.count < evicted.count {
            released.bytes = (released.count * size.unwrap_or(evicted.bytes / evicted.count)).min(evicted.bytes);
        }
        released += freed.messages;
        assert!(released.count <= self.live.count, "released a message twice");
        self.live -= released;
        (released, freed)
    }

    pub fn absorb(&mut self, later: Block) {
        self.end = later.end;
        self.live += later.live;
        self.first_expiry = self.first_expiry.min(later.first_expiry);
        self.has_durable |= later.has_durable;
        self.resident.get_or_insert_default().append(*later.resident.unwrap_or_default());
    }
}
