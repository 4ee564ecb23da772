//! Applies what concerns retained messages, and keeps them out of their address's size.

use std::ops::Range;

use spillway_paging::{OffsetSet, Store, Tally};

use super::removal::without;
use super::{AddressId, Intake, State};
use crate::QueueId;

/// Live messages that queues hold only as history: they are retained, or being replayed.
/// They count against no limit, so a reader of history cannot make an address block or drop.
#[derive(Debug, Default)]
pub struct Kept {
    pub offsets: OffsetSet,
    /// An estimate, where messages were not in memory.
    pub bytes: u64,
}

impl Kept {
    /// The part of `live` that is not kept.
    #[inline]
    pub fn others_of(&self, live: Tally) -> Tally {
        if self.offsets.is_empty() {
            return live;
        }
        let count = live.count.saturating_sub(self.offsets.len());
        Tally { count, bytes: if count == 0 { 0 } else { live.bytes.saturating_sub(self.bytes).max(count) } }
    }
}

impl State {
    /// These messages are held only as history.
    pub(super) fn keep(&mut self, store: &Store, id: AddressId, offsets: Range<u64>, size: Option<u64>) {
        let kept = &mut self.address_mut(id).kept;
        for run in without(offsets, &kept.offsets, 0) {
            kept.bytes += size.map_or_else(|| store.measure(id, run.clone()), |size| size * (run.end - run.start));
            kept.offsets.insert_range(run);
        }
        let live = store.usage(id).live;
        if live.count == kept.offsets.len() {
            kept.bytes = live.bytes;
        }
    }

    /// Takes out the messages that a queue of the address has yet to finish with for the first time.
    pub(super) fn remove_awaited(&self, id: AddressId, offsets: &mut OffsetSet) {
        for queue in self.addresses[&id].holders.iter().map(|queue| &self.queues[queue]) {
            for held in queue.backlog.held() {
                match queue.awaits_from() {
                    0 => offsets.remove_all(held),
                    u64::MAX => {}
                    from => {
                        let mut awaited = held.clone();
                        awaited.remove_range(0..from);
                        offsets.remove_all(&awaited);
                    }
                }
            }
        }
    }

    /// After a restart.
    pub fn find_kept(&mut self, store: &Store, id: AddressId) {
        let holders = self.addresses[&id].holders.iter().map(|queue| &self.queues[queue]);
        let with_history = holders.filter(|queue| queue.awaits_from() > 0);
        let mut kept = OffsetSet::union(with_history.flat_map(|queue| queue.backlog.held()));
        self.remove_awaited(id, &mut kept);
        self.address_mut(id).kept = Kept::default();
        kept.runs().for_each(|run| self.keep(store, id, run, None));
    }

    pub(super) fn trim(&mut self, store: &mut Store, id: QueueId, below: u64) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.backlog.floor = below;
        let mut old = OffsetSet::union(queue.backlog.held());
        old.remove_range(below..u64::MAX);
        self.remove_set(store, id, &old, None);
    }

    pub(super) fn recall(&mut self, id: QueueId, from: u64, incarnation: u64) {
        let Some(address) = self.queues.get(&id).map(|queue| &self.addresses[&queue.definition.address]) else {
            return;
        };
        // Not `address.retention`, which changes as soon as that is proposed.
        let is_retention = |holder: &&QueueId| self.queues[holder].definition.intake == Intake::Retention;
        let Some(retention) = address.holders.iter().find(is_retention) else { return };
        let [Some(queue), Some(retention)] = self.queues.get_disjoint_mut([&id, retention]) else { return };
        queue.last_recalled = queue.backlog.recall(&retention.backlog, from, queue.definition.intake == Intake::Replay);
        queue.counts.added += queue.last_recalled;
        queue.definition.incarnation = incarnation;
        queue.schedule(id, &mut self.agenda);
    }
}
