//! Attaches consumers to queues, making those of topic subscriptions, and lets them go.

use spillway_settings::{Permission, RoutingType};

use super::consumers::{Consumer, ConsumerId, Mode};
use crate::engine::Engine;
use crate::engine::connections::requests::Setback;
use crate::engine::connections::sessions::Session;
use crate::engine::producing::routing::{Route, Via};
use crate::state::{AddressId, Intake, Lifetime, Local, QueueDefinition, QueueOptions, Return};
use crate::{Allowance, Code, Event, Leaving, QueueId, Refusal, Subscribe, SubscriptionId, check_count};

/// Each that leaves is looked for among the others, so ending very many at once would hold up the broker.
const MAX_PER_SESSION_AND_QUEUE: usize = 5000;
/// About the most memory that a byte of a selector takes once it is compiled.
const COMPILED_BYTE: u64 = 32;

fn check_max_consumers(queue: &QueueDefinition, count: usize) -> Result<(), Refusal> {
    let Some(limit) = queue.options.max_consumers.filter(|&limit| count as u64 >= limit) else { return Ok(()) };
    Err(Code::LimitExceeded.because(format!("the queue {:?} has its max-consumers = {limit}", queue.name)))
}

impl Engine {
    fn reserve_for_selector(&self, subscribe: &Subscribe) -> Result<Allowance, Refusal> {
        let mut memory = Allowance::new(&self.sessions.selectors);
        let size = subscribe.selector.as_ref().map_or(0, |selector| selector.text().len() as u64 * COMPILED_BYTE);
        if size > memory.room() {
            return Err(Code::Busy.because("long selectors have used up their part of global-max-size"));
        }
        memory.set(size);
        Ok(memory)
    }

    pub(crate) fn subscribe(&mut self, session: &mut Session, subscribe: &Subscribe) -> Result<(), Setback> {
        check_count("subscriptions", session.consumers.len(), self.config.limits.subscriptions)?;
        let selector_memory = self.reserve_for_selector(subscribe)?;
        let permission = if subscribe.is_browser { Permission::Browse } else { Permission::Consume };
        let route = match &subscribe.from {
            Some(from) => self.resolve_for(session, from, permission)?,
            None => self.resume_subscription(session, subscribe, permission)?,
        };
        let address = &self.state.addresses[&route.address];
        if address.owner.is_some_and(|owner| owner != session.id) {
            return Err(Code::NotAllowed
                .because("only the connection that made a temporary destination may consume from it")
                .into());
        }
        let (end, mut selector) = (address.next_offset, subscribe.selector.clone());
        self.may_have_slow_consumers |= address.settings.slow_consumer_threshold.is_some();
        let named = subscribe.named.as_ref().and_then(|named| self.state.queue_names.get(&named.queue));
        let is_replay = subscribe.start.is_some() || named.is_some_and(|queue| address.replays.contains(queue));
        let wants_copy = route.via == Via::Kind(RoutingType::Multicast)
            || (route.via == Via::BothKinds && subscribe.named.is_some())
            || (is_replay && subscribe.from.is_some());
        let queue_id = match route.via {
            _ if wants_copy => {
                // It filters at routing, so that what it does not want is never stored for it.
                selector = None;
                self.subscription_queue(session, route.address, subscribe)?
            }
            Via::Queue(queue) => queue,
            Via::Kind(_) | Via::BothKinds => {
                let namesake = self.state.queue_names.get(&address.definition.name).copied();
                namesake.filter(|id| address.anycast.contains(id)).unwrap_or(address.anycast[0])
            }
        };

        self.permit_queue(session, permission, queue_id)?;
        if session.consumers_by_queue.get(&queue_id).is_some_and(|others| others.len() >= MAX_PER_SESSION_AND_QUEUE) {
            let limit = format!("a connection may have at most {MAX_PER_SESSION_AND_QUEUE} consumers on one queue");
            Err(Code::LimitExceeded.because(limit))?;
        }
        let (id, queue) =
            (ConsumerId { session: session.id, subscription: subscribe.id }, self.state.queue_mut(queue_id));
        let options = &queue.definition.options;
        let mode = match subscribe.is_browser {
            true => Mode::Browse { end },
            false if options.non_destructive => Mode::Look,
            false => Mode::Take,
        };
        if subscribe.is_browser {
            queue.browsers += 1;
        } else {
            check_max_consumers(&queue.definition, queue.consumers.len())?;
            queue.consumers.push(id);
        }
        session.consumers_by_queue.entry(queue_id).or_default().push(id.subscription);
        let unacked_memory = Allowance::new(&self.sessions.unacked);
        let consumer =
            Consumer::new(queue_id, route.address, mode, selector, subscribe, unacked_memory, selector_memory);
        session.consumers.insert(id.subscription, consumer);
        // Its confirm has to come before its first message.
        self.after_commit(move |engine| {
            engine.with_session(id.session, |engine, session| {
                if let Some(consumer) = session.consumers.get_mut(&id.subscription) {
                    consumer.is_active = true;
                    engine.offer_turn(id, consumer);
                    if consumer.is_forwarder {
                        engine.locate(session, id.subscription);
                    }
                }
            });
        });
        Ok(())
    }

    fn resume_subscription(
        &mut self,
        session: &mut Session,
        subscribe: &Subscribe,
        permission: Permission,
    ) -> Result<Route, Refusal> {
        let id = self.subscription_named(subscribe.named.as_ref().map_or("", |named| &named.queue))?;
        self.permit_queue(session, permission, id)?;
        let QueueDefinition { address, ref options, .. } = self.state.queues[&id].definition;
        let topic = self.state.addresses[&address].definition.name.clone();
        session.outbox.push(Event::Resumed { subscription: subscribe.id, topic, selector: options.filter.clone() });
        Ok(Route { address, via: Via::Queue(id), asked: None })
    }

    /// Finds or makes the queue. As JMS has it, a name used again with another topic or selector starts afresh.
    fn subscription_queue(
        &mut self,
        session: &Session,
        address: AddressId,
        subscribe: &Subscribe,
    ) -> Result<QueueId, Setback> {
        let name = subscribe
            .named
            .as_ref()
            .map_or_else(|| format!("subscription-{}-{}", session.id, subscribe.id), |named| named.queue.clone());
        let is_durable = subscribe.named.as_ref().is_some_and(|named| named.is_durable);
        let topic = &self.state.addresses[&address];
        if is_durable && !topic.definition.lifetime.is_durable() {
            return Err(Code::Invalid.because("a temporary topic cannot have a durable subscription").into());
        }
        let lifetime = if is_durable { Lifetime::Declared } else { Lifetime::Temporary };
        let mut wanted = QueueDefinition::new(&name, address, RoutingType::Multicast, lifetime, &topic.settings);
        wanted.owner = session.user().map(str::to_owned);
        wanted.options.filter = subscribe.selector.clone();
        wanted.options.no_local =
            subscribe.no_local.then(|| session.client_id.clone().map_or(Local::Session(session.id), Local::Client));

        if let Ok(id) = self.state.queue_named(&name) {
            let identity = |queue: &QueueDefinition| {
                (
                    queue.address,
                    queue.routing,
                    queue.is_durable(),
                    queue.options.filter.clone(),
                    queue.options.no_local.is_some(),
                )
            };
            let existing = &self.state.queues[&id];
            let is_shared = subscribe.named.as_ref().is_some_and(|named| named.is_shared);
            if identity(&existing.definition) == identity(&wanted) && (is_shared || existing.consumers.is_empty()) {
                return Ok(id);
            }
            if existing.definition.is_durable() && !is_durable {
                return Err(Code::Conflict.because(format!("{name:?} is a durable queue or subscription")).into());
            }
        }
        // First, so that a refusal leaves the old subscription as it is.
        if is_durable {
            self.permit_on(session, Permission::Create, address)?;
        }
        subscribe.named.iter().try_for_each(|named| self.permit_queue_name(session, &named.queue))?;
        if subscribe.start.is_none() && !subscribe.is_browser {
            // A queue that refused its first consumer would stay, and fill.
            check_max_consumers(&wanted, 0)?;
        }
        let from = subscribe.start.map(|start| self.seek(address, start)).transpose()?;
        if self.state.queue_names.contains_key(&name) {
            self.delete_subscription(session, &name)?;
        }
        let Some(from) = from else { return Ok(self.create_queue(wanted)?) };
        // A ring or last-value queue would not replay everything.
        let options = QueueOptions {
            filter: wanted.options.filter,
            no_local: wanted.options.no_local,
            ..QueueOptions::default()
        };
        let id = self.create_queue(QueueDefinition { intake: Intake::Replay, options, ..wanted })?;
        self.recall(id, from);
        Ok(id)
    }

    fn subscription_named(&self, name: &str) -> Result<QueueId, Refusal> {
        let id = self.state.queue_named(name).map_err(|_| Refusal::not_found("durable subscription", name))?;
        if self.state.queues[&id].definition.routing != RoutingType::Multicast {
            return Err(Code::Conflict.because(format!("{name:?} is a queue, not a durable subscription")));
        }
        Ok(id)
    }

    pub(crate) fn delete_subscription(&mut self, session: &Session, name: &str) -> Result<(), Refusal> {
        let id = self.subscription_named(name)?;
        self.permit_queue(session, Permission::Delete, id)?;
        if !self.state.queues[&id].consumers.is_empty() {
            return Err(Code::Conflict.because(format!("the subscription {name:?} is in use")));
        }
        self.delete_queue(id);
        Ok(())
    }

    pub(crate) fn unsubscribe_all(&mut self, session: &mut Session, leaving: Leaving) {
        session
            .consumers
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.unsubscribe(session, id, leaving));
    }

    pub(crate) fn unsubscribe(&mut self, session: &mut Session, subscription: SubscriptionId, leaving: Leaving) {
        let Some(consumer) = session.consumers.remove(&subscription) else { return };
        let (id, queue_id) = (ConsumerId { session: session.id, subscription }, consumer.queue);
        if let Some(on_queue) = session.consumers_by_queue.get_mut(&queue_id) {
            on_queue.retain(|other| *other != subscription);
            if on_queue.is_empty() {
                session.consumers_by_queue.remove(&queue_id);
            }
        }
        let Some(queue) = self.state.queues.get_mut(&queue_id).filter(|queue| !queue.is_deleted) else { return };
        queue.consumers.retain(|other| *other != id);
        queue.browsers -= usize::from(consumer.is_browser());
        queue.rotation.remove(id);
        let is_unused = queue.consumers.is_empty();
        if is_unused && queue.definition.routing == RoutingType::Multicast && !queue.definition.is_durable() {
            self.delete_queue(queue_id);
            if self.state.addresses[&consumer.address].settings.auto_delete_queues {
                self.delete_address_if_unused(consumer.address);
            }
            return;
        }
        if queue.groups.release(id) {
            // The others have passed over messages that are now free.
            for &other in &queue.consumers {
                let other = if other.session == session.id {
                    session.consumers.get_mut(&other.subscription)
                } else {
                    Some(self.sessions.consumer_mut(other))
                };
                other
                    .filter(|other| other.mode == Mode::Take)
                    .and_then(|other| other.scan.as_mut())
                    .map(std::mem::take);
            }
        }
        // The next consumer of an exclusive queue may go on.
        queue.make_runnable(queue_id, &mut self.state.agenda);

        // Only the oldest can have been the one that broke the consumer. The rest were merely prefetched.
        for (index, (offset, held)) in consumer.unacked.into_iter().enumerate().filter(|_| consumer.mode == Mode::Take)
        {
            let why = match leaving {
                Leaving::Lost if index == 0 => self.after_failure(queue_id, offset, false),
                Leaving::Lost | Leaving::Unsure => Return::Seen,
                Leaving::Clean => Return::Unseen,
            };
            self.give_back(queue_id, offset, held, why);
        }
        if is_unused {
            self.after_commit(move |engine| engine.on_unused(queue_id));
        }
    }

    /// A queue has no consumer, and what its last one held is back.
    pub(crate) fn on_unused(&mut self, id: QueueId) {
        let Some(queue) =
            self.state.queues.get_mut(&id).filter(|queue| !queue.is_deleted && queue.consumers.is_empty())
        else {
            return;
        };
        queue.review(id, &mut self.state.agenda);
        if queue.definition.options.purge_on_no_consumers {
            self.purge(id);
        }
    }
}
