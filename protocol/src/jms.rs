//! How JMS marks the kind of a destination, and how STOMP's prefixes say the same.

use spillway_broker::{RoutingType, TEMPORARY_PREFIX};
use spillway_message::value::Value;

pub const TEMPORARY_QUEUE: &str = "/temp-queue/";
/// By the number in an annotation. A temporary topic has a name that needs no prefix of its own.
const PREFIXES: [&str; 4] = ["/queue/", "/topic/", TEMPORARY_QUEUE, "/topic/"];
static KINDS: [[u8; 2]; 4] = [[0x51, 0], [0x51, 1], [0x51, 2], [0x51, 3]];

fn number_of(kind: Value) -> Option<usize> {
    if let Value::Signed(number @ 0..4) = kind { Some(number as usize) } else { None }
}

pub fn routing_of(kind: Value) -> Option<RoutingType> {
    number_of(kind).map(|number| if number % 2 == 0 { RoutingType::Anycast } else { RoutingType::Multicast })
}

/// The prefix that STOMP needs before `name`.
pub fn prefix_of(kind: Value, name: &str) -> &'static str {
    number_of(kind).filter(|_| split_prefix(name).is_none()).map_or("", |number| PREFIXES[number])
}

/// The kind and the name of a destination that has a prefix.
pub fn split_prefix(destination: &str) -> Option<(Value<'static>, &str)> {
    let (number, name) =
        (0..).zip(PREFIXES).find_map(|(number, prefix)| Some((number, destination.strip_prefix(prefix)?)))?;
    Some((Value::Encoded(&KINDS[number | usize::from(name.starts_with(TEMPORARY_PREFIX)) << 1]), name))
}
