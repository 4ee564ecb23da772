//! What an operator asks for: which part of a list, which messages of a queue, and what kind of queue.

use serde::Deserialize;
use spillway_message::Selector;
use spillway_paging::OffsetSet;
use spillway_settings::RoutingType;
use utoipa::ToSchema;

use crate::{Destination, Refusal};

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
    Move(Destination),
    /// Back to the queue that each came from. One whose origin is unknown stays.
    Retry,
}

/// How an [`Action`] ended.
#[derive(Clone, Debug)]
pub struct Swept {
    /// The messages that it was done to, for good.
    pub count: u64,
    /// Why it did not get to the end.
    pub stopped_by: Option<Refusal>,
}

/// A queue as an operator declares it.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct QueueSpec {
    /// The queue's own name, if not given.
    pub address: Option<String>,
    #[serde(alias = "routing-type")]
    pub routing_type: Option<RoutingType>,
    pub filter: Option<String>,
    /// Options that are not given take the address's defaults. -1 is no limit.
    #[serde(alias = "max-consumers")]
    pub max_consumers: Option<i64>,
    pub exclusive: Option<bool>,
    #[serde(alias = "purge-on-no-consumers")]
    pub purge_on_no_consumers: Option<bool>,
    #[serde(alias = "last-value")]
    pub last_value: Option<bool>,
    #[serde(alias = "last-value-key")]
    pub last_value_key: Option<String>,
    #[serde(alias = "non-destructive")]
    pub non_destructive: Option<bool>,
    #[serde(alias = "ring-size")]
    pub ring_size: Option<i64>,
}
