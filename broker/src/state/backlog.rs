//! A queue's messages, as sets of offsets. Nothing here costs more than a few bits a message.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use spillway_paging::OffsetSet;

use super::Return;

/// The messages of one priority.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lane {
    pub priority: u8,
    /// Every unacknowledged message.
    held: OffsetSet,
    /// Those that a consumer may take now.
    #[serde(skip)]
    pub ready: OffsetSet,
}

/// A held message is ready, waiting, doomed, or else with a consumer.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backlog {
    /// Highest priority first.
    pub lanes: Vec<Lane>,
    /// Not to be delivered yet.
    pub waiting: OffsetSet,
    /// When the waiting messages are due. May still name some that have been removed.
    delayed: BTreeMap<u64, OffsetSet>,
    /// To be dead-lettered.
    pub doomed: OffsetSet,
    /// Set `n` holds the messages whose number of failed attempts has bit `n`.
    attempts: Vec<OffsetSet>,
    /// Came back from a consumer without using up an attempt.
    seen: OffsetSet,
}

impl Backlog {
    pub fn held(&self) -> impl Iterator<Item = &OffsetSet> {
        self.lanes.iter().map(|lane| &lane.held)
    }

    pub fn len(&self) -> u64 {
        self.held().map(OffsetSet::len).sum()
    }

    #[inline]
    pub fn ready_len(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.ready.len()).sum()
    }

    #[inline]
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        self.held().map(|held| held.count_in(range.clone())).sum()
    }

    #[inline]
    pub fn add(&mut self, offset: u64, priority: u8) {
        let index = self.lanes.partition_point(|lane| lane.priority > priority);
        if self.lanes.get(index).is_none_or(|lane| lane.priority != priority) {
            self.lanes.insert(index, Lane { priority, held: OffsetSet::default(), ready: OffsetSet::default() });
        }
        self.lanes[index].held.insert(offset);
        self.lanes[index].ready.insert(offset);
    }

    #[inline]
    pub fn remove_range(&mut self, range: Range<u64>) {
        self.for_each_set(|set| _ = set.remove_range(range.clone()));
    }

    pub fn remove_all(&mut self, offsets: &OffsetSet) {
        self.for_each_set(|set| set.remove_all(offsets));
    }

    #[inline]
    fn for_each_set(&mut self, change: impl FnMut(&mut OffsetSet)) {
        let lanes = self.lanes.iter_mut().flat_map(|lane| [&mut lane.held, &mut lane.ready]);
        let marks = [&mut self.waiting, &mut self.doomed, &mut self.seen].into_iter().chain(&mut self.attempts);
        lanes.chain(marks).filter(|set| !set.is_empty()).for_each(change);
    }

    /// The held messages among `offsets`.
    pub fn among(&self, offsets: &OffsetSet) -> OffsetSet {
        let mut absent = offsets.clone();
        self.held().for_each(|held| absent.remove_all(held));
        let mut present = offsets.clone();
        present.remove_all(&absent);
        present
    }

    /// Takes every message that no consumer holds out of reach of consumers, and returns them.
    pub fn claim_undelivered(&mut self) -> OffsetSet {
        let mut claimed = self.waiting.clone();
        claimed.insert_all(&self.doomed);
        self.lanes.iter_mut().for_each(|lane| claimed.insert_all(&std::mem::take(&mut lane.ready)));
        claimed
    }

    #[inline]
    pub fn attempts(&self, offset: u64) -> u64 {
        self.attempts.iter().enumerate().map(|(bit, set)| u64::from(set.contains(offset)) << bit).sum()
    }

    /// 1 for a message that has not been delivered before.
    #[inline]
    pub fn delivery_count(&self, offset: u64) -> u64 {
        1 + self.attempts(offset) + u64::from(self.seen.contains(offset))
    }

    fn add_attempt(&mut self, offset: u64) {
        match self.attempts.iter_mut().position(|set| !set.remove(offset)) {
            Some(bit) => self.attempts[bit].insert(offset),
            None => self.attempts.push((offset..offset + 1).into()),
        }
    }

    /// Takes back a delivered message. Returns false if it is no longer held.
    pub fn take_back(&mut self, offset: u64, why: Return, now: u64) -> bool {
        let Some(lane) = self.lanes.iter_mut().find(|lane| lane.held.contains(offset)) else { return false };
        // It is ready or waiting only in replay, which knows nothing of deliveries.
        lane.ready.remove(offset);
        self.waiting.remove(offset);
        match why {
            Return::Doomed => self.doomed.insert(offset),
            Return::Failed { not_before } if not_before > now => {
                self.waiting.insert(offset);
                self.delayed.entry(not_before).or_default().insert(offset);
            }
            Return::Seen | Return::Failed { .. } => lane.ready.insert(offset),
        }
        match why {
            Return::Seen => self.seen.insert(offset),
            Return::Failed { .. } => self.add_attempt(offset),
            Return::Doomed => {}
        }
        true
    }

    /// The first message that is not waiting for its time.
    pub fn oldest(&self) -> Option<u64> {
        let first_due = |held: &OffsetSet| {
            let mut due = held.clone();
            due.remove_all(&self.waiting);
            due.first()
        };
        self.held()
            .filter_map(|held| held.first().filter(|&first| !self.waiting.contains(first)).or_else(|| first_due(held)))
            .min()
    }

    pub fn next_due(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|(due, _)| *due)
    }

    /// Makes the delayed messages that are due ready, but for those that are `leaving`.
    pub fn wake(&mut self, now: u64, leaving: &OffsetSet) {
        while let Some(due) = self.delayed.first_entry().filter(|entry| *entry.key() <= now) {
            for offset in due.remove().iter().filter(|&offset| !leaving.contains(offset) && self.waiting.remove(offset))
            {
                self.lanes
                    .iter_mut()
                    .filter(|lane| lane.held.contains(offset))
                    .for_each(|lane| lane.ready.insert(offset));
            }
        }
    }

    /// After a restart no consumer holds anything.
    pub fn restore(&mut self, now: u64) {
        for lane in &mut self.lanes {
            lane.ready = lane.held.clone();
            lane.ready.remove_all(&self.waiting);
            lane.ready.remove_all(&self.doomed);
        }
        self.wake(now, &OffsetSet::default());
    }
}
