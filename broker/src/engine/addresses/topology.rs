//! Creates, changes and deletes addresses and queues.

use spillway_settings::{AddressSettings, DEAD_LETTER_PREFIX, RoutingType};

use crate::engine::Engine;
use crate::state::{AddressDefinition, AddressId, Lifetime, QueueDefinition, QueueOptions, Record};
use crate::{Code, Limits, QueueId, QueueSpec, Refusal, TEMPORARY_PREFIX};

/// Up to this many addresses, unused ones stay, and so do their counters.
const SWEEP_FROM: usize = 20_000;

/// How many new addresses call for a sweep.
pub fn sweep_step(limits: &Limits) -> usize {
    SWEEP_FROM.min(limits.addresses.div_ceil(10))
}

pub fn check_name(kind: &str, name: &str, limit: usize) -> Result<(), Refusal> {
    if name.is_empty() || name.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or(name).len() > limit {
        Err(Code::Invalid.because(format!("the name of {kind} must have 1 to {limit} bytes (limits.name-length)")))
    } else if name.contains("::") {
        Err(Code::Invalid
            .because(format!("the name of {kind} cannot contain \"::\", which separates address and queue")))
    } else {
        Ok(())
    }
}

fn check_total(kind: &str, key: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count >= limit {
        return Err(
            Code::LimitExceeded.because(format!("cannot create {kind}: the broker has reached limits.{key} = {limit}"))
        );
    }
    Ok(())
}

fn options_of(spec: &QueueSpec, settings: &AddressSettings, limits: &Limits) -> Result<QueueOptions, Refusal> {
    if spec.ring_size.is_some_and(|size| size == 0 || size < -1) || spec.max_consumers.is_some_and(|limit| limit < -1) {
        return Err(
            Code::Invalid.because("ring_size must be 1 or more and max_consumers 0 or more, or -1 for no limit")
        );
    }
    let defaults = QueueOptions::defaults(settings);
    let limit = |given: Option<i64>, default| given.map_or(default, |number| u64::try_from(number).ok());
    let last_value_key = spec.last_value_key.clone().or(defaults.last_value_key).filter(|key| !key.is_empty());
    Ok(QueueOptions {
        filter: limits
            .selector(spec.filter.as_deref().unwrap_or_default())
            .map_err(|error| Code::InvalidSelector.because(format!("filter: {error}")))?,
        no_local: None,
        max_consumers: limit(spec.max_consumers, defaults.max_consumers),
        exclusive: spec.exclusive.unwrap_or(defaults.exclusive),
        purge_on_no_consumers: spec.purge_on_no_consumers.unwrap_or(defaults.purge_on_no_consumers),
        last_value_key: match spec.last_value {
            Some(true) => last_value_key.or(Some(QueueOptions::DEFAULT_LAST_VALUE_KEY.to_owned())),
            Some(false) => None,
            None => last_value_key,
        },
        non_destructive: spec.non_destructive.unwrap_or(defaults.non_destructive),
        ring_size: limit(spec.ring_size, defaults.ring_size),
    })
}

impl Engine {
    /// An address from before the limit was lowered still gets its queue and its dead letters.
    fn check_new_name(&self, kind: &str, name: &str) -> Result<(), Refusal> {
        let is_known = self.state.address_names.contains_key(name.strip_prefix(DEAD_LETTER_PREFIX).unwrap_or(name));
        check_name(kind, name, if is_known { Limits::MAX_NAME_LENGTH } else { self.config.limits.name_length })
    }

    fn check_new_address(&self, name: &str, lifetime: Lifetime, count: usize) -> Result<(), Refusal> {
        if name.starts_with(TEMPORARY_PREFIX) && lifetime.is_durable() {
            return Err(Code::Invalid
                .because(format!("names that start with {TEMPORARY_PREFIX:?} are kept for temporary destinations")));
        }
        self.check_new_name("an address", name)?;
        check_total("an address", "addresses", count, self.config.limits.addresses)
    }

    fn check_new_queue(&self, name: &str, count: usize) -> Result<(), Refusal> {
        self.check_new_name("a queue", name)?;
        check_total("a queue", "queues", count, self.config.limits.queues)
    }

    pub(crate) fn find_or_create_address(
        &mut self,
        name: &str,
        routing: Option<RoutingType>,
        lifetime: Lifetime,
    ) -> Result<AddressId, Refusal> {
        if let Some(&id) = self.state.address_names.get(name) {
            return Ok(id);
        }
        self.check_new_address(name, lifetime, self.state.addresses.len())?;
        let (id, definition) = (self.state.new_id(), AddressDefinition { name: name.to_owned(), routing, lifetime });
        self.state.add_address(&mut self.store, id, definition.clone());
        self.commit.propose(Record::CreateAddress { id, definition }, lifetime.is_durable());
        self.review_retention(id);
        Ok(id)
    }

    pub(crate) fn create_queue(&mut self, definition: QueueDefinition) -> Result<QueueId, Refusal> {
        self.check_new_queue(&definition.name, self.state.queues.len())?;
        if self.state.queue_names.contains_key(&definition.name) {
            return Err(Code::Conflict.because(format!("there is already a queue {:?}", definition.name)));
        }
        Ok(self.add_queue(definition))
    }

    pub(super) fn add_queue(&mut self, definition: QueueDefinition) -> QueueId {
        let definition = QueueDefinition { incarnation: self.new_incarnation(), ..definition };
        let (id, is_durable) = (self.state.new_id(), definition.is_durable());
        self.state.add_queue(id, definition.clone());
        self.commit.propose(Record::CreateQueue { id, definition: Box::new(definition) }, is_durable);
        id
    }

    pub(crate) fn declare_address(&mut self, name: &str) -> Result<bool, Refusal> {
        let is_new = !self.state.address_names.contains_key(name);
        self.find_or_create_address(name, None, Lifetime::Declared).map(|_| is_new)
    }

    /// Whether a declaration would succeed after `earlier` others have each made a queue and an address.
    pub(super) fn check_declaration(&self, name: &str, spec: &QueueSpec, earlier: usize) -> Result<(), Refusal> {
        if let Ok(id) = self.state.queue_named(name) {
            let existing = &self.state.queues[&id].definition;
            let (routing, address) = (existing.routing, &self.state.addresses[&existing.address].definition.name);
            if spec.address.as_ref().is_some_and(|wanted| wanted != address)
                || spec.routing_type.is_some_and(|wanted| wanted != routing)
            {
                return Err(Code::Conflict
                    .because(format!("the queue {name:?} exists, as {routing} on the address {address:?}")));
            }
            return Ok(());
        }
        self.check_new_queue(name, self.state.queues.len() + earlier)?;
        let address = spec.address.as_deref().unwrap_or(name);
        match self.state.address_names.get(address) {
            Some(id) if self.state.addresses[id].definition.lifetime.is_durable() => Ok(()),
            Some(_) => Err(Code::Conflict.because("a temporary address cannot have a durable queue")),
            None => self.check_new_address(address, Lifetime::Declared, self.state.addresses.len() + earlier),
        }
    }

    /// For a queue that exists, it replaces the options.
    pub(crate) fn declare_queue(&mut self, name: &str, spec: QueueSpec) -> Result<bool, Refusal> {
        self.check_declaration(name, &spec, 0)?;
        if let Ok(id) = self.state.queue_named(name) {
            let existing = &self.state.queues[&id].definition;
            let options = options_of(&spec, &self.state.addresses[&existing.address].settings, &self.config.limits)?;
            let options = QueueOptions { no_local: existing.options.no_local.clone(), ..options };
            self.commit.propose(Record::SetOptions(id, Box::new(options)), existing.is_durable());
            return Ok(false);
        }
        let (routing, address) =
            (spec.routing_type.unwrap_or(RoutingType::Anycast), spec.address.as_deref().unwrap_or(name));
        let options = options_of(&spec, &self.state.settings.resolve(address), &self.config.limits)?;
        let address = self.find_or_create_address(address, Some(routing), Lifetime::Declared)?;
        let definition =
            QueueDefinition::new(name, address, routing, Lifetime::Declared, &self.state.addresses[&address].settings);
        self.create_queue(QueueDefinition { options, ..definition }).map(|_| true)
    }

    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        self.state.unbind_queue(id);
        let queue = self.state.queue_mut(id);
        let (consumers, is_durable) = (std::mem::take(&mut queue.consumers), queue.definition.is_durable());
        let refusal = Code::NotFound.because(format!("the queue {:?} was deleted", queue.definition.name));
        // Browsers that have not finished are only there.
        let browsers = std::mem::take(&mut queue.rotation).0.into_iter().flat_map(|(_, tier)| tier);
        queue.is_deleted = true;
        self.commit.propose(Record::DeleteQueue(id), is_durable);
        for consumer in consumers {
            self.with_session(consumer.session, |engine, session| {
                engine.cancel(session, consumer.subscription, refusal.clone())
            });
        }
        browsers.for_each(|browser| self.cancel_later(browser, refusal.clone()));
    }

    pub(crate) fn delete_address(&mut self, id: AddressId) {
        // First, so that ending its consumers does not delete it again.
        self.state.unname_address(id);
        if self.retains_without_limit(id) {
            self.report_unlimited_retention();
        }
        let queues: Vec<QueueId> = self.state.addresses[&id].bound_queues().collect();
        for queue in queues {
            // Ending one consumer's session may have taken other subscriptions with it.
            if !self.state.queues[&queue].is_deleted {
                self.delete_queue(queue);
            }
        }
        let AddressDefinition { name, lifetime, .. } = self.state.addresses[&id].definition.clone();
        self.forget_temporary(&name, id);
        self.commit.propose(Record::DeleteAddress(id), lifetime.is_durable());
        if self.state.addresses[&id].producers.len() > 0 {
            self.after_commit(Engine::count_producers);
        }
        self.sessions.waiting.extend(std::mem::take(&mut self.state.address_mut(id).waiters));
        self.sessions.should_retry = true;
    }

    /// An address that a client made, and that has no queue and nothing else to remember.
    pub(crate) fn delete_address_if_unused(&mut self, id: AddressId) {
        let address = &self.state.addresses[&id];
        let is_unused = address.bound_queues().next().is_none()
            && !address.is_blocked_by_hand
            && address.waiters.is_empty()
            && address.duplicate_ids.len() == 0
            && address.producers.len() == 0
            && (address.retention.is_none() || self.store.usage(id).live.count + address.pending.count == 0);
        if self.state.is_named(id) && is_unused && address.definition.lifetime == Lifetime::AutoCreated {
            self.delete_address(id);
        }
    }

    /// Clients that use a new topic for every request would otherwise fill the broker with addresses.
    pub(crate) fn sweep_addresses(&mut self) {
        if self.state.address_names.len() >= self.sweep_at && !self.is_following() {
            let ids: Vec<AddressId> = self.state.addresses.keys().copied().collect();
            ids.into_iter().for_each(|id| self.delete_address_if_unused(id));
            self.sweep_at = self.state.address_names.len() + sweep_step(&self.config.limits);
        }
    }

    pub(crate) fn set_paused(&mut self, name: &str, is_paused: bool) -> Result<(), Refusal> {
        let id = self.state.queue_named(name)?;
        self.commit.propose(Record::SetPaused(id, is_paused), self.state.queues[&id].definition.is_durable());
        Ok(())
    }

    pub(crate) fn set_blocked(&mut self, name: &str, is_blocked: bool) -> Result<(), Refusal> {
        self.commit.propose(Record::SetBlocked(self.state.address_named(name)?, is_blocked), true);
        Ok(())
    }
}
