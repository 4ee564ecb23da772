//! Why a setting was refused, in words that say what to write instead.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {expected}, found {found}")]
pub struct BadValue {
    expected: String,
    found: String,
}

impl BadValue {
    pub fn new(expected: impl Into<String>, found: &Value) -> Self {
        Self { expected: expected.into(), found: excerpt(found) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingError {
    #[error("unknown key {}; the nearest valid name is \"{nearest}\"", excerpt(&key.as_str().into()))]
    UnknownKey { key: String, nearest: String },
    #[error("{key}: {problem}")]
    BadValue { key: String, problem: BadValue },
}

impl SettingError {
    pub fn unknown_key<'a>(key: &str, valid: impl IntoIterator<Item = &'a str>) -> Self {
        Self::UnknownKey { key: key.into(), nearest: nearest_name(key, valid).into() }
    }
}

pub fn nearest_name<'a>(key: &str, valid: impl IntoIterator<Item = &'a str>) -> &'a str {
    // No name is this long, and comparing costs time in proportion to length.
    let typed = key.chars().take(100).collect::<String>().to_lowercase().replace('_', "-");
    let likeness =
        |name: &str| strsim::normalized_damerau_levenshtein(&typed, name) + strsim::sorensen_dice(&typed, name);
    valid.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))).unwrap_or_default()
}

/// Quotes a user's value so that it fits on one short line.
fn excerpt(value: &Value) -> String {
    let text = value.to_string();
    match text.char_indices().nth(80) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text,
    }
}
