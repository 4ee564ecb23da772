//! Spells AMQP message and correlation ids as JMS clients show them.

use std::fmt::{self, Write};

use smallvec::SmallVec;

use crate::value::{UUID, Value};

/// Spells `id` on the stack, unless it is unusually long, and hands the text to `read`.
pub fn with_text<T>(id: Value, read: impl FnOnce(&str) -> T) -> Option<T> {
    let mut buffer = Buffer(SmallVec::new());
    spell(id, &mut buffer).ok()?;
    str::from_utf8(&buffer.0).ok().map(read)
}

fn spell(id: Value, out: &mut Buffer) -> fmt::Result {
    match id {
        Value::String(text) if text.starts_with("ID:AMQP_") => write!(out, "ID:AMQP_STRING:{text}"),
        Value::String(text) if text.starts_with("ID:") => out.write_str(text),
        Value::String(text) => write!(out, "ID:AMQP_NO_PREFIX:{text}"),
        Value::Unsigned(number) => write!(out, "ID:AMQP_ULONG:{number}"),
        Value::Binary(bytes) => {
            out.write_str("ID:AMQP_BINARY:")?;
            bytes.iter().try_for_each(|byte| write!(out, "{byte:02X}"))
        }
        Value::Encoded([UUID, ..]) => write!(out, "ID:AMQP_UUID:{}", id.to_text().ok_or(fmt::Error)?),
        _ => Err(fmt::Error),
    }
}

struct Buffer(SmallVec<[u8; 512]>);

impl Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.extend_from_slice(text.as_bytes());
        Ok(())
    }
}
