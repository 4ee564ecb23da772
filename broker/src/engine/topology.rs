//! Creates, changes and deletes addresses and queues.

use spillway_settings::{Overrides, RoutingType, SettingsChange, check_match};

use super::Engine;
use crate::state::{AddressDefinition, AddressId, Lifetime, QueueDefinition, Record, Removal};
use crate::{Code, QueueId, QueueSpec, Refusal};

const MAX_NAME_BYTES: usize = 1024;
const MAX_ADDRESSES: usize = 200_000;
const MAX_QUEUES: usize = 200_000;
const MAX_SETTINGS_MATCHES: usize = 100_000;

fn check_new(kind: &str, name: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if name.is_empty() || name.strip_prefix("DLQ.").unwrap_or(name).len() > MAX_NAME_BYTES {
        Err(Code::Invalid.because(format!("the name of {kind} must have 1 to {MAX_NAME_BYTES} bytes")))
    } else if name.contains("::") {
        Err(Code::Invalid
            .because(format!("the name of {kind} cannot contain \"::\", which separates address and queue")))
    } else if count >= limit {
        Err(Code::LimitExceeded.because(format!("cannot create {kind}: the broker has its limit of {limit}")))
    } else {
        Ok(())
    }
}

impl Engine {
    pub(super) fn find_or_create_address(
        &mut self,
        name: &str,
        routing: Option<RoutingType>,
    ) -> Result<AddressId, Refusal> {
        if let Some(&id) = self.state.address_names.get(name) {
            return Ok(id);
        }
        check_new("an address", name, self.state.addresses.len(), MAX_ADDRESSES)?;
        let (id, definition) = (self.state.new_id(), AddressDefinition { name: name.to_owned(), routing });
        self.state.add_address(&mut self.store, id, definition.clone());
        self.commit.propose(Record::CreateAddress { id, definition }, true);
        Ok(id)
    }

    pub(super) fn create_queue(&mut self, definition: QueueDefinition) -> Result<QueueId, Refusal> {
        check_new("a queue", &definition.name, self.state.queues.len(), MAX_QUEUES)?;
        if self.state.queue_names.contains_key(&definition.name) {
            return Err(Code::Conflict.because(format!("there is already a queue {:?}", definition.name)));
        }
        let (id, is_durable) = (self.state.new_id(), definition.is_durable());
        self.state.add_queue(id, definition.clone());
        self.commit.propose(Record::CreateQueue { id, definition: Box::new(definition) }, is_durable);
        Ok(id)
    }

    pub(crate) fn declare_address(&mut self, name: &str) -> Result<bool, Refusal> {
        let is_new = !self.state.address_names.contains_key(name);
        self.find_or_create_address(name, None).map(|_| is_new)
    }

    pub(crate) fn declare_queue(&mut self, name: &str, spec: QueueSpec) -> Result<bool, Refusal> {
        if let Ok(id) = self.state.queue_named(name) {
            let QueueDefinition { address, routing, .. } = self.state.queues[&id].definition;
            let address = &self.state.addresses[&address].definition.name;
            if spec.address.is_some_and(|wanted| wanted != *address)
                || spec.routing_type.is_some_and(|wanted| wanted != routing)
            {
                return Err(Code::Conflict
                    .because(format!("the queue {name:?} exists, as {routing} on the address {address:?}")));
            }
            return Ok(false);
        }
        check_new("a queue", name, self.state.queues.len(), MAX_QUEUES)?;
        let routing = spec.routing_type.unwrap_or(RoutingType::Anycast);
        let address = self.find_or_create_address(spec.address.as_deref().unwrap_or(name), Some(routing))?;
        self.create_queue(QueueDefinition { name: name.to_owned(), address, routing, lifetime: Lifetime::Declared })
            .map(|_| true)
    }

    pub(crate) fn delete_queue(&mut self, id: QueueId) {
        self.state.unbind_queue(id);
        let queue = self.state.queue_mut(id);
        let (consumers, is_durable) = (std::mem::take(&mut queue.consumers), queue.definition.is_durable());
        let refusal = Code::NotFound.because(format!("the queue {:?} was deleted", queue.definition.name));
        queue.rotation.clear();
        queue.is_deleted = true;
        self.commit.propose(Record::DeleteQueue(id), is_durable);
        for consumer in consumers {
            self.with_session(consumer.session, |engine, session| engine.refuse(session, None, refusal.clone()));
        }
    }

    pub(crate) fn delete_address(&mut self, id: AddressId) {
        let queues: Vec<QueueId> = self.state.addresses[&id].bound_queues().collect();
        for queue in queues {
            // Ending one consumer's session may have taken other subscriptions with it.
            if !self.state.queues[&queue].is_deleted {
                self.delete_queue(queue);
            }
        }
        self.state.unname_address(id);
        self.commit.propose(Record::DeleteAddress(id), true);
        for waiter in std::mem::take(&mut self.state.address_mut(id).waiters) {
            self.resume_session(waiter);
        }
    }

    pub(crate) fn purge(&mut self, id: QueueId) -> u64 {
        let queue = self.state.queue_mut(id);
        let mut offsets = queue.backlog.claim_undelivered();
        offsets.remove_all(&queue.leaving);
        queue.leaving.insert_all(&offsets);
        let (count, is_durable) = (offsets.len(), queue.definition.is_durable());
        self.commit.propose(Record::RemoveSet { queue: id, offsets, why: Removal::Purged }, is_durable);
        count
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

    pub(crate) fn change_settings(&mut self, pattern: String, change: SettingsChange) -> Result<(), Refusal> {
        check_match(&pattern).map_err(|error| Code::Invalid.because(format!("match: {error}")))?;
        if self.state.settings.get(&pattern).is_none() && self.state.settings.api().count() >= MAX_SETTINGS_MATCHES {
            return Err(
                Code::LimitExceeded.because(format!("the broker has its limit of {MAX_SETTINGS_MATCHES} matches"))
            );
        }
        self.commit.propose(Record::ChangeSettings(pattern, change), true);
        Ok(())
    }

    pub(crate) fn set_file_settings(&mut self, settings: Vec<(String, Overrides)>) {
        self.state.settings.set_file(settings);
        self.state.refresh_settings(&mut self.store, |_| true);
    }
}
