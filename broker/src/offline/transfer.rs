//! Export and import: lines as JSON.

use std::io::{self, BufRead, BufWriter, Read, Write};
use std::path::Path;

use spillway_journal::disk::Disk;

use super::builder::Builder;
use super::lines::Line;
use super::{Contents, Error, Progress, ensure, folder};

/// Bounds the memory that input without line ends can take.
const MAX_LINE_BYTES: u64 = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl Contents {
    /// Returns the number of messages. After damage the last line is left out, so that an import refuses the rest.
    pub fn export(&self, out: impl Write, progress: Progress) -> Result<u64, Error> {
        if let Some(damage) = self.damage.first() {
            return Err(damage.clone().into());
        }
        let mut out = BufWriter::with_capacity(1 << 20, out);
        let mut write = |line: Line| {
            serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
            Ok(out.write_all(b"\n")?)
        };
        let messages = self.read(progress, &mut write)?.require_sound()?;
        write(Line::End {})?;
        out.flush()?;
        Ok(messages)
    }
}

/// Fills a new or empty folder, and returns the number of messages.
pub fn import(path: &Path, input: impl BufRead) -> Result<u64, Error> {
    folder::create(path, |disk| fill(&**disk, input))
}

pub fn fill(disk: &dyn Disk, mut input: impl BufRead) -> Result<u64, Error> {
    let mut builder = Builder::new(disk);
    let (mut text, mut number, mut messages) = (Vec::new(), 0_u64, 0);
    let (mut has_begun, mut has_ended) = (false, false);
    while input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? > 0 {
        number += 1;
        let added = parse(&text).and_then(|line| {
            let Some(line) = line else { return Ok(()) };
            ensure(!has_ended, || "it follows the `end` line".into())?;
            let is_start = matches!(line, Line::Spillway { .. });
            ensure(is_start != has_begun, || "an export has one `spillway` line, at its start".into())?;
            (has_begun, has_ended) = (true, matches!(line, Line::End {}));
            messages += u64::from(matches!(line, Line::Message { .. }));
            builder.add(line)
        });
        added.map_err(|error| Error::Invalid(format!("line {number}: {error}. Nothing was imported")))?;
        text.clear();
    }
    ensure(has_ended, || format!("the input stops after line {number}, with no `end` line. Nothing was imported"))?;
    builder.finish(|_| {})?;
    Ok(messages)
}

/// A blank line is none.
fn parse(text: &[u8]) -> Result<Option<Line>, Error> {
    ensure((text.len() as u64) < MAX_LINE_BYTES, || format!("it is longer than {MAX_LINE_BYTES} bytes"))?;
    let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text).trim_ascii_end();
    if text.is_empty() {
        return Ok(None);
    }
    let text = str::from_utf8(text).map_err(|_| Error::Invalid("it is not UTF-8".into()))?;
    // The parser sees one line at a time, so its own line number would mislead.
    serde_json::from_str(text)
        .map(Some)
        .map_err(|error| Error::Invalid(error.to_string().replace(" line 1 column", " column")))
}
