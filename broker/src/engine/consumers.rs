//! Consumers: attaching, settling what they were given, and leaving.

use foldhash::fast::FixedState;
use hashlink::LinkedHashMap;
use spillway_settings::{AddressSettings, RoutingType};

use super::Engine;
use super::routing::{Create, Via};
use super::sessions::{Session, SessionId};
use crate::state::{AddressId, Lifetime, QueueDefinition, Record, Removal, Return};
use crate::{Code, Outcome, QueueId, Refusal, Subscribe, SubscriptionId, TransactionId};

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

#[derive(Debug)]
pub struct Consumer {
    pub queue: QueueId,
    pub address: AddressId,
    prefetch: u64,
    window: u64,
    is_cumulative: bool,
    /// By offset, in the order of delivery.
    pub unacked: LinkedHashMap<u64, Held, FixedState>,
    pub unacked_bytes: u64,
    /// Its subscription has been confirmed, which must come before its first message.
    is_active: bool,
    pub is_in_rotation: bool,
    pub is_starved: bool,
}

impl Consumer {
    /// How many more messages it may hold.
    #[inline]
    pub fn room(&self) -> u64 {
        let is_within_window = self.unacked_bytes < self.window || self.unacked.is_empty();
        if is_within_window { self.prefetch.saturating_sub(self.unacked.len() as u64) } else { 0 }
    }

    #[inline]
    pub fn hold(&mut self, offset: u64, held: Held) {
        self.unacked.insert(offset, held);
        self.unacked_bytes += held.size;
    }
}

impl Engine {
    pub(super) fn subscribe(&mut self, session: &mut Session, subscribe: &Subscribe) -> Result<(), Refusal> {
        let route = self.resolve(&subscribe.from, Create::IfAllowed)?;
        let queue = match (route.via, &subscribe.durable_queue) {
            (Via::Queue(queue), _) => queue,
            (Via::Kind(RoutingType::Multicast) | Via::BothKinds, Some(name)) => {
                self.durable_subscription(route.address, name)?
            }
            (Via::Kind(RoutingType::Multicast), None) => {
                let name = format!("subscription-{}-{}", session.id, subscribe.id);
                let (address, routing) = (route.address, RoutingType::Multicast);
                self.create_queue(QueueDefinition { name, address, routing, lifetime: Lifetime::Subscription })?
            }
            (Via::Kind(RoutingType::Anycast) | Via::BothKinds, _) => {
                let anycast = &self.state.addresses[&route.address].anycast;
                self.state
                    .queue_names
                    .get(&subscribe.from.address)
                    .copied()
                    .filter(|id| anycast.contains(id))
                    .unwrap_or(anycast[0])
            }
        };
        let id = ConsumerId { session: session.id, subscription: subscribe.id };
        self.state.queue_mut(queue).consumers.push(id);
        session.consumers_by_queue.entry(queue).or_default().push(id.subscription);
        let consumer = Consumer {
            queue,
            address: route.address,
            prefetch: subscribe.prefetch.max(1),
            window: subscribe.window,
            is_cumulative: subscribe.is_cumulative,
            unacked: LinkedHashMap::with_hasher(FixedState::default()),
            unacked_bytes: 0,
            is_active: false,
            is_in_rotation: false,
            is_starved: false,
        };
        session.consumers.insert(id.subscription, consumer);
        self.after_commit(move |engine| {
            engine.with_session(id.session, |engine, session| {
                if let Some(consumer) = session.consumers.get_mut(&id.subscription) {
                    consumer.is_active = true;
                    engine.offer_turn(id, consumer);
                }
            });
        });
        Ok(())
    }

    /// Finds or makes the queue. As JMS has it, subscribing under the same name to another topic starts afresh.
    fn durable_subscription(&mut self, address: AddressId, name: &str) -> Result<QueueId, Refusal> {
        let wanted = QueueDefinition {
            name: name.to_owned(),
            address,
            routing: RoutingType::Multicast,
            lifetime: Lifetime::Declared,
        };
        if let Ok(id) = self.state.queue_named(name) {
            let existing = &self.state.queues[&id].definition;
            if (existing.address, existing.routing) == (wanted.address, wanted.routing) {
                return Ok(id);
            }
            self.delete_subscription(name)?;
        }
        self.create_queue(wanted)
    }

    pub(super) fn delete_subscription(&mut self, name: &str) -> Result<(), Refusal> {
        let id = self.state.queue_named(name).map_err(|_| Refusal::not_found("durable subscription", name))?;
        let queue = &self.state.queues[&id];
        if queue.definition.routing != RoutingType::Multicast {
            return Err(Code::Conflict.because(format!("{name:?} is a queue, not a durable subscription")));
        }
        if !queue.consumers.is_empty() {
            return Err(Code::Conflict.because(format!("the durable subscription {name:?} is in use")));
        }
        self.delete_queue(id);
        Ok(())
    }

    /// Puts a consumer that may have room back in its queue's rotation.
    #[inline]
    pub(super) fn offer_turn(&mut self, id: ConsumerId, consumer: &mut Consumer) {
        if consumer.is_in_rotation || consumer.is_starved || !consumer.is_active {
            return;
        }
        if let Some(queue) = self.state.queues.get_mut(&consumer.queue).filter(|queue| !queue.is_deleted) {
            consumer.is_in_rotation = true;
            queue.rotation.push_back(id);
            queue.make_runnable(consumer.queue, &mut self.state.agenda);
        }
    }

    pub(super) fn resume_starved(&mut self, session: &mut Session) {
        for subscription in session.starved.drain(..) {
            if let Some(consumer) = session.consumers.get_mut(&subscription) {
                consumer.is_starved = false;
                self.offer_turn(ConsumerId { session: session.id, subscription }, consumer);
            }
        }
    }

    pub(super) fn unsubscribe_all(&mut self, session: &mut Session, is_lost: bool) {
        session
            .consumers
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.unsubscribe(session, id, is_lost));
    }

    pub(super) fn unsubscribe(&mut self, session: &mut Session, subscription: SubscriptionId, is_lost: bool) {
        let Some(consumer) = session.consumers.remove(&subscription) else { return };
        if let Some(on_queue) = session.consumers_by_queue.get_mut(&consumer.queue) {
            on_queue.retain(|other| *other != subscription);
            if on_queue.is_empty() {
                session.consumers_by_queue.remove(&consumer.queue);
            }
        }
        let Some(queue) = self.state.queues.get_mut(&consumer.queue).filter(|queue| !queue.is_deleted) else { return };
        let id = ConsumerId { session: session.id, subscription };
        queue.consumers.retain(|other| *other != id);
        queue.rotation.retain(|other| *other != id);

        let is_auto_deleted = self.state.addresses[&consumer.address].settings.auto_delete_queues;
        match queue.definition.lifetime {
            Lifetime::Subscription if queue.consumers.is_empty() => return self.delete_queue(consumer.queue),
            Lifetime::AutoCreated if is_auto_deleted => {
                self.after_commit(move |engine| engine.delete_if_unused(consumer.queue))
            }
            _ => {}
        }
        // Only the oldest can have been the one that broke the consumer. The rest were merely prefetched.
        for (index, (offset, held)) in consumer.unacked.into_iter().enumerate() {
            let why =
                if is_lost && index == 0 { self.after_failure(consumer.queue, offset, false) } else { Return::Seen };
            self.give_back(consumer.queue, offset, held, why);
        }
    }

    fn delete_if_unused(&mut self, id: QueueId) {
        let Some(queue) = self.state.queues.get(&id).filter(|queue| !queue.is_deleted) else { return };
        let address = &self.state.addresses[&queue.definition.address];
        if queue.consumers.is_empty() && queue.backlog.len() == 0 && address.pending.count == 0 {
            self.delete_queue(id);
        }
    }

    #[inline]
    pub(super) fn settle(
        &mut self,
        session: &mut Session,
        queue: QueueId,
        offset: u64,
        subscription: Option<SubscriptionId>,
        outcome: Outcome,
        transaction: Option<TransactionId>,
    ) -> Result<(), Refusal> {
        let holds = |id: &SubscriptionId| session.consumers[id].unacked.contains_key(&offset);
        let on_queue = session.consumers_by_queue.get(&queue).into_iter().flatten().copied();
        let subscription =
            on_queue.filter(|id| subscription.is_none_or(|wanted| wanted == *id)).find(holds).ok_or_else(|| {
                Code::NotFound
                    .because(format!("this connection holds no unacknowledged message with the id {queue}-{offset}"))
            })?;
        let consumer = session.consumers.get_mut(&subscription).expect("the consumer just found");
        loop {
            let (settled, held) = match consumer.is_cumulative {
                true => consumer.unacked.pop_front(),
                false => consumer.unacked.remove_entry(&offset),
            }
            .expect("the delivery just found");
            consumer.unacked_bytes -= held.size;
            match transaction {
                None => self.conclude(queue, settled, held, outcome),
                Some(id) => {
                    let settlement =
                        super::transactions::Settlement { queue, subscription, offset: settled, held, outcome };
                    self.transactions.add_settlement(session.transactions.entry(id).or_default(), settlement);
                }
            }
            if settled == offset {
                break;
            }
        }
        self.offer_turn(ConsumerId { session: session.id, subscription }, consumer);
        if !self.state.addresses.get(&consumer.address).is_none_or(|address| address.waiters.is_empty()) {
            self.commit.hurry();
        }
        transaction.map_or(Ok(()), |id| session.transactions[&id].check_size())
    }

    /// Proposes what a consumer's verdict on a message means.
    #[inline]
    pub(super) fn conclude(&mut self, queue: QueueId, offset: u64, held: Held, outcome: Outcome) {
        match outcome {
            Outcome::Consumed => {
                let record =
                    Record::Remove { queue, offsets: offset..offset + 1, size: held.size, why: Removal::Acknowledged };
                self.commit.propose(record, held.is_durable);
            }
            Outcome::Failed => self.give_back(queue, offset, held, self.after_failure(queue, offset, true)),
            Outcome::Rejected => self.give_back(queue, offset, held, Return::Doomed),
        }
    }

    fn after_failure(&self, queue: QueueId, offset: u64, is_delayed: bool) -> Return {
        let Some(queue) = self.state.queues.get(&queue) else { return Return::Seen };
        let settings = &self.state.addresses[&queue.definition.address].settings;
        let attempts = queue.backlog.attempts(offset) + 1;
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

    pub(super) fn give_back(&mut self, id: QueueId, offset: u64, held: Held, why: Return) {
        if let Some(queue) = self.state.queues.get_mut(&id) {
            queue.pending_returns += 1;
            self.commit.hurry();
            self.commit.propose(Record::Return { queue: id, offsets: offset..offset + 1, why }, held.is_durable);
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
