//! `spillway connection`

use anyhow::Result;
use serde_json::Value;

use crate::api::Path;
use crate::operator::{ListFlags, Operator};
use crate::show::Column;

const COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("PROTOCOL", "protocol"),
    ("PEER", "peer"),
    ("USER", "user"),
    ("CLIENT ID", "client_id"),
    ("OPENED", "opened_at"),
    ("SENT", "sent_count"),
    ("CONSUMERS", "consumer_count"),
    ("HOLDS", "delivering_count"),
    ("BLOCKED", "blocked"),
    ("ON", "blocked_on"),
];
const CONSUMER_COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("QUEUE", "queue"),
    ("PEER", "peer"),
    ("CLIENT ID", "client_id"),
    ("DELIVERED", "delivered_count"),
    ("HOLDS", "delivering_count"),
    ("OLDEST", "oldest_message_age_ms"),
    ("SELECTOR", "selector"),
];
const TRANSACTION_COLUMNS: &[Column] = &[
    ("ID", "id"),
    ("PEER", "peer"),
    ("CLIENT ID", "client_id"),
    ("AGE", "age_ms"),
    ("SENT", "sent_count"),
    ("SIZE", "sent_bytes"),
    ("ACKNOWLEDGED", "acknowledged_count"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the connections
    List(ListFlags),
    /// List the consumers, with what each holds
    Consumers {
        /// Only those of this queue
        #[arg(long)]
        queue: Option<String>,
        #[command(flatten)]
        flags: ListFlags,
    },
    /// List the open transactions
    Transactions(ListFlags),
    /// Close a connection; what it holds goes back to its queues
    Close { id: String },
    /// Close one consumer, or over STOMP its connection
    CloseConsumer { id: String },
    /// Roll back a transaction, which over STOMP closes its connection
    RollBack { id: String },
}

impl Command {
    pub fn run(self, operator: &Operator) -> Result<()> {
        let delete =
            |list, id: &str, done| operator.change("DELETE", &[list, id], &Value::Null, &format!("{done} {id}"));
        match self {
            Command::List(flags) => operator.list(Path::new(&["connections"]), flags, COLUMNS),
            Command::Consumers { queue, flags } => {
                operator.list(Path::new(&["consumers"]).with("queue", queue), flags, CONSUMER_COLUMNS)
            }
            Command::Transactions(flags) => operator.list(Path::new(&["transactions"]), flags, TRANSACTION_COLUMNS),
            Command::Close { id } => delete("connections", &id, "closed the connection"),
            Command::CloseConsumer { id } => delete("consumers", &id, "closed the consumer"),
            Command::RollBack { id } => delete("transactions", &id, "rolled back the transaction"),
        }
    }
}
