//! When scheduled messages fell due, since only from then on do they count as waiting.

use serde::{Deserialize, Serialize};
use spillway_paging::OffsetSet;

const MAX_GROUPS: usize = 16;
const GROUP_MILLIS: u64 = 1000;

/// Groups of messages, each with the time of its first, earliest first. A time may be too early but never too late,
/// so no wait is hidden.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Releases(Vec<(u64, OffsetSet)>);

impl Releases {
    pub fn add(&mut self, offset: u64, due: u64) {
        self.0.retain(|(_, offsets)| !offsets.is_empty());
        let place = self.0.partition_point(|&(time, _)| time <= due);
        match self.0[..place].last_mut() {
            Some((time, offsets)) if due - *time < GROUP_MILLIS => offsets.insert(offset),
            _ => self.0.insert(place, (due, (offset..offset + 1).into())),
        }
        if self.0.len() > MAX_GROUPS
            && let Some(closest) = (1..self.0.len()).min_by_key(|&index| self.0[index].0 - self.0[index - 1].0)
        {
            let (_, offsets) = self.0.remove(closest);
            self.0[closest - 1].1.insert_all(&offsets);
        }
    }

    pub fn are_valid(&self) -> bool {
        self.0.len() <= MAX_GROUPS && self.0.is_sorted_by_key(|(time, _)| time)
    }

    pub fn due_of(&self, offset: u64) -> Option<u64> {
        self.0.iter().find_map(|(due, offsets)| offsets.contains(offset).then_some(*due))
    }

    pub fn sets(&self) -> impl Iterator<Item = &OffsetSet> + Clone {
        self.0.iter().map(|(_, offsets)| offsets)
    }

    #[inline]
    pub fn sets_mut(&mut self) -> impl Iterator<Item = &mut OffsetSet> {
        self.0.iter_mut().map(|(_, offsets)| offsets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_bounded_and_no_time_is_later_than_the_truth() {
        let mut releases = Releases::default();
        let dues = Vec::from_iter((0..1000).map(|offset| offset * 7919 % 1000 * 600));
        dues.iter().zip(0..).for_each(|(&due, offset)| releases.add(offset, due));
        assert_eq!(releases.0.len(), MAX_GROUPS);
        assert!(dues.iter().zip(0..).all(|(&due, offset)| releases.due_of(offset).unwrap() <= due));
    }
}
