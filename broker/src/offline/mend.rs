//! Makes sense of the records that follow a gap, and of pages that no checkpoint lists.
//!
//! In doubt it keeps a message, since a duplicate does less harm than a loss.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use spillway_journal::Damage;
use spillway_journal::disk::Disk;
use spillway_paging::{LogId, OffsetSet, Store};
use spillway_settings::RoutingType;

use super::contents::{Block, Source};
use crate::state::{
    Address, AddressDefinition, AddressId, Intake, Lifetime, QueueDefinition, Record, STAGING, State, Target,
};
use crate::{IdMap, QueueId};

pub struct Mender {
    pub notes: Vec<String>,
    /// Addresses and queues with these ids may have been created unseen. It starts at 0 until there is a gap.
    unseen_ids: Range<u64>,
    /// Kept only without a checkpoint.
    history: Option<History>,
}

/// What the journal says of messages that pages may hold too.
#[derive(Default)]
struct History {
    appended: IdMap<AddressId, OffsetSet>,
    removed: IdMap<QueueId, OffsetSet>,
    deleted: Vec<AddressId>,
}

impl Mender {
    pub fn new(has_checkpoint: bool) -> Mender {
        Mender { notes: Vec::new(), unseen_ids: 0..0, history: (!has_checkpoint).then(History::default) }
    }

    pub fn on_gap(&mut self, state: &State) {
        let first = if self.unseen_ids.start == 0 { state.last_id + 1 } else { self.unseen_ids.start };
        self.unseen_ids = first..u64::MAX;
    }

    pub fn apply(&mut self, state: &mut State, store: &mut Store, record: Record, now: u64) {
        if let Some(history) = &mut self.history {
            history.note(&record);
        }
        if self.unseen_ids.start > 0 {
            self.prepare_for(state, store, &record);
        }
        state.apply(store, record, now);
    }

    /// Makes up for the records that must have come before this one.
    fn prepare_for(&mut self, state: &mut State, store: &mut Store, record: &Record) {
        match record {
            Record::Append { targets, .. } => {
                for Target { address, queues, .. } in targets {
                    // A journaled message has a durable queue, but may also name subscriptions that were never stored.
                    let has_queue = queues.iter().any(|id| state.queues.contains_key(id));
                    for &id in queues {
                        if !state.queues.contains_key(&id) && (!has_queue || self.unseen_ids.contains(&id)) {
                            self.invent_queue(state, store, id, *address);
                        }
                    }
                }
            }
            Record::CreateAddress { id, definition } => {
                self.on_created(*id);
                if let Some(old) = state.address_names.remove(&definition.name) {
                    let name = self.rename("address", &mut state.address_mut(old).definition.name, old);
                    state.address_names.insert(name, old);
                }
            }
            Record::CreateQueue { id, definition } => {
                self.on_created(*id);
                self.invent_address(state, store, definition.address);
                if definition.intake == Intake::Retention {
                    let old = state.addresses[&definition.address].retention;
                    old.into_iter().for_each(|old| state.apply(store, Record::DeleteQueue(old), 0));
                } else if let Some(old) = state.queue_names.remove(&definition.name) {
                    let name = self.rename("queue", &mut state.queue_mut(old).definition.name, old);
                    state.queue_names.insert(name, old);
                }
            }
            Record::Unstage { stage, .. } => state.apply(store, Record::CommitStage(*stage), 0),
            _ => {}
        }
    }

    /// Ids only rise, so none from here on was given out in a gap.
    fn on_created(&mut self, id: u64) {
        self.unseen_ids.end = self.unseen_ids.end.min(id);
    }

    fn rename(&mut self, kind: &str, name: &mut String, id: u64) -> String {
        let new = format!("recovered.{id}.{name}");
        self.notes.push(format!("the {kind} {name:?} was deleted and created again; the earlier one is now {new:?}"));
        name.clone_from(&new);
        new
    }

    fn invent_address(&mut self, state: &mut State, store: &mut Store, id: AddressId) {
        if !state.addresses.contains_key(&id) {
            let name = format!("recovered.{id}");
            self.notes.push(format!("the name of address {id} is lost; it is now {name:?}"));
            state.apply(
                store,
                Record::CreateAddress {
                    id,
                    definition: AddressDefinition { name, routing: None, lifetime: Lifetime::Declared },
                },
                0,
            );
        }
    }

    fn invent_queue(&mut self, state: &mut State, store: &mut Store, id: QueueId, address: AddressId) {
        self.invent_address(state, store, address);
        let name = format!("recovered.{id}");
        self.notes.push(format!("the name of queue {id} is lost; its messages are in the queue {name:?}"));
        // As one more anycast queue, it would take new messages away from the others.
        let is_alone = state.addresses[&address].bound_queues().next().is_none();
        let routing = if is_alone { RoutingType::Anycast } else { RoutingType::Multicast };
        let definition =
            Box::new(QueueDefinition::new(&name, address, routing, Lifetime::Declared, &Default::default()));
        state.apply(store, Record::CreateQueue { id, definition }, 0);
    }

    /// Gives each paged message that the journal does not account for to every queue of its address.
    /// The store does not learn of them, so no record may be applied afterwards.
    pub fn adopt_pages(
        &mut self,
        disk: &dyn Disk,
        state: &mut State,
        store: &mut Store,
        blocks: &mut BTreeMap<LogId, Vec<Block>>,
    ) -> io::Result<Vec<Damage>> {
        let history = self.history.take().unwrap_or_default();
        // Above the ids of the addresses that are yet to be found.
        state.last_id = state.last_id.max(highest_log(disk)?);
        let damage = spillway_paging::survey(disk, |log, place, entries| {
            let (Some((first, _)), Some((last, _))) = (entries.first(), entries.last()) else { return };
            blocks.entry(log).or_default().push(Block { offsets: *first..last + 1, source: Source::Page(place) });
            if log == STAGING || history.deleted.contains(&log) {
                return;
            }
            for (offset, message) in entries {
                if !message.header.durable || history.appended.get(&log).is_some_and(|set| set.contains(*offset)) {
                    continue;
                }
                let is_retained = |id: QueueId| state.queues[&id].floor() <= *offset;
                let has_holder = |address: &Address| {
                    address.bound_queues().next().is_some() || address.retention.is_some_and(is_retained)
                };
                if !state.addresses.get(&log).is_some_and(has_holder) {
                    let id = state.new_id();
                    self.invent_queue(state, store, id, log);
                }
                for id in &state.addresses[&log].holders {
                    let queue = state.queues.get_mut(id).expect("a holder exists");
                    if queue.floor() <= *offset && !history.removed.get(id).is_some_and(|set| set.contains(*offset)) {
                        queue.backlog.add(*offset, message.header.priority, false);
                    }
                }
            }
        })?;
        blocks.values_mut().for_each(|blocks| blocks.sort_by_key(|block| block.offsets.start));
        self.notes.push(
            "lost with the checkpoint, unless the journal still had them: names, empty queues, API settings, delivery \
             counts, large bodies and the messages of addresses that held under 32 KiB"
                .to_owned(),
        );
        Ok(damage)
    }
}

fn highest_log(disk: &dyn Disk) -> io::Result<LogId> {
    let names = disk.list(spillway_paging::FOLDER)?;
    Ok(names.iter().filter_map(|name| name.split_once('-')?.0.parse().ok()).max().unwrap_or(STAGING))
}

impl History {
    fn note(&mut self, record: &Record) {
        match record {
            Record::Append { targets, .. } => {
                targets
                    .iter()
                    .for_each(|target| self.appended.entry(target.address).or_default().insert(target.offset));
            }
            Record::Remove { queue, offsets, .. } => {
                self.removed.entry(*queue).or_default().insert_range(offsets.clone())
            }
            Record::RemoveSet { queue, offsets, .. } => self.removed.entry(*queue).or_default().insert_all(offsets),
            Record::DeleteAddress(id) => self.deleted.push(*id),
            _ => {}
        }
    }
}
