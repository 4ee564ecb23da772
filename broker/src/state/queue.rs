//! A queue: what consumers read from.

use serde::{Deserialize, Serialize};
use spillway_message::{Message, Selector};
use spillway_paging::OffsetSet;
use spillway_settings::{AddressSettings, RoutingType};

use super::sharing::{Groups, Rotation};
use super::{AddressId, Agenda, Backlog, Digest, Removal};
use crate::QueueId;
use crate::engine::{ConsumerId, SessionId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lifetime {
    /// Made by an operator, or for a durable subscription.
    #[default]
    Declared,
    /// Made by a send or a subscription.
    AutoCreated,
    /// Goes with its owner or its last subscriber, and is never stored.
    Temporary,
}

impl Lifetime {
    #[inline]
    pub fn is_durable(self) -> bool {
        self != Lifetime::Temporary
    }
}

/// Which of its address's messages a queue gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intake {
    /// Those of its routing type.
    #[default]
    Routed,
    /// All, and it delivers them by offset whatever their priority.
    Replay,
    /// All. It is what the address retains, and has no name or consumer.
    Retention,
}

/// The sender whose messages a subscription does not want.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Local {
    Client(String),
    Session(SessionId),
}

impl Local {
    pub fn is(&self, session: Option<SessionId>, client_id: Option<&str>) -> bool {
        match self {
            Local::Client(id) => client_id == Some(id),
            Local::Session(id) => session == Some(*id),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueOptions {
    pub filter: Option<Selector>,
    pub no_local: Option<Local>,
    pub max_consumers: Option<u64>,
    pub exclusive: bool,
    pub purge_on_no_consumers: bool,
    pub last_value_key: Option<String>,
    pub non_destructive: bool,
    pub ring_size: Option<u64>,
}

impl QueueOptions {
    pub const DEFAULT_LAST_VALUE_KEY: &str = "_AMQ_LVQ_NAME";

    pub fn defaults(settings: &AddressSettings) -> QueueOptions {
        let default_key = || settings.default_last_value_queue.then(|| QueueOptions::DEFAULT_LAST_VALUE_KEY.to_owned());
        QueueOptions {
            filter: None,
            no_local: None,
            max_consumers: settings.default_max_consumers,
            exclusive: settings.default_exclusive_queue,
            purge_on_no_consumers: settings.default_purge_on_no_consumers,
            last_value_key: settings.default_last_value_key.clone().or_else(default_key),
            non_destructive: settings.default_non_destructive,
            ring_size: settings.default_ring_size,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueDefinition {
    pub name: String,
    pub address: AddressId,
    pub routing: RoutingType,
    pub lifetime: Lifetime,
    #[serde(default)]
    pub options: QueueOptions,
    #[serde(default)]
    pub intake: Intake,
    /// Random, and new whenever an offset may come to mean another delivery: a bridge's target goes by the two.
    #[serde(default)]
    pub incarnation: u64,
    /// The user whose subscription it is.
    #[serde(default)]
    pub owner: Option<String>,
}

impl QueueDefinition {
    pub fn new(
        name: &str,
        address: AddressId,
        routing: RoutingType,
        lifetime: Lifetime,
        settings: &AddressSettings,
    ) -> QueueDefinition {
        QueueDefinition {
            name: name.to_owned(),
            address,
            routing,
            lifetime,
            options: QueueOptions::defaults(settings),
            intake: Intake::Routed,
            incarnation: 0,
            owner: None,
        }
    }

    #[inline]
    pub fn is_durable(&self) -> bool {
        self.lifetime.is_durable()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueCounts {
    pub added: u64,
    pub acknowledged: u64,
    pub redelivered: u64,
    pub dead_lettered: u64,
    pub purged: u64,
    pub expired: u64,
    pub replaced: u64,
    pub displaced: u64,
    pub filtered: u64,
    pub moved: u64,
}

impl QueueCounts {
    #[inline]
    pub fn removed(&mut self, why: Removal) -> &mut u64 {
        match why {
            Removal::Acknowledged => &mut self.acknowledged,
            Removal::DeadLettered => &mut self.dead_lettered,
            Removal::Purged => &mut self.purged,
            Removal::Expired => &mut self.expired,
            Removal::Replaced => &mut self.replaced,
            Removal::Displaced => &mut self.displaced,
            Removal::Filtered => &mut self.filtered,
            Removal::Moved => &mut self.moved,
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
    /// Of retention: the offset below which it is proposed to keep nothing.
    pub proposed_floor: u64,
    /// How many messages the last rewind added.
    pub last_recalled: u64,
    /// Its deletion is proposed.
    pub is_deleted: bool,

    /// Oldest first. Browsers are only counted.
    pub consumers: Vec<ConsumerId>,
    pub browsers: usize,
    pub rotation: Rotation,
    pub groups: Groups,
    /// A consumer waits to hear that there is nothing more, and so needs a turn even at an empty queue.
    pub is_draining: bool,
    /// It is on the agenda for that.
    pub is_departing: bool,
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
            proposed_floor: 0,
            last_recalled: 0,
            is_deleted: false,
            consumers: Vec::new(),
            browsers: 0,
            rotation: Rotation::default(),
            groups: Groups::default(),
            is_draining: false,
            is_departing: false,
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

    /// What it holds below this offset is history, which counts against no limit.
    #[inline]
    pub fn awaits_from(&self) -> u64 {
        if self.definition.intake == Intake::Retention { u64::MAX } else { self.backlog.recalled_below }
    }

    pub fn floor(&self) -> u64 {
        self.backlog.floor.max(self.proposed_floor)
    }

    /// Puts everything that the queue has to do on the agenda.
    pub fn schedule(&mut self, id: QueueId, agenda: &mut Agenda) {
        self.make_runnable(id, agenda);
        agenda.timers.extend(self.backlog.next_due().map(|due| (due, id)));
        self.note_departures(id, agenda);
    }

    #[inline]
    pub fn note_departures(&mut self, id: QueueId, agenda: &mut Agenda) {
        let is_overfull = self.definition.options.ring_size.is_some_and(|size| self.backlog.ready_len() > size);
        if is_overfull || self.backlog.has_departures() {
            self.review(id, agenda);
        }
    }

    pub fn review(&mut self, id: QueueId, agenda: &mut Agenda) {
        if !std::mem::replace(&mut self.is_departing, true) {
            agenda.departing.push(id);
        }
    }

    #[inline]
    pub fn last_value_key(&self, message: &Message) -> Option<Digest> {
        Some(Digest::of(&message.property_text(self.definition.options.last_value_key.as_ref()?)?))
    }

    /// A message may be delivered for the first time. A scheduled one replaces the last value only now.
    #[inline]
    pub fn on_ready(&mut self, id: QueueId, offset: u64, message: &Message, agenda: &mut Agenda) {
        if let Some(key) = self.last_value_key(message) {
            self.backlog.enter_last_value(key, offset);
        }
        self.make_runnable(id, agenda);
        self.note_departures(id, agenda);
    }
}
