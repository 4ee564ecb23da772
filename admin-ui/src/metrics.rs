//! `/metrics`, built at each scrape from one snapshot, so that the message path pays nothing for it.

use std::convert::Infallible;
use std::fmt::Write;

use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use spillway_broker::{
    AddressReport, AlarmReport, BridgeReport, BridgeState, BrokerReport, Histogram, QueueReport, Snapshot,
};
use spillway_cluster::{NodeStatus, Role, Status};
use utoipa_axum::routes;

use crate::extract::Ready;
use crate::problem::Problem;
use crate::{Admin, Routes};

/// Name, help and value. A name that ends in `_total` is a counter, and any other a gauge.
type Metric<T> = (&'static str, &'static str, fn(&T) -> f64);

/// The alarms that are about one node's disk or file.
const OWN_ALARMS: [&str; 4] = ["disk-full", "disk-low", "hidden-settings", "reload-failed"];

const BUILD: &[Metric<BrokerReport>] = &[("build_info", "Version and journal backend.", |_| 1.0)];
const ALARMS: &[Metric<(&str, usize)>] = &[("alarms", "Current alarms.", |&(_, count)| count as f64)];

#[rustfmt::skip]
const BROKER: &[Metric<BrokerReport>] = &[
    ("start_time_seconds", "When the broker started, since the epoch.", |b| b.started_at as f64 / 1e3),
    ("memory_bytes", "Messages held in memory.", |b| b.memory_bytes as f64),
    ("memory_limit_bytes", "The value of global-max-size.", |b| b.global_max_size as f64),
    ("config_reloads_total", "Reloads of the file that succeeded.", |b| b.configuration.reload_count as f64),
    ("config_reload_failures_total", "Reloads that changed nothing.", |b| b.configuration.failed_reload_count as f64),
    ("config_hidden_settings", "Values in the file that the API overrides.",
        |b| b.configuration.hidden_setting_count as f64),
    ("journal_files", "Journal files that a restart would read.", |b| b.journal.files as f64),
    ("journal_bytes", "Size of all journal files, spare ones included.", |b| b.journal.bytes as f64),
    ("journal_compacting", "1 while the journal is being compacted.", |b| b.journal.compacting.into()),
    ("journal_compactions_total", "Journal compactions.", |b| b.journal.compaction_count as f64),
    ("journal_syncs_total", "Journal writes made durable.", |b| b.journal.sync_count as f64),
    ("journal_written_bytes_total", "Bytes written to the journal.", |b| b.journal.written_bytes as f64),
    ("disk_free_bytes", "Free space on the data folder's disk.", |b| b.disk.free_bytes as f64),
    ("disk_min_free_bytes", "The value of min-disk-free.", |b| b.disk.min_disk_free as f64),
    ("disk_full", "1 while producers wait or are refused for want of disk space.", |b| b.disk.full.into()),
    ("page_file_bytes", "Size of all page files.", |b| b.disk.page_file_bytes as f64),
];

const TOTALS: &[Metric<BrokerReport>] = &[
    ("addresses", "Addresses that exist.", |b| b.address_count as f64),
    ("queues", "Queues that exist.", |b| b.queue_count as f64),
    ("connections", "Open client connections.", |b| b.connection_count as f64),
    ("consumers", "Attached consumers.", |b| b.consumer_count as f64),
];

const ROLE: &[Metric<(&str, bool)>] = &[("cluster_role", "1 for the role that this node has.", |&(_, has)| has.into())];

const CLUSTER: &[Metric<Status>] = &[
    ("cluster_has_leader", "1 while this node knows of a leader.", |c| c.leader.is_some().into()),
    ("cluster_term", "Rises with every election.", |c| c.term as f64),
];

const NODE: &[Metric<NodeStatus>] = &[
    ("cluster_node_up", "1 while the leader hears it.", |n| n.up.into()),
    ("cluster_node_lag_entries", "Entries of the leader's log that it lacks.", |n| n.lag.unwrap_or(0) as f64),
];

#[rustfmt::skip]
const ADDRESS: &[Metric<AddressReport>] = &[
    ("address_messages", "Unacknowledged messages, each counted once.", |a| a.message_count as f64),
    ("address_size_bytes", "Size of the unacknowledged messages.", |a| a.size_bytes as f64),
    ("address_max_size_bytes", "The size at which address-full-policy applies.", |a| a.max_size_bytes as f64),
    ("address_memory_bytes", "Size of the messages in memory.", |a| a.memory_bytes as f64),
    ("address_paging", "1 while any message is paged out.", |a| a.paging.into()),
    ("address_paged_messages", "Unacknowledged messages that are not in memory.", |a| a.paged_messages as f64),
    ("address_paged_bytes", "Size of the messages that are not in memory.", |a| a.paged_bytes as f64),
    ("address_page_file_bytes", "Size of the address's page files.", |a| a.page_file_bytes as f64),
    ("address_retained_messages", "Messages that can be replayed.", |a| a.retained_messages as f64),
    ("address_retained_bytes", "Size of the messages that are there only for replay.", |a| a.retained_bytes as f64),
    ("address_blocked", "1 while a send would wait.", |a| a.blocked.into()),
    ("address_blocked_seconds_total", "Time for which it has held producers up.", |a| a.blocked_ms as f64 / 1e3),
    ("address_full", "1 while one of the address's limits is reached.", |a| a.full_by.is_some().into()),
    ("address_damaged", "1 while a page file cannot be read.", |a| a.damage.is_some().into()),
    ("address_routed_total", "Messages that reached a queue.", |a| a.routed_count as f64),
    ("address_dropped_total", "Messages discarded by a DROP policy.", |a| a.dropped_count as f64),
    ("address_rejected_total", "Messages refused by a FAIL policy.", |a| a.rejected_count as f64),
    ("address_unrouted_total", "Messages that no queue took.", |a| a.unrouted_count as f64),
    ("address_deleted_total", "Messages that went with a queue or subscription.", |a| a.deleted_count as f64),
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
    ("queue_moved_total", "Messages moved or retried by an operator.", |q| q.moved_count as f64),
    ("queue_filtered_total", "Retained messages that its filter turned away.", |q| q.filtered_count as f64),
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

pub fn routes() -> Routes {
    Routes::new().routes(routes!(scrape_metrics))
}

/// Give all metrics in Prometheus's text format
#[utoipa::path(get, path = "/metrics", responses((status = OK, description = "The metrics", body = String)))]
async fn scrape_metrics(State(admin): State<Admin>, Ready(broker): Ready) -> Result<impl IntoResponse, Problem> {
    let status = admin.cluster()?.map(|cluster| cluster.own_status());
    // A follower shows only what is its own, so that a sum over the nodes counts each queue once.
    let leads = status.as_ref().is_none_or(|status| status.leader == status.node);
    let snapshot = if leads {
        broker.snapshot().await?
    } else {
        let (broker, alarms) = (broker.report().await?, broker.alarms().await?);
        Snapshot { broker, alarms, addresses: Vec::new(), queues: Vec::new(), bridges: Vec::new() }
    };
    let families = families(snapshot, leads).chain(status.into_iter().flat_map(move |status| cluster(status, leads)));
    // Thousands of queues make tens of megabytes, so each family is written only when the last has been sent.
    // Between two, the connections that share this thread get their turn.
    let body = stream::iter(families).then(async |text| {
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(text)
    });
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], Body::from_stream(body)))
}

fn families(snapshot: Snapshot, leads: bool) -> impl Iterator<Item = String> {
    let Snapshot { broker, addresses, queues, bridges, alarms } = snapshot;
    let journal = &broker.journal;
    let whole = [
        histogram("journal_sync_duration_seconds", "Time to make a write durable.", &journal.sync_histogram, 4, 1e6),
        histogram("journal_batch_size_bytes", "Size of one journal write.", &journal.batch_histogram, 6, 1.0),
        process(),
    ];
    let count = |&kind| (kind, alarms.iter().filter(|alarm| alarm.kind == kind).count());
    let alarms = AlarmReport::KINDS.iter().filter(|kind| leads || OWN_ALARMS.contains(kind)).map(count).collect();
    encode(BUILD, vec![broker.clone()], |b| labels(&[("backend", b.journal.backend), ("version", b.version)]))
        .chain(encode(TOTALS, Vec::from_iter(leads.then(|| broker.clone())), |_| String::new()))
        .chain(encode(BROKER, vec![broker], |_| String::new()))
        .chain(encode(ALARMS, alarms, |(kind, _)| labels(&[("kind", kind)])))
        .chain(whole)
        .chain(encode(ADDRESS, addresses, |a| labels(&[("address", &a.name)])))
        .chain(encode(QUEUE, queues, |q| labels(&[("address", &q.address), ("queue", &q.name)])))
        .chain(encode(BRIDGE, bridges, |b| labels(&[("bridge", &b.name)])))
        .filter(|text| !text.is_empty())
}

fn cluster(status: Status, leads: bool) -> impl Iterator<Item = String> {
    let own = status.nodes.iter().find(|node| Some(&node.name) == status.node.as_ref()).map(|node| node.role);
    let roles = [("leader", Role::Leader), ("follower", Role::Follower), ("learner", Role::Learner)];
    let nodes = if leads { status.nodes.clone() } else { Vec::new() };
    encode(ROLE, roles.map(|(name, role)| (name, own == Some(role))).into(), |(role, _)| labels(&[("role", role)]))
        .chain(encode(CLUSTER, vec![status], |_| String::new()))
        .chain(encode(NODE, nodes, |n| labels(&[("node", &n.name)])))
}

/// The text of each metric, with a sample for every report.
fn encode<T>(metrics: &'static [Metric<T>], reports: Vec<T>, labels: fn(&T) -> String) -> impl Iterator<Item = String> {
    let labels = Vec::from_iter(reports.iter().map(labels));
    metrics.iter().take(if reports.is_empty() { 0 } else { usize::MAX }).map(move |&(name, help, value)| {
        let mut text = head(name, help, if name.ends_with("_total") { "counter" } else { "gauge" });
        for (report, labels) in reports.iter().zip(&labels) {
            text.extend(["spillway_", name, labels, " "]);
            // Nearly all are whole, and those are written several times faster.
            _ = match value(report) {
                value if value.fract() == 0.0 => writeln!(text, "{}", value as u64),
                value => writeln!(text, "{value}"),
            };
        }
        text
    })
}

/// Shows the buckets from 2^`first` on. `scale` of the histogram's units make one of the metric's.
fn histogram(name: &str, help: &str, counts: &Histogram, first: usize, scale: f64) -> String {
    let mut text = head(name, help, "histogram");
    // The last bucket also has all larger values, so it is left to `+Inf`.
    for power in first..counts.buckets.len() - 1 {
        let (bound, count) = ((1u64 << power) as f64 / scale, counts.buckets[..=power].iter().sum::<u64>());
        _ = writeln!(text, "spillway_{name}_bucket{{le=\"{bound}\"}} {count}");
    }
    _ = writeln!(text, "spillway_{name}_bucket{{le=\"+Inf\"}} {}", counts.count());
    _ = writeln!(text, "spillway_{name}_sum {}", counts.sum as f64 / scale);
    _ = writeln!(text, "spillway_{name}_count {}", counts.count());
    text
}

fn head(name: &str, help: &str, kind: &str) -> String {
    format!("# HELP spillway_{name} {help}\n# TYPE spillway_{name} {kind}\n")
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escaped = |value: &str| value.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let pairs = Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))));
    format!("{{{}}}", pairs.join(","))
}

#[cfg(target_os = "linux")]
fn process() -> String {
    use prometheus::core::Collector;
    let families = prometheus::process_collector::ProcessCollector::for_self().collect();
    prometheus::TextEncoder.encode_to_string(&families).unwrap_or_default()
}

#[cfg(not(target_os = "linux"))]
fn process() -> String {
    String::new()
}
