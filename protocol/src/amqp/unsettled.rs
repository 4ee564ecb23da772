//! The deliveries of a channel that the client has not settled, in runs, since they come and go so.

use std::collections::BTreeMap;
use std::ops::Range;

use spillway_broker::QueueId;

use super::LinkId;

/// Deliveries with consecutive ids, of messages with consecutive offsets.
#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// They do not wrap, unlike those on the wire.
    pub ids: Range<u64>,
    pub link: LinkId,
    pub queue: QueueId,
    pub first_offset: u64,
}

impl Run {
    #[inline]
    pub fn offsets(&self) -> Range<u64> {
        self.first_offset..self.first_offset + (self.ids.end - self.ids.start)
    }

    pub fn part(&self, ids: Range<u64>) -> Run {
        Run { first_offset: self.first_offset + (ids.start - self.ids.start), ids, ..*self }
    }
}

#[derive(Default)]
pub struct Unsettled {
    next_id: u64,
    /// By their ends, so that one that is settled from the front stays in place.
    runs: BTreeMap<u64, Run>,
    /// The run that may still grow.
    newest: Option<Run>,
}

impl Unsettled {
    /// The id of a delivery that is sent settled.
    #[inline]
    pub fn skip(&mut self) -> u32 {
        self.next_id += 1;
        (self.next_id - 1) as u32
    }

    #[inline]
    pub fn add(&mut self, link: LinkId, queue: QueueId, offset: u64) -> u32 {
        let id = self.next_id;
        match &mut self.newest {
            Some(run) if (run.ids.end, run.link, run.offsets().end) == (id, link, offset) => run.ids.end += 1,
            newest => {
                let full = newest.replace(Run { ids: id..id + 1, link, queue, first_offset: offset });
                full.into_iter().for_each(|run| self.insert(run));
            }
        }
        self.skip()
    }

    pub fn insert(&mut self, run: Run) {
        self.runs.insert(run.ids.end, run);
    }

    /// The latest ids that have these numbers on the wire.
    pub fn ids_of(&self, first: u32, last: u32) -> Range<u64> {
        let start = self.next_id as i64 - i64::from((self.next_id as u32).wrapping_sub(first));
        start.max(0) as u64..(start + 1 + i64::from(last.wrapping_sub(first))).max(0) as u64
    }

    /// Removes the first run among `ids`.
    #[inline]
    pub fn take(&mut self, ids: &Range<u64>) -> Option<Run> {
        self.newest.take().into_iter().for_each(|run| self.insert(run));
        let (&end, run) =
            self.runs.range_mut(ids.start + 1..).next().filter(|(_, run)| run.ids.start.max(ids.start) < ids.end)?;
        let taken = run.part(run.ids.start.max(ids.start)..end.min(ids.end));
        let before = run.part(run.ids.start..taken.ids.start);
        *run = run.part(taken.ids.end..end);
        if run.ids.is_empty() {
            self.runs.remove(&end);
        }
        if !before.ids.is_empty() {
            self.insert(before);
        }
        Some(taken)
    }

    pub fn remove_link(&mut self, link: LinkId) {
        self.newest.take_if(|run| run.link == link);
        self.runs.retain(|_, run| run.link != link);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_agree_with_a_plain_map_also_where_ids_wrap() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let start = [0, u64::from(u32::MAX) - 50][seed as usize % 2];
            let (mut unsettled, mut model) = (Unsettled { next_id: start, ..Unsettled::default() }, BTreeMap::new());
            let mut offset = 0;
            for _ in 0..300 {
                if random.u8(..4) > 0 {
                    let (id, link) = (unsettled.next_id, random.u64(..9) / 8);
                    offset += 1 + random.u64(..9) / 8;
                    assert_eq!(unsettled.add(link, 7, offset), id as u32);
                    model.insert(id, (link, offset));
                    continue;
                }
                let first = random.u64(start..=unsettled.next_id);
                let last = first + random.u64(..12);
                let ids = unsettled.ids_of(first as u32, last as u32);
                let runs = std::iter::from_fn(|| unsettled.take(&ids));
                let taken =
                    runs.flat_map(|run| run.ids.clone().zip(run.offsets().map(move |offset| (run.link, offset))));
                assert_eq!(Vec::from_iter(taken), Vec::from_iter(model.extract_if(first..=last, |_, _| true)));
            }
        }
    }
}
