//! The keys of the tables that a user names: queues, diverts, bridges, nodes, users and security settings.

use anyhow::{Context, ensure};
use serde_json::Value;
use spillway_access::{PasswordHash, UserSpec};
use spillway_broker::{Divert, QueueSpec, Selector};
use spillway_client::{Endpoint, SCHEMES};
use spillway_cluster::Member;
use spillway_protocol::BridgeSpec;
use spillway_settings::{BadValue, Grants, Permission, RoutingType, is_pattern, read};

use super::keys::{file, host_and_port, node_name};

pub struct Field<T> {
    pub name: &'static str,
    pub set: fn(&mut T, &Value) -> anyhow::Result<()>,
}

macro_rules! fields {
    ($($name:literal => $field:ident = |$value:ident| $read:expr;)+) => {
        &[$(Field {
            name: $name,
            set: |target, $value| {
                target.$field = $read;
                Ok(())
            },
        }),+]
    };
}

pub const QUEUE: &[Field<QueueSpec>] = fields! {
    "address" => address = |value| Some(name(value)?);
    "routing-type" => routing_type = |value| Some(read::one_of(RoutingType::ALL)(value)?);
    "filter" => filter = |value| selector(value)?.and(value.as_str()).map(String::from);
    "max-consumers" => max_consumers = |value| Some(signed(read::count_limit(value)?));
    "exclusive" => exclusive = |value| Some(read::flag(value)?);
    "purge-on-no-consumers" => purge_on_no_consumers = |value| Some(read::flag(value)?);
    "last-value" => last_value = |value| Some(read::flag(value)?);
    "last-value-key" => last_value_key = |value| read::header_name(value)?;
    "non-destructive" => non_destructive = |value| Some(read::flag(value)?);
    "ring-size" => ring_size = |value| Some(signed(read::positive_limit(value)?));
};

pub const DIVERT: &[Field<Divert>] = fields! {
    "address" => address = |value| plain_name(value)?;
    "forwarding-address" => forwarding_address = |value| plain_name(value)?;
    "filter" => filter = |value| selector(value)?;
    "exclusive" => exclusive = |value| read::flag(value)?;
    "routing-type" => routing_type = |value| Some(read::one_of(RoutingType::ALL)(value)?);
};

pub const BRIDGE: &[Field<BridgeSpec>] = &[
    Field { name: "queue", set: |bridge, value| Ok(name(value).map(|queue| bridge.queue = queue)?) },
    Field { name: "address", set: |bridge, value| Ok(destination(value).map(|address| bridge.address = address)?) },
    Field { name: "url", set: set_target },
    Field { name: "ca-file", set: |bridge, value| Ok(file(value).map(|path| bridge.tls.ca_file = path)?) },
    Field { name: "cert-file", set: |bridge, value| Ok(file(value).map(|path| bridge.tls.cert_file = path)?) },
    Field { name: "key-file", set: |bridge, value| Ok(file(value).map(|path| bridge.tls.key_file = path)?) },
];

pub const NODE: &[Field<Member>] = fields! {
    "peer" => peer = |value| host_and_port(value)?;
    "advertise" => advertise = |value| Some(host_and_port(value)?);
    "zone" => zone = |value| Some(node_name(value)?);
};

pub const USER: &[Field<UserSpec>] = fields! {
    "password-hash" => password_hash = |value| Some(password_hash(value)?);
    "roles" => roles = |value| roles(value)?;
};

macro_rules! grants {
    ($($permission:ident),+) => {
        &[$(Field {
            name: Permission::$permission.as_str(),
            set: |grants, value| Ok(roles(value).map(|roles| grants.set(Permission::$permission, roles))?),
        }),+]
    };
}

pub const GRANTS: &[Field<Grants>] = grants!(Send, Consume, Browse, Create, Delete);

/// An error never shows the value, which may be the password itself.
fn password_hash(value: &Value) -> anyhow::Result<PasswordHash> {
    let hash = value.as_str().and_then(|text| PasswordHash::parse(text.trim()));
    hash.context("expected what `spillway user hash` prints, which begins with $argon2id$")
}

pub fn check_user_name(name: &str) -> anyhow::Result<()> {
    let is_plain = !name.contains(|c: char| c == ':' || c.is_control());
    ensure!(is_plain, "a user's name cannot hold a colon or a control character");
    Ok(())
}

fn roles(value: &Value) -> Result<Vec<String>, BadValue> {
    let role = |item: &Value| item.as_str().filter(|role| !role.is_empty() && !role.contains(',')).map(String::from);
    let roles = value.as_array().and_then(|items| items.iter().map(role).collect());
    roles.ok_or_else(|| BadValue::new("a list of roles, such as [\"orders\", \"admin\"]", value))
}

/// An error never shows the value, which may hold a password.
fn set_target(bridge: &mut BridgeSpec, value: &Value) -> anyhow::Result<()> {
    let forms = "expected amqp://HOST:PORT or amqp://USER:PASSWORD@HOST:PORT, with the login percent-encoded; \
                 amqps:// is the same with TLS";
    let (scheme, authority) = value.as_str().and_then(|url| url.split_once("://")).context(forms)?;
    // A `/`, `?` or `#` in a password would make its start the port, which is shown.
    let is_valid = matches!(scheme, "amqp" | "amqps") && !authority.trim_end_matches('/').contains(['/', '?', '#']);
    let endpoint = Endpoint::parse(&format!("amqp://{authority}"), SCHEMES).ok().filter(|_| is_valid).context(forms)?;
    bridge.is_tls = scheme == "amqps";
    (bridge.target, bridge.login) = (endpoint.address, endpoint.login);
    Ok(())
}

fn destination(value: &Value) -> Result<String, BadValue> {
    let text = value.as_str().filter(|text| (1..=1024).contains(&text.len()));
    text.map(String::from).ok_or_else(|| BadValue::new("an address of 1 to 1024 bytes", value))
}

/// A divert before its keys are read. It is not valid until both addresses are set.
pub fn blank_divert(name: String) -> Divert {
    let (address, forwarding_address) = Default::default();
    Divert { name, address, forwarding_address, filter: None, exclusive: false, routing_type: None }
}

pub fn name(value: &Value) -> Result<String, BadValue> {
    let name = value.as_str().filter(|name| (1..=1024).contains(&name.len()) && !name.contains("::"));
    name.map(String::from).ok_or_else(|| BadValue::new("a name of 1 to 1024 bytes without \"::\"", value))
}

fn plain_name(value: &Value) -> Result<String, BadValue> {
    let name = Some(name(value)?).filter(|name| !is_pattern(name));
    name.ok_or_else(|| BadValue::new("an address name without wildcards", value))
}

fn selector(value: &Value) -> anyhow::Result<Option<Selector>> {
    let text = value.as_str().ok_or_else(|| BadValue::new("a selector such as \"region = 'eu'\"", value))?;
    Ok(Selector::parse(text)?)
}

fn signed(limit: Option<u64>) -> i64 {
    limit.map_or(-1, u64::cast_signed)
}
