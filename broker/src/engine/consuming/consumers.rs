//! What consumers hold, and how they settle it.

use std::ops::Range;

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;
use spillway_message::Selector;
use spillway_paging::OffsetSet;
use spillway_settings::AddressSettings;

use super::slow_consumers::Pace;
use super::turn::Scan;
use crate::engine::Engine;
use crate::engine::connections::sessions::{Session, SessionId};
use crate::engine::producing::transactions::{Settlement, Transaction};
use crate::state::{AddressId, Record, Removal, Return};
use crate::{Allowance, Code, Event, Outcome, QueueId, Refusal, Settle, Subscribe, SubscriptionId};

/// The memory that one unacknowledged message takes.
const UNACKED_ENTRY: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerId {
    pub session: SessionId,
    pub subscription: SubscriptionId,
}

/// What settling a delivery needs to know, since its message may have left memory by then.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    pub size: u64,
    pub is_durable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Take,
    /// On a non-destructive queue: it sees each message once, and settling removes nothing.
    Look,
    /// It sees the messages below this offset, and settles nothing.
    Browse {
        end: u64,
    },
}

#[derive(Debug)]
pub struct Consumer {
    pub queue: QueueId,
    pub address: AddressId,
    pub mode: Mode,
    pub selector: Option<Selector>,
    pub scan: Option<Box<Scan>>,
    pub pace: Pace,
    priority: i32,
    prefetch: u64,
    window: u64,
    is_cumulative: bool,
    /// How many deliveries it has had, and may have.
    pub delivered: u64,
    limit: u64,
    /// The token of a drain that has not been answered.
    drain: Option<u64>,
    /// Messages that it must not get again.
    pub shunned: OffsetSet,
    /// By offset, in the order of delivery.
    pub unacked: LinkedHashMap<u64, Held, FixedState>,
    unacked_bytes: u64,
    unacked_memory: Allowance,
    /// As of the last count, it may not have more unacknowledged messages.
    is_crowded_out: bool,
    _selector_memory: Allowance,
    /// Its subscription has been confirmed, which must come before its first message.
    pub is_active: bool,
    /// It belongs to a bridge.
    pub is_forwarder: bool,
    pub is_in_rotation: bool,
    pub is_starved: bool,
}

impl Consumer {
    pub fn new(
        queue: QueueId,
        address: AddressId,
        mode: Mode,
        selector: Option<Selector>,
        subscribe: &Subscribe,
        unacked_memory: Allowance,
        selector_memory: Allowance,
    ) -> Consumer {
        Consumer {
            queue,
            address,
            mode,
            scan: (selector.is_some() || mode != Mode::Take).then(Box::default),
            selector,
            pace: Pace::default(),
            // A browser sees what consumers have no room for, and its reads never hold them up.
            priority: if subscribe.is_browser { i32::MIN } else { subscribe.priority },
            prefetch: subscribe.prefetch.max(1),
            window: subscribe.window,
            is_cumulative: subscribe.is_cumulative,
            delivered: 0,
            limit: subscribe.limit,
            drain: None,
            shunned: OffsetSet::default(),
            unacked: LinkedHashMap::with_hasher(FixedState::default()),
            unacked_bytes: 0,
            unacked_memory,
            is_crowded_out: false,
            _selector_memory: selector_memory,
            is_active: false,
            is_forwarder: false,
            is_in_rotation: false,
            is_starved: false,
        }
    }

    #[inline]
    pub fn is_browser(&self) -> bool {
        matches!(self.mode, Mode::Browse { .. })
    }

    pub fn end_browsing(&mut self) {
        self.prefetch = 0;
    }

    pub fn shun(&mut self, offsets: Range<u64>) {
        self.shunned.insert_range(offsets);
        self.scan.get_or_insert_default();
    }

    /// It has had all that there is for it. Returns the token of the drain that this ends.
    #[inline]
    pub fn end_drain(&mut self) -> Option<u64> {
        self.drain.take().inspect(|_| self.limit = self.delivered)
    }

    /// How many more messages it may take.
    #[inline]
    pub fn room(&self) -> u64 {
        let is_within_window = self.unacked_bytes < self.window || self.unacked.is_empty();
        let room =
            self.prefetch.saturating_sub(self.unacked.len() as u64).min(self.limit.saturating_sub(self.delivered));
        if is_within_window && !self.is_crowded_out { room } else { 0 }
    }

    /// Once for a run of deliveries or settlements, since the pool is shared.
    #[inline]
    pub fn count_unacked(&mut self) {
        self.unacked_memory.set(self.unacked.len() as u64 * UNACKED_ENTRY);
        self.is_crowded_out = self.unacked_memory.room() == 0;
    }

    #[inline]
    pub fn hold(&mut self, offset: u64, held: Held) {
        self.unacked.insert(offset, held);
        self.unacked_bytes += held.size;
    }
}

impl Session {
    /// The consumer that may settle this message. `None` says that it was only browsed.
    #[inline]
    fn holder_of(&self, settle: &Settle, offset: u64) -> Result<Option<SubscriptionId>, Refusal> {
        let candidates = match &settle.subscription {
            Some(named) => std::slice::from_ref(named),
            None => self.consumers_by_queue.get(&settle.queue).map_or(&[][..], |all| all),
        };
        let mut is_browsed = false;
        for id in candidates {
            let Some(consumer) = self.consumers.get(id).filter(|one| one.queue == settle.queue) else { continue };
            if consumer.unacked.contains_key(&offset) {
                return Ok(Some(*id));
            }
            is_browsed |= consumer.is_browser();
        }
        let unknown =
            || format!("this connection holds no unacknowledged message with the id {}-{offset}", settle.queue);
        if is_browsed { Ok(None) } else { Err(Code::NotFound.because(unknown())) }
    }
}

impl Engine {
    /// Puts a consumer that may have room back in its queue's rotation.
    #[inline]
    pub(super) fn offer_turn(&mut self, id: ConsumerId, consumer: &mut Consumer) {
        if consumer.is_in_rotation || consumer.is_starved || !consumer.is_active {
            return;
        }
        if let Some(queue) = self.state.queues.get_mut(&consumer.queue).filter(|queue| !queue.is_deleted) {
            consumer.is_in_rotation = true;
            queue.is_draining |= consumer.drain.is_some();
            queue.rotation.push(id, consumer.priority);
            queue.make_runnable(consumer.queue, &mut self.state.agenda);
        } else {
            // A queue does not know of the browsers outside its rotation.
            self.cancel_later(id, Code::NotFound.because("the queue was deleted"));
        }
    }

    pub(crate) fn resume_starved(&mut self, session: &mut Session) {
        for subscription in session.starved.drain(..) {
            if let Some(consumer) = session.consumers.get_mut(&subscription) {
                consumer.is_starved = false;
                self.offer_turn(ConsumerId { session: session.id, subscription }, consumer);
            }
        }
    }

    /// What is applied is durable, so the queue will not deliver anything below the floor again.
    pub(crate) fn locate(&mut self, session: &mut Session, subscription: SubscriptionId) {
        let Some(consumer) = session.consumers.get_mut(&subscription) else { return };
        let Some(queue) = self.state.queues.get(&consumer.queue) else { return };
        consumer.is_forwarder = true;
        // A rewind may be on its way, so the first answer comes when the consumer starts.
        if !consumer.is_active {
            return;
        }
        let address = &self.state.addresses[&queue.definition.address];
        let unapplied = address.next_offset - address.pending.count;
        let floor = queue.backlog.first().unwrap_or(unapplied);
        session.outbox.push(Event::Located { origin: queue.definition.incarnation, floor });
    }

    pub(crate) fn flow(&mut self, session: &mut Session, subscription: SubscriptionId, limit: u64, drain: Option<u64>) {
        let Some(consumer) = session.consumers.get_mut(&subscription) else { return };
        let Some(queue) = self.state.queues.get_mut(&consumer.queue).filter(|queue| !queue.is_deleted) else {
            return self.cancel(session, subscription, Code::NotFound.because("the queue was deleted"));
        };
        (consumer.limit, consumer.drain) = (limit, drain);
        queue.make_runnable(consumer.queue, &mut self.state.agenda);
        queue.is_draining |= drain.is_some();
        self.offer_turn(ConsumerId { session: session.id, subscription }, consumer);
    }

    #[inline]
    pub(crate) fn settle(&mut self, session: &mut Session, settle: &Settle) -> Result<(), Refusal> {
        if let Some(transaction) = settle.transaction.and_then(|id| session.transactions.get(&id)) {
            transaction.check_size(&self.config)?;
        }
        let mut offsets = settle.offsets.clone();
        while !offsets.is_empty() {
            match session.holder_of(settle, offsets.start)? {
                Some(holder) => self.settle_held(session, holder, settle, &mut offsets),
                None => offsets.start += 1,
            }
        }
        Ok(())
    }

    /// Takes from the front of `offsets` for as long as this consumer holds them.
    #[inline]
    fn settle_held(
        &mut self,
        session: &mut Session,
        subscription: SubscriptionId,
        settle: &Settle,
        offsets: &mut Range<u64>,
    ) {
        let Settle { queue, outcome, transaction, is_final, .. } = *settle;
        let consumer = session.consumers.get_mut(&subscription).expect("a holder exists");
        while offsets.start < offsets.end {
            let entry = match consumer.is_cumulative {
                true if consumer.unacked.contains_key(&offsets.start) => consumer.unacked.pop_front(),
                true => None,
                false => consumer.unacked.remove_entry(&offsets.start),
            };
            let Some((offset, held)) = entry else { break };
            offsets.start += u64::from(offset == offsets.start);
            consumer.unacked_bytes -= held.size;
            consumer.pace.settled += 1;
            match transaction {
                _ if consumer.mode == Mode::Look => {}
                None => self.conclude(queue, offset, held, outcome),
                Some(id) => {
                    let settlement = Settlement { queue, subscription, offset, held, outcome, is_final };
                    let transaction =
                        session.transactions.entry(id).or_insert_with(|| Transaction::opened_at(self.now.epoch_ms));
                    self.transactions.add_settlement(transaction, settlement);
                }
            }
        }
        consumer.count_unacked();
        self.offer_turn(ConsumerId { session: session.id, subscription }, consumer);
        if !self.state.addresses.get(&consumer.address).is_none_or(|address| address.waiters.is_empty()) {
            self.commit.hurry();
        }
    }

    /// Proposes what a consumer's verdict on a message means.
    #[inline]
    pub(crate) fn conclude(&mut self, queue: QueueId, offset: u64, held: Held, outcome: Outcome) {
        match outcome {
            Outcome::Consumed => {
                let record =
                    Record::Remove { queue, offsets: offset..offset + 1, size: held.size, why: Removal::Acknowledged };
                self.commit.propose(record, held.is_durable);
            }
            Outcome::Released => self.give_back(queue, offset, held, Return::Unseen),
            Outcome::Failed => self.give_back(queue, offset, held, self.after_failure(queue, offset, true)),
            Outcome::Rejected => self.give_back(queue, offset, held, Return::Doomed),
        }
    }

    pub(super) fn after_failure(&self, queue: QueueId, offset: u64, is_delayed: bool) -> Return {
        let Some(queue) = self.state.queues.get(&queue) else { return Return::Seen };
        let settings = &self.state.addresses[&queue.definition.address].settings;
        let attempts = queue.backlog.attempts.of(offset) + 1;
        if settings.max_delivery_attempts.is_some_and(|limit| attempts >= limit) {
            return Return::Doomed;
        }
        let delay = if is_delayed { redelivery_delay(settings, attempts) } else { 0 };
        // Rounded up by a little, so that many delays share a timer.
        let not_before = if delay == 0 {
            0
        } else {
            self.now.epoch_ms.saturating_add(delay).next_multiple_of(1 << (delay / 64 + 1).ilog2())
        };
        Return::Failed { not_before }
    }

    pub(crate) fn give_back(&mut self, id: QueueId, offset: u64, held: Held, why: Return) {
        if let Some(queue) = self.state.queues.get_mut(&id) {
            queue.pending_returns += 1;
            self.commit.hurry();
            // A restart returns it unseen anyway.
            let is_durable = held.is_durable && why != Return::Unseen;
            self.commit.propose(Record::Return { queue: id, offsets: offset..offset + 1, why }, is_durable);
        }
    }
}

fn redelivery_delay(settings: &AddressSettings, attempts: u64) -> u64 {
    const CENTURY: u64 = 100 * 365 * 24 * 3600 * 1000;
    let delay = settings.redelivery_delay as f64 * settings.redelivery_delay_multiplier.powf((attempts - 1) as f64);
    (delay as u64)
        .min(settings.max_redelivery_delay.unwrap_or(settings.redelivery_delay.saturating_mul(10)))
        .min(CENTURY)
}
