//! What an address remembers of idempotent producers and of bridges, so that it stores no message twice.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spillway_paging::OffsetSet;

use crate::{Code, Refusal, Sequenced};

/// How far back a resend is recognised.
const RESEND_WINDOW: usize = 4096;
/// About what an entry takes without its checksums.
const ENTRY_BYTES: u64 = 250;

/// Consecutive sends of one producer, with the checksums of the last ones.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sequences {
    pub epoch: u64,
    pub next: u64,
    checksums: VecDeque<u32>,
}

impl Sequences {
    pub fn of(send: &Sequenced) -> Sequences {
        Sequences { epoch: send.epoch, next: send.sequence + 1, checksums: VecDeque::from([send.checksum]) }
    }

    #[inline]
    pub fn push(&mut self, send: &Sequenced) {
        self.extend(send.epoch, send.sequence + 1, [send.checksum].into_iter());
    }

    pub fn append(&mut self, later: &Sequences) {
        self.extend(later.epoch, later.next, later.checksums.iter().copied());
    }

    #[inline]
    fn extend(&mut self, epoch: u64, next: u64, checksums: impl ExactSizeIterator<Item = u32>) {
        let is_continued = self.epoch == epoch && self.next + checksums.len() as u64 == next;
        let kept = if is_continued { RESEND_WINDOW.saturating_sub(checksums.len()) } else { 0 };
        if self.checksums.len() > kept {
            self.checksums.drain(..self.checksums.len() - kept);
        }
        self.checksums.extend(checksums);
        (self.epoch, self.next) = (epoch, next);
    }

    fn checksum_of(&self, send: &Sequenced) -> Option<u32> {
        let back = self.next.checked_sub(send.sequence).filter(|_| self.epoch == send.epoch)?;
        self.checksums.get(self.checksums.len().checked_sub(back.try_into().ok()?)?).copied()
    }
}

/// Whether a send is a resend. `history` is what its producer has sent, the newest part first.
#[inline]
pub fn is_resend(send: &Sequenced, history: [Option<&Sequences>; 3]) -> Result<bool, Refusal> {
    let Sequenced { producer, epoch, sequence, .. } = send;
    let expected = match history.into_iter().flatten().next() {
        Some(last) if last.epoch > *epoch => {
            return Err(
                Code::Fenced.because(format!("the producer {producer:?} is at epoch {}, not {epoch}", last.epoch))
            );
        }
        Some(last) if last.epoch == *epoch => last.next,
        _ => 0,
    };
    if *sequence == expected {
        return Ok(false);
    }
    let problem = match history.into_iter().flatten().find_map(|part| part.checksum_of(send)) {
        Some(checksum) if checksum == send.checksum => return Ok(true),
        Some(_) => "was used for another body",
        None if *sequence > expected => "leaves a gap",
        None => "is too old to be recognised as a resend",
    };
    Err(out_of_sequence(send, problem, expected))
}

pub fn out_of_sequence(send: &Sequenced, problem: &str, expected: u64) -> Refusal {
    let message =
        format!("the sequence {} of the producer {:?} {problem}; the next is {expected}", send.sequence, send.producer);
    Refusal { expected_sequence: Some(expected), ..Code::OutOfSequence.because(message) }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producer {
    pub applied: Option<Sequences>,
    pub used_at: u64,
    #[serde(skip)]
    pub proposed: Option<Sequences>,
}

/// The messages that have come over a bridge from one incarnation of one queue, by their offsets there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forwarder {
    received: OffsetSet,
    /// Its queue holds nothing below this any more, so these need not be remembered one by one.
    floor: u64,
    used_at: u64,
    #[serde(skip)]
    pub proposed: OffsetSet,
}

impl Forwarder {
    #[inline]
    pub fn has_sent(&self, offset: u64) -> Result<bool, Refusal> {
        // Its queue was done with these for good, so this may be a new message under an old number.
        if offset < self.floor {
            return Err(Code::Conflict.because(
                "the bridge's queue has gone back to an earlier state. Stop its broker, and run `spillway data restore`",
            ));
        }
        Ok(self.received.contains(offset) || self.proposed.contains(offset))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    pub by_id: BTreeMap<Arc<str>, Producer>,
    pub forwarders: BTreeMap<u64, Forwarder>,
}

impl Producers {
    pub fn len(&self) -> usize {
        self.by_id.len() + self.forwarders.len()
    }

    pub fn bytes(&self) -> u64 {
        let checksums =
            self.by_id.values().flat_map(|producer| &producer.applied).map(|sent| sent.checksums.capacity());
        self.len() as u64 * ENTRY_BYTES + 4 * checksums.sum::<usize>() as u64
    }

    pub fn apply_sequences(&mut self, id: Arc<str>, sent: &Sequences, at: u64) {
        let producer = self.by_id.entry(id).or_default();
        producer.applied.get_or_insert_default().append(sent);
        producer.proposed.take_if(|proposed| (proposed.epoch, proposed.next) == (sent.epoch, sent.next));
        producer.used_at = at;
    }

    pub fn apply_forwarded(&mut self, origin: u64, offsets: &OffsetSet, floor: u64, at: u64) {
        let forwarder = self.forwarders.entry(origin).or_default();
        forwarder.received.insert_all(offsets);
        forwarder.proposed.remove_all(offsets);
        (forwarder.floor, forwarder.used_at) = (forwarder.floor.max(floor), at);
        forwarder.received.remove_range(0..forwarder.floor);
    }

    pub fn forget_idle(&mut self, before: u64) {
        self.by_id.retain(|_, producer| producer.used_at >= before || producer.proposed.is_some());
        self.forwarders.retain(|_, forwarder| forwarder.used_at >= before || !forwarder.proposed.is_empty());
    }

    /// For those that come from outside.
    pub fn are_valid(&self) -> bool {
        self.by_id.values().all(|known| known.applied.as_ref().is_some_and(|sent| (1..=1 << 63).contains(&sent.next)))
    }

    /// Without what is only proposed.
    pub fn image(&self) -> Producers {
        let mut image = self.clone();
        image.by_id.retain(|_, producer| producer.applied.is_some());
        image
    }
}
