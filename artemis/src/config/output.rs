//! The TOML being written. Each table is shown to the broker's own reader first, so the whole is always valid.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{Display, Write};

use anyhow::Result;

use super::document::Element;

pub type Check<'a> = &'a dyn Fn(&str) -> Result<()>;

struct Entry {
    key: String,
    value: String,
    place: String,
    reason: Option<&'static str>,
}

pub struct Table {
    /// Empty at the top of the file.
    heading: String,
    entries: Vec<Entry>,
}

impl Table {
    pub fn new(heading: &str) -> Table {
        Table { heading: heading.to_owned(), entries: Vec::new() }
    }

    pub fn named(kind: &str, name: &str) -> Table {
        Table::new(&format!("{kind}.{}", quoted(name)))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|entry| entry.key == key)
    }

    /// For a name or a filter, which stays text whatever it looks like.
    pub fn set_text(&mut self, key: &str, text: &str, from: &Element) {
        self.put(Entry { key: key.to_owned(), value: quoted(text), place: from.place.clone(), reason: None });
    }

    pub fn set(&mut self, key: &str, text: &str, from: &Element) {
        self.put(Entry { key: key.to_owned(), value: literal(text), place: from.place.clone(), reason: None });
    }

    pub fn set_list(&mut self, key: &str, texts: &BTreeSet<String>, from: &Element) {
        let value = format!("[{}]", texts.iter().map(|text| quoted(text)).collect::<Vec<_>>().join(", "));
        self.put(Entry { key: key.to_owned(), value, place: from.place.clone(), reason: None });
    }

    /// For what Artemis does unasked. A value from the file wins.
    pub fn set_default(&mut self, key: &str, text: &str, reason: &'static str) {
        if !self.has(key) {
            self.put(Entry { key: key.to_owned(), value: literal(text), place: String::new(), reason: Some(reason) });
        }
    }

    fn put(&mut self, entry: Entry) {
        self.entries.retain(|old| old.key != entry.key);
        self.entries.push(entry);
    }

    fn text<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) -> String {
        let mut text = if self.heading.is_empty() { String::new() } else { format!("[{}]\n", self.heading) };
        for Entry { key, value, reason, .. } in entries {
            let _ = writeln!(text, "{key} = {value}{}", reason.map(|why| format!("  # {why}")).unwrap_or_default());
        }
        text
    }
}

/// JSON's escapes are all TOML's too.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn literal(text: &str) -> String {
    let number = text.parse::<i64>().map(|number| number.to_string()).ok();
    let fraction = || text.parse::<f64>().ok().filter(|number| number.is_finite()).map(|number| format!("{number:?}"));
    let flag = || text.to_ascii_lowercase().parse::<bool>().ok().map(|flag| flag.to_string());
    number.or_else(fraction).or_else(flag).unwrap_or_else(|| quoted(text))
}

pub struct Output<'a> {
    check: Check<'a>,
    tables: Vec<String>,
    headings: HashSet<String>,
    pub warnings: Vec<String>,
}

impl<'a> Output<'a> {
    pub fn new(check: Check<'a>, warnings: Vec<String>) -> Output<'a> {
        Output { check, tables: Vec::new(), headings: Default::default(), warnings }
    }

    pub fn warn(&mut self, at: &Element, problem: impl Display) {
        self.warnings.push(format!("{}: {problem}", at.place));
    }

    pub fn leave_out(&mut self, at: &Element, what: impl Display, why: impl Display) {
        self.warn(at, format!("{what} is not carried over: {why}"));
    }

    /// Adds the table without the keys that the broker would refuse.
    pub fn add(&mut self, mut table: Table, from: &Element) {
        if self.problem(&table.text(&table.entries)).is_some() && self.problem(&table.text([])).is_none() {
            for entry in std::mem::take(&mut table.entries) {
                let Some(problem) = self.problem(&table.text([&entry])) else {
                    table.entries.push(entry);
                    continue;
                };
                let within = if table.heading.is_empty() { String::new() } else { format!(" of [{}]", table.heading) };
                let problem = problem.strip_prefix(&format!("{}: ", entry.key)).unwrap_or(&problem);
                self.warnings.push(format!("{}: {}{within} is not carried over: {problem}", entry.place, entry.key));
            }
        }
        self.add_whole(table, from);
    }

    /// For a table that would do something else without one of its keys. Returns whether it was added.
    pub fn add_whole(&mut self, table: Table, from: &Element) -> bool {
        let text = table.text(&table.entries);
        let is_repeated = self.headings.contains(&table.heading);
        if let Some(problem) = self.problem(&text).or(is_repeated.then(|| "its name is taken".into())) {
            self.leave_out(from, from.label(), problem);
            return false;
        }
        self.headings.insert(table.heading);
        self.tables.push(text);
        true
    }

    /// For what the operator must complete first.
    pub fn add_commented(&mut self, lines: &[&str]) {
        self.tables.push(lines.iter().flat_map(|line| ["# ", line, "\n"]).collect());
    }

    fn problem(&self, toml: &str) -> Option<String> {
        // The reader starts with a place in this piece of TOML, which nobody will see.
        let error = format!("{:#}", (self.check)(toml).err()?);
        Some(error.split_once(": ").map_or(error.as_str(), |(_, problem)| problem).to_owned())
    }

    pub fn finish(&self) -> String {
        let mut toml = String::from("# Imported from Artemis by `spillway config import`.\n");
        if !self.warnings.is_empty() {
            toml.push_str("#\n# Review these before you serve it:\n");
        }
        for warning in &self.warnings {
            let _ = writeln!(toml, "# - {}", warning.replace(char::is_control, " "));
        }
        self.tables.iter().for_each(|text| toml.extend(["\n", text]));
        toml
    }
}
