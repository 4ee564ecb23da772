//! Tells resends from new sends by their stamps, and uses up the numbers of those that are taken.
//!
//! A producer's numbers go into the batch that holds its messages, as one record at the end of it.

use std::collections::btree_map::Entry;
use std::sync::Arc;

use crate::engine::Engine;
use crate::state::{AddressId, Producer, Record, Sequences, is_resend, out_of_sequence};
use crate::{Code, Refusal, Sequenced, Stamp};

/// The numbers that an open transaction would use up, of one producer on one address.
#[derive(Debug)]
pub struct Draft {
    first: Sequenced,
    sent: Sequences,
}

pub type Drafts = foldhash::HashMap<(AddressId, Arc<str>), Draft>;

impl Engine {
    /// `drafts` are those of the send's transaction.
    #[inline]
    pub(super) fn is_resend(
        &self,
        address: AddressId,
        stamp: &Stamp,
        drafts: Option<&Drafts>,
    ) -> Result<bool, Refusal> {
        // Most sends simply follow the one before, which spares them the look-up.
        if let (Stamp::Sequenced(send), None) = (stamp, drafts)
            && let Some(Record::Sequences { address: last, producer, sent, .. }) = self.commit.trailer.last()
            && (*last, producer, sent.epoch, sent.next) == (address, &send.producer, send.epoch, send.sequence)
        {
            return Ok(false);
        }
        let producers = &self.state.addresses[&address].producers;
        let (is_known, is_resend) = match stamp {
            Stamp::Sequenced(send) => {
                let known = producers.by_id.get(&send.producer);
                let draft = drafts.and_then(|drafts| drafts.get(&(address, send.producer.clone())));
                let (proposed, applied) =
                    known.map_or((None, None), |known| (known.proposed.as_ref(), known.applied.as_ref()));
                (known.is_some(), is_resend(send, [draft.map(|draft| &draft.sent), proposed, applied])?)
            }
            Stamp::Forwarded(send) => {
                let known = producers.forwarders.get(&send.origin);
                (known.is_some(), known.map_or(Ok(false), |forwarder| forwarder.has_sent(send.offset))?)
            }
        };
        let limit = self.config.max_producers;
        if !is_known && self.producer_count >= limit {
            return Err(Code::LimitExceeded.because(format!("the broker remembers its limits.producers = {limit}")));
        }
        Ok(is_resend)
    }

    /// The send is taken, and its records have just been proposed.
    #[inline]
    pub(super) fn use_stamp(&mut self, id: AddressId, stamp: &Stamp) {
        let (producers, at) = (&mut self.state.address_mut(id).producers, self.now.epoch_ms);
        let known = producers.len();
        match stamp {
            Stamp::Sequenced(send) => {
                match producers.by_id.get_mut(&send.producer).and_then(|known| known.proposed.as_mut()) {
                    Some(proposed) => proposed.push(send),
                    None => {
                        producers.by_id.entry(send.producer.clone()).or_default().proposed = Some(Sequences::of(send))
                    }
                }
                match self.commit.trailer.last_mut() {
                    Some(Record::Sequences { address, producer, sent, .. })
                        if (*address, &*producer) == (id, &send.producer) =>
                    {
                        sent.push(send);
                    }
                    _ => self.commit.trailer.push(Record::Sequences {
                        address: id,
                        producer: send.producer.clone(),
                        sent: Sequences::of(send),
                        at,
                    }),
                }
            }
            Stamp::Forwarded(send) => {
                producers.forwarders.entry(send.origin).or_default().proposed.insert(send.offset);
                match self.commit.trailer.last_mut() {
                    Some(Record::Forwarded { address, origin, offsets, floor, .. })
                        if (*address, *origin) == (id, send.origin) =>
                    {
                        offsets.insert(send.offset);
                        *floor = send.floor.max(*floor);
                    }
                    _ => {
                        let offsets = (send.offset..send.offset + 1).into();
                        self.commit.trailer.push(Record::Forwarded {
                            address: id,
                            origin: send.origin,
                            offsets,
                            floor: send.floor,
                            at,
                        });
                    }
                }
            }
        }
        self.producer_count += (producers.len() - known) as u64;
    }

    /// A new producer takes its place at once, so that it counts against the limit and its address is not unused.
    pub(super) fn add_to_drafts(&mut self, drafts: &mut Drafts, address: AddressId, send: &Sequenced) {
        if let Some(draft) = drafts.get_mut(&(address, send.producer.clone())) {
            return draft.sent.push(send);
        }
        drafts.insert((address, send.producer.clone()), Draft { first: send.clone(), sent: Sequences::of(send) });
        if let Entry::Vacant(place) = self.state.address_mut(address).producers.by_id.entry(send.producer.clone()) {
            place.insert(Producer { used_at: self.now.epoch_ms, ..Producer::default() });
            self.producer_count += 1;
        }
    }

    pub(super) fn drop_drafts(&mut self, drafts: Drafts) {
        for (address, producer) in drafts.into_keys() {
            if let Some(address) = self.state.addresses.get_mut(&address)
                && let Entry::Occupied(place) = address.producers.by_id.entry(producer)
                && let Producer { applied: None, proposed: None, .. } = place.get()
            {
                place.remove();
                self.producer_count -= 1;
            }
        }
    }

    /// Another connection may have used a transaction's numbers since it sent them.
    pub(super) fn check_drafts(&self, drafts: &Drafts) -> Result<(), Refusal> {
        for ((address, producer), Draft { first, .. }) in drafts {
            let Some(address) = self.state.addresses.get(address) else { continue };
            let Some(known) = address.producers.by_id.get(producer) else { continue };
            let history = [None, known.proposed.as_ref(), known.applied.as_ref()];
            if is_resend(first, history)? {
                let next = history.into_iter().flatten().next().map_or(0, |last| last.next);
                return Err(out_of_sequence(first, "has been used since this transaction sent it", next));
            }
        }
        Ok(())
    }

    pub(super) fn use_drafts(&mut self, drafts: Drafts) {
        for ((id, producer), Draft { sent, .. }) in drafts {
            let Some(address) = self.state.addresses.get_mut(&id) else { continue };
            self.producer_count += u64::from(!address.producers.by_id.contains_key(&producer));
            address.producers.by_id.entry(producer.clone()).or_default().proposed.get_or_insert_default().append(&sent);
            self.commit.trailer.push(Record::Sequences { address: id, producer, sent, at: self.now.epoch_ms });
        }
    }

    pub(crate) fn count_producers(&mut self) {
        self.producer_count = self.state.addresses.values().map(|address| address.producers.len() as u64).sum();
    }

    /// Those that waited for the broker were not idle, so they get time to resend, unless the table is full.
    pub(crate) fn resume_producers(&mut self) {
        self.count_producers();
        if self.producer_count < self.config.max_producers {
            self.producers_swept_at = self.now.epoch_ms;
        }
    }

    /// When idle producers are looked for next, in epoch milliseconds.
    pub(crate) fn producers_due(&self) -> Option<u64> {
        (self.producer_count > 0).then(|| self.producers_swept_at + (self.config.producer_expiry / 8).min(3_600_000))
    }

    pub(crate) fn forget_idle_producers(&mut self) {
        if self.producers_due().is_some_and(|due| due <= self.now.epoch_ms) && !self.is_stopping {
            self.producers_swept_at = self.now.epoch_ms;
            let before = self.now.epoch_ms.saturating_sub(self.config.producer_expiry);
            self.commit.propose(Record::ForgetProducers { before }, true);
            self.after_commit(Engine::count_producers);
        }
    }
}
