//! JMS message selectors: compiled once, then evaluated on the stored form of a message.

mod expression;
mod field;
mod id;
mod lexer;
mod like;
mod operand;
mod parser;

pub use id::with_text as with_jms_id;
use std::fmt;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Message;
use expression::Expression;
use field::Scope;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at character {position}: expected {expected}")]
pub struct SelectorError {
    /// Counted from 1.
    position: usize,
    expected: String,
}

impl SelectorError {
    fn new(text: &str, offset: usize, expected: impl Into<String>) -> SelectorError {
        let position = text.char_indices().take_while(|&(at, _)| at < offset).count() + 1;
        SelectorError { position, expected: expected.into() }
    }
}

#[derive(Clone)]
pub struct Selector(Arc<Compiled>);

struct Compiled {
    text: Box<str>,
    condition: Expression,
    converts_text: bool,
}

impl Selector {
    /// No setting goes beyond these, so whatever was stored can be read again.
    pub const MAX_SIZE: usize = 256 * 1024;
    pub const MAX_DEPTH: usize = 64;

    /// Blank text is no selector.
    pub fn parse(text: &str) -> Result<Option<Selector>, SelectorError> {
        Selector::parse_within(text, Selector::MAX_SIZE, Selector::MAX_DEPTH)
    }

    pub fn parse_within(text: &str, max_size: usize, max_depth: usize) -> Result<Option<Selector>, SelectorError> {
        if text.trim().is_empty() {
            return Ok(None);
        }
        Ok(Some(Selector(Arc::new(parser::compile(text, max_size, max_depth)?))))
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether the selector is true, and not false or unknown, of a message that was sent to `address`.
    pub fn matches(&self, message: &Message, address: &str) -> bool {
        self.0.condition.truth(&Scope::new(message, Some(address), self.0.converts_text)) == Some(true)
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Selector").field(&self.text()).finish()
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Selector) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Selector {}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.text())
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Selector, D::Error> {
        let selector = Selector::parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
        selector.ok_or_else(|| D::Error::custom("a selector cannot be blank"))
    }
}
