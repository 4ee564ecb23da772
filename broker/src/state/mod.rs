//! Addresses, queues and stages. Only [`apply`](State::apply) changes what a checkpoint holds.
//!
//! The rest is the engine's: names, offsets and sizes that it has proposed but not yet seen committed, and
//! who is consuming what. None of that is ever stored.
//!
//! Where a type here has `Serialize`, the order of its fields and variants is the disk format, and their names are
//! that of an export.

mod address;
mod apply;
mod attempts;
mod backlog;
mod producers;
mod queue;
mod record;
mod releases;
mod removal;
mod retained;
mod sharing;
mod tables;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU64;
use std::ops::Range;

pub use address::{Address, AddressDefinition, Alarm, Full, Onward, Raised};
pub use backlog::Backlog;
pub use producers::{Producer, Producers, Sequences, is_resend, out_of_sequence};
pub use queue::{Intake, Lifetime, Local, Queue, QueueDefinition, QueueOptions};
pub use record::{Record, Removal, Return, Target, Unreadable};
use serde::{Deserialize, Serialize};
pub use sharing::Claim;
use spillway_message::StageId;
use spillway_paging::{Limits, Liveness, LogId, OffsetSet, Store};
use spillway_settings::{PatternMap, SettingsTable, is_pattern};
pub use tables::{Digest, LastValues};

use crate::{Config, IdMap, QueueId, Refusal};

/// Also names the address's log. Never reused.
pub type AddressId = LogId;

/// The log that holds every stage's entries.
pub const STAGING: LogId = 0;

/// A large body, or the sends of a large transaction.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stage {
    pub entries: OffsetSet,
    pub is_committed: bool,
    pub is_durable: bool,
    /// The addresses that hold its message, and the sessions that are writing or reading it.
    #[serde(skip)]
    pub users: u64,
}

/// What applying has left for the engine to look at.
#[derive(Debug, Default)]
pub struct Agenda {
    /// Queues that may be able to deliver.
    pub runnable: VecDeque<QueueId>,
    /// Queues with messages to move or drop, or that may be unused.
    pub departing: Vec<QueueId>,
    /// Addresses that have shrunk or whose settings have changed.
    pub relieved: Vec<AddressId>,
    pub unused_stages: Vec<StageId>,
    /// When queues have delayed messages due.
    pub timers: BTreeSet<(u64, QueueId)>,
}

pub struct State {
    pub addresses: IdMap<AddressId, Address>,
    pub queues: IdMap<QueueId, Queue>,
    pub stages: IdMap<StageId, Stage>,
    pub settings: SettingsTable,
    /// Names change as soon as a creation or deletion is proposed.
    pub address_names: foldhash::HashMap<String, AddressId>,
    pub queue_names: foldhash::HashMap<String, QueueId>,
    pub wildcards: PatternMap<AddressId>,
    /// Rises whenever `wildcards` changes.
    pub wildcard_epoch: u64,
    pub last_id: u64,
    pub next_staging_offset: u64,
    pub staging_leased_until: u64,
    pub agenda: Agenda,
    /// How many messages the queues that have been deleted had added, and acknowledged.
    pub departed: (u64, u64),
    global_max_size: u64,
}

impl State {
    pub fn new(config: &Config) -> (State, Store) {
        let mut settings = SettingsTable::default();
        settings.set_file(config.address_settings.clone());
        let mut store = Store::new(config.global_max_size);
        store.set_limits(STAGING, Limits { bytes: config.global_max_size / 4, ..Limits::default() });
        let state = State {
            addresses: IdMap::default(),
            queues: IdMap::default(),
            stages: IdMap::default(),
            settings,
            address_names: foldhash::HashMap::default(),
            queue_names: foldhash::HashMap::default(),
            wildcards: PatternMap::default(),
            wildcard_epoch: 0,
            last_id: STAGING,
            next_staging_offset: 0,
            staging_leased_until: 0,
            agenda: Agenda::default(),
            departed: (0, 0),
            global_max_size: config.global_max_size,
        };
        (state, store)
    }

    pub fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// A stage with one user: the caller.
    pub fn new_stage(&mut self) -> StageId {
        let id = StageId(NonZeroU64::new(self.new_id()).expect("ids start at 1"));
        self.stages.insert(id, Stage { users: 1, ..Stage::default() });
        id
    }

    pub fn address_named(&self, name: &str) -> Result<AddressId, Refusal> {
        self.address_names.get(name).copied().ok_or_else(|| Refusal::not_found("address", name))
    }

    pub fn queue_named(&self, name: &str) -> Result<QueueId, Refusal> {
        self.queue_names.get(name).copied().ok_or_else(|| Refusal::not_found("queue", name))
    }

    /// The address exists, and its deletion is not proposed.
    pub fn is_named(&self, id: AddressId) -> bool {
        self.addresses.get(&id).is_some_and(|address| self.address_names.get(&address.definition.name) == Some(&id))
    }

    pub fn address_mut(&mut self, id: AddressId) -> &mut Address {
        self.addresses.get_mut(&id).expect("an address in use exists")
    }

    pub fn queue_mut(&mut self, id: QueueId) -> &mut Queue {
        self.queues.get_mut(&id).expect("a queue in use exists")
    }

    /// Makes an address known by name. It is durable only once its record has been applied.
    pub fn add_address(&mut self, store: &mut Store, id: AddressId, definition: AddressDefinition) {
        self.last_id = self.last_id.max(id);
        self.address_names.insert(definition.name.clone(), id);
        if is_pattern(&definition.name) {
            self.wildcards.insert(&definition.name, id);
            self.wildcard_epoch += 1;
        }
        let address = Address::new(self.settings.resolve(&definition.name), self.global_max_size, definition);
        store.set_limits(id, address.memory_limits());
        self.addresses.insert(id, address);
    }

    /// Makes a queue known by name and routes to it. It is durable only once its record has been applied.
    pub fn add_queue(&mut self, id: QueueId, definition: QueueDefinition) {
        self.last_id = self.last_id.max(id);
        if definition.intake != Intake::Retention {
            self.queue_names.insert(definition.name.clone(), id);
        }
        self.address_mut(definition.address).bind(id, &definition);
        self.queues.insert(id, Queue::new(definition));
    }

    /// Frees a queue's name, and routes nothing more to it.
    pub fn unbind_queue(&mut self, id: QueueId) {
        let definition = &self.queues[&id].definition;
        if self.queue_names.get(&definition.name) == Some(&id) {
            self.queue_names.remove(&definition.name);
        }
        self.addresses.get_mut(&definition.address).expect("a queue has an address").unbind(id);
    }

    pub fn unname_address(&mut self, id: AddressId) {
        if self.is_named(id) {
            let name = &self.addresses[&id].definition.name;
            self.address_names.remove(name);
            self.wildcard_epoch += u64::from(self.wildcards.remove(name).is_some());
        }
    }

    pub fn refresh_settings(&mut self, store: &mut Store, is_affected: impl Fn(&str) -> bool) {
        for (&id, address) in self.addresses.iter_mut().filter(|(_, address)| is_affected(&address.definition.name)) {
            address.set_settings(self.settings.resolve(&address.definition.name), self.global_max_size);
            store.set_limits(id, address.memory_limits());
            self.agenda.relieved.push(id);
        }
    }

    /// The memory of the duplicate-id, producer, last-value and group tables.
    pub fn table_bytes(&self) -> u64 {
        let of_queues = self.queues.values().map(|queue| queue.backlog.last_values.len() + queue.groups.len());
        of_queues.chain(self.addresses.values().map(|address| address.duplicate_ids.len())).sum::<u64>()
            * tables::ENTRY_BYTES
            + self.addresses.values().map(|address| address.producers.bytes()).sum::<u64>()
    }

    pub fn make_runnable(&mut self, id: QueueId) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.make_runnable(id, &mut self.agenda);
        }
    }

    pub fn use_stage(&mut self, id: StageId) {
        self.stages.entry(id).or_default().users += 1;
    }

    pub fn unuse_stage(&mut self, id: StageId) {
        if let Some(stage) = self.stages.get_mut(&id) {
            stage.users -= 1;
            self.agenda.unused_stages.extend((stage.users == 0).then_some(id));
        }
    }
}

impl Liveness for State {
    fn live_in(&self, log: LogId, range: Range<u64>) -> OffsetSet {
        let queues = self.addresses.get(&log).into_iter().flat_map(|address| &address.holders);
        let of_queues = queues.flat_map(|queue| self.queues[queue].backlog.held());
        let of_stages = (log == STAGING).then(|| self.stages.values().map(|stage| &stage.entries));
        let mut live = OffsetSet::default();
        for set in of_queues.chain(of_stages.into_iter().flatten()) {
            if set.count_in(range.clone()) == set.len() {
                live.insert_all(set);
            } else {
                set.runs_in(range.clone()).for_each(|run| live.insert_range(run));
            }
        }
        live
    }
}
