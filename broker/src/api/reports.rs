//! What the broker tells an operator. Field names are those of the REST API.

use bytes::Bytes;
use serde::Serialize;
use spillway_message::Message;
use spillway_settings::{FullPolicy, RoutingType};
use utoipa::ToSchema;

use crate::Histogram;

/// One page of a list. `next` is the `after` of the following page.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Listing<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
    /// How many items all the pages have. In a browse, how many messages the queue holds.
    pub total: usize,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct BrokerReport {
    pub version: &'static str,
    /// Epoch milliseconds.
    pub started_at: u64,
    pub memory_bytes: u64,
    pub global_max_size: u64,
    pub max_message_size: u64,
    pub address_count: usize,
    pub queue_count: usize,
    pub connection_count: usize,
    pub consumer_count: usize,
    /// Summed over the queues. The counters run from the start of the process.
    pub message_count: u64,
    pub added_count: u64,
    pub acknowledged_count: u64,
    /// Epoch milliseconds.
    pub now: u64,
    pub journal: JournalReport,
    pub disk: DiskReport,
    pub configuration: ConfigurationReport,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConfigurationReport {
    /// Reloads of the file since the start of the process: those that succeeded, and those that changed nothing.
    pub reload_count: u64,
    pub failed_reload_count: u64,
    /// Values in the file for which the API has set another.
    pub hidden_setting_count: usize,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct JournalReport {
    /// `io-uring` or `sync`.
    pub backend: &'static str,
    /// Files that a restart would read.
    pub files: usize,
    /// Size of all journal files, spare ones included.
    pub bytes: u64,
    pub compacting: bool,
    /// The counters run from the start of the process.
    pub compaction_count: u64,
    pub sync_count: u64,
    pub sync_micros: u64,
    pub written_bytes: u64,
    #[serde(skip)]
    pub sync_histogram: Histogram,
    #[serde(skip)]
    pub batch_histogram: Histogram,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct DiskReport {
    pub free_bytes: u64,
    pub min_disk_free: u64,
    /// Producers are waiting, or being refused, for want of space.
    pub full: bool,
    pub page_file_bytes: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AddressReport {
    pub name: String,
    pub queues: Vec<String>,
    pub policy: FullPolicy,
    /// Unacknowledged messages, each counted once however many queues hold it.
    pub message_count: u64,
    pub size_bytes: u64,
    /// The part of `size_bytes` that is in memory.
    pub memory_bytes: u64,
    pub paging: bool,
    pub paged_messages: u64,
    pub paged_bytes: u64,
    pub page_file_bytes: u64,
    /// Messages that can be replayed, consumed or not, and the offsets from which that can start.
    pub retained_messages: u64,
    pub first_offset: Option<u64>,
    pub next_offset: u64,
    /// The size of the messages that are there only for replay.
    pub retained_bytes: u64,
    /// The limits in force. `limit_*` is the size at which it takes no more, if there is one.
    pub max_size_bytes: u64,
    pub max_size_messages: Option<u64>,
    pub limit_bytes: Option<u64>,
    pub limit_messages: Option<u64>,
    pub blocked_by_hand: bool,
    /// How long producers have been held up, in all.
    pub blocked_ms: u64,
    pub alarms: Vec<AlarmReport>,
    /// A send to this address would wait now.
    pub blocked: bool,
    /// The setting whose limit the address has reached, if any.
    pub full_by: Option<&'static str>,
    /// Why this address delivers nothing, if one of its page files cannot be read.
    pub damage: Option<String>,
    /// The counters run from the start of the process.
    pub routed_count: u64,
    pub dropped_count: u64,
    pub rejected_count: u64,
    pub unrouted_count: u64,
    /// Messages that went with a deleted queue or a subscription that ended.
    pub deleted_count: u64,
    pub duplicate_count: u64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct QueueReport {
    pub name: String,
    pub address: String,
    pub routing_type: RoutingType,
    pub durable: bool,
    pub temporary: bool,
    pub paused: bool,
    pub filter: Option<String>,
    pub max_consumers: Option<u64>,
    pub exclusive: bool,
    pub purge_on_no_consumers: bool,
    pub last_value_key: Option<String>,
    pub non_destructive: bool,
    pub ring_size: Option<u64>,
    /// All unacknowledged messages, those being delivered and those scheduled included.
    pub message_count: u64,
    pub delivering_count: u64,
    pub scheduled_count: u64,
    pub consumer_count: usize,
    /// Null while no message is waiting.
    pub oldest_message_age_ms: Option<u64>,
    /// The consumer that has that message, if one has.
    pub oldest_message_holder: Option<ConsumerReport>,
    /// The counters run from the start of the process.
    pub added_count: u64,
    pub acknowledged_count: u64,
    pub redelivered_count: u64,
    pub dead_lettered_count: u64,
    pub purged_count: u64,
    pub expired_count: u64,
    /// By a newer message with the same last-value key.
    pub replaced_count: u64,
    /// Pushed out of a ring.
    pub displaced_count: u64,
    /// Moved or retried by an operator.
    pub moved_count: u64,
    /// Came from retention, and did not pass the filter.
    pub filtered_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Messages are being refused, dropped or held up.
    Critical,
    Warning,
    Info,
}

/// Something that an operator should know of, for as long as it lasts.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AlarmReport {
    /// `paging`, `blocking`, `dropping`, `refusing`, `damage`, `disk-full`, `disk-low`, `bridge`, `reload-failed`,
    /// `hidden-settings` or `retention-unset`.
    pub kind: &'static str,
    pub severity: Severity,
    pub address: Option<String>,
    pub bridge: Option<String>,
    /// Epoch milliseconds, where that is known.
    pub since: Option<u64>,
    /// The cause, naming the limit.
    pub detail: String,
}

impl AlarmReport {
    pub const KINDS: &[&str] = &[
        "blocking",
        "bridge",
        "damage",
        "disk-full",
        "disk-low",
        "dropping",
        "hidden-settings",
        "paging",
        "refusing",
        "reload-failed",
        "retention-unset",
    ];
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConnectionReport {
    pub id: u64,
    pub protocol: &'static str,
    pub peer: String,
    pub user: Option<String>,
    pub client_id: Option<String>,
    pub transactional_id: Option<String>,
    /// Epoch milliseconds.
    pub opened_at: u64,
    pub consumer_count: usize,
    pub transaction_count: usize,
    pub delivering_count: u64,
    pub sent_count: u64,
    /// Its sends wait for room: in these addresses, or else on the disk.
    pub blocked: bool,
    pub blocked_on: Vec<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ConsumerReport {
    pub id: String,
    pub connection: u64,
    pub protocol: &'static str,
    pub peer: String,
    pub client_id: Option<String>,
    pub queue: String,
    pub address: String,
    pub selector: Option<String>,
    pub browser: bool,
    /// What it holds unacknowledged, and what it has been given in all.
    pub delivering_count: u64,
    pub delivered_count: u64,
    /// Of the message that it has held longest.
    pub oldest_message_age_ms: Option<u64>,
}

/// An open transaction that has sent or acknowledged something.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct TransactionReport {
    pub id: String,
    pub connection: u64,
    pub peer: String,
    pub client_id: Option<String>,
    pub age_ms: u64,
    pub sent_count: u64,
    pub sent_bytes: u64,
    pub acknowledged_count: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum MessageState {
    Ready,
    /// Not due yet, or in its redelivery delay.
    Scheduled,
    Delivering,
}

#[derive(Clone, Debug)]
pub struct Browsed {
    pub offset: u64,
    pub message: Message,
    /// Of a large body.
    pub first_chunk: Bytes,
    pub state: MessageState,
    pub delivery_count: u64,
    pub consumer: Option<String>,
}

/// An idempotent producer, on one address.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ProducerReport {
    pub producer_id: String,
    pub epoch: u64,
    pub last_sequence: u64,
    pub next_sequence: u64,
    /// Epoch milliseconds.
    pub last_sent_at: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum BridgeState {
    #[default]
    Connecting,
    Connected,
    /// Connected, and the target takes nothing for now.
    Blocked,
    /// It has failed, and tries again soon.
    Retrying,
}

#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct BridgeReport {
    pub name: String,
    pub queue: String,
    /// Without the login.
    pub url: String,
    pub address: String,
    pub state: BridgeState,
    /// Messages that the target has not confirmed, and the age of the oldest.
    pub lag: u64,
    pub oldest_message_age_ms: Option<u64>,
    pub last_error: Option<String>,
    /// Epoch milliseconds.
    pub last_error_at: Option<u64>,
    /// Since when it has been `retrying`.
    pub failing_since: Option<u64>,
    /// The counters run from the start of the process.
    pub forwarded_count: u64,
    pub dead_lettered_count: u64,
    pub failure_count: u64,
}

/// Everything at once, for a metrics scrape.
#[derive(Clone, Debug)]
pub struct Snapshot {
    pub broker: BrokerReport,
    pub addresses: Vec<AddressReport>,
    pub queues: Vec<QueueReport>,
    pub bridges: Vec<BridgeReport>,
    pub alarms: Vec<AlarmReport>,
}
