//! Java's `.properties` files. They hold passwords, so no error shows a line's text.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{UTF_8, WINDOWS_1252};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

pub struct Property {
    pub key: String,
    pub value: String,
    /// Its file and line.
    pub place: String,
}

/// A file that is missing has no properties. Of those with one key, the last counts.
pub fn read(path: &Path) -> Result<Vec<Property>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.with_context(|| format!("cannot read {}", path.display()))?,
    };
    // Java's own encoding for them is Latin-1, but editors write UTF-8.
    let (text, ..) = if str::from_utf8(&bytes).is_ok() { UTF_8 } else { WINDOWS_1252 }.decode(&bytes);
    ensure!(!text.contains('\0'), "{} is not text; save it as UTF-8", path.display());
    let text = text.replace("\r\n", "\n");
    let mut lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    let mut properties = Vec::<Property>::new();
    while let Some((first, number)) = lines.find(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!'])) {
        let mut line = first.to_owned();
        while ends_in_escape(&line) {
            line.pop();
            line.extend(lines.next().map(|(next, _)| next));
        }
        let place = format!("{}, line {number}", path.file_name().unwrap_or_default().display());
        let (key, value) = split(&line).with_context(|| format!("{place}: \\u needs four hexadecimal digits"))?;
        properties.retain(|earlier| earlier.key != key);
        properties.push(Property { key, value, place });
    }
    Ok(properties)
}

fn ends_in_escape(text: &str) -> bool {
    text.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn split(line: &str) -> Option<(String, String)> {
    let mut separators = line.match_indices(|c| c == '=' || c == ':' || BLANKS.contains(&c)).map(|(at, _)| at);
    let (key, rest) = line.split_at(separators.find(|&at| !ends_in_escape(&line[..at])).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    Some((unescape(key)?, unescape(rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))?))
}

fn unescape(text: &str) -> Option<String> {
    let (mut units, mut chars) = (Vec::new(), text.chars());
    while let Some(next) = chars.next() {
        match (next == '\\').then(|| chars.next()).flatten() {
            Some('u') => {
                units.push((0..4).try_fold(0, |unit, _| Some(unit * 16 + chars.next()?.to_digit(16)? as u16))?)
            }
            Some('t') => units.push(0x09),
            Some('n') => units.push(0x0a),
            Some('f') => units.push(0x0c),
            Some('r') => units.push(0x0d),
            escaped => units.extend_from_slice(escaped.unwrap_or(next).encode_utf16(&mut [0; 2])),
        }
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_split_as_java_does() {
        for (line, key, value) in [
            ("a=b=c ", "a", "b=c "),
            ("a \t: b", "a", "b"),
            ("a b", "a", "b"),
            ("a", "a", ""),
            (r"a\ \=b\\=\ \u00e9\ud83c\udf0a\t", r"a =b\", " é🌊\t"),
        ] {
            assert_eq!(split(line), Some((key.into(), value.into())));
        }
        assert_eq!(split(r"a=\u12"), None);
    }
}
