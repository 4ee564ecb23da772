//! Keeps an address's messages after they are consumed, and puts them back into queues.
//!
//! What is retained is a queue without a name or consumers, so it is stored, paged and exported like any other.

use spillway_paging::{OffsetSet, Unavailable};
use spillway_settings::{RoutingType, is_pattern};

use crate::engine::Engine;
use crate::engine::connections::lines::Wait;
use crate::engine::connections::requests::Setback;
use crate::state::{AddressId, Intake, Lifetime, QueueDefinition, QueueOptions, Record};
use crate::{Code, IdMap, QueueId, Start};

#[derive(Default)]
pub struct Retention {
    /// For each address that retains.
    looks: IdMap<AddressId, Look>,
    pub next_due: Option<u64>,
    /// The latest time of arrival. A connection may have read the clock after this poll did.
    pub arrived_at: u64,
    /// A message has been retained since the last look.
    pub needs_tick: bool,
}

/// What the last look found. Another may read a block, so it waits for a reason.
#[derive(Default)]
struct Look {
    /// When the oldest message is too old. 0 is to be found out.
    due: u64,
    /// How many messages had been retained in all.
    added: u64,
}

impl Engine {
    /// Starts or ends retention, as the address's settings say.
    pub(super) fn review_retention(&mut self, id: AddressId) {
        let address = &self.state.addresses[&id];
        let (settings, definition) = (&address.settings, &address.definition);
        let is_wanted = settings.retention_bytes.or(settings.retention_time).is_some()
            && definition.lifetime.is_durable()
            && self.state.is_named(id)
            && !is_pattern(&definition.name);
        match self.retention_of(id) {
            Some(queue) if !is_wanted && self.state.is_named(id) && self.is_setting_missing(id, queue) => {}
            Some(queue) if !is_wanted => {
                let (name, count) = (&definition.name, self.state.queues[&queue].backlog.len());
                tracing::warn!("address {name:?} no longer retains: {count} messages cannot be replayed any more");
                self.delete_queue(queue);
            }
            None if is_wanted => {
                let (name, below) = (format!("$retention.{id}"), address.next_offset);
                let definition = QueueDefinition::new(&name, id, RoutingType::Multicast, Lifetime::Declared, settings);
                let queue = self.add_queue(QueueDefinition {
                    intake: Intake::Retention,
                    options: QueueOptions::default(),
                    ..definition
                });
                self.state.queue_mut(queue).proposed_floor = below;
                self.commit.propose(Record::Trim { queue, below }, true);
            }
            _ => {}
        }
        if is_wanted {
            self.retention.looks.insert(id, Look::default());
            self.retention.needs_tick = true;
        }
    }

    pub(crate) fn review_all_retention(&mut self) {
        self.state.addresses.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.review_retention(id));
        self.report_unlimited_retention();
    }

    /// There is history whose settings this engine has never seen, as after a start without the file.
    /// The -1 of a match for everything is only the default spelt out, so it does not count as a wish to discard.
    fn is_setting_missing(&self, id: AddressId, queue: QueueId) -> bool {
        if self.retention.looks.contains_key(&id) || self.state.queues[&queue].backlog.len() == 0 {
            return false;
        }
        let settings = self.state.settings.explain(&self.state.addresses[&id].definition.name);
        ["retention-time", "retention-bytes"].iter().all(|key| settings[key].pattern.as_ref().is_none_or(|m| m == "#"))
    }

    pub(super) fn retains_without_limit(&self, id: AddressId) -> bool {
        self.retention_of(id).is_some() && !self.retention.looks.contains_key(&id)
    }

    pub(super) fn report_unlimited_retention(&mut self) {
        let mut names = self.state.address_names.iter().filter(|(_, id)| self.retains_without_limit(**id));
        let detail = names.next().map(|(name, _)| {
            let others = Some(names.count()).filter(|&count| count > 0).map(|count| format!(" and {count} more"));
            format!(
                "the retention settings of the address {name:?}{} are missing, so all messages are retained. \
                 Set retention-time or retention-bytes; -1 for that address discards them",
                others.unwrap_or_default()
            )
        });
        if self.shared.set_notice("retention-unset", detail.clone(), self.now.epoch_ms) {
            detail.inspect(|detail| tracing::warn!("{detail}"));
        }
    }

    fn retention_of(&self, address: AddressId) -> Option<QueueId> {
        self.state.addresses.get(&address)?.retention.filter(|queue| !self.state.queues[queue].is_deleted)
    }

    /// What the address will retain once all that is proposed has been applied, but for new messages.
    fn retained(&self, queue: QueueId) -> OffsetSet {
        let queue = &self.state.queues[&queue];
        let mut retained = OffsetSet::union(queue.backlog.held());
        retained.remove_range(0..queue.floor());
        retained
    }

    pub(crate) fn trim_retention(&mut self) {
        let mut looks = std::mem::take(&mut self.retention.looks);
        self.retention.needs_tick = false;
        looks.retain(|&id, look| self.retention_of(id).map(|queue| self.trim(id, queue, look)).is_some());
        self.retention.next_due = looks.values().map(|look| look.due).filter(|&due| due > self.now.epoch_ms).min();
        self.retention.looks = looks;
    }

    fn trim(&mut self, id: AddressId, queue: QueueId, look: &mut Look) {
        let (address, now) = (&self.state.addresses[&id], self.now.epoch_ms);
        let (max_bytes, max_age) =
            (address.settings.retention_bytes.unwrap_or(u64::MAX), address.settings.retention_time);
        self.retention.needs_tick |= address.pending.count > 0;
        let added = self.state.queues[&queue].counts.added;
        let has_grown = std::mem::replace(&mut look.added, added) != added;
        if self.is_stopping || (look.due > now && !(has_grown && self.store.usage(id).live.bytes > max_bytes)) {
            return;
        }
        let retained = self.retained(queue);
        let excess = self.store.excess(id, &retained, max_age.map_or(0, |age| now.saturating_sub(age)), max_bytes);
        let is_unfinished = excess.next_timestamp.is_none() && retained.first_from(excess.end).is_some();
        self.retention.needs_tick |= is_unfinished && self.store.damage(id).is_none();
        look.due = excess
            .next_timestamp
            .map_or(0, |oldest| oldest.saturating_add(max_age.unwrap_or(u64::MAX)).saturating_add(1));
        // Only one past a message, since a reader may go on from anywhere in the gap that follows it.
        if let Some(last) = retained.count_in(0..excess.end).checked_sub(1).and_then(|index| retained.nth(index)) {
            self.state.queue_mut(queue).proposed_floor = last + 1;
            self.commit.propose(Record::Trim { queue, below: last + 1 }, true);
        }
    }

    /// The offset from which a reader gets what is retained.
    pub(crate) fn seek(&mut self, id: AddressId, start: Start) -> Result<u64, Setback> {
        let address = &self.state.addresses[&id];
        let (name, next) = (&address.definition.name, address.next_offset);
        let out_of_range =
            |problem: String| Err(Code::OffsetOutOfRange.because(format!("the address {name:?} {problem}")).into());
        if is_pattern(name) {
            return out_of_range("is a wildcard, and only the addresses that it matches can be replayed".to_owned());
        }
        let Some(queue) = self.retention_of(id) else {
            return out_of_range("retains no messages: set retention-bytes or retention-time".to_owned());
        };
        let floor = self.state.queues[&queue].floor();
        match start {
            Start::First => Ok(floor),
            Start::Next => Ok(next),
            Start::Offset(offset) if (floor..=next).contains(&offset) => Ok(offset),
            Start::Offset(offset) => {
                out_of_range(format!("can be read from the offsets {floor} to {next}, not {offset}"))
            }
            Start::Time(time) => {
                let (retained, applied) = (self.retained(queue), next - address.pending.count);
                match self.store.seek(id, &retained, time) {
                    // Those that are not applied yet have arrived just now.
                    Ok(found) => Ok(found.unwrap_or(if time > self.retention.arrived_at { next } else { applied })),
                    Err(Unavailable::Loading) => Err(Setback::Wait(Wait::Read)),
                    Err(Unavailable::Damaged(damage)) => Err(Setback::Refused(damage.into())),
                }
            }
        }
    }

    pub(crate) fn recall(&mut self, queue: QueueId, from: u64) {
        let (incarnation, is_durable) = (self.new_incarnation(), self.state.queues[&queue].definition.is_durable());
        self.commit.propose(Record::Recall { queue, from, incarnation }, is_durable);
    }

    /// Puts retained messages back into a queue. Once that is applied, `done` is told how many.
    pub(crate) fn rewind(&mut self, name: String, start: Start, done: crate::api::handle::Reply<u64>) {
        let found = self.state.queue_named(&name).map_err(Setback::from);
        let (id, from) =
            match found.and_then(|id| Ok((id, self.seek(self.state.queues[&id].definition.address, start)?))) {
                Ok(found) => found,
                Err(Setback::Refused(refusal)) => return drop(done.send(Err(refusal))),
                Err(Setback::Wait(_)) => return self.after_io(move |engine| engine.rewind(name, start, done)),
            };
        // A bridge has to learn the new incarnation before it forwards anything again.
        for consumer in self.state.queues[&id].consumers.clone() {
            self.with_session(consumer.session, |engine, session| {
                if session.consumers[&consumer.subscription].is_forwarder {
                    engine.cancel(session, consumer.subscription, Code::Conflict.because("its queue was rewound"));
                }
            });
        }
        self.recall(id, from);
        self.after_commit(move |engine| {
            _ = done.send(Ok(engine.state.queues.get(&id).map_or(0, |queue| queue.last_recalled)))
        });
    }
}
