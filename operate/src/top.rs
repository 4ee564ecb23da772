//! `spillway top`: alarms first, then the queues by how much they hold and how busy they are.

use std::collections::HashMap;
use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use console::{Term, truncate_str};
use serde_json::{Value, json};

use crate::api::Path;
use crate::cluster;
use crate::operator::Operator;
use crate::show::{self, Column, cell, items};

const ALARM_COLUMNS: &[Column] = &[("ALARM", "kind"), ("ON", "on"), ("SINCE", "since"), ("CAUSE", "detail")];
const QUEUE_COLUMNS: &[Column] = &[
    ("QUEUE", "name"),
    ("MESSAGES", "message_count"),
    ("IN/S", "in_count"),
    ("OUT/S", "out_count"),
    ("DELIVERING", "delivering_count"),
    ("CONSUMERS", "consumer_count"),
    ("OLDEST", "oldest_message_age_ms"),
    ("HELD BY", "holder"),
];
const MAX_ALARMS: usize = 8;
/// Of the fullest, and again of the most used.
const MAX_QUEUES: usize = 100;

#[derive(clap::Args)]
pub struct Top {
    /// The time between two looks
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = spillway_settings::parse_duration)]
    interval: u64,
    /// Stop after this many [default: go on at a terminal, else 1]
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    operator: Operator,
}

impl Top {
    pub fn run(self) -> Result<()> {
        let terminal = Some(Term::stdout()).filter(|terminal| terminal.is_term() && !self.operator.json);
        let mut last = Some(self.look(None)?);
        for _ in 0..self.count.unwrap_or(if terminal.is_some() { u64::MAX } else { 1 }) {
            thread::sleep(Duration::from_millis(self.interval.max(50)));
            match (self.look(last.as_ref()), &terminal) {
                (Ok(view), None) => self.operator.tell(last.insert(view.clone()), || describe(&view))?,
                (Ok(view), Some(terminal)) => draw(terminal, &describe(last.insert(view)))?,
                (Err(error), None) => return Err(error),
                // An operator who is watching a restart wants to see it come back.
                (Err(error), Some(terminal)) => draw(terminal, &format!("{error}; trying again"))?,
            }
        }
        Ok(())
    }

    /// The broker, its alarms and its queues, with the rates since `last`.
    fn look(&self, last: Option<&Value>) -> Result<Value> {
        let list =
            |name, sort: Option<&str>, limit| self.operator.fetch(&Path::new(&[name]).with("sort", sort), Some(limit));
        let (mut broker, alarms) = (self.operator.api.get(&Path::new(&["broker"]))?, list("alarms", None, MAX_ALARMS)?);
        let mut queues = HashMap::new();
        for sort in ["-message_count", "-added_count"] {
            queues.extend(
                items(&list("queues", Some(sort), MAX_QUEUES)?["items"])
                    .iter()
                    .map(|queue| (queue["name"].to_string(), queue.clone())),
            );
        }
        let last = last.unwrap_or(&Value::Null);
        let elapsed_ms = number(&broker["now"]).saturating_sub(number(&last["broker"]["now"])).max(1);
        let add_rates = |item: &mut Value, earlier: &Value| {
            for (rate, counter) in [("in_count", "added_count"), ("out_count", "acknowledged_count")] {
                let gain = earlier[counter].as_u64().and_then(|earlier| number(&item[counter]).checked_sub(earlier));
                item[rate] = gain.map(|gain| gain * 1000 / elapsed_ms).into();
            }
        };
        add_rates(&mut broker, &last["broker"]);
        let mut queues: Vec<Value> = queues.into_values().collect();
        for queue in &mut queues {
            let earlier = items(&last["queues"]).iter().find(|earlier| earlier["name"] == queue["name"]);
            add_rates(queue, earlier.unwrap_or(&Value::Null));
            queue["holder"] = queue["oldest_message_holder"]["peer"].clone();
        }
        let weight = |queue: &Value| {
            ["message_count", "in_count", "out_count"].iter().map(|field| number(&queue[field])).sum::<u64>()
        };
        queues.sort_by_cached_key(|queue| (std::cmp::Reverse(weight(queue)), queue["name"].to_string()));
        Ok(json!({
            "broker": broker,
            "cluster": cluster::status(&self.operator)?,
            "alarms": alarms["items"],
            "alarm_count": alarms["total"],
            "queues": queues,
        }))
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

fn describe(view: &Value) -> String {
    let (broker, disk) = (&view["broker"], &view["broker"]["disk"]);
    let of = |item: &Value, field| cell(field, &item[field]);
    let mut text = format!(
        "Spillway {}, started {}: {} messages, {}/s in, {}/s out, {} connections\nMemory {} of {}; disk {} in pages, {} in the journal, {} free\n\n",
        of(broker, "version"),
        of(broker, "started_at"),
        of(broker, "message_count"),
        of(broker, "in_count"),
        of(broker, "out_count"),
        of(broker, "connection_count"),
        of(broker, "memory_bytes"),
        of(broker, "global_max_size"),
        of(disk, "page_file_bytes"),
        of(&broker["journal"], "bytes"),
        of(disk, "free_bytes"),
    );
    if !view["cluster"]["node"].is_null() {
        text += &(cluster::summary(&view["cluster"]) + "\n");
    }
    let mut alarms = items(&view["alarms"]).to_vec();
    alarms
        .iter_mut()
        .for_each(|alarm| alarm["on"] = alarm[if alarm["bridge"].is_null() { "address" } else { "bridge" }].clone());
    text += &if alarms.is_empty() { "No alarms.\n".to_owned() } else { show::table(ALARM_COLUMNS, &alarms) };
    if let more @ 1.. = number(&view["alarm_count"]).saturating_sub(alarms.len() as u64) {
        text += &format!("and {more} more: see `spillway address list`\n");
    }
    text + "\n" + &show::table(QUEUE_COLUMNS, items(&view["queues"]))
}

/// Overwrites the screen in one write, so that it does not flicker.
fn draw(terminal: &Term, text: &str) -> io::Result<()> {
    let (rows, columns) = terminal.size();
    let lines = text.lines().take(usize::from(rows).saturating_sub(1));
    let lines: String = lines
        .map(|line| format!("{}\x1b[K\n", truncate_str(line, usize::from(columns).saturating_sub(1), "…")))
        .collect();
    let mut out = io::stdout().lock();
    write!(out, "\x1b[H{lines}\x1b[J")?;
    out.flush()
}
