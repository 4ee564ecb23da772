//! Builds what operators see.

use spillway_paging::Tally;
use spillway_settings::FullPolicy;

use super::Engine;
use super::admission::Obstacle;
use crate::state::{AddressId, STAGING};
use crate::{
    AddressReport, BridgeReport, BrokerReport, DiskReport, JournalReport, Listing, QueueId, QueueReport, Snapshot,
};

/// The first `limit` names after `after`. Sorts only those.
fn list<T>(
    names: &foldhash::HashMap<String, u64>,
    after: Option<&str>,
    limit: usize,
    report: impl Fn(u64) -> T,
) -> Listing<T> {
    let mut later: Vec<(&String, &u64)> =
        names.iter().filter(|(name, _)| after.is_none_or(|after| name.as_str() > after)).collect();
    let has_more = later.len() > limit;
    if has_more {
        later.select_nth_unstable(limit);
        later.truncate(limit);
    }
    later.sort_unstable();
    let next = later.last().filter(|_| has_more).map(|(name, _)| name.to_string());
    Listing { items: later.into_iter().map(|(_, &id)| report(id)).collect(), next }
}

impl Engine {
    pub(crate) fn list_addresses(&self, after: Option<&str>, limit: usize) -> Listing<AddressReport> {
        list(&self.state.address_names, after, limit, |id| self.address_report(id))
    }

    pub(crate) fn list_queues(&self, after: Option<&str>, limit: usize) -> Listing<QueueReport> {
        list(&self.state.queue_names, after, limit, |id| self.queue_report(id))
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            broker: self.report(),
            addresses: self.state.address_names.values().map(|&id| self.address_report(id)).collect(),
            queues: self.state.queue_names.values().map(|&id| self.queue_report(id)).collect(),
            bridges: self.bridge_reports(),
        }
    }

    pub(crate) fn bridge_reports(&self) -> Vec<BridgeReport> {
        let mut reports: Vec<BridgeReport> = self.shared.bridges.iter().map(|report| report.clone()).collect();
        reports.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        for report in &mut reports {
            if let Ok(queue) = self.state.queue_named(&report.queue).map(|id| self.queue_report(id)) {
                (report.lag, report.oldest_message_age_ms) = (queue.message_count, queue.oldest_message_age_ms);
            }
        }
        reports
    }

    pub(crate) fn report(&self) -> BrokerReport {
        let (usage, counts) = (self.commit.journal.usage(), self.commit.counts);
        BrokerReport {
            version: env!("CARGO_PKG_VERSION"),
            started_at: self.started_at,
            memory_bytes: self.store.memory() + self.memory_in_transit(),
            global_max_size: self.config.global_max_size,
            max_message_size: self.config.max_message_size,
            address_count: self.state.address_names.len(),
            queue_count: self.state.queue_names.len(),
            connection_count: self.shared.connections.len(),
            journal: JournalReport {
                backend: self.commit.journal.backend(),
                files: usage.files,
                bytes: usage.bytes,
                compacting: self.compaction.is_running(),
                compaction_count: self.compaction.count,
                sync_count: counts.syncs,
                sync_micros: counts.sync_time.as_micros() as u64,
                written_bytes: counts.bytes,
            },
            disk: DiskReport {
                free_bytes: self.disk.free_space().unwrap_or(self.disk_space.free),
                min_disk_free: self.config.min_disk_free,
                full: self.disk_space.is_full(),
                page_file_bytes: self.store.file_bytes(),
            },
        }
    }

    pub(crate) fn address_report(&self, id: AddressId) -> AddressReport {
        let (address, usage) = (&self.state.addresses[&id], self.store.usage(id));
        // Messages leave memory oldest first, and the oldest are those that are only kept.
        let (size, paged) = (address.kept.others_of(usage.live), address.kept.others_of(usage.paged()));
        let retained = address.retention.map(|queue| &self.state.queues[&queue]);
        let full = address.full_at(size).or_else(|| address.size_limit_reached(size));
        let damaged_body = || {
            self.store.damage(STAGING)?;
            let mut bodies = address.large.values().filter_map(|stage| self.state.stages.get(stage));
            bodies.find_map(|body| self.store.damage_among(STAGING, &body.entries))
        };
        AddressReport {
            name: address.definition.name.clone(),
            queues: address.bound_queues().map(|queue| self.state.queues[&queue].definition.name.clone()).collect(),
            policy: address.settings.address_full_policy,
            message_count: size.count,
            size_bytes: size.bytes,
            memory_bytes: size.bytes.saturating_sub(paged.bytes).min(usage.memory),
            paging: paged.count > 0,
            paged_messages: paged.count,
            paged_bytes: paged.bytes,
            page_file_bytes: usage.file_bytes,
            retained_messages: retained.map_or(0, |queue| queue.backlog.len()),
            first_offset: retained.map(|queue| queue.floor()),
            next_offset: address.next_offset,
            retained_bytes: usage.live.bytes.saturating_sub(size.bytes),
            blocked: match self.obstacle(id, Tally::default(), false) {
                Some(Obstacle::BlockedByHand) => true,
                Some(Obstacle::Full(full)) => full.policy == FullPolicy::Block,
                Some(Obstacle::DiskFull) => address.settings.disk_full_policy == FullPolicy::Block,
                Some(Obstacle::Congested) | None => false,
            },
            full_by: full.map(|full| full.setting),
            damage: self.store.damage(id).or_else(damaged_body).map(ToString::to_string),
            routed_count: address.counts.routed,
            dropped_count: address.counts.dropped,
            rejected_count: address.counts.rejected,
            unrouted_count: address.counts.unrouted,
            deleted_count: address.counts.deleted,
            duplicate_count: address.counts.duplicates,
        }
    }

    pub(crate) fn queue_report(&self, id: QueueId) -> QueueReport {
        let queue = &self.state.queues[&id];
        let (definition, options, backlog) = (&queue.definition, &queue.definition.options, &queue.backlog);
        let oldest = backlog.oldest().and_then(|offset| self.store.timestamp(definition.address, offset));
        QueueReport {
            name: definition.name.clone(),
            address: self.state.addresses[&definition.address].definition.name.clone(),
            routing_type: definition.routing,
            durable: definition.is_durable(),
            temporary: !definition.is_durable(),
            paused: queue.is_paused,
            filter: options.filter.as_ref().map(|filter| filter.text().to_owned()),
            max_consumers: options.max_consumers,
            exclusive: options.exclusive,
            purge_on_no_consumers: options.purge_on_no_consumers,
            last_value_key: options.last_value_key.clone(),
            non_destructive: options.non_destructive,
            ring_size: options.ring_size,
            message_count: backlog.len(),
            delivering_count: backlog.delivering_len(),
            scheduled_count: backlog.waiting.len() + backlog.scheduled.len(),
            consumer_count: queue.consumers.len(),
            oldest_message_age_ms: oldest.map(|timestamp| self.now.epoch_ms.saturating_sub(timestamp)),
            added_count: queue.counts.added,
            acknowledged_count: queue.counts.acknowledged,
            redelivered_count: queue.counts.redelivered,
            dead_lettered_count: queue.counts.dead_lettered,
            purged_count: queue.counts.purged,
            expired_count: queue.counts.expired,
            replaced_count: queue.counts.replaced,
            displaced_count: queue.counts.displaced,
        }
    }
}
