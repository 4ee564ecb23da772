//! A queue: what consumers read from.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use spillway_paging::OffsetSet;
use spillway_settings::RoutingType;

use super::{AddressId, Agenda, Backlog, Removal};
use crate::QueueId;
use crate::engine::ConsumerId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Made by an operator, or for a durable subscription.
    Declared,
    /// Made by a send or a subscription.
    AutoCreated,
    /// Goes with its last consumer, and is never stored.
    Subscription,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub name: String,
    pub address: AddressId,
    pub routing: RoutingType,
    pub lifetime: Lifetime,
}

impl QueueDefinition {
    #[inline]
    pub fn is_durable(&self) -> bool {
        matches!(self.lifetime, Lifetime::Declared | Lifetime::AutoCreated)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueCounts {
    pub added: u64,
    pub acknowledged: u64,
    pub redelivered: u64,
    pub dead_lettered: u64,
    pub purged: u64,
}

impl QueueCounts {
    #[inline]
    pub fn removed(&mut self, why: Removal) -> &mut u64 {
        match why {
            Removal::Acknowledged => &mut self.acknowledged,
            Removal::DeadLettered => &mut self.dead_lettered,
            Removal::Purged => &mut self.purged,
        }
    }
}

#[derive(Debug)]
pub struct Queue {
    pub definition: QueueDefinition,
    pub is_applied: bool,
    pub is_paused: bool,
    pub backlog: Backlog,

    /// Undelivered messages whose removal is proposed, so that nothing else may take them.
    pub leaving: OffsetSet,
    /// Proposed returns. Deliveries wait for them, so that a returned message keeps its place.
    pub pending_returns: usize,
    /// Its deletion is proposed.
    pub is_deleted: bool,

    pub consumers: Vec<ConsumerId>,
    /// The consumers that may have room, next in turn first.
    pub rotation: VecDeque<ConsumerId>,
    pub is_runnable: bool,
    /// It has been logged that its dead-letter address cannot be created.
    pub has_warned: bool,
    pub counts: QueueCounts,
}

impl Queue {
    pub fn new(definition: QueueDefinition) -> Queue {
        Queue {
            definition,
            is_applied: false,
            is_paused: false,
            backlog: Backlog::default(),
            leaving: OffsetSet::default(),
            pending_returns: 0,
            is_deleted: false,
            consumers: Vec::new(),
            rotation: VecDeque::new(),
            is_runnable: false,
            has_warned: false,
            counts: QueueCounts::default(),
        }
    }

    #[inline]
    pub fn make_runnable(&mut self, id: QueueId, agenda: &mut Agenda) {
        if !self.is_runnable && !self.rotation.is_empty() {
            self.is_runnable = true;
            agenda.runnable.push_back(id);
        }
    }

    /// Puts everything that the queue has to do on the agenda.
    pub fn schedule(&mut self, id: QueueId, agenda: &mut Agenda) {
        self.make_runnable(id, agenda);
        agenda.timers.extend(self.backlog.next_due().map(|due| (due, id)));
        if !self.backlog.doomed.is_empty() {
            agenda.moving.insert(id);
        }
    }
}
