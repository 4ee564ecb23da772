//! What one client may ask for, and all together. Each field is a key under `[limits]`.

use std::time::Duration;

use spillway_message::{Selector, SelectorError};

use crate::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Of a frame before the login.
    pub handshake_size: usize,
    pub stomp_header_size: usize,
    pub stomp_headers: usize,
    pub amqp_frame_size: usize,
    pub amqp_header_size: usize,
    /// How long a client may sit on a large unfinished frame while others wait for its memory.
    pub stall_timeout: Duration,
    pub subscriptions: usize,
    pub links: usize,
    pub sessions: usize,
    pub transactions: usize,
    pub temporary_destinations: usize,
    pub selector_size: usize,
    pub selector_depth: usize,
    pub name_length: usize,
    pub addresses: usize,
    pub queues: usize,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            handshake_size: 16 << 10,
            stomp_header_size: 128 << 10,
            stomp_headers: 1000,
            amqp_frame_size: 128 << 10,
            amqp_header_size: 1 << 20,
            stall_timeout: Duration::from_secs(2),
            subscriptions: 50_000,
            links: 50_000,
            sessions: 10_000,
            transactions: 10_000,
            temporary_destinations: 10_000,
            selector_size: Selector::MAX_SIZE,
            selector_depth: Selector::MAX_DEPTH,
            name_length: Limits::MAX_NAME_LENGTH,
            addresses: 200_000,
            queues: 200_000,
        }
    }
}

impl Limits {
    pub const MAX_NAME_LENGTH: usize = 1024;

    /// Compiles a new selector. Those that are stored are not held to these limits.
    pub fn selector(&self, text: &str) -> Result<Option<Selector>, SelectorError> {
        Selector::parse_within(text, self.selector_size, self.selector_depth)
    }
}

/// Whether a connection that has `count` of what `key` limits may have one more.
pub fn check_count(key: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count >= limit {
        return Err(Code::LimitExceeded.because(format!("this connection has reached limits.{key} = {limit}")));
    }
    Ok(())
}
