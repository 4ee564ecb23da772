//! Builds what operators see.

use std::ops::Bound;
use std::sync::atomic::Ordering;

use spillway_paging::Tally;
use spillway_settings::FullPolicy;

use super::listing::by_age;
use crate::engine::Engine;
use crate::engine::producing::admission::Obstacle;
use crate::state::{AddressId, Alarm, Intake, Queue, STAGING, Sequences};
use crate::{
    AddressReport, BridgeReport, BrokerReport, ConfigurationReport, DiskReport, JournalReport, Listing, ProducerReport,
    Query, QueueId, QueueReport, Refusal, Snapshot,
};

impl Engine {
    pub(crate) fn list_addresses(&self, query: &Query) -> Result<Listing<AddressReport>, Refusal> {
        query.check_filters(&["match"])?;
        let (is_found, is_matched) = (query.searcher(), query.matcher());
        let names = self.state.address_names.iter().filter(|(name, _)| is_found(&[name]) && is_matched(name));
        let (address, usage) = (|id| &self.state.addresses[&id], |id| self.store.usage(id));
        let (size, paged) =
            (|id| address(id).kept.others_of(usage(id).live), |id| address(id).kept.others_of(usage(id).paged()));
        query.page(
            names.map(|(name, &id)| (name, id)),
            &[
                ("message_count", &|id| size(id).count),
                ("size_bytes", &|id| size(id).bytes),
                ("memory_bytes", &|id| size(id).bytes.saturating_sub(paged(id).bytes)),
                ("paged_bytes", &|id| paged(id).bytes),
                ("page_file_bytes", &|id| usage(id).file_bytes),
                ("retained_bytes", &|id| usage(id).live.bytes.saturating_sub(size(id).bytes)),
                ("routed_count", &|id| address(id).counts.routed),
                ("dropped_count", &|id| address(id).counts.dropped),
                ("rejected_count", &|id| address(id).counts.rejected),
            ],
            |id| self.address_report(id),
        )
    }

    pub(crate) fn list_queues(&self, query: &Query) -> Result<Listing<QueueReport>, Refusal> {
        query.check_filters(&["match"])?;
        let (is_found, is_matched, queue) = (query.searcher(), query.matcher(), |id| &self.state.queues[&id]);
        let is_filtered = query.search.is_some() || query.within.pattern.is_some();
        let is_wanted = |name: &str, id| {
            let address = &self.state.addresses[&queue(id).definition.address].definition.name;
            is_found(&[name, address]) && is_matched(address)
        };
        query.page(
            self.state
                .queue_names
                .iter()
                .filter(|&(name, &id)| !is_filtered || is_wanted(name, id))
                .map(|(name, &id)| (name, id)),
            &[
                ("message_count", &|id| queue(id).backlog.len()),
                ("delivering_count", &|id| queue(id).backlog.delivering_len(&queue(id).leaving)),
                ("scheduled_count", &|id| queue(id).backlog.waiting.len() + queue(id).backlog.scheduled.len()),
                ("consumer_count", &|id| queue(id).consumers.len() as u64),
                ("oldest_message_age_ms", &|id| by_age(self.oldest_of(queue(id)).map(|(since, _)| since))),
                ("added_count", &|id| queue(id).counts.added),
                ("acknowledged_count", &|id| queue(id).counts.acknowledged),
            ],
            |id| self.queue_report(id),
        )
    }

    pub(crate) fn list_producers(
        &self,
        address: &str,
        from: Bound<&str>,
        limit: usize,
    ) -> Result<Listing<ProducerReport>, Refusal> {
        let producers = &self.state.addresses[&self.state.address_named(address)?].producers.by_id;
        let mut reports = producers.range::<str, _>((from, Bound::Unbounded)).filter_map(|(id, producer)| {
            let &Sequences { epoch, next, .. } = producer.applied.as_ref()?;
            Some(ProducerReport {
                producer_id: id.to_string(),
                epoch,
                last_sequence: next - 1,
                next_sequence: next,
                last_sent_at: producer.used_at,
            })
        });
        let items: Vec<ProducerReport> = reports.by_ref().take(limit).collect();
        let next = reports.next().and(items.last()).map(|last| last.producer_id.clone());
        Ok(Listing { items, next, total: producers.len() })
    }

    /// Since when the message that has waited longest has done so, and its offset.
    fn oldest_of(&self, queue: &Queue) -> Option<(u64, u64)> {
        queue.backlog.eldest().filter_map(|offset| Some((self.waiting_since(queue, offset)?, offset))).min()
    }

    pub(super) fn waiting_since(&self, queue: &Queue, offset: u64) -> Option<u64> {
        queue.backlog.releases.due_of(offset).or_else(|| self.store.timestamp(queue.definition.address, offset))
    }

    pub(super) fn age_of(&self, since: u64) -> u64 {
        self.now.epoch_ms.saturating_sub(since)
    }

    pub(crate) fn damage_of(&self, id: AddressId) -> Option<String> {
        let damaged_body = || {
            self.store.damage(STAGING)?;
            let mut bodies = self.state.addresses[&id].large.values().filter_map(|stage| self.state.stages.get(stage));
            bodies.find_map(|body| self.store.damage_among(STAGING, &body.entries))
        };
        self.store.damage(id).or_else(damaged_body).map(ToString::to_string)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        Snapshot {
            broker: self.report(),
            addresses: self.state.address_names.values().map(|&id| self.address_report(id)).collect(),
            queues: self.state.queue_names.values().map(|&id| self.queue_report(id)).collect(),
            bridges: self.bridge_reports(),
            alarms: self.alarm_reports(),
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
        let ((backend, usage), counts) = (self.commit.log.describe(), self.commit.counts);
        let queues = || self.state.queues.values().filter(|queue| queue.definition.intake != Intake::Retention);
        BrokerReport {
            version: env!("CARGO_PKG_VERSION"),
            started_at: self.started_at,
            memory_bytes: self.store.memory() + self.memory_in_transit(),
            global_max_size: self.config.global_max_size,
            max_message_size: self.config.max_message_size,
            address_count: self.state.address_names.len(),
            queue_count: self.state.queue_names.len(),
            connection_count: self.sessions.by_id.len(),
            consumer_count: queues().map(|queue| queue.consumers.len()).sum(),
            message_count: queues().map(|queue| queue.backlog.len()).sum(),
            added_count: self.state.departed.0 + queues().map(|queue| queue.counts.added).sum::<u64>(),
            acknowledged_count: self.state.departed.1 + queues().map(|queue| queue.counts.acknowledged).sum::<u64>(),
            now: self.now.epoch_ms,
            configuration: ConfigurationReport {
                reload_count: self.shared.reloads.load(Ordering::Relaxed),
                failed_reload_count: self.shared.failed_reloads.load(Ordering::Relaxed),
                hidden_setting_count: self.alarms.hidden_setting_count,
            },
            journal: JournalReport {
                backend,
                files: usage.files,
                bytes: usage.bytes,
                compacting: self.compaction.is_running(),
                compaction_count: self.compaction.count,
                sync_count: counts.syncs.count(),
                sync_micros: counts.syncs.sum,
                sync_histogram: counts.syncs,
                batch_histogram: counts.batches,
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
        let (limit_bytes, limit_messages) = address.hard_limits();
        let blocking = address.alarms.iter().find(|raised| raised.alarm == Alarm::Blocking);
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
            damage: self.damage_of(id),
            max_size_bytes: address.max_size_bytes,
            max_size_messages: address.settings.max_size_messages,
            limit_bytes,
            limit_messages,
            blocked_by_hand: address.is_blocked_by_hand,
            blocked_ms: address.counts.blocked_ms
                + blocking.map_or(0, |raised| self.now.epoch_ms.saturating_sub(raised.since)),
            alarms: self.alarms_of(id),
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
        let oldest = self.oldest_of(queue);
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
            delivering_count: backlog.delivering_len(&queue.leaving),
            scheduled_count: backlog.waiting.len() + backlog.scheduled.len(),
            consumer_count: queue.consumers.len(),
            oldest_message_age_ms: oldest.map(|(since, _)| self.age_of(since)),
            oldest_message_holder: oldest.and_then(|(_, offset)| self.holder_of(&queue.consumers, offset)),
            added_count: queue.counts.added,
            acknowledged_count: queue.counts.acknowledged,
            redelivered_count: queue.counts.redelivered,
            dead_lettered_count: queue.counts.dead_lettered,
            purged_count: queue.counts.purged,
            expired_count: queue.counts.expired,
            replaced_count: queue.counts.replaced,
            displaced_count: queue.counts.displaced,
            moved_count: queue.counts.moved,
            filtered_count: queue.counts.filtered,
        }
    }
}
