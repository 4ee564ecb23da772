//! A property of a Core message, encoded as the AMQP value of the same Java type.

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use spillway_message::value::Value;

use super::xml::Tag;

/// AMQP's constructors of the types that `Value` would widen.
pub mod code {
    pub const BYTE: u8 = 0x51;
    pub const SHORT: u8 = 0x61;
    pub const UINT: u8 = 0x70;
    pub const INT: u8 = 0x71;
    pub const FLOAT: u8 = 0x72;
    pub const CHAR: u8 = 0x73;
    pub const LONG: u8 = 0x81;
    pub const DOUBLE: u8 = 0x82;
    pub const UUID: u8 = 0x98;
}

pub struct Property {
    pub name: String,
    pub encoded: Vec<u8>,
}

impl Property {
    pub fn of(tag: &Tag) -> Result<Property> {
        let (name, text) = (tag.required("name")?, tag.required("value")?);
        if text == "_AMQ_NULL" {
            return Ok(Property { name, encoded: encode(Value::Null) });
        }
        let kind = tag.required("type")?;
        let encoded = parse(&kind, &text)
            .with_context(|| format!("the property {name:?} is {text:?}, which is not a value of the type {kind:?}"))?;
        Ok(Property { name, encoded })
    }

    pub fn value(&self) -> Value<'_> {
        Value::read(&mut &self.encoded[..]).unwrap_or_default()
    }
}

fn parse(kind: &str, text: &str) -> Option<Vec<u8>> {
    Some(match kind {
        "string" | "simple-string" => encode(Value::String(text)),
        "boolean" => encode(Value::Bool(text.parse().ok()?)),
        "bytes" => encode(Value::Binary(&BASE64_URL_SAFE.decode(text).ok()?)),
        "byte" => fixed(code::BYTE, &text.parse::<i8>().ok()?.to_be_bytes()),
        "short" => fixed(code::SHORT, &text.parse::<i16>().ok()?.to_be_bytes()),
        "integer" => fixed(code::INT, &text.parse::<i32>().ok()?.to_be_bytes()),
        "long" => fixed(code::LONG, &text.parse::<i64>().ok()?.to_be_bytes()),
        "float" => fixed(code::FLOAT, &text.parse::<f32>().ok()?.to_be_bytes()),
        "double" => fixed(code::DOUBLE, &text.parse::<f64>().ok()?.to_be_bytes()),
        _ => return None,
    })
}

pub fn fixed(code: u8, bytes: &[u8]) -> Vec<u8> {
    [&[code], bytes].concat()
}

pub fn encode(value: Value) -> Vec<u8> {
    let mut out = Vec::new();
    value.write(&mut out);
    out
}

/// An id as JMS spells it, in the AMQP type that it stands for.
pub fn encode_id(id: &str) -> Vec<u8> {
    let hex = |digits: &str| -> Option<Vec<u8>> {
        (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect()
    };
    let typed = id.strip_prefix("ID:AMQP_").and_then(|rest| match rest.split_once(':')? {
        ("NO_PREFIX" | "STRING", text) => Some(encode(Value::String(text))),
        ("ULONG", number) => Some(encode(Value::Unsigned(number.parse().ok()?))),
        ("BINARY", digits) => Some(encode(Value::Binary(&hex(digits)?))),
        ("UUID", uuid) => Some(fixed(code::UUID, &hex(&uuid.replace('-', "")).filter(|bytes| bytes.len() == 16)?)),
        _ => None,
    });
    typed.unwrap_or_else(|| encode(Value::String(id)))
}
