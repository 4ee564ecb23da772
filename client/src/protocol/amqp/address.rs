//! Destinations. What STOMP says with a prefix, AMQP says beside the address.

use spillway_message::value::Value;
use spillway_wire::amqp::Symbols;

#[derive(Clone, Copy)]
pub struct Kind {
    pub prefix: &'static str,
    capability: &'static [&'static str],
    /// The signed byte that stands for it in a JMS annotation.
    code: &'static [u8; 2],
}

const QUEUE: Kind = Kind { prefix: "/queue/", capability: &["queue"], code: &[0x51, 0] };
pub const TOPIC: Kind = Kind { prefix: "/topic/", capability: &["topic"], code: &[0x51, 1] };

impl Kind {
    pub fn annotation(self) -> Value<'static> {
        Value::Encoded(self.code)
    }

    pub fn from_annotation(value: Value) -> Option<Kind> {
        [QUEUE, TOPIC].into_iter().find(|kind| value == Value::Signed(kind.code[1].into()))
    }
}

/// The address, and its kind if the destination names one.
pub fn split(destination: &str) -> (&str, Option<Kind>) {
    let strip = |kind: Kind| Some((destination.strip_prefix(kind.prefix)?, Some(kind)));
    strip(QUEUE).or(strip(TOPIC)).unwrap_or((destination, None))
}

pub fn capabilities(kind: Option<Kind>) -> Symbols<'static> {
    Symbols::Given(kind.map_or(&[], |kind| kind.capability))
}
