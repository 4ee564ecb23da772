//! What an operator asks for: which part of a list, and which messages of a queue.

use spillway_message::Selector;
use spillway_paging::OffsetSet;

/// A page of a list.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: usize,
    /// Only the items whose names hold this, whatever its case.
    pub search: Option<String>,
    /// A field of the items, with `-` before it for the largest first.
    pub sort: Option<String>,
    pub within: Within,
}

/// Filters. A list refuses one that means nothing to it.
#[derive(Clone, Debug, Default)]
pub struct Within {
    /// A wildcard match on the address.
    pub pattern: Option<String>,
    pub queue: Option<String>,
    pub connection: Option<u64>,
}

impl Query {
    pub fn first(limit: usize) -> Query {
        Query { limit, ..Query::default() }
    }
}

/// The messages that meet all of these, lowest offset first.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub selector: Option<Selector>,
    pub offsets: Option<OffsetSet>,
    pub limit: Option<u64>,
}

/// What is done with the selected messages that no consumer holds.
#[derive(Clone, Debug)]
pub enum Action {
    Purge,
    Move(crate::Destination),
    /// Back to the queue that each came from. One whose origin is unknown stays.
    Retry,
}
