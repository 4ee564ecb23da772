//! `/metrics`, built at each scrape from one snapshot, so that the message path pays nothing for it.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus::proto::{self, LabelPair, MetricFamily, MetricType};
use prometheus::{TEXT_FORMAT, TextEncoder};
use spillway_broker::{AddressReport, BridgeReport, BridgeState, BrokerReport, QueueReport, Snapshot};

use crate::extract::Ready;
use crate::problem::Problem;

/// Name, help and value. A name that ends in `_total` is a counter, and any other a gauge.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const BROKER: &[Metric<BrokerReport>] = &[
    ("start_time_seconds", "When the broker started, since the epoch.", |b| b.started_at as f64 / 1e3),
    ("memory_bytes", "Messages held in memory.", |b| b.memory_bytes as f64),
    ("memory_limit_bytes", "The value of global-max-size.", |b| b.global_max_size as f64),
    ("addresses", "Addresses that exist.", |b| b.address_count as f64),
    ("queues", "Queues that exist.", |b| b.queue_count as f64),
    ("connections", "Open client connections.", |b| b.connection_count as f64),
    ("journal_files", "Journal files that a restart would read.", |b| b.journal.files as f64),
    ("journal_bytes", "Size of all journal files, spare ones included.", |b| b.journal.bytes as f64),
    ("journal_compacting", "1 while the journal is being compacted.", |b| b.journal.compacting.into()),
    ("journal_compactions_total", "Journal compactions.", |b| b.journal.compaction_count as f64),
    ("journal_syncs_total", "Journal writes made durable.", |b| b.journal.sync_count as f64),
    ("journal_sync_seconds_total", "Time spent making journal writes durable.", |b| b.journal.sync_micros as f64 / 1e6),
    ("journal_written_bytes_total", "Bytes written to the journal.", |b| b.journal.written_bytes as f64),
    ("disk_free_bytes", "Free space on the data folder's disk.", |b| b.disk.free_bytes as f64),
    ("disk_min_free_bytes", "The value of min-disk-free.", |b| b.disk.min_disk_free as f64),
    ("disk_full", "1 while producers wait or are refused for want of disk space.", |b| b.disk.full.into()),
    ("page_file_bytes", "Size of all page files.", |b| b.disk.page_file_bytes as f64),
];

#[rustfmt::skip]
const ADDRESS: &[Metric<AddressReport>] = &[
    ("address_messages", "Unacknowledged messages, each counted once.", |a| a.message_count as f64),
    ("address_size_bytes", "Size of the unacknowledged messages.", |a| a.size_bytes as f64),
    ("address_memory_bytes", "Size of the messages in memory.", |a| a.memory_bytes as f64),
    ("address_paging", "1 while any message is paged out.", |a| a.paging.into()),
    ("address_paged_messages", "Unacknowledged messages that are not in memory.", |a| a.paged_messages as f64),
    ("address_paged_bytes", "Size of the messages that are not in memory.", |a| a.paged_bytes as f64),
    ("address_page_file_bytes", "Size of the address's page files.", |a| a.page_file_bytes as f64),
    ("address_retained_messages", "Messages that can be replayed.", |a| a.retained_messages as f64),
    ("address_retained_bytes", "Size of the messages that are there only for replay.", |a| a.retained_bytes as f64),
    ("address_blocked", "1 while a send would wait.", |a| a.blocked.into()),
    ("address_full", "1 while one of the address's limits is reached.", |a| a.full_by.is_some().into()),
    ("address_damaged", "1 while a page file cannot be read.", |a| a.damage.is_some().into()),
    ("address_routed_total", "Messages that reached a queue.", |a| a.routed_count as f64),
    ("address_dropped_total", "Messages discarded by a DROP policy.", |a| a.dropped_count as f64),
    ("address_rejected_total", "Messages refused by a FAIL policy.", |a| a.rejected_count as f64),
    ("address_unrouted_total", "Messages that no queue took.", |a| a.unrouted_count as f64),
    ("address_duplicate_total", "Messages left out as duplicates or resends.", |a| a.duplicate_count as f64),
];

#[rustfmt::skip]
const QUEUE: &[Metric<QueueReport>] = &[
    ("queue_messages", "Unacknowledged messages.", |q| q.message_count as f64),
    ("queue_delivering_messages", "Messages that consumers hold.", |q| q.delivering_count as f64),
    ("queue_scheduled_messages", "Messages that are not due yet.", |q| q.scheduled_count as f64),
    ("queue_consumers", "Attached consumers.", |q| q.consumer_count as f64),
    ("queue_paused", "1 while delivery is paused.", |q| q.paused.into()),
    ("queue_oldest_message_age_seconds", "Age of the oldest waiting message, or 0.",
        |q| q.oldest_message_age_ms.unwrap_or(0) as f64 / 1e3),
    ("queue_added_total", "Messages added.", |q| q.added_count as f64),
    ("queue_acknowledged_total", "Messages acknowledged.", |q| q.acknowledged_count as f64),
    ("queue_redelivered_total", "Messages returned for another delivery.", |q| q.redelivered_count as f64),
    ("queue_dead_lettered_total", "Messages moved to a dead-letter queue.", |q| q.dead_lettered_count as f64),
    ("queue_purged_total", "Messages removed by a purge.", |q| q.purged_count as f64),
    ("queue_expired_total", "Messages that expired, dropped or moved.", |q| q.expired_count as f64),
    ("queue_replaced_total", "Messages replaced by a later value of their key.", |q| q.replaced_count as f64),
    ("queue_displaced_total", "Messages pushed out of a full ring.", |q| q.displaced_count as f64),
];

#[rustfmt::skip]
const BRIDGE: &[Metric<BridgeReport>] = &[
    ("bridge_connected", "1 while it has a link to its target.",
        |b| matches!(b.state, BridgeState::Connected | BridgeState::Blocked).into()),
    ("bridge_blocked", "1 while its target takes nothing.", |b| (b.state == BridgeState::Blocked).into()),
    ("bridge_lag_messages", "Messages that its target has not confirmed.", |b| b.lag as f64),
    ("bridge_lag_seconds", "Age of the oldest of those, or 0.", |b| b.oldest_message_age_ms.unwrap_or(0) as f64 / 1e3),
    ("bridge_last_error_time_seconds", "When it last failed, since the epoch, or 0.",
        |b| b.last_error_at.unwrap_or(0) as f64 / 1e3),
    ("bridge_forwarded_total", "Messages that its target has confirmed.", |b| b.forwarded_count as f64),
    ("bridge_dead_lettered_total", "Messages that its target can never take.", |b| b.dead_lettered_count as f64),
    ("bridge_failures_total", "Connections that have failed.", |b| b.failure_count as f64),
];

pub async fn scrape(Ready(broker): Ready) -> Result<impl IntoResponse, Problem> {
    let snapshot = broker.snapshot().await?;
    let failed = |detail: String| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", detail);
    // Thousands of queues take long enough to delay the connections that share this thread.
    let text = tokio::task::spawn_blocking(move || render(&snapshot)).await;
    let text = text.map_err(|error| failed(error.to_string()))?.map_err(|error| failed(error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, format!("{TEXT_FORMAT}; charset=utf-8"))], text))
}

fn render(snapshot: &Snapshot) -> prometheus::Result<String> {
    let mut text = String::new();
    let broker = std::slice::from_ref(&snapshot.broker);
    encode(&mut text, &[("build_info", "Version and journal backend.", |_| 1.0)], broker, |b| {
        vec![label("backend", b.journal.backend), label("version", b.version)]
    })?;
    encode(&mut text, BROKER, broker, |_| Vec::new())?;
    encode(&mut text, ADDRESS, &snapshot.addresses, |a| vec![label("address", &a.name)])?;
    encode(&mut text, QUEUE, &snapshot.queues, |q| vec![label("address", &q.address), label("queue", &q.name)])?;
    encode(&mut text, BRIDGE, &snapshot.bridges, |b| vec![label("bridge", &b.name)])?;
    #[cfg(target_os = "linux")]
    {
        use prometheus::core::Collector;
        let process = prometheus::process_collector::ProcessCollector::for_self();
        TextEncoder.encode_utf8(&process.collect(), &mut text)?;
    }
    Ok(text)
}

/// Writes every metric for every report. One family is refilled each time, so labels are built once.
fn encode<T>(
    text: &mut String,
    metrics: &[Metric<T>],
    reports: &[T],
    labels: fn(&T) -> Vec<LabelPair>,
) -> prometheus::Result<()> {
    if reports.is_empty() {
        return Ok(());
    }
    let mut family = MetricFamily::default();
    family.set_metric(reports.iter().map(|report| proto::Metric::from_label(labels(report))).collect());
    for &(name, help, value) in metrics {
        let is_counter = name.ends_with("_total");
        family.set_name(format!("spillway_{name}"));
        family.set_help(help.into());
        family.set_field_type(if is_counter { MetricType::COUNTER } else { MetricType::GAUGE });
        for (sample, report) in family.mut_metric().iter_mut().zip(reports) {
            if is_counter {
                let mut counter = proto::Counter::default();
                counter.set_value(value(report));
                sample.set_counter(counter);
            } else {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value(report));
                sample.set_gauge(gauge);
            }
        }
        TextEncoder.encode_utf8(std::slice::from_ref(&family), text)?;
    }
    Ok(())
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut label = LabelPair::default();
    label.set_name(name.into());
    label.set_value(value.into());
    label
}
