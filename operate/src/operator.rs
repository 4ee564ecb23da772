//! What all the commands share: their flags, lists, questions and answers.

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spillway_client::safe_json;

use crate::api::{Api, Path};
use crate::show::{self, Column};

const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Operator {
    #[command(flatten)]
    pub api: Api,
    /// Print the API's answer as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct ListFlags {
    /// Only those whose names hold this text
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// A field of the JSON; with - before it, the largest first
    #[arg(long, value_name = "FIELD", allow_hyphen_values = true)]
    sort: Option<String>,
    /// At most this many [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first; without a terminal there is no question anyway
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// `question` is only worked out if it is asked.
    pub fn ask(&self, question: impl FnOnce() -> Result<String>) -> Result<()> {
        if self.yes || !io::stdin().is_terminal() {
            return Ok(());
        }
        write!(io::stderr(), "{} [y/N] ", question()?)?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was done");
        Ok(())
    }
}

impl Operator {
    /// Prints `answer` for a script, or else `text`.
    pub fn tell(&self, answer: &Value, text: impl FnOnce() -> String) -> Result<()> {
        let text = if self.json { safe_json(answer) } else { text() };
        Ok(writeln!(io::stdout(), "{}", text.trim_end())?)
    }

    pub fn show(&self, path: &[&str]) -> Result<()> {
        let item = self.api.get(&Path::new(path))?;
        self.tell(&item, || show::fields(&item))
    }

    /// Makes a change, and says `done`.
    pub fn change(&self, method: &str, path: &[&str], body: &Value, done: &str) -> Result<()> {
        let answer = self.api.call(method, &Path::new(path), body)?;
        self.tell(&Some(answer).filter(Value::is_object).unwrap_or(json!({})), || show::escape(done))
    }

    /// Follows the pages of a list, up to `limit` items.
    pub fn fetch(&self, path: &Path, limit: Option<usize>) -> Result<Value> {
        let (limit, mut items, mut after) = (limit.unwrap_or(usize::MAX), Vec::new(), None::<String>);
        loop {
            let path = path.clone().with("limit", Some(PAGE.min(limit - items.len()))).with("after", after);
            let mut page = self.api.get(&path)?;
            items.append(page["items"].as_array_mut().unwrap_or(&mut Vec::new()));
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() || items.len() >= limit {
                page["items"] = items.into();
                return Ok(page);
            }
        }
    }

    pub fn table(&self, list: &Value, columns: &[Column]) -> Result<()> {
        self.tell(list, || show::table(columns, show::items(&list["items"])))
    }

    pub fn list(&self, path: Path, flags: ListFlags, columns: &[Column]) -> Result<()> {
        self.table(&self.fetch(&path.with("search", flags.search).with("sort", flags.sort), flags.limit)?, columns)
    }
}

/// Reads `KEY=VALUE`. A value that is not JSON is text, and so is a name that is all digits.
pub fn assignment(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').map(|(key, value)| (key.trim(), value)).ok_or("expected KEY=VALUE")?;
    let is_name = key.ends_with("address") || key.ends_with("key");
    let json = serde_json::from_str(value).ok().filter(|json: &Value| !(is_name && json.is_u64()));
    Ok((key.to_owned(), json.unwrap_or_else(|| value.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_a_number_unless_they_are_a_name() {
        assert_eq!(assignment("ring-size=456").unwrap().1, 456);
        assert_eq!(assignment("address=456").unwrap().1, "456");
        assert_eq!(assignment("expiry-address=null").unwrap().1, Value::Null);
    }
}
