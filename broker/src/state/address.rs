//! An address: where producers send, and what limits apply to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use spillway_message::StageId;
use spillway_paging::{Limits, OffsetSet, Tally};
use spillway_settings::{AddressSettings, FullPolicy, RoutingType};

use super::retained::Kept;
use super::tables::DuplicateIds;
use super::{AddressId, Intake, Lifetime, Producers, QueueDefinition};
use crate::QueueId;
use crate::engine::{SessionId, Waiter};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddressDefinition {
    pub name: String,
    /// How it was first used, which decides for a client that gives no routing type.
    pub routing: Option<RoutingType>,
    #[serde(default)]
    pub lifetime: Lifetime,
}

/// Where an address's messages go besides its own queues.
#[derive(Debug)]
pub struct Onward {
    pub epoch: u64,
    pub wildcards: Vec<AddressId>,
    /// Indices into the configuration.
    pub diverts: Vec<usize>,
}

/// A condition whose start and end are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    Paging,
    Blocking,
    Dropping,
    Refusing,
}

#[derive(Clone, Debug)]
pub struct Raised {
    pub alarm: Alarm,
    /// Epoch milliseconds.
    pub since: u64,
    pub why: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct AddressCounts {
    /// Of the blocking alarms that have ended.
    pub blocked_ms: u64,
    pub routed: u64,
    pub dropped: u64,
    pub rejected: u64,
    pub unrouted: u64,
    pub deleted: u64,
    pub duplicates: u64,
}

/// A limit that has been reached, and what happens to further sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full {
    pub policy: FullPolicy,
    pub setting: &'static str,
    pub limit: u64,
}

#[derive(Debug)]
pub struct Address {
    pub definition: AddressDefinition,
    pub is_applied: bool,
    pub is_blocked_by_hand: bool,
    /// Every queue that may hold its messages, oldest first.
    pub holders: Vec<QueueId>,
    /// Live messages that a restart forgets.
    pub transient: OffsetSet,
    /// Live messages whose bodies are stages.
    pub large: BTreeMap<u64, StageId>,
    pub duplicate_ids: DuplicateIds,
    pub producers: Producers,
    pub kept: Kept,

    /// The queues that new messages go to.
    pub anycast: Vec<QueueId>,
    pub multicast: Vec<QueueId>,
    pub replays: Vec<QueueId>,
    pub retention: Option<QueueId>,
    pub onward: Option<Arc<Onward>>,
    /// The session that made it, if it is temporary.
    pub owner: Option<SessionId>,
    pub next_offset: u64,
    pub leased_until: u64,
    /// Proposed and not yet applied.
    pub pending: Tally,

    pub settings: AddressSettings,
    pub max_size_bytes: u64,
    /// Lines whose sends wait for room here.
    pub waiters: VecDeque<Waiter>,
    pub alarms: Vec<Raised>,
    pub counts: AddressCounts,
}

impl Address {
    pub fn new(settings: AddressSettings, global_max_size: u64, definition: AddressDefinition) -> Address {
        Address {
            definition,
            is_applied: false,
            is_blocked_by_hand: false,
            holders: Vec::new(),
            transient: OffsetSet::default(),
            large: BTreeMap::new(),
            anycast: Vec::new(),
            multicast: Vec::new(),
            duplicate_ids: DuplicateIds::default(),
            producers: Producers::default(),
            kept: Kept::default(),
            replays: Vec::new(),
            retention: None,
            onward: None,
            owner: None,
            next_offset: 0,
            leased_until: 0,
            pending: Tally::default(),
            max_size_bytes: settings.max_size_bytes.unwrap_or(global_max_size),
            settings,
            waiters: VecDeque::new(),
            alarms: Vec::new(),
            counts: AddressCounts::default(),
        }
    }

    pub fn set_settings(&mut self, settings: AddressSettings, global_max_size: u64) {
        self.max_size_bytes = settings.max_size_bytes.unwrap_or(global_max_size);
        self.settings = settings;
    }

    pub fn bind(&mut self, queue: QueueId, definition: &QueueDefinition) {
        self.holders.push(queue);
        match (definition.intake, definition.routing) {
            (Intake::Routed, RoutingType::Anycast) => self.anycast.push(queue),
            (Intake::Routed, RoutingType::Multicast) => self.multicast.push(queue),
            (Intake::Replay, _) => self.replays.push(queue),
            (Intake::Retention, _) => self.retention = Some(queue),
        }
    }

    pub fn unbind(&mut self, queue: QueueId) {
        for bound in [&mut self.anycast, &mut self.multicast, &mut self.replays] {
            bound.retain(|bound| *bound != queue);
        }
        self.retention.take_if(|retention| *retention == queue);
    }

    /// Those that have names.
    pub fn bound_queues(&self) -> impl Iterator<Item = QueueId> {
        self.anycast.iter().chain(&self.multicast).chain(&self.replays).copied()
    }

    /// Only PAGE turns the address's limits into limits on memory. The other policies keep it below them.
    pub fn memory_limits(&self) -> Limits {
        let unlimited = Limits { page_size: self.settings.page_size_bytes, ..Limits::default() };
        match self.settings.address_full_policy {
            FullPolicy::Page => Limits {
                bytes: self.max_size_bytes,
                messages: self.settings.max_size_messages.unwrap_or(u64::MAX),
                ..unlimited
            },
            _ => unlimited,
        }
    }

    /// The size in bytes and in messages at which it takes no more.
    pub fn hard_limits(&self) -> (Option<u64>, Option<u64>) {
        let settings = &self.settings;
        match settings.address_full_policy {
            FullPolicy::Page => (
                settings.page_limit_bytes.map(|limit| limit.saturating_add(self.max_size_bytes)),
                settings.page_limit_messages.map(|limit| limit.saturating_add(settings.max_size_messages.unwrap_or(0))),
            ),
            _ => (Some(self.max_size_bytes), settings.max_size_messages),
        }
    }

    /// The size limit that an address of this size has reached.
    #[inline]
    pub fn size_limit_reached(&self, size: Tally) -> Option<Full> {
        let policy = self.settings.address_full_policy;
        reached(policy, "max-size-bytes", size.bytes, Some(self.max_size_bytes))
            .or_else(|| reached(policy, "max-size-messages", size.count, self.settings.max_size_messages))
    }

    /// The limit that keeps an address of this size from taking a message. It depends on nothing but that size,
    /// so neither other addresses nor the timing of page writes can change the answer.
    #[inline]
    pub fn full_at(&self, size: Tally) -> Option<Full> {
        let full = self.size_limit_reached(size)?;
        if full.policy != FullPolicy::Page {
            return Some(full);
        }
        let settings = &self.settings;
        settings.page_limit_bytes.or(settings.page_limit_messages)?;
        let average = (size.bytes / size.count.max(1)).max(1);
        let bytes_over = size.bytes.saturating_sub(self.max_size_bytes);
        let count_over = size.count.saturating_sub(settings.max_size_messages.unwrap_or(u64::MAX));
        let policy = settings.page_full_policy;
        reached(policy, "page-limit-bytes", bytes_over.max(count_over * average), settings.page_limit_bytes).or_else(
            || {
                reached(
                    policy,
                    "page-limit-messages",
                    count_over.max(bytes_over.div_ceil(average)),
                    settings.page_limit_messages,
                )
            },
        )
    }
}

#[inline]
fn reached(policy: FullPolicy, setting: &'static str, used: u64, limit: Option<u64>) -> Option<Full> {
    limit.filter(|&limit| used >= limit).map(|limit| Full { policy, setting, limit })
}

impl std::fmt::Display for Full {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "it has reached {} = {}", self.setting, self.limit)
    }
}
