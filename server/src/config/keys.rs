//! Every key outside the tables that a user names. A row here serves both the file and the environment.

use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use spillway_access::Origin;
use spillway_broker::{Backend, Limits, Selector};
use spillway_cluster::Member;
use spillway_settings::{BadValue, read};

use super::Config;

pub struct Key {
    /// With its table, as in `journal.type`.
    pub name: &'static str,
    pub set: fn(&mut Config, &Value) -> Result<(), BadValue>,
    #[cfg(test)]
    pub show: fn(&Config) -> String,
}

macro_rules! keys {
    ($($name:literal => $($field:ident).+, $reader:expr;)+) => {
        pub const KEYS: &[Key] = &[$(Key {
            name: $name,
            set: |config, value| $reader(value).map(|value| config.$($field).+ = value),
            #[cfg(test)]
            show: |config| format!("{:?}", config.$($field).+),
        }),+];
    };
}

keys! {
    "data-dir" => data_dir, folder;
    "global-max-size" => broker.global_max_size, read::size_in(1 << 20..=u64::MAX);
    "max-message-size" => broker.max_message_size, read::size_in(1 << 10..=2 << 30);
    "min-disk-free" => broker.min_disk_free, read::size_in(0..=u64::MAX);
    "allow-anonymous" => allow_anonymous, read::flag;
    "allowed-origins" => allowed_origins, origins;
    "listen.stomp" => stomp, socket_address;
    "listen.amqp" => amqp, socket_address;
    "listen.admin" => admin, socket_address;
    "journal.type" => backend, backend;
    "journal.file-size" => broker.journal_file_size, read::size_in(64 << 10..=1 << 30);
    "journal.compact-min-files" => broker.compact_min_files, read::count_in(0..=1_000_000);
    "journal.compact-percentage" => broker.compact_percentage, read::count_in(0..=100);
    "tls.cert-file" => tls.cert_file, file;
    "tls.key-file" => tls.key_file, file;
    "tls.client-ca-file" => tls.client_ca_file, file;
    "tls.require-client-cert" => tls.require_client_cert, read::flag;
    "tls.allow-plaintext" => tls.allow_plaintext, read::flag;
    "cluster.node" => cluster.node, |value| node_name(value).map(Some);
    "cluster.listen" => cluster.listen, |value| socket_address(value).map(Some);
    "cluster.secret-file" => cluster.secret_file, file;
    "cluster.ca-file" => cluster.ca_file, file;
    "cluster.extra-log" => cluster.extra_log, read::size_in(0..=1 << 40);
    "limits.connections" => gate.connections, count;
    "limits.connections-per-user" => gate.connections_per_user, count;
    "limits.handshake-timeout" => gate.handshake_timeout, timeout;
    "limits.handshake-size" => broker.limits.handshake_size, size_in(1 << 10..=32 << 10);
    "limits.stomp-header-size" => broker.limits.stomp_header_size, size_in(1 << 10..=1 << 20);
    "limits.stomp-headers" => broker.limits.stomp_headers, count;
    "limits.amqp-frame-size" => broker.limits.amqp_frame_size, size_in(1 << 10..=1 << 20);
    "limits.amqp-header-size" => broker.limits.amqp_header_size, size_in(1 << 10..=4 << 20);
    "limits.stall-timeout" => broker.limits.stall_timeout, timeout;
    "limits.subscriptions" => broker.limits.subscriptions, count;
    "limits.links" => broker.limits.links, count;
    "limits.sessions" => broker.limits.sessions, count;
    "limits.transactions" => broker.limits.transactions, count;
    "limits.temporary-destinations" => broker.limits.temporary_destinations, count;
    "limits.selector-size" => broker.limits.selector_size, size_in(1..=Selector::MAX_SIZE as u64);
    "limits.selector-depth" => broker.limits.selector_depth, count_in(1..=Selector::MAX_DEPTH as u64);
    "limits.name-length" => broker.limits.name_length, size_in(64..=Limits::MAX_NAME_LENGTH as u64);
    "limits.addresses" => broker.limits.addresses, count;
    "limits.queues" => broker.limits.queues, count;
    "limits.http-body-size" => http_body_size, size_in(1 << 10..=1 << 30);
    "limits.amqp-idle-timeout" => amqp_idle_timeout, read::time_of_at_least(0);
    "limits.producers" => broker.max_producers, read::count_in(0..=10_000_000);
    "limits.producer-expiry" => broker.producer_expiry, read::time_of_at_least(100);
    "limits.transaction-timeout" => broker.transaction_timeout, read::time_of_at_least(100);
    "limits.transaction-size" => broker.max_transaction_size, read::size_in(1 << 10..=u64::MAX);
}

impl Key {
    /// The variables that set this key, weakest first. A listener also goes by the name of its flag.
    pub fn variables(&self) -> impl Iterator<Item = String> {
        let names = self.name.strip_prefix("listen.").into_iter().chain([self.name]);
        names.map(variable)
    }
}

pub fn variable(key: &str) -> String {
    format!("SPILLWAY_{}", key.replace(['.', '-'], "_").to_ascii_uppercase())
}

fn folder(value: &Value) -> Result<PathBuf, BadValue> {
    let path = value.as_str().filter(|path| !path.is_empty());
    path.map(PathBuf::from).ok_or_else(|| BadValue::new("a folder's path", value))
}

/// An error never shows the value, which may be a key that was pasted in.
pub fn file(value: &Value) -> Result<Option<PathBuf>, BadValue> {
    let path = value.as_str().filter(|path| !path.is_empty() && !path.contains("-----BEGIN"));
    path.map(|path| Some(path.into())).ok_or_else(|| BadValue::new("a file's path", &"something else".into()))
}

fn count(value: &Value) -> Result<usize, BadValue> {
    count_in(1..=10_000_000)(value)
}

fn count_in(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Result<usize, BadValue> {
    move |value| read::count_in(range.clone())(value).map(|count| count as usize)
}

fn size_in(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Result<usize, BadValue> {
    move |value| read::size_in(range.clone())(value).map(|size| size as usize)
}

fn timeout(value: &Value) -> Result<Duration, BadValue> {
    const DAY: u64 = 24 * 3_600_000;
    read::time_of_at_least(100)(value).map(|millis| Duration::from_millis(millis.min(DAY)))
}

pub fn node_name(value: &Value) -> Result<String, BadValue> {
    read::parsed(value, Member::NAME_FORM, |name| Member::is_name(name).then(|| name.to_owned()))
}

/// It is not looked up, since a node that is away may have no address yet.
pub fn host_and_port(value: &Value) -> Result<String, BadValue> {
    read::parsed(value, Member::ADDRESS_FORM, |text| Member::is_address(text).then(|| text.to_owned()))
}

pub fn socket_address(value: &Value) -> Result<SocketAddr, BadValue> {
    // Of the addresses of a name such as `localhost`, more clients try the IPv4 one.
    read::parsed(value, "a host and port such as \"127.0.0.1:61613\"", |text| {
        text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)
    })
}

fn backend(value: &Value) -> Result<Backend, BadValue> {
    read::parsed(value, "one of auto, io-uring, sync", |text| match text.to_ascii_lowercase().as_str() {
        "auto" => Some(Backend::Auto),
        "io-uring" | "io_uring" => Some(Backend::IoUring),
        "sync" => Some(Backend::Sync),
        _ => None,
    })
}

/// Takes a list, or text with commas as a variable would have it.
fn origins(value: &Value) -> Result<Vec<Origin>, BadValue> {
    let origin = |item: &Value| read::parsed(item, "an origin such as \"https://ops.example.com\"", Origin::parse);
    match value {
        Value::Array(items) => items.iter().map(origin).collect(),
        Value::String(text) => text.split(',').map(|item| origin(&item.into())).collect(),
        _ => Err(BadValue::new("a list of origins", value)),
    }
}
