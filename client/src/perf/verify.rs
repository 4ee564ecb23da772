//! Finds lost, duplicated, reordered and corrupted messages.

use foldhash::HashMap;
use serde::Serialize;

use super::seen::Seen;
use super::stamp::{Reading, Stamp};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Faults {
    /// Never arrived intact.
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupted: u64,
}

/// A run and one of its lanes.
type Stream = (u32, u32);

#[derive(Default)]
pub struct Verifier {
    /// `None` in a drain, which checks the messages of every run.
    run: Option<u32>,
    by_audience: HashMap<(usize, Stream), Seen>,
    /// Competing consumers share a stream, so order holds only within a subscription.
    highest_by_subscription: HashMap<(usize, Stream), u64>,
    /// All but the losses, which show only at the end.
    pub faults: Faults,
    /// Messages of other runs and other programs.
    pub leftovers: u64,
}

impl Verifier {
    pub fn new(run: Option<u32>) -> Verifier {
        Verifier { run, ..Verifier::default() }
    }

    /// Returns the stamp of a message that is ours, intact and new.
    #[inline]
    pub fn check(&mut self, audience: usize, subscription: usize, reading: Option<Reading>) -> Option<Stamp> {
        let Some(Reading { stamp, intact }) = reading.filter(|read| self.run.is_none_or(|run| run == read.stamp.run))
        else {
            self.leftovers += 1;
            return None;
        };
        if !intact {
            self.faults.corrupted += 1;
            return None;
        }
        let stream = (stamp.run, stamp.lane);
        if !self.by_audience.entry((audience, stream)).or_default().insert(stamp.sequence) {
            self.faults.duplicated += 1;
            return None;
        }
        let highest = self.highest_by_subscription.entry((subscription, stream)).or_default();
        self.faults.reordered += u64::from(stamp.sequence < *highest);
        *highest = stamp.sequence.max(*highest);
        Some(stamp)
    }

    /// How many of the `sent` messages of one of this run's lanes an audience has not had.
    pub fn missing(&self, audience: usize, lane: u32, sent: u64) -> u64 {
        let seen = self.run.and_then(|run| self.by_audience.get(&(audience, (run, lane))));
        sent.saturating_sub(seen.map_or(0, Seen::count))
    }

    /// The losses that show without knowing what was sent.
    pub fn gaps(&self) -> u64 {
        self.by_audience.values().map(Seen::gaps).sum()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::super::stamp::{self, BYTES, TEXT_BYTES};
    use super::*;

    const RUN: u32 = 7;
    const LANES: u32 = 3;
    const SENT: u64 = 100;

    #[derive(Clone)]
    struct Delivery {
        stamp: Stamp,
        subscription: usize,
        header: Option<String>,
        body: Vec<u8>,
    }

    fn delivery(rng: &mut Rng, run: u32, lane: u32, sequence: u64) -> Delivery {
        let stamp = Stamp { run, lane, sequence, sent_at: rng.u64(..) };
        let payload: Vec<u8> = (0..rng.usize(1..2 * BYTES)).map(|_| rng.u8(..)).collect();
        let sealed = stamp.seal(&payload);
        let header = (payload.len() < BYTES).then(|| stamp::to_text(&sealed, &mut [0; TEXT_BYTES]).to_owned());
        let body = if header.is_some() { payload } else { [&sealed[..], &payload].concat() };
        Delivery { stamp, subscription: rng.usize(..3), header, body }
    }

    /// Runs a faultless queue with competing consumers through `damage`, for many seeds.
    fn for_each_seed(damage: impl Fn(&mut Rng, &mut Vec<Delivery>), holds: impl Fn(Faults, &Verifier) -> bool) {
        for seed in 0..200 {
            let rng = &mut Rng::with_seed(seed);
            let order = (0..SENT).flat_map(|sequence| (0..LANES).map(move |lane| (lane, sequence)));
            let mut deliveries: Vec<_> = order.map(|(lane, sequence)| delivery(rng, RUN, lane, sequence)).collect();
            // One consumer may run far ahead of another.
            deliveries.sort_by_key(|delivery| delivery.stamp.sequence + 20 * delivery.subscription as u64);
            damage(rng, &mut deliveries);

            let mut verifier = Verifier::new(Some(RUN));
            for Delivery { subscription, header, body, .. } in &deliveries {
                verifier.check(0, *subscription, Stamp::read(body, || header.as_deref()));
            }
            let lost = (0..LANES).map(|lane| verifier.missing(0, lane, SENT)).sum();
            let faults = Faults { lost, ..verifier.faults };
            assert!(holds(faults, &verifier), "seed {seed}: {faults:?}");
        }
    }

    #[test]
    fn competing_consumers_and_leftovers_are_not_faults() {
        for_each_seed(
            |rng, all| {
                all.insert(rng.usize(..all.len()), delivery(rng, RUN + 1, 0, 5));
                all.push(Delivery { header: None, body: b"hello".to_vec(), ..all[0].clone() });
            },
            |faults, verifier| faults == Faults::default() && verifier.leftovers == 2 && verifier.gaps() == 0,
        );
    }

    #[test]
    fn a_loss_is_caught() {
        for_each_seed(
            |rng, all| drop(all.remove(rng.usize(..all.len()))),
            |faults, _| faults == Faults { lost: 1, ..Faults::default() },
        );
    }

    #[test]
    fn a_loss_in_the_middle_shows_as_a_gap() {
        for_each_seed(
            |rng, all| {
                let sequence = rng.u64(1..SENT - 1);
                all.retain(|delivery| delivery.stamp.sequence != sequence);
            },
            |_, verifier| verifier.gaps() == u64::from(LANES),
        );
    }

    #[test]
    fn a_duplicate_is_caught_on_any_consumer_and_hides_no_loss() {
        for_each_seed(
            |rng, all| {
                all.remove(rng.usize(..all.len()));
                all.push(Delivery { subscription: rng.usize(..3), ..all[rng.usize(..all.len())].clone() });
            },
            |faults, _| faults == Faults { lost: 1, duplicated: 1, ..Faults::default() },
        );
    }

    #[test]
    fn a_late_message_is_caught() {
        for_each_seed(
            |rng, all| {
                let late = all.remove(rng.usize(..all.len() / 2));
                all.push(late);
            },
            |faults, _| faults == Faults { reordered: 1, ..Faults::default() },
        );
    }

    #[test]
    fn a_flipped_bit_is_caught() {
        for_each_seed(
            |rng, all| {
                let body = &mut all[rng.usize(..100)].body;
                let at = rng.usize(..body.len());
                body[at] ^= 1 << rng.u8(..8);
            },
            // Damage to the first bytes of a stamp makes the message look like someone else's.
            |faults, verifier| faults.lost == 1 && faults.corrupted + verifier.leftovers == 1,
        );
    }

    #[test]
    fn a_shortened_body_is_caught() {
        for_each_seed(
            |rng, all| _ = all[rng.usize(..100)].body.pop(),
            |faults, _| faults == Faults { lost: 1, corrupted: 1, ..Faults::default() },
        );
    }

    #[test]
    fn each_subscription_to_a_topic_must_get_every_message() {
        let mut verifier = Verifier::new(Some(RUN));
        for (subscription, sequence) in [(0, 0), (1, 0), (0, 1)] {
            let stamp = Stamp { run: RUN, lane: 0, sequence, sent_at: 0 };
            verifier.check(subscription, subscription, Some(Reading { stamp, intact: true }));
        }
        assert_eq!((verifier.missing(0, 0, 2), verifier.missing(1, 0, 2)), (0, 1));
        assert_eq!(verifier.faults, Faults::default());
    }
}
