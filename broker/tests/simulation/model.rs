//! What the broker must, may and must not hold, from what clients have been told.

use std::collections::{BTreeMap, BTreeSet};

use spillway_message::Header;

pub const LAST_VALUES: &str = "v";
/// A message's last-value key, its group and what selectors choose by is its number modulo this.
pub const KEYS: u64 = 3;

/// Each address, whether it is a topic, and its queues.
pub const ADDRESSES: [(&str, bool, &[&str]); 4] =
    [("a", false, &["a"]), ("b", false, &["b"]), ("t", true, &["t1", "t2"]), (LAST_VALUES, false, &[LAST_VALUES])];

/// A queue and a message's number. A dead letter still belongs to the queue that it came from.
pub type Copy = (String, u64);

/// What the broker expects of each idempotent producer, on each index into `ADDRESSES`.
pub type NextSequences = BTreeMap<(u64, usize), u64>;

#[derive(Clone, Debug)]
pub struct Sent {
    pub producer: u64,
    /// An index into `ADDRESSES`.
    pub address: usize,
    pub header: Header,
    pub len: usize,
    /// If its producer is idempotent.
    pub sequence: Option<u64>,
    /// Its place in what its producer has made visible. A transaction's sends take theirs at the commit.
    pub order: u64,
}

/// An operation, or a whole transaction: it happens entirely or not at all.
#[derive(Clone, Debug, Default)]
pub struct Effect {
    pub adds: Vec<Copy>,
    pub removes: Vec<Copy>,
}

#[derive(Default)]
pub struct Model {
    pub sent: Vec<Sent>,
    present: BTreeSet<Copy>,
    /// Asked for, and not yet confirmed or refused.
    in_doubt: BTreeMap<u64, Effect>,
    /// What effects add that a delivery has shown to happen, and that may still be on their way to their queues.
    arriving: BTreeMap<u64, Vec<Copy>>,
    /// A purge or a newer last value may or may not have taken these.
    purged: BTreeSet<Copy>,
    pub purges_under_way: BTreeMap<String, usize>,
    /// The message that each offset of each address was seen to hold.
    offsets: BTreeMap<(String, u64), u64>,
    last_effect: u64,
    last_order: u64,
}

pub fn body(number: u64, len: usize) -> Vec<u8> {
    let mut body = vec![(number % 251) as u8; len];
    body[..8].copy_from_slice(&number.to_le_bytes());
    body[len - 8..].copy_from_slice(&(!number).to_le_bytes());
    body
}

impl Model {
    pub fn begin(&mut self, effect: Effect) -> u64 {
        for copy in &effect.adds {
            self.last_order += 1;
            self.sent[copy.1 as usize].order = self.last_order;
            if self.purges_under_way.get(&copy.0).is_some_and(|&count| count > 0) {
                self.purged.insert(copy.clone());
            }
        }
        for new in effect.adds.iter().filter(|copy| copy.0 == LAST_VALUES) {
            // It replaces what is there. Among sends that are under way together, any may be the last.
            let has_its_key = |copy: &&Copy| copy.0 == LAST_VALUES && copy.1 % KEYS == new.1 % KEYS && *copy != new;
            let under_way = self.in_doubt.values().map(|effect| &effect.adds).chain(self.arriving.values()).flatten();
            let rivals: Vec<Copy> = under_way.chain(&effect.adds).filter(has_its_key).cloned().collect();
            self.purged.extend((!rivals.is_empty()).then(|| new.clone()));
            self.purged.extend(self.present.iter().filter(has_its_key).cloned().chain(rivals));
        }
        self.last_effect += 1;
        self.in_doubt.insert(self.last_effect, effect);
        self.last_effect
    }

    pub fn confirm(&mut self, effect: u64) {
        self.arriving.remove(&effect);
        if let Some(effect) = self.in_doubt.remove(&effect) {
            self.present.extend(effect.adds);
            effect.removes.iter().for_each(|copy| assert!(self.present.remove(copy), "{copy:?} was consumed twice"));
        }
    }

    pub fn refuse(&mut self, effect: u64) {
        self.in_doubt.remove(&effect);
    }

    /// A durable message with a duplicate id or a sequence that is known to be stored. Sending it again must change nothing.
    pub fn stored_with_id(&self, skip: usize) -> Option<u64> {
        let is_remembered = |number: &u64| {
            let Sent { header, sequence, .. } = self.sent[*number as usize];
            header.durable && (header.has_duplicate_id || sequence.is_some())
        };
        let has_arrived = |number: &u64| self.arriving.values().flatten().all(|copy| copy.1 != *number);
        self.present.iter().map(|copy| copy.1).filter(is_remembered).filter(has_arrived).nth(skip)
    }

    pub fn purge(&mut self, queue: &str) {
        *self.purges_under_way.entry(queue.to_owned()).or_default() += 1;
        let copies = self.present.iter().chain(self.in_doubt.values().flat_map(|effect| &effect.adds));
        self.purged.extend(copies.filter(|copy| copy.0 == queue).cloned());
    }

    /// A delivery is as good as a confirm: a consumer never sees what a crash could take back.
    pub fn on_delivery(&mut self, copy: &Copy, address: &str, offset: u64, received: &[u8]) {
        if let Some((&id, effect)) = self.in_doubt.iter().find(|(_, effect)| effect.adds.contains(copy)) {
            let adds = effect.adds.clone();
            self.confirm(id);
            self.arriving.insert(id, adds);
        }
        assert!(self.present.contains(copy), "{copy:?} was delivered, but was never sent or has been consumed");
        self.on_sight(copy.1, address, offset, received);
    }

    /// For a delivery from a queue or from a replay.
    pub fn on_sight(&mut self, number: u64, address: &str, offset: u64, received: &[u8]) {
        assert!(received == body(number, self.sent[number as usize].len), "{number} is corrupt");
        let earlier = self.offsets.insert((address.to_owned(), offset), number);
        assert!(earlier.is_none_or(|earlier| earlier == number), "offset {offset} of {address} was used twice");
    }

    /// A replay brings, in order and once, every lasting message that was ever seen at an offset from `first` on.
    pub fn check_replay(&self, address: &str, first: u64, replayed: &[(u64, u64)]) {
        let is_prompt = |(_, number): &&(u64, u64)| self.sent[*number as usize].header.deliver_at == 0;
        assert!(replayed.iter().filter(is_prompt).is_sorted(), "out of order: {replayed:?}");
        let numbers = BTreeSet::from_iter(replayed.iter().map(|(_, number)| number));
        assert_eq!(numbers.len(), replayed.len(), "a message is retained twice: {replayed:?}");
        for ((_, offset), number) in self.offsets.range((address.to_owned(), first)..(address.to_owned(), u64::MAX)) {
            let Header { durable, expires, .. } = self.sent[*number as usize].header;
            assert!(numbers.contains(number) || !durable || expires != 0, "{address} lost its offset {offset}");
        }
    }

    /// Compares with everything that the broker holds, and settles what was in doubt.
    pub fn audit(&mut self, found: &BTreeSet<Copy>, next_sequences: &NextSequences, has_restarted: bool) {
        let sent = std::mem::take(&mut self.sent);
        let has_used_its_number = |copy: &Copy| {
            let Sent { producer, address, sequence, .. } = sent[copy.1 as usize];
            sequence.map(|sequence| next_sequences.get(&(producer, address)).is_some_and(|&next| sequence < next))
        };
        assert!(self.present.iter().all(|copy| has_used_its_number(copy) != Some(false)), "a number was forgotten");
        let is_kept = |copy: &Copy| !has_restarted || sent[copy.1 as usize].header.durable;
        // The absence of a message that several tried to consume says nothing about any one of them.
        let mut wanted = BTreeSet::new();
        let removes = self.in_doubt.values().flat_map(|effect| &effect.removes);
        self.purged.extend(removes.filter(|copy| !self.present.contains(copy) || !wanted.insert(*copy)).cloned());
        for (id, effect) in self.in_doubt.clone() {
            let tells = |copy: &&Copy| is_kept(copy) && (found.contains(copy) || !self.purged.contains(copy));
            let added = effect.adds.iter().filter(tells).map(|copy| found.contains(copy));
            let added = added.chain(effect.adds.iter().filter_map(has_used_its_number));
            let verdicts: BTreeSet<bool> =
                added.chain(effect.removes.iter().filter(tells).map(|copy| !found.contains(copy))).collect();
            assert!(verdicts.len() <= 1, "only a part of {effect:?} happened");
            if verdicts.contains(&true) {
                self.present.extend(effect.adds);
                effect.removes.iter().for_each(|copy| _ = self.present.remove(copy));
            }
            self.refuse(id);
        }
        self.present.retain(|copy| is_kept(copy) && (found.contains(copy) || !self.purged.contains(copy)));
        let (lost, extra): (Vec<_>, Vec<_>) =
            (self.present.difference(found).collect(), found.difference(&self.present).collect());
        assert!(lost.is_empty() && extra.is_empty(), "lost {lost:?}; should not be there: {extra:?}");
        // A last value that was replaced while the audit held it goes once it is given back.
        let values = || found.iter().filter(|copy| copy.0 == LAST_VALUES);
        let has_rival = |copy: &&Copy| values().any(|other| other != *copy && other.1 % KEYS == copy.1 % KEYS);
        self.purged = values().filter(has_rival).cloned().collect();
        (self.sent, self.purges_under_way, self.arriving) = (sent, BTreeMap::new(), BTreeMap::new());
    }

    /// Each producer's messages of one priority leave a queue in the order in which they were sent.
    pub fn check_order(&self, delivered: &[u64]) {
        let mut last = BTreeMap::new();
        for sent in
            delivered.iter().map(|&number| &self.sent[number as usize]).filter(|sent| sent.header.deliver_at == 0)
        {
            let earlier = last.insert((sent.producer, sent.header.priority), sent.order);
            assert!(earlier < Some(sent.order), "out of order: {delivered:?}");
        }
    }
}
