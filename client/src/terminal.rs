//! Keeps what comes from a broker from taking control of a terminal.

use serde_json::Value;

pub fn escape(body: &[u8], out: &mut Vec<u8>) {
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

/// JSON lets DEL and the C1 controls through, and terminals obey them.
pub fn safe_json(value: &Value) -> String {
    let mut safe = String::new();
    for char in value.to_string().chars() {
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
