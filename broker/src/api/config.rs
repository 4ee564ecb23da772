use std::collections::HashMap;

use spillway_message::Selector;
use spillway_settings::{Overrides, Permissions, RoutingType};

use crate::Limits;

#[derive(Clone, Debug)]
pub struct Config {
    pub global_max_size: u64,
    pub max_message_size: u64,
    pub min_disk_free: u64,
    pub journal_file_size: u64,
    /// 0 leaves compaction to the bound on replay time.
    pub compact_min_files: u64,
    pub compact_percentage: u64,
    pub address_settings: Vec<(String, Overrides)>,
    /// Milliseconds.
    pub transaction_timeout: u64,
    pub max_transaction_size: u64,
    /// How many idempotent producers and bridges are remembered, and for how many milliseconds once they are idle.
    pub max_producers: u64,
    pub producer_expiry: u64,
    pub limits: Limits,
    /// Random, and new at each start.
    pub seed: u64,
    pub diverts: Vec<Divert>,
}

/// Copies an address's messages to another address, or with `exclusive` sends them there instead.
#[derive(Clone, Debug)]
pub struct Divert {
    pub name: String,
    pub address: String,
    pub forwarding_address: String,
    pub filter: Option<Selector>,
    pub exclusive: bool,
    pub routing_type: Option<RoutingType>,
}

/// Who may do what. Without users, anybody may do anything.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub roles_of_users: HashMap<String, Vec<String>>,
    pub permissions: Permissions,
}
