//! How often each message of a queue has failed, in a few bits a message.

use serde::{Deserialize, Serialize};
use spillway_paging::OffsetSet;

/// Set `n` holds the messages whose count has bit `n`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Attempts(Vec<OffsetSet>);

impl Attempts {
    #[inline]
    pub fn of(&self, offset: u64) -> u64 {
        self.0.iter().enumerate().map(|(bit, set)| u64::from(set.contains(offset)) << bit).sum()
    }

    pub fn add(&mut self, offset: u64) {
        match self.0.iter_mut().position(|set| !set.remove(offset)) {
            Some(bit) => self.0[bit].insert(offset),
            None => self.0.push((offset..offset + 1).into()),
        }
    }

    pub fn are_valid(&self) -> bool {
        self.0.len() < u64::BITS as usize
    }

    #[inline]
    pub fn sets_mut(&mut self) -> impl Iterator<Item = &mut OffsetSet> {
        self.0.iter_mut()
    }
}
