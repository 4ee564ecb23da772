//! The marks by which a resend is recognised.

use std::sync::Arc;

/// What tells a send from every other, so that a resend is not stored again.
#[derive(Clone, Debug)]
pub enum Stamp {
    Sequenced(Sequenced),
    Forwarded(Forwarded),
}

/// From an idempotent producer.
#[derive(Clone, Debug)]
pub struct Sequenced {
    pub producer: Arc<str>,
    pub epoch: u64,
    /// Below 2^63.
    pub sequence: u64,
    /// Of the body.
    pub checksum: u32,
}

/// From a bridge. Never in a transaction.
#[derive(Clone, Copy, Debug)]
pub struct Forwarded {
    /// The incarnation of the queue that it comes from, and its offset there, which is below 2^63.
    pub origin: u64,
    pub offset: u64,
    /// That queue has finished with everything below this.
    pub floor: u64,
}
