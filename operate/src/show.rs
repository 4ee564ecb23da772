//! Turns the API's answers into text for people. Whatever comes from users is escaped, so that it stays text.

use std::fmt::Write;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indicatif::HumanCount;
use serde_json::Value;
use spillway_settings::ByteSize;

/// A title, and the field that it shows. The field's name says what kind of value it is.
pub type Column = (&'static str, &'static str);

const WIDEST_CELL: usize = 100;

pub fn escape(text: &str) -> String {
    let is_unsafe = |char: char| char.is_control() || matches!(char, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|char| if is_unsafe(char) { shown.extend(char.escape_default()) } else { shown.push(char) });
    shown
}

/// Empty if it is no list.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn duration(ms: u64) -> String {
    match ms / 1000 {
        0 => format!("{ms} ms"),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} d", seconds / 86_400),
    }
}

fn since(time: u64) -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    if time > now { format!("in {}", duration(time - now)) } else { format!("{} ago", duration(now - time)) }
}

pub fn cell(field: &str, value: &Value) -> String {
    match (value, value.as_u64()) {
        (Value::Null, _) => "-".into(),
        (Value::Bool(is_true), _) => if *is_true { "yes" } else { "no" }.into(),
        (Value::String(text), _) => escape(text),
        (Value::Array(items), _) if items.is_empty() => "-".into(),
        (Value::Array(items), _) => items.iter().map(|item| cell(field, item)).collect::<Vec<_>>().join(", "),
        (Value::Object(alarm), _) if field == "alarms" => cell(field, &alarm["kind"]),
        (Value::Object(fields), _) => {
            let given = fields.iter().filter(|(_, value)| !value.is_null());
            given.map(|(name, value)| format!("{}={}", escape(name), cell(name, value))).collect::<Vec<_>>().join(" ")
        }
        (_, Some(bytes)) if field.ends_with("bytes") || field.ends_with("_size") && field != "ring_size" => {
            ByteSize(bytes).to_string()
        }
        (_, Some(ms)) if field.ends_with("_ms") => duration(ms),
        (_, Some(time)) if field.ends_with("_at") || field.ends_with("since") => since(time),
        (_, Some(count)) if field.ends_with("_count") || field.ends_with("messages") => HumanCount(count).to_string(),
        (other, _) => other.to_string(),
    }
}

/// Numbers are set to the right.
pub fn table(columns: &[Column], items: &[Value]) -> String {
    let row_of = |item: &Value| {
        columns
            .iter()
            .map(|(_, field)| truncate_str(&cell(field, &item[field]), WIDEST_CELL, "…").into_owned())
            .collect()
    };
    let titles = columns.iter().map(|(title, _)| title.to_string()).collect();
    let rows: Vec<Vec<String>> = std::iter::once(titles).chain(items.iter().map(row_of)).collect();
    let layout = columns.iter().enumerate().map(|(index, (_, field))| {
        let width = rows.iter().map(|row| measure_text_width(&row[index])).max().unwrap_or(0);
        (width, if items.iter().any(|item| item[field].is_number()) { Alignment::Right } else { Alignment::Left })
    });
    let layout: Vec<_> = layout.collect();
    rows.iter().fold(String::new(), |mut text, row| {
        let cells: Vec<_> =
            row.iter().zip(&layout).map(|(cell, &(width, side))| pad_str(cell, width, side, None)).collect();
        _ = writeln!(text, "{}", cells.join("  ").trim_end());
        text
    })
}

/// A line for each field of one item.
pub fn fields(item: &Value) -> String {
    let fields = || item.as_object().into_iter().flatten();
    let width = fields().map(|(name, _)| name.len()).max().unwrap_or(0);
    fields().map(|(name, value)| format!("{name:width$}  {}\n", cell(name, value))).collect()
}
