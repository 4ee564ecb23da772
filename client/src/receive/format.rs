//! How a received message is printed.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, json};

use crate::protocol::Incoming;
use crate::terminal::{escape, safe_json};

#[derive(Clone, Copy)]
pub enum Format {
    Raw,
    /// Escaped, so that a message cannot take control of the terminal.
    Terminal,
    Json,
}

impl Format {
    pub fn choose(json: bool, terminal: bool) -> Format {
        match (json, terminal) {
            (true, _) => Format::Json,
            (false, true) => Format::Terminal,
            (false, false) => Format::Raw,
        }
    }

    pub fn append(self, message: &Incoming, out: &mut Vec<u8>) {
        match self {
            Format::Raw => out.extend_from_slice(message.body),
            Format::Terminal => escape(message.body, out),
            Format::Json => out.extend_from_slice(to_json(message).as_bytes()),
        }
        out.push(b'\n');
    }
}

fn to_json(message: &Incoming) -> String {
    let mut headers = Map::new();
    for (name, value) in message.headers() {
        headers.entry(name).or_insert(value.into());
    }
    let line = match str::from_utf8(message.body) {
        Ok(body) => json!({ "headers": headers, "body": body }),
        Err(_) => json!({ "headers": headers, "body": BASE64_STANDARD.encode(message.body), "encoding": "base64" }),
    };
    safe_json(&line)
}
