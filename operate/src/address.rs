//! `spillway address`

use anyhow::Result;
use serde_json::Value;

use crate::api::Path;
use crate::operator::{Consent, ListFlags, Operator};
use crate::show::{Column, cell, escape};

const COLUMNS: &[Column] = &[
    ("ADDRESS", "name"),
    ("POLICY", "policy"),
    ("MESSAGES", "message_count"),
    ("SIZE", "size_bytes"),
    ("LIMIT", "limit_bytes"),
    ("MEMORY", "memory_bytes"),
    ("DISK", "page_file_bytes"),
    ("DROPPED", "dropped_count"),
    ("REFUSED", "rejected_count"),
    ("STATE", "alarms"),
    ("FULL BY", "full_by"),
];
const PRODUCER_COLUMNS: &[Column] = &[
    ("PRODUCER", "producer_id"),
    ("EPOCH", "epoch"),
    ("LAST SEQUENCE", "last_sequence"),
    ("LAST SEND", "last_sent_at"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the addresses
    List {
        /// Only those that this wildcard matches, such as orders.#
        #[arg(long = "match", value_name = "MATCH")]
        pattern: Option<String>,
        #[command(flatten)]
        flags: ListFlags,
    },
    /// Show all that is known of an address
    Show { address: String },
    /// Create an address without a queue
    Create { address: String },
    /// Delete an address with its queues and messages
    Delete {
        address: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make its producers wait
    Block { address: String },
    /// Let its producers go on
    Unblock { address: String },
    /// List its idempotent producers
    Producers { address: String },
}

impl Command {
    pub fn run(self, operator: &Operator) -> Result<()> {
        let post = |address: &str, action| {
            operator.change("POST", &["addresses", address, action], &Value::Null, &format!("{action}ed {address}"))
        };
        match self {
            Command::List { pattern, flags } => {
                operator.list(Path::new(&["addresses"]).with("match", pattern), flags, COLUMNS)
            }
            Command::Show { address } => operator.show(&["addresses", &address]),
            Command::Create { address } => operator.change(
                "PUT",
                &["addresses", &address],
                &Value::Null,
                &format!("the address {address} is there"),
            ),
            Command::Delete { address, consent } => {
                consent.ask(|| {
                    let found = operator.api.get(&Path::new(&["addresses", &address]))?;
                    let [waiting, retained] =
                        ["message_count", "retained_messages"].map(|field| cell(field, &found[field]));
                    Ok(format!(
                        "Delete {} with its queues, {waiting} unacknowledged and {retained} retained messages?",
                        escape(&address)
                    ))
                })?;
                operator.change("DELETE", &["addresses", &address], &Value::Null, &format!("deleted {address}"))
            }
            Command::Block { address } => post(&address, "block"),
            Command::Unblock { address } => post(&address, "unblock"),
            Command::Producers { address } => operator
                .table(&operator.fetch(&Path::new(&["addresses", &address, "producers"]), None)?, PRODUCER_COLUMNS),
        }
    }
}
