//! Messages that leave a queue without being consumed, and queues that go by themselves.
//!
//! A move's copy and its removal are in one batch, so it is atomic. While the target is full the message stays.

use spillway_message::Header;
use spillway_message::annotation::{DEAD_LETTER_REASON, ORIGINAL_ADDRESS, ORIGINAL_QUEUE};
use spillway_message::value::Value;
use spillway_paging::{OffsetSet, Tally};
use spillway_settings::DEAD_LETTER_PREFIX;

use crate::engine::Engine;
use crate::engine::producing::routing::{Create, Origin, Route};
use crate::state::{Intake, Lifetime, Record, Removal, State};
use crate::{Destination, QueueId};

const ROUND_MESSAGES: usize = 1024;
const ROUND_BYTES: u64 = 1 << 20;

impl Engine {
    pub(crate) fn end_redelivery_delays(&mut self) {
        let (State { agenda, queues, .. }, now) = (&mut self.state, self.now.epoch_ms);
        while let Some(&(_, id)) = agenda.timers.first().filter(|(due, _)| *due <= now) {
            agenda.timers.pop_first();
            if let Some(queue) = queues.get_mut(&id) {
                queue.backlog.wake(now, &queue.leaving);
                queue.schedule(id, agenda);
            }
        }
    }

    /// Releases scheduled messages and finds expired ones.
    pub(crate) fn fire_timers(&mut self) {
        let (State { agenda, queues, addresses, .. }, now) = (&mut self.state, self.now.epoch_ms);
        if self.store.next_timer().is_none_or(|due| due > now) {
            return;
        }
        self.store.fire_timers(now, |log, offset, message| {
            for &id in addresses.get(&log).into_iter().flat_map(|address| &address.holders) {
                let queue = queues.get_mut(&id).expect("a holder exists");
                if queue.leaving.contains(offset) {
                    // Its timer is used up, and a crash may yet undo its removal.
                    queue.backlog.scheduled.remove(offset);
                    continue;
                }
                if message.header.is_expired(now) && queue.definition.intake != Intake::Retention {
                    queue.backlog.expire(offset);
                } else if queue.backlog.release_scheduled(offset, message.header.deliver_at) {
                    queue.on_ready(id, offset, message, agenda);
                }
                queue.note_departures(id, agenda);
            }
        });
    }

    /// Queues that have to wait stay on the agenda, and are looked at again whenever the engine runs.
    pub(crate) fn run_departures(&mut self) {
        for id in std::mem::take(&mut self.state.agenda.departing) {
            let Some(queue) = self.state.queues.get_mut(&id).filter(|queue| !queue.is_deleted && !self.is_stopping)
            else {
                continue;
            };
            // A ring is trimmed only once its consumers have had their chance.
            let ring_size = queue.definition.options.ring_size;
            if let Some(size) = ring_size.filter(|&size| !queue.is_runnable && queue.backlog.ready_len() > size) {
                let oldest = queue.backlog.claim_oldest(size);
                self.discard(id, oldest, Removal::Displaced);
            }
            let obsolete = self.state.queues[&id].backlog.obsolete.clone();
            self.discard(id, obsolete, Removal::Replaced);
            self.discard(id, self.state.queues[&id].backlog.unwanted.clone(), Removal::Filtered);

            let queue = &self.state.queues[&id];
            let address = &self.state.addresses[&queue.definition.address];
            let (settings, name) = (&address.settings, &address.definition.name);
            let is_between_rounds = queue.leaving.is_empty();
            // A replay would move the same messages again each time.
            let expiry_address = settings.expiry_address.as_ref().filter(|_| queue.definition.intake == Intake::Routed);
            let drops_expired = expiry_address.is_none();
            match expiry_address {
                _ if !queue.backlog.doomed.is_empty() && is_between_rounds => {
                    let target =
                        settings.dead_letter_address.clone().unwrap_or_else(|| format!("{DEAD_LETTER_PREFIX}{name}"));
                    self.move_round(id, &target, Removal::DeadLettered);
                }
                Some(target) if !queue.backlog.expired.is_empty() && is_between_rounds => {
                    self.move_round(id, &target.clone(), Removal::Expired)
                }
                _ => {}
            }
            if drops_expired {
                self.discard(id, self.state.queues[&id].backlog.expired.clone(), Removal::Expired);
            }
            let queue = self.state.queues.get_mut(&id).expect("a departing queue exists");
            queue.is_departing = false;
            queue.note_departures(id, &mut self.state.agenda);
            self.delete_if_unused(id);
        }
    }

    /// Proposes the removal of messages that are out of consumers' reach. Returns how many were not leaving already.
    pub(crate) fn discard(&mut self, id: QueueId, mut offsets: OffsetSet, why: Removal) -> u64 {
        let queue = self.state.queue_mut(id);
        offsets.remove_all(&queue.leaving);
        queue.leaving.insert_all(&offsets);
        let (count, is_durable) = (offsets.len(), queue.definition.is_durable());
        if count > 0 {
            self.commit.propose(Record::RemoveSet { queue: id, offsets, why }, is_durable);
        }
        count
    }

    fn move_round(&mut self, id: QueueId, target: &str, why: Removal) {
        let queue = &self.state.queues[&id];
        let mut offsets = [0; ROUND_MESSAGES];
        let offsets = (if why == Removal::Expired { &queue.backlog.expired } else { &queue.backlog.doomed })
            .fill_from(0, &mut offsets);
        let (address, is_durable) = (queue.definition.address, queue.definition.is_durable());
        let (queue_name, address_name) =
            (queue.definition.name.clone(), self.state.addresses[&address].definition.name.clone());
        let origin = [(ORIGINAL_ADDRESS, Value::String(&address_name)), (ORIGINAL_QUEUE, Value::String(&queue_name))];
        let Some(route) = self.route_for_departures(id, &Destination::parse(target)) else { return };

        let mut bytes = 0;
        for &offset in offsets {
            if bytes >= ROUND_BYTES || self.obstacle(route.address, Tally::default(), true).is_some() {
                break;
            }
            let Some(message) = self.store.read(address, offset).ok().and_then(|view| view.get(offset)) else { break };
            let removal = Record::Remove { queue: id, offsets: offset..offset + 1, size: message.size(), why };
            let mut copy = match self.state.queues[&id].backlog.reason_for(offset) {
                Some(reason) => message.annotated(&[origin[0], origin[1], (DEAD_LETTER_REASON, Value::String(reason))]),
                None => message.annotated(&origin),
            };
            copy.header = Header { expires: 0, deliver_at: 0, has_duplicate_id: false, is_moved: true, ..copy.header };
            let mut plan = self.plan_directly(route, &copy, Origin::default());
            if !self.is_wanted(&plan) {
                // No subscription or filter there wants it, and a move never drops.
                let Some(fallback) =
                    self.route_for_departures(id, &Destination::queue(&format!("{DEAD_LETTER_PREFIX}{address_name}")))
                else {
                    break;
                };
                plan = self.plan_directly(fallback, &copy, Origin::default());
            }
            if plan.is_empty() {
                break;
            }
            bytes += copy.sections.len() as u64;
            let is_durable = is_durable && copy.header.durable;
            self.publish(&plan, copy);
            self.commit.propose(removal, is_durable);
            self.commit.hurry();
            self.commit.allow_cut();
            self.state.queue_mut(id).leaving.insert(offset);
        }
    }

    fn route_for_departures(&mut self, id: QueueId, to: &Destination) -> Option<Route> {
        let resolved = self.resolve_safely(to, Create::Always);
        let queue = self.state.queue_mut(id);
        if let Err(refusal) = &resolved
            && !std::mem::replace(&mut queue.has_warned, true)
        {
            tracing::error!("queue {:?} keeps messages that should move: {refusal}", queue.definition.name);
        }
        resolved.ok()
    }

    fn delete_if_unused(&mut self, id: QueueId) {
        let queue = &self.state.queues[&id];
        let (address_id, address) = (queue.definition.address, &self.state.addresses[&queue.definition.address]);
        let is_unused =
            queue.consumers.is_empty() && queue.browsers == 0 && queue.backlog.len() == 0 && address.pending.count == 0;
        if is_unused && queue.definition.lifetime == Lifetime::AutoCreated && address.settings.auto_delete_queues {
            self.delete_queue(id);
            self.delete_address_if_unused(address_id);
        }
    }

    pub(super) fn purge(&mut self, id: QueueId) {
        let backlog = &mut self.state.queue_mut(id).backlog;
        let offsets = OffsetSet::union(backlog.undelivered());
        backlog.claim(&offsets);
        self.discard(id, offsets, Removal::Purged);
    }
}
