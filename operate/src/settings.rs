//! `spillway settings`

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::Path;
use crate::operator::{Operator, assignment};
use crate::show::{self, escape};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List what is set, by match
    List,
    /// Show each setting in force for an address, and where it comes from
    Show { address: String },
    /// Set values for a match, such as orders.#; they beat the file's, and survive a restart
    Set {
        #[arg(value_name = "MATCH")]
        pattern: String,
        #[arg(value_name = "KEY=VALUE", value_parser = assignment, required = true)]
        values: Vec<(String, Value)>,
    },
    /// Take back values that were set so; without keys, all of the match
    Unset {
        #[arg(value_name = "MATCH")]
        pattern: String,
        keys: Vec<String>,
    },
}

/// As it would be typed.
fn spelled(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Command {
    pub fn run(self, operator: &Operator) -> Result<()> {
        match self {
            Command::List => {
                let list = operator.fetch(&Path::new(&["address-settings"]), None)?;
                let rows = show::items(&list["items"]).iter().flat_map(|item| {
                    let settings = item.as_object().into_iter().flatten().filter(|(key, _)| *key != "match");
                    settings.map(|(key, value)| json!({"match": item["match"], "key": key, "value": spelled(value)}))
                });
                operator.tell(&list, || {
                    show::table(&[("MATCH", "match"), ("SETTING", "key"), ("VALUE", "value")], &Vec::from_iter(rows))
                })
            }
            Command::Show { address } => {
                let settings = operator.api.get(&Path::new(&["addresses", &address, "settings"]))?;
                let rows = settings.as_object().into_iter().flatten().map(|(key, found)| {
                    json!({"key": key, "value": spelled(&found["value"]), "source": found["source"], "match": found["match"]})
                });
                let columns = [("SETTING", "key"), ("VALUE", "value"), ("FROM", "source"), ("MATCH", "match")];
                operator.tell(&settings, || show::table(&columns, &Vec::from_iter(rows)))
            }
            Command::Set { pattern, values } => patch(operator, &pattern, &Value::from_iter(values)),
            Command::Unset { pattern, keys } if keys.is_empty() => operator.change(
                "DELETE",
                &["address-settings", &pattern],
                &Value::Null,
                &format!("unset all of {pattern}"),
            ),
            Command::Unset { pattern, keys } => {
                patch(operator, &pattern, &keys.into_iter().map(|key| (key, Value::Null)).collect())
            }
        }
    }
}

fn patch(operator: &Operator, pattern: &str, changes: &Value) -> Result<()> {
    let answer = operator.api.call("PATCH", &Path::new(&["address-settings", pattern]), changes)?;
    let matched = operator.api.get(&Path::new(&["addresses"]).with("match", Some(pattern)).with("limit", Some(1)))?;
    operator.tell(&answer, || {
        format!("changed {}, which matches {} of the addresses that exist", escape(pattern), matched["total"])
    })
}
