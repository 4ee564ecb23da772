//! A queue's messages, as sets of offsets. Apart from last values, nothing here costs more than a few bits a message.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use spillway_message::Header;
use spillway_paging::OffsetSet;

use super::Return;
use super::attempts::Attempts;
use super::releases::Releases;
use super::tables::{Digest, LastValues};

/// The messages of one priority.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lane {
    pub priority: u8,
    /// Every unacknowledged message.
    held: OffsetSet,
    /// Those that a consumer may take now.
    #[serde(skip)]
    pub ready: OffsetSet,
    /// Those that have become ready out of order since dispatch last looked, and so may lie behind a scan.
    #[serde(skip)]
    pub returned: OffsetSet,
}

impl Lane {
    fn make_ready(&mut self, offset: u64) {
        self.ready.insert(offset);
        self.returned.insert(offset);
    }
}

/// A held message is ready, with a consumer, or in exactly one of the sets from `scheduled` to `unwanted`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Backlog {
    /// Highest priority first.
    pub lanes: Vec<Lane>,
    /// Sent for later. The store's timers find them when they are due.
    pub scheduled: OffsetSet,
    /// In their redelivery delay.
    pub waiting: OffsetSet,
    /// To be dead-lettered.
    pub doomed: OffsetSet,
    /// To be moved or dropped. After a restart the store's timers find them again.
    #[serde(skip)]
    pub expired: OffsetSet,
    /// Superseded, and with no consumer: to be dropped.
    #[serde(skip)]
    pub obsolete: OffsetSet,
    /// Recalled, and found not to pass the queue's filter: to be dropped.
    #[serde(skip)]
    pub unwanted: OffsetSet,

    /// When the waiting messages are due. May still name some that have been removed.
    delayed: BTreeMap<u64, OffsetSet>,
    pub attempts: Attempts,
    /// Came back from a consumer without using up an attempt.
    seen: OffsetSet,
    pub last_values: LastValues,
    /// A newer message has the same last-value key.
    superseded: OffsetSet,
    /// Why messages are doomed, where that is known.
    reasons: BTreeMap<u64, String>,
    /// Messages below this may have come from retention, unfiltered.
    pub recalled_below: u64,
    /// Of retention: every message from this offset on is there.
    pub floor: u64,
    pub releases: Releases,
}

/// They pile up only while the dead-letter address is full.
const MAX_REASONS: usize = 10_000;

impl Backlog {
    pub fn held(&self) -> impl Iterator<Item = &OffsetSet> {
        self.lanes.iter().map(|lane| &lane.held)
    }

    pub fn first(&self) -> Option<u64> {
        self.held().filter_map(OffsetSet::first).min()
    }

    pub fn holds(&self, offset: u64) -> bool {
        self.held().any(|held| held.contains(offset))
    }

    pub fn len(&self) -> u64 {
        self.held().map(OffsetSet::len).sum()
    }

    #[inline]
    pub fn ready_len(&self) -> u64 {
        self.lanes.iter().map(|lane| lane.ready.len()).sum()
    }

    /// Those that are `leaving` are out of line too, but not with a consumer.
    pub fn delivering_len(&self, leaving: &OffsetSet) -> u64 {
        let mut claimed = leaving.clone();
        self.undelivered().for_each(|set| claimed.remove_all(set));
        self.len().saturating_sub(claimed.len() + self.undelivered().map(OffsetSet::len).sum::<u64>())
    }

    fn set_aside(&self) -> impl Iterator<Item = &OffsetSet> {
        [&self.scheduled, &self.waiting, &self.doomed, &self.expired, &self.obsolete, &self.unwanted].into_iter()
    }

    #[inline]
    pub fn has_departures(&self) -> bool {
        !(self.doomed.is_empty() && self.expired.is_empty() && self.obsolete.is_empty() && self.unwanted.is_empty())
    }

    #[inline]
    pub fn count_in(&self, range: Range<u64>) -> u64 {
        self.held().map(|held| held.count_in(range.clone())).sum()
    }

    #[inline]
    fn lane_for(&mut self, priority: u8) -> usize {
        let index = self.lanes.partition_point(|lane| lane.priority > priority);
        if self.lanes.get(index).is_none_or(|lane| lane.priority != priority) {
            self.lanes.reserve_exact(1);
            self.lanes.insert(index, Lane { priority, ..Lane::default() });
        }
        index
    }

    #[inline]
    pub fn add(&mut self, offset: u64, priority: u8, is_scheduled: bool) {
        let index = self.lane_for(priority);
        self.lanes[index].held.insert(offset);
        (if is_scheduled { &mut self.scheduled } else { &mut self.lanes[index].ready }).insert(offset);
    }

    /// Adds the retained messages from an offset on that it does not hold, and returns how many.
    pub fn recall(&mut self, retained: &Backlog, from: u64, ignores_priority: bool) -> u64 {
        let before = self.len();
        for source in &retained.lanes {
            let mut added = source.held.clone();
            added.remove_range(0..from);
            self.held().for_each(|held| added.remove_all(held));
            let Some(last) = added.len().checked_sub(1).and_then(|index| added.nth(index)) else { continue };
            self.recalled_below = self.recalled_below.max(last + 1);
            let mut ready = added.clone();
            ready.remove_all(&retained.scheduled);
            let index = self.lane_for(if ignores_priority { Header::DEFAULT_PRIORITY } else { source.priority });
            let lane = &mut self.lanes[index];
            lane.held.insert_all(&added);
            [&mut lane.ready, &mut lane.returned].into_iter().for_each(|set| set.insert_all(&ready));
            added.remove_all(&ready);
            self.scheduled.insert_all(&added);
        }
        self.len() - before
    }

    pub fn explain(&mut self, offset: u64, reason: String) {
        if self.reasons.len() < MAX_REASONS && self.holds(offset) {
            self.reasons.insert(offset, reason);
        }
    }

    pub fn reason_for(&self, offset: u64) -> Option<&str> {
        self.reasons.get(&offset).map(String::as_str)
    }

    #[inline]
    pub fn remove_range(&mut self, range: Range<u64>) {
        self.for_each_set(|set| _ = set.remove_range(range.clone()));
        if !self.reasons.is_empty() {
            self.reasons.extract_if(range.clone(), |_, _| true).for_each(drop);
        }
        self.last_values.remove_range(range);
    }

    pub fn remove_all(&mut self, offsets: &OffsetSet) {
        self.for_each_set(|set| set.remove_all(offsets));
        self.reasons.retain(|offset, _| !offsets.contains(*offset));
        if self.last_values.len() > 0 {
            offsets.runs().for_each(|run| self.last_values.remove_range(run));
        }
    }

    #[inline]
    fn for_each_set(&mut self, mut change: impl FnMut(&mut OffsetSet)) {
        let mut change = |set: &mut OffsetSet| {
            if !set.is_empty() {
                change(set);
            }
        };
        self.lanes
            .iter_mut()
            .for_each(|lane| [&mut lane.held, &mut lane.ready, &mut lane.returned].into_iter().for_each(&mut change));
        [&mut self.scheduled, &mut self.waiting, &mut self.doomed, &mut self.expired, &mut self.obsolete]
            .into_iter()
            .for_each(&mut change);
        [&mut self.seen, &mut self.superseded, &mut self.unwanted]
            .into_iter()
            .chain(self.attempts.sets_mut())
            .chain(self.releases.sets_mut())
            .for_each(change);
    }

    /// The held messages among `offsets`.
    pub fn among(&self, offsets: &OffsetSet) -> OffsetSet {
        let mut absent = offsets.clone();
        self.held().for_each(|held| absent.remove_all(held));
        let mut present = offsets.clone();
        present.remove_all(&absent);
        present
    }

    /// The sets of the messages that no consumer holds.
    pub fn undelivered(&self) -> impl Iterator<Item = &OffsetSet> {
        self.lanes.iter().map(|lane| &lane.ready).chain(self.set_aside())
    }

    /// Takes undelivered messages out of reach of consumers. Those that are set aside stay so while they are `leaving`.
    pub fn claim(&mut self, offsets: &OffsetSet) {
        self.lanes.iter_mut().for_each(|lane| lane.ready.remove_all(offsets));
    }

    /// Takes the oldest ready messages out of reach of consumers, until only `kept` are left.
    pub fn claim_oldest(&mut self, kept: u64) -> OffsetSet {
        let mut claimed = OffsetSet::union(self.lanes.iter().map(|lane| &lane.ready));
        let first_kept = claimed.nth(claimed.len().saturating_sub(kept)).unwrap_or(u64::MAX);
        claimed.remove_range(first_kept..u64::MAX);
        self.lanes.iter_mut().for_each(|lane| _ = lane.ready.remove_range(0..first_kept));
        claimed
    }

    /// Takes a message that is ready, or will be, out of line. Returns false if it is neither.
    fn withdraw(&mut self, offset: u64) -> bool {
        self.lanes.iter_mut().any(|lane| lane.ready.remove(offset))
            || self.scheduled.remove(offset)
            || self.waiting.remove(offset)
    }

    pub fn expire(&mut self, offset: u64) {
        if self.withdraw(offset) {
            self.expired.insert(offset);
        }
    }

    pub fn filter_out(&mut self, offset: u64) {
        if self.withdraw(offset) {
            self.unwanted.insert(offset);
        }
    }

    /// Returns whether it was still scheduled.
    pub fn release_scheduled(&mut self, offset: u64, due: u64) -> bool {
        let is_released =
            self.scheduled.remove(offset) && self.lane_of(offset).map(|lane| lane.make_ready(offset)).is_some();
        if is_released {
            self.releases.add(offset, due);
        }
        is_released
    }

    pub fn enter_last_value(&mut self, key: Digest, offset: u64) {
        if let Some(loser) = self.last_values.enter(key, offset) {
            self.superseded.insert(loser);
            if self.withdraw(loser) {
                self.obsolete.insert(loser);
            }
        }
    }

    fn lane_of(&mut self, offset: u64) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.held.contains(offset))
    }

    /// 1 for a message that has not been delivered before.
    #[inline]
    pub fn delivery_count(&self, offset: u64) -> u64 {
        1 + self.attempts.of(offset) + u64::from(self.seen.contains(offset))
    }

    /// Takes back a delivered message. Returns false if it is no longer held.
    pub fn take_back(&mut self, offset: u64, why: Return, now: u64) -> bool {
        if !self.holds(offset) {
            return false;
        }
        // It is in line only in replay, which knows nothing of deliveries.
        self.withdraw(offset);
        self.obsolete.remove(offset);
        match why {
            Return::Doomed => self.doomed.insert(offset),
            _ if self.superseded.contains(offset) => self.obsolete.insert(offset),
            Return::Failed { not_before } if not_before > now => {
                self.waiting.insert(offset);
                self.delayed.entry(not_before).or_default().insert(offset);
            }
            _ => self.lane_of(offset).into_iter().for_each(|lane| lane.make_ready(offset)),
        }
        match why {
            Return::Seen => self.seen.insert(offset),
            Return::Failed { .. } => self.attempts.add(offset),
            Return::Doomed | Return::Unseen => {}
        }
        true
    }

    /// The messages of which one has waited longest: the first of each priority that was never scheduled, and the
    /// first of each release. One that waits for its time is none of them.
    pub fn eldest(&self) -> impl Iterator<Item = u64> {
        let delayed = [&self.waiting, &self.scheduled].into_iter();
        let unscheduled =
            self.held().filter_map(move |held| first_outside(held, delayed.clone().chain(self.releases.sets())));
        unscheduled.chain(self.releases.sets().filter_map(|set| first_outside(set, [&self.waiting].into_iter())))
    }

    pub fn next_due(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|(due, _)| *due)
    }

    /// Makes the messages whose redelivery delay is over ready, but for those that are `leaving`.
    /// Those stop waiting too, since a crash may yet undo their removal.
    pub fn wake(&mut self, now: u64, leaving: &OffsetSet) {
        while let Some(due) = self.delayed.first_entry().filter(|entry| *entry.key() <= now) {
            for offset in due.remove().iter() {
                if self.waiting.remove(offset) && !leaving.contains(offset) {
                    self.lane_of(offset).into_iter().for_each(|lane| lane.make_ready(offset));
                }
            }
        }
    }

    /// For one that comes from outside, ahead of its messages.
    pub fn check(&self) -> Result<(), &'static str> {
        let rules = [
            (self.lanes.is_empty(), "lanes must be empty: messages name their queues"),
            (self.attempts.are_valid(), "attempts has more sets than a count has bits"),
            (!self.delayed.contains_key(&0), "0 is no time until which messages can be delayed"),
            (self.releases.are_valid(), "the releases are too many, or not in the order of their times"),
        ];
        rules.into_iter().try_for_each(|(is_met, problem)| is_met.then_some(()).ok_or(problem))
    }

    /// Forgets what it knows of messages that it does not hold.
    pub fn forget_absent(&mut self) {
        let (held, mut start) = (OffsetSet::union(self.held()), 0);
        for run in held.runs().chain(std::iter::once(u64::MAX..u64::MAX)) {
            if start < run.start {
                self.remove_range(start..run.start);
            }
            start = run.end;
        }
        self.delayed = self.delayed.iter().map(|(&due, offsets)| (due, self.among(offsets))).collect();
    }

    /// After a restart no consumer holds anything.
    pub fn restore(&mut self, now: u64) {
        self.obsolete = self.superseded.clone();
        self.obsolete.remove_all(&self.doomed);
        for index in 0..self.lanes.len() {
            let mut ready = self.lanes[index].held.clone();
            self.set_aside().for_each(|set| ready.remove_all(set));
            self.lanes[index].ready = ready;
        }
        self.wake(now, &OffsetSet::default());
    }
}

fn first_outside<'a>(set: &OffsetSet, others: impl Iterator<Item = &'a OffsetSet> + Clone) -> Option<u64> {
    let first = set.first()?;
    if !others.clone().any(|other| other.contains(first)) {
        return Some(first);
    }
    let mut rest = set.clone();
    others.for_each(|other| rest.remove_all(other));
    rest.first()
}
