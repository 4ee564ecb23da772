//! How a queue's messages are shared among its consumers: whose turn it is, and who owns which group.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::Backlog;
use crate::engine::ConsumerId;

/// The consumers that may have room, by falling priority, and within one priority the next in turn first.
#[derive(Debug, Default)]
pub struct Rotation(pub Vec<(i32, VecDeque<ConsumerId>)>);

impl Rotation {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|(_, tier)| tier.is_empty())
    }

    #[inline]
    pub fn push(&mut self, id: ConsumerId, priority: i32) {
        let index = self.0.partition_point(|(higher, _)| *higher > priority);
        if self.0.get(index).is_none_or(|(found, _)| *found != priority) {
            self.0.insert(index, (priority, VecDeque::new()));
        }
        self.0[index].1.push_back(id);
    }

    pub fn remove(&mut self, id: ConsumerId) {
        self.0.retain_mut(|(_, tier)| {
            tier.retain(|other| *other != id);
            !tier.is_empty()
        });
    }
}

/// Groups with nothing left in the queue are forgotten once there are this many.
const SWEEP_FROM: usize = 16 * 1024;
/// Beyond this many live groups, new ones share a few buckets: they keep their order, and lose some parallelism.
const MAX_GROUPS: usize = 256 * 1024;
const BUCKETS: u64 = 1024;

#[derive(Debug)]
struct Group {
    owner: ConsumerId,
    /// The highest offset at which it has been met.
    last: u64,
}

#[derive(Debug, Default)]
pub struct Groups {
    by_digest: HashMap<u64, Group>,
    buckets: HashMap<u64, Group>,
    survivors: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    New,
    Own,
    Taken,
}

impl Groups {
    pub fn len(&self) -> u64 {
        self.by_digest.len() as u64
    }

    /// A group belongs to the first consumer that takes one of its messages, for as long as that consumer stays.
    #[inline]
    pub fn claim(&mut self, digest: u64, offset: u64, consumer: ConsumerId, backlog: &Backlog) -> Claim {
        if self.by_digest.len() >= (2 * self.survivors).clamp(SWEEP_FROM, MAX_GROUPS)
            && self.survivors < MAX_GROUPS * 3 / 4
        {
            self.by_digest.retain(|_, group| backlog.holds(group.last));
            self.survivors = self.by_digest.len();
        }
        // While a bucket is in use, a group that is in it must not move out.
        let is_full = self.by_digest.len() >= MAX_GROUPS || !self.buckets.is_empty();
        let entry = match is_full && !self.by_digest.contains_key(&digest) {
            true => self.buckets.entry(digest % BUCKETS),
            false => self.by_digest.entry(digest),
        };
        let mut claim = Claim::Own;
        let group = entry.or_insert_with(|| {
            claim = Claim::New;
            Group { owner: consumer, last: offset }
        });
        group.last = group.last.max(offset);
        if group.owner == consumer { claim } else { Claim::Taken }
    }

    /// Returns whether the consumer owned any.
    pub fn release(&mut self, consumer: ConsumerId) -> bool {
        let before = self.by_digest.len() + self.buckets.len();
        [&mut self.by_digest, &mut self.buckets]
            .into_iter()
            .for_each(|groups| groups.retain(|_, group| group.owner != consumer));
        self.survivors = self.survivors.min(self.by_digest.len());
        self.by_digest.len() + self.buckets.len() < before
    }
}
