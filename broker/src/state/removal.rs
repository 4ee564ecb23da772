//! Takes messages out of queues, and out of the store once no queue holds them.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};
use spillway_message::StageId;
use spillway_paging::{OffsetSet, Store};

use super::{AddressId, Intake, Removal, State};
use crate::QueueId;

impl State {
    #[inline]
    pub(super) fn remove(&mut self, store: &mut Store, id: QueueId, offsets: Range<u64>, size: u64, why: Removal) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let count = offsets.end - offsets.start;
        if queue.backlog.count_in(offsets.clone()) < count {
            return self.remove_set(store, id, &offsets.into(), Some(why));
        }
        queue.backlog.remove_range(offsets.clone());
        queue.leaving.remove_range(offsets.clone());
        *queue.counts.removed(why) += count;
        if why != Removal::Acknowledged {
            queue.review(id, &mut self.agenda);
        }
        let address = queue.definition.address;

        // Subscribers tend to acknowledge in the order in which they were served, so the newest is asked first.
        let (end, mut freed): (_, SmallVec<[Range<u64>; 2]>) = (offsets.end, smallvec![offsets]);
        let others = self.addresses[&address].holders.iter().rev().filter(|&&other| other != id);
        for other in others.map(|other| &self.queues[other]).filter(|other| other.awaits_from() < end) {
            for held in other.backlog.held() {
                freed = freed.into_iter().flat_map(|run| without(run, held, other.awaits_from())).collect();
            }
            if freed.is_empty() {
                return;
            }
        }
        freed.into_iter().for_each(|run| self.let_go(store, address, run, Some(size)));
    }

    /// Without a reason, the queue itself is going.
    pub(super) fn remove_set(&mut self, store: &mut Store, id: QueueId, offsets: &OffsetSet, why: Option<Removal>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let mut freed = queue.backlog.among(offsets);
        queue.backlog.remove_all(&freed);
        queue.leaving.remove_all(offsets);
        queue.review(id, &mut self.agenda);
        let address = self.addresses.get_mut(&queue.definition.address).expect("a queue has an address");
        // What only retention or a replay held has been counted when it first left.
        let is_copy = queue.definition.intake != Intake::Routed;
        *why.map_or(&mut address.counts.deleted, |why| queue.counts.removed(why)) +=
            if why.is_none() && is_copy { 0 } else { freed.len() };
        let address = queue.definition.address;
        self.remove_awaited(address, &mut freed);
        freed.runs().for_each(|run| self.let_go(store, address, run, None));
    }

    /// A queue has let go of these messages, and any other holds them only as history.
    #[inline]
    fn let_go(&mut self, store: &mut Store, id: AddressId, offsets: Range<u64>, size: Option<u64>) {
        if self.agenda.relieved.last() != Some(&id) {
            self.agenda.relieved.push(id);
        }
        let holders = &self.addresses[&id].holders;
        if holders.len() == 1 {
            return self.release(store, id, offsets, size);
        }
        let holders = holders.iter().map(|holder| &self.queues[holder]);
        let mut freed: SmallVec<[Range<u64>; 2]> = smallvec![offsets.clone()];
        for held in
            holders.filter(|holder| holder.awaits_from() > offsets.start).flat_map(|holder| holder.backlog.held())
        {
            freed = freed.into_iter().flat_map(|run| without(run, held, 0)).collect();
        }
        let mut start = offsets.start;
        for run in freed.into_iter().chain(std::iter::once(offsets.end..offsets.end)) {
            if start < run.start {
                self.keep(store, id, start..run.start, size);
            }
            start = run.end;
            if !run.is_empty() {
                self.release(store, id, run, size);
            }
        }
    }

    #[inline]
    fn release(&mut self, store: &mut Store, id: AddressId, offsets: Range<u64>, size: Option<u64>) {
        let address = self.address_mut(id);
        let before = (!address.kept.offsets.is_empty()).then(|| store.usage(id).live.bytes);
        store.release(id, offsets.clone(), size);
        if let Some(before) = before {
            let (kept, released) = (&mut address.kept, before - store.usage(id).live.bytes);
            let share = kept.offsets.remove_range(offsets.clone()) as f64 / (offsets.end - offsets.start) as f64;
            kept.bytes =
                if kept.offsets.is_empty() { 0 } else { kept.bytes.saturating_sub((released as f64 * share) as u64) };
        }
        address.transient.remove_range(offsets.clone());
        if !address.large.is_empty() {
            let stages: Vec<StageId> = address.large.extract_if(offsets, |_, _| true).map(|(_, stage)| stage).collect();
            stages.into_iter().for_each(|stage| self.unuse_stage(stage));
        }
    }
}

/// The parts of `run` that are not in `set`, of which only the offsets from `from` on count.
pub(super) fn without(run: Range<u64>, set: &OffsetSet, from: u64) -> SmallVec<[Range<u64>; 2]> {
    let counted = from.clamp(run.start, run.end)..run.end;
    match set.count_in(counted.clone()) {
        0 => smallvec![run],
        all if all == run.end - run.start => SmallVec::new(),
        _ => {
            let mut start = run.start;
            let taken = set.runs_in(counted).chain(std::iter::once(run.end..run.end));
            taken
                .map(|taken| std::mem::replace(&mut start, taken.end)..taken.start)
                .filter(|gap| !gap.is_empty())
                .collect()
        }
    }
}
