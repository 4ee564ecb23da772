//! Tables keyed by what messages carry. They hold 128-bit digests, so an entry's size does not follow its key.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

/// About what an entry of either table takes.
pub const ENTRY_BYTES: u64 = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(u64, u64);

impl Digest {
    /// Digests are stored, so this function is a part of the format.
    pub fn of(key: &str) -> Digest {
        let digest = xxhash_rust::xxh3::xxh3_128(key.as_bytes());
        Digest((digest >> 64) as u64, digest as u64)
    }

    pub fn short(self) -> u64 {
        self.1
    }
}

/// The duplicate ids that an address has seen last.
#[derive(Debug, Default)]
pub struct DuplicateIds {
    /// Those that have been applied, oldest first, each with whether its message was durable.
    applied: VecDeque<(Digest, bool)>,
    /// Those, and the ones that are proposed.
    known: HashSet<Digest>,
}

impl DuplicateIds {
    #[inline]
    pub fn contains(&self, id: Digest) -> bool {
        self.known.contains(&id)
    }

    pub fn propose(&mut self, id: Digest) {
        self.known.insert(id);
    }

    pub fn apply(&mut self, id: Digest, is_durable: bool, capacity: u64) {
        self.known.insert(id);
        self.applied.push_back((id, is_durable));
        while self.applied.len() as u64 > capacity {
            self.applied.pop_front().map(|(oldest, _)| self.known.remove(&oldest));
        }
    }

    /// An id must not outlive a message that a restart forgets, or the resend would be lost too.
    pub fn durable(&self) -> Vec<Digest> {
        self.applied.iter().filter(|(_, is_durable)| *is_durable).map(|(id, _)| *id).collect()
    }

    pub fn len(&self) -> u64 {
        self.applied.len() as u64
    }
}

/// The newest message of each key in a last-value queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<u64, Digest>", into = "BTreeMap<u64, Digest>")]
pub struct LastValues {
    by_key: HashMap<Digest, u64>,
    by_offset: BTreeMap<u64, Digest>,
}

impl LastValues {
    pub const MAX_KEYS: u64 = 1_000_000;

    #[inline]
    pub fn len(&self) -> u64 {
        self.by_offset.len() as u64
    }

    pub fn contains(&self, key: Digest) -> bool {
        self.by_key.contains_key(&key)
    }

    /// Returns the message that loses. The higher offset wins whichever comes first, so replay agrees with live traffic.
    pub fn enter(&mut self, key: Digest, offset: u64) -> Option<u64> {
        let current = self.by_key.entry(key).or_insert(offset);
        let loser = (*current != offset).then(|| offset.min(*current));
        *current = offset.max(*current);
        self.by_offset.insert(*current, key);
        loser.inspect(|loser| _ = self.by_offset.remove(loser))
    }

    #[inline]
    pub fn remove_range(&mut self, offsets: Range<u64>) {
        if self.len() > 0 {
            self.by_offset.extract_if(offsets, |_, _| true).for_each(|(_, key)| _ = self.by_key.remove(&key));
        }
    }
}

impl From<BTreeMap<u64, Digest>> for LastValues {
    fn from(by_offset: BTreeMap<u64, Digest>) -> LastValues {
        LastValues { by_key: by_offset.iter().map(|(&offset, &key)| (key, offset)).collect(), by_offset }
    }
}

impl From<LastValues> for BTreeMap<u64, Digest> {
    fn from(table: LastValues) -> BTreeMap<u64, Digest> {
        table.by_offset
    }
}
