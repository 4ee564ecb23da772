//! How a received message is printed.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, json};

use crate::protocol::Incoming;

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

fn escape(body: &[u8], out: &mut Vec<u8>) {
    for chunk in body.utf8_chunks() {
        for char in chunk.valid().chars() {
            let mut buffer = [0; 4];
            let bytes = char.encode_utf8(&mut buffer).as_bytes();
            if char.is_control() && !matches!(char, '\n' | '\t') {
                out.extend(bytes.escape_ascii());
            } else {
                out.extend_from_slice(bytes);
            }
        }
        out.extend(chunk.invalid().escape_ascii());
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
    // JSON lets DEL and the C1 controls through, and terminals obey them.
    let mut safe = String::new();
    for char in line.to_string().chars() {
        if char.is_control() {
            safe += &format!("\\u{:04x}", u32::from(char));
        } else {
            safe.push(char);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_text_but_no_control_codes() {
        let mut out = Vec::new();
        escape(b"caf\xc3\xa9\n\x1b[2J\r\xc2\x9b\xff", &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), "café\n\\x1b[2J\\r\\xc2\\x9b\\xff");
    }
}
