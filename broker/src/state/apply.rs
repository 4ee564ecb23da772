//! Applies committed records. Live traffic and recovery both run this, and it reads no page.
//!
//! A record may name a queue or message that is not there: one that was never stored, or has been deleted.

use std::ops::Range;

use spillway_message::{Header, Message, StageId};
use spillway_paging::{OffsetSet, Store, Tally};
use spillway_settings::PatternMap;

use super::{AddressId, Intake, Record, Return, STAGING, State, Target};
use crate::QueueId;

impl State {
    /// `now` only decides whether a delay that is over still goes through a timer.
    #[inline]
    pub fn apply(&mut self, store: &mut Store, record: Record, now: u64) {
        match record {
            Record::Append { targets, message } => {
                if let [others @ .., last] = &targets[..] {
                    others.iter().for_each(|target| self.append(store, target, message.clone()));
                    self.append(store, last, message);
                }
            }
            Record::Remove { queue, offsets, size, why } => self.remove(store, queue, offsets, size, why),
            Record::RemoveSet { queue, offsets, why } => self.remove_set(store, queue, &offsets, Some(why)),
            Record::Return { queue, offsets, why } => self.take_back(store, queue, offsets, why, now),
            Record::Lease { address: STAGING, until } => {
                self.staging_leased_until = self.staging_leased_until.max(until)
            }
            Record::Lease { address, until } => {
                self.addresses
                    .entry(address)
                    .and_modify(|address| address.leased_until = address.leased_until.max(until));
            }
            Record::CreateAddress { id, definition } => {
                if !self.addresses.contains_key(&id) {
                    self.add_address(store, id, definition);
                }
                self.address_mut(id).is_applied = true;
            }
            Record::DeleteAddress(id) => self.delete_address(store, id),
            Record::CreateQueue { id, definition } if self.addresses.contains_key(&definition.address) => {
                if !self.queues.contains_key(&id) {
                    self.add_queue(id, *definition);
                }
                self.queue_mut(id).is_applied = true;
            }
            Record::CreateQueue { .. } => {}
            Record::DeleteQueue(id) => self.delete_queue(store, id),
            Record::SetPaused(id, is_paused) => {
                self.queues.entry(id).and_modify(|queue| queue.is_paused = is_paused);
                self.make_runnable(id);
            }
            Record::SetBlocked(id, is_blocked) => {
                self.addresses.entry(id).and_modify(|address| address.is_blocked_by_hand = is_blocked);
                self.agenda.relieved.push(id);
            }
            Record::ChangeSettings(pattern, change) => {
                self.settings.change(&pattern, &change);
                let mut changed = PatternMap::default();
                changed.insert(&pattern, ());
                self.refresh_settings(store, |name| !changed.matching(name).is_empty());
            }
            Record::Stage { stage, offset, message } => {
                self.last_id = self.last_id.max(stage.0.get());
                self.next_staging_offset = self.next_staging_offset.max(offset + 1);
                let (stage, is_durable) = (self.stages.entry(stage).or_default(), message.header.durable);
                stage.entries.insert(offset);
                stage.is_durable = is_durable;
                store.append(STAGING, offset, message, is_durable);
            }
            Record::CommitStage(id) => _ = self.stages.entry(id).and_modify(|stage| stage.is_committed = true),
            Record::Unstage { stage, below } => self.unstage(store, stage, below),
            Record::Remember { address, id, is_durable } => {
                self.addresses
                    .entry(address)
                    .and_modify(|address| address.duplicate_ids.apply(id, is_durable, address.settings.id_cache_size));
            }
            Record::SetOptions(id, options) => {
                if let Some(queue) = self.queues.get_mut(&id) {
                    if options.last_value_key != queue.definition.options.last_value_key {
                        queue.backlog.last_values = Default::default();
                    }
                    queue.definition.options = *options;
                    queue.schedule(id, &mut self.agenda);
                }
            }
            Record::Sequences { address, producer, sent, at } => {
                self.addresses
                    .entry(address)
                    .and_modify(|address| address.producers.apply_sequences(producer, &sent, at));
            }
            Record::Forwarded { address, origin, offsets, floor, at } => {
                self.addresses
                    .entry(address)
                    .and_modify(|address| address.producers.apply_forwarded(origin, &offsets, floor, at));
            }
            Record::ForgetProducers { before } => {
                self.addresses.values_mut().for_each(|address| address.producers.forget_idle(before));
            }
            Record::Trim { queue, below } => self.trim(store, queue, below),
            Record::Recall { queue, from, incarnation } => self.recall(queue, from, incarnation),
            Record::Explain { queue, offset, reason } => {
                self.queues.entry(queue).and_modify(|queue| queue.backlog.explain(offset, reason));
            }
            Record::DropStage(id) => {
                self.unstage(store, id, u64::MAX);
                self.stages.remove(&id);
            }
        }
    }

    #[inline]
    fn append(&mut self, store: &mut Store, target: &Target, message: Message) {
        let Some(address) = self.addresses.get_mut(&target.address) else { return };
        let Target { offset, .. } = *target;
        // Nothing is pending in replay.
        if address.pending.count > 0 {
            address.pending -= Tally::of(&message);
        }
        address.next_offset = address.next_offset.max(offset + 1);
        let (mut is_held, mut is_awaited, mut is_durable) = (false, false, false);
        for &id in &target.queues {
            if let Some(queue) = self.queues.get_mut(&id) {
                // Not by the clock: replay would let later values replace a message that was waiting then.
                let is_scheduled = message.header.deliver_at > message.header.timestamp;
                let priority = if queue.definition.intake == Intake::Replay {
                    Header::DEFAULT_PRIORITY
                } else {
                    message.header.priority
                };
                queue.backlog.add(offset, priority, is_scheduled);
                is_awaited |= queue.definition.intake != Intake::Retention;
                queue.counts.added += 1;
                if !is_scheduled {
                    queue.on_ready(id, offset, &message, &mut self.agenda);
                }
                is_held = true;
                is_durable |= message.header.durable && queue.definition.is_durable();
            }
        }
        if !is_held {
            return;
        }
        address.counts.routed += 1;
        if !is_awaited {
            address.kept.offsets.insert(offset);
            address.kept.bytes += message.size();
        }
        if !message.header.durable {
            address.transient.insert(offset);
        }
        if let Some(body) = message.large {
            address.large.insert(offset, body.stage);
            self.use_stage(body.stage);
        }
        store.append(target.address, offset, message, is_durable);
    }

    fn take_back(&mut self, store: &mut Store, id: QueueId, offsets: Range<u64>, why: Return, now: u64) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        queue.pending_returns = queue.pending_returns.saturating_sub(1);
        store.rearm(queue.definition.address, offsets.start);
        let returned = offsets.filter(|&offset| queue.backlog.take_back(offset, why, now)).count();
        queue.counts.redelivered += if matches!(why, Return::Doomed | Return::Unseen) { 0 } else { returned as u64 };
        queue.schedule(id, &mut self.agenda);
    }

    fn delete_queue(&mut self, store: &mut Store, id: QueueId) {
        let Some(queue) = self.queues.get(&id) else { return };
        let (address, held) = (queue.definition.address, OffsetSet::union(queue.backlog.held()));
        self.remove_set(store, id, &held, None);
        self.unbind_queue(id);
        self.address_mut(address).holders.retain(|holder| *holder != id);
        if let Some(queue) = self.queues.remove(&id).filter(|queue| queue.definition.intake != Intake::Retention) {
            self.departed = (self.departed.0 + queue.counts.added, self.departed.1 + queue.counts.acknowledged);
        }
    }

    fn delete_address(&mut self, store: &mut Store, id: AddressId) {
        let Some(address) = self.addresses.get(&id) else { return };
        address.holders.clone().into_iter().for_each(|queue| self.delete_queue(store, queue));
        self.unname_address(id);
        self.addresses.remove(&id);
        store.remove_log(id);
    }

    fn unstage(&mut self, store: &mut Store, id: StageId, below: u64) {
        if let Some(stage) = self.stages.get_mut(&id) {
            stage.entries.runs_in(0..below).for_each(|run| store.release(STAGING, run, None));
            stage.entries.remove_range(0..below);
        }
    }
}
