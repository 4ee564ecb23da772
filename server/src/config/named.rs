//! The keys of the tables that a user names: `[queues.NAME]`, `[diverts.NAME]` and `[bridges.NAME]`.

use anyhow::Context;
use serde_json::Value;
use spillway_broker::{Divert, QueueSpec, Selector};
use spillway_client::{Endpoint, SCHEMES};
use spillway_protocol::BridgeSpec;
use spillway_settings::{BadValue, RoutingType, is_pattern, read};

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
];

/// An error never shows the value, which may hold a password.
fn set_target(bridge: &mut BridgeSpec, value: &Value) -> anyhow::Result<()> {
    let endpoint =
        value.as_str().filter(|url| url.starts_with("amqp://")).and_then(|url| Endpoint::parse(url, SCHEMES).ok());
    // A `/`, `?` or `#` in a password would make its start the port, which is shown.
    let has_only_authority = value
        .as_str()
        .is_some_and(|url| !url.trim_start_matches("amqp://").trim_end_matches('/').contains(['/', '?', '#']));
    let forms = "expected amqp://HOST:PORT or amqp://USER:PASSWORD@HOST:PORT, with the login percent-encoded";
    let endpoint = endpoint.filter(|_| has_only_authority).context(forms)?;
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
