//! `spillway cluster`

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::api::Path;
use crate::operator::{Consent, Operator};
use crate::show::{self, Column, cell, items};

const COLUMNS: &[Column] = &[
    ("NODE", "name"),
    ("ROLE", "role"),
    ("UP", "up"),
    ("LAG", "lag"),
    ("ZONE", "zone"),
    ("PEER", "peer"),
    ("ADVERTISE", "advertise"),
];
const LOOK_EVERY: Duration = Duration::from_millis(100);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the nodes, their roles and how far behind they are
    Status,
    /// Add a node that is running and empty, and wait until it has its vote
    Add {
        name: String,
        /// Where the other nodes reach it [default, as for the next two: from the leader's configuration]
        #[arg(value_name = "HOST:PORT")]
        peer: Option<String>,
        /// Where AMQP clients reach it
        #[arg(long, value_name = "HOST:PORT")]
        advertise: Option<String>,
        /// The rack or data centre that it would fail with
        #[arg(long)]
        zone: Option<String>,
    },
    /// Remove a node for good
    Remove {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Hand the lead to another node; clients must then reconnect
    TransferLeader {
        /// The successor [default: the follower that has most of the log]
        name: Option<String>,
    },
}

impl Command {
    pub fn run(self, operator: &Operator) -> Result<()> {
        let status = match self {
            Command::Status => status(operator)?,
            Command::Add { name, peer, advertise, zone } => {
                let node = json!({"peer": peer, "advertise": advertise, "zone": zone});
                operator.api.call("PUT", &Path::new(&["cluster", "nodes", &name]), &node)?;
                wait_for_vote(operator, &name)?
            }
            Command::Remove { name, consent } => {
                consent.ask(|| Ok(format!("Remove node {name:?} from the cluster?")))?;
                let done = format!("removed node {name}; stop it, and take it out of [cluster] on the others");
                return operator.change("DELETE", &["cluster", "nodes", &name], &Value::Null, &done);
            }
            Command::TransferLeader { name } => {
                operator.api.call("POST", &Path::new(&["cluster", "transfer-leader"]), &json!({"name": name}))?
            }
        };
        operator.tell(&status, || describe(&status))
    }
}

pub fn status(operator: &Operator) -> Result<Value> {
    Ok(operator.api.get(&Path::new(&["cluster"]))?)
}

/// Giving up on this changes nothing: the leader goes on by itself.
fn wait_for_vote(operator: &Operator, name: &str) -> Result<Value> {
    let (began, mut due) = (Instant::now(), Duration::ZERO);
    let pause = Duration::from_secs(if io::stderr().is_terminal() { 2 } else { 30 });
    loop {
        let status = status(operator)?;
        let progress = match items(&status["nodes"]).iter().find(|node| node["name"] == name) {
            _ if status["leader"].is_null() => "waits for a leader".to_owned(),
            None => bail!("node {name:?} was removed before it had its vote"),
            Some(node) if node["role"] != "learner" => return Ok(status),
            Some(node) => format!("is catching up, and lacks {} entries of the log", cell("lag", &node["lag"])),
        };
        if began.elapsed() >= due {
            writeln!(io::stderr(), "node {name:?} {progress} ({} s)", began.elapsed().as_secs())?;
            due += pause;
        }
        thread::sleep(LOOK_EVERY);
    }
}

/// Who leads, and a line for each warning.
pub fn summary(status: &Value) -> String {
    let head = match &status["leader"] {
        Value::Null => format!("Node {} knows of no leader\n", cell("node", &status["node"])),
        leader => format!("Node {} leads in term {}\n", cell("leader", leader), cell("term", &status["term"])),
    };
    items(&status["warnings"]).iter().fold(head, |text, warning| text + "warning: " + &cell("warning", warning) + "\n")
}

fn describe(status: &Value) -> String {
    if status["node"].is_null() {
        return "This broker is in no cluster.".into();
    }
    summary(status) + "\n" + &show::table(COLUMNS, items(&status["nodes"]))
}
