//! `spillway queue`

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::api::Path;
use crate::operator::{Consent, ListFlags, Operator, assignment};
use crate::show::{Column, escape};

const COLUMNS: &[Column] = &[
    ("QUEUE", "name"),
    ("ADDRESS", "address"),
    ("MESSAGES", "message_count"),
    ("DELIVERING", "delivering_count"),
    ("SCHEDULED", "scheduled_count"),
    ("CONSUMERS", "consumer_count"),
    ("OLDEST", "oldest_message_age_ms"),
    ("PAUSED", "paused"),
];
const MESSAGE_COLUMNS: &[Column] = &[
    ("OFFSET", "offset"),
    ("RECEIVED", "received_at"),
    ("STATE", "state"),
    ("DELIVERIES", "delivery_count"),
    ("SIZE", "body_size"),
    ("BODY", "body"),
];
const PROGRESS_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues
    List(ListFlags),
    /// Show all that is known of a queue
    Show { queue: String },
    /// Create a queue, or replace its options
    Create {
        queue: String,
        /// Such as address=prices routing-type=MULTICAST, or ring-size=100
        #[arg(value_name = "KEY=VALUE", value_parser = assignment)]
        options: Vec<(String, Value)>,
    },
    /// Delete a queue with its messages
    Delete {
        queue: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Show messages without taking them; --json adds their headers
    Browse {
        queue: String,
        /// Only those that match this JMS selector
        #[arg(long)]
        selector: Option<String>,
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: usize,
    },
    /// Remove messages
    Purge(Choice),
    /// Move messages to another queue or address
    Move {
        #[command(flatten)]
        choice: Choice,
        target: String,
    },
    /// Send dead or expired messages back to the queues that they came from
    Retry(Choice),
    /// Stop delivering; sends go on
    Pause { queue: String },
    /// Deliver again
    Resume { queue: String },
    /// Put retained messages back into a queue
    Rewind {
        queue: String,
        /// first, an offset or an RFC 3339 time
        from: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Choice {
    queue: String,
    /// Only those that match this JMS selector
    #[arg(long)]
    selector: Option<String>,
    /// Only those with these offsets
    #[arg(long, value_name = "N,N,...", value_delimiter = ',')]
    offsets: Option<Vec<u64>>,
    /// Only the first N
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    consent: Consent,
}

fn number_of(operator: &Operator, queue: &str, field: &str) -> Result<u64> {
    Ok(operator.api.get(&Path::new(&["queues", queue]))?[field].as_u64().unwrap_or(0))
}

fn messages(count: u64) -> String {
    format!("{} message{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

impl Command {
    pub fn run(self, operator: &Operator) -> Result<()> {
        match self {
            Command::List(flags) => operator.list(Path::new(&["queues"]), flags, COLUMNS),
            Command::Show { queue } => operator.show(&["queues", &queue]),
            Command::Create { queue, options } => operator.change(
                "PUT",
                &["queues", &queue],
                &Value::from_iter(options),
                &format!("the queue {queue} is there"),
            ),
            Command::Delete { queue, consent } => {
                consent.ask(|| {
                    Ok(format!(
                        "Delete {} with {}?",
                        escape(&queue),
                        messages(number_of(operator, &queue, "message_count")?)
                    ))
                })?;
                operator.change("DELETE", &["queues", &queue], &Value::Null, &format!("deleted {queue}"))
            }
            Command::Browse { queue, selector, limit } => {
                let path = Path::new(&["queues", &queue, "messages"]).with("selector", selector);
                operator.table(&operator.fetch(&path, Some(limit))?, MESSAGE_COLUMNS)
            }
            Command::Purge(choice) => choice.act(operator, ["purge", "purged", "purged_count"], None),
            Command::Move { choice, target } => choice.act(operator, ["move", "moved", "moved_count"], Some(target)),
            Command::Retry(choice) => choice.act(operator, ["retry", "retried", "moved_count"], None),
            Command::Pause { queue } => {
                operator.change("POST", &["queues", &queue, "pause"], &Value::Null, &format!("paused {queue}"))
            }
            Command::Resume { queue } => {
                operator.change("POST", &["queues", &queue, "resume"], &Value::Null, &format!("resumed {queue}"))
            }
            Command::Rewind { queue, from, consent } => {
                consent.ask(|| {
                    Ok(format!("Deliver again all that is retained for {} from {}?", escape(&queue), escape(&from)))
                })?;
                let answer = operator.api.call(
                    "POST",
                    &Path::new(&["queues", &queue, "rewind"]),
                    &json!({"from_offset": from}),
                )?;
                operator.tell(&answer, || format!("put back {}", messages(answer["count"].as_u64().unwrap_or(0))))
            }
        }
    }
}

impl Choice {
    /// `counter` is the field of the queue that shows how far the action has got.
    fn act(self, operator: &Operator, [action, done, counter]: [&str; 3], target: Option<String>) -> Result<()> {
        let Choice { queue, selector, offsets, limit, consent } = self;
        let before = operator.api.get(&Path::new(&["queues", &queue]))?;
        let count_of = |field: &str| before[field].as_u64().unwrap_or(0);
        let bounds = [
            Some(count_of("message_count") - count_of("delivering_count")),
            limit,
            offsets.as_ref().map(|offsets| offsets.len() as u64),
        ];
        let most = bounds.into_iter().flatten().min().unwrap_or(0);
        let bound = if selector.is_some() || offsets.is_some() || action == "retry" { "up to " } else { "" };
        consent.ask(|| Ok(format!("Really {action} {bound}{} of {}?", messages(most), escape(&queue))))?;

        let mut body = json!({"selector": selector, "offsets": offsets, "limit": limit});
        if let Some(target) = target {
            body["target"] = target.into();
        }
        let style =
            ProgressStyle::with_template("{msg} {wide_bar} {human_pos}/{human_len}").expect("the template is valid");
        let bar = ProgressBar::new(most)
            .with_style(style)
            .with_message(done.to_owned())
            .with_finish(ProgressFinish::AndClear);
        let (running, ended) = mpsc::channel::<()>();
        let answer = thread::scope(|scope| {
            let (queue, before) = (&queue, count_of(counter));
            scope.spawn(move || {
                while !bar.is_hidden() && ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                    bar.set_position(
                        number_of(operator, queue, counter).map_or(bar.position(), |now| now.saturating_sub(before)),
                    );
                }
            });
            let answer = operator.api.call("POST", &Path::new(&["queues", queue, action]), &body);
            drop(running);
            answer
        })?;
        operator.tell(&answer, || format!("{done} {}", messages(answer["count"].as_u64().unwrap_or(0))))
    }
}
