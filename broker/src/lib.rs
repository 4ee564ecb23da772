//! The engine: addresses, queues, policies, dispatch, transactions and recovery. It knows no sockets.
//!
//! An address is a numbered sequence of immutable messages, and a queue is a set of those numbers.
//! Every change goes the same way: `engine` **decides** on a record, the journal **commits** it, and
//! `state` **applies** it. Confirms and deliveries come after that.

mod api;
mod engine;
pub mod offline;
pub mod replica;
mod runner;
mod state;
mod storage;

pub use api::allowance::{Allowance, GUARANTEED, Pool};
pub use api::config::{Config, Divert, Security};
pub use api::events::{Delivery, Event};
pub use api::handle::Broker;
pub use api::histogram::Histogram;
pub use api::limits::{Limits, check_count};
pub use api::ops::*;
pub use api::queries::*;
pub use api::refusal::{Code, Refusal};
pub use api::reports::*;
pub use api::session::{Peer, Session};
pub use api::stamps::{Forwarded, Sequenced, Stamp};
pub use engine::{Engine, Failure, Job, Now};
pub use runner::{Runner, open};
pub use spillway_journal::disk::Backend;
pub use spillway_message::Selector;
pub use spillway_settings::{RoutingType, is_pattern};

/// Keyed by the broker's own numbers, so a fixed seed is safe. It also lets a simulation replay exactly.
type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
