//! Reads the values of a frame's headers, and says what is wrong with them.

use std::str::FromStr;

use spillway_broker::{Code, Destination, Refusal, RoutingType};
use spillway_wire::stomp::Head;

/// Receipts, subscriptions and transactions are remembered by their ids.
pub const MAX_ID_BYTES: usize = 1024;

pub fn required<'a>(head: &Head<'a>, name: &str) -> Result<&'a str, Refusal> {
    head.get(name).ok_or_else(|| Code::Invalid.because(format!("a {} frame needs the header {name}", head.command())))
}

pub fn checked_id<'a>(name: &str, id: &'a str) -> Result<&'a str, Refusal> {
    if id.len() > MAX_ID_BYTES {
        return Err(
            Code::TooLarge.because(format!("the header {name} is longer than the limit of {MAX_ID_BYTES} bytes"))
        );
    }
    Ok(id)
}

pub fn invalid(name: &str, expected: &str, value: &str) -> Refusal {
    Code::Invalid
        .because(format!("the header {name} must be {expected}, not {:?}", value.chars().take(60).collect::<String>()))
}

pub fn number<T: FromStr>(name: &str, value: &str) -> Result<T, Refusal> {
    value.trim().parse().map_err(|_| invalid(name, "a whole number", value))
}

pub fn flag(name: &str, value: &str) -> Result<bool, Refusal> {
    match value.trim() {
        text if text.eq_ignore_ascii_case("true") => Ok(true),
        text if text.eq_ignore_ascii_case("false") => Ok(false),
        _ => Err(invalid(name, "true or false", value)),
    }
}

/// The first of these headers, where a negative number means no limit.
pub fn limit(head: &Head, names: &[&str], default: u64) -> Result<u64, Refusal> {
    let Some((name, value)) = names.iter().find_map(|name| Some((name, head.get(name)?))) else { return Ok(default) };
    Ok(u64::try_from(number::<i64>(name, value)?).unwrap_or(u64::MAX))
}

pub fn is_set(head: &Head, names: &[&str]) -> Result<bool, Refusal> {
    names.iter().find_map(|name| Some(flag(name, head.get(name)?))).unwrap_or(Ok(false))
}

pub fn typed_destination(text: &str, type_header: &str, kind: Option<&str>) -> Result<Destination, Refusal> {
    let mut destination = Destination::parse(text);
    if let Some(value) = kind {
        let named = RoutingType::ALL.iter().copied().find(|routing| routing.as_str().eq_ignore_ascii_case(value));
        destination.routing = Some(named.ok_or_else(|| invalid(type_header, "ANYCAST or MULTICAST", value))?);
    }
    Ok(destination)
}
