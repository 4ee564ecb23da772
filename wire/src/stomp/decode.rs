//! Splits a byte stream into frames. No byte is scanned twice, however the stream is cut.

use std::ops::Range;

use memchr::memchr;
use wide::u8x32;

use super::Version;

/// The most that a frame's command and headers may take, unless the decoder is told otherwise.
pub const MAX_HEAD_BYTES: usize = 128 * 1024;
const MAX_HEADERS: usize = 1000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("the command and headers of a frame are larger than the limit of {0} bytes")]
    HeadTooLarge(usize),
    #[error("a frame has more than the limit of {0} headers")]
    TooManyHeaders(usize),
    #[error("a frame ended (NUL byte) before the blank line that closes its headers")]
    NulInHead,
    #[error("the command or a header is not valid UTF-8")]
    NotUtf8,
    #[error("the header line {0:?} has no colon")]
    NoColon(String),
    #[error("a header has the undefined escape sequence \\{0}")]
    BadEscape(String),
    #[error("content-length {0:?} is not a number of bytes")]
    BadContentLength(String),
    #[error("the body is not followed by a NUL byte; content-length must count its bytes")]
    NoTerminator,
}

#[derive(Debug)]
pub enum Item<'a> {
    /// Line ends between frames.
    HeartBeat,
    Frame(Head<'a>, &'a [u8]),
    /// A frame whose body exceeds the chunk size. `Chunk`s follow, then one `End`.
    Start(Head<'a>),
    Chunk(&'a [u8]),
    /// The rest of a streamed body, which may be empty.
    End(&'a [u8]),
}

/// A frame's command and its unescaped headers.
#[derive(Clone, Debug, Default)]
pub struct Head<'a> {
    text: &'a str,
    command: Range<usize>,
    fields: &'a [Field],
    pub content_length: Option<u64>,
}

type Field = (Range<usize>, Range<usize>);

impl<'a> Head<'a> {
    pub fn command(&self) -> &'a str {
        &self.text[self.command.clone()]
    }

    /// Every header in wire order, repeats included.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> + Clone + use<'a> {
        let text = self.text;
        self.fields.iter().map(move |(name, value)| (&text[name.clone()], &text[value.clone()]))
    }

    /// The first header of that name, which is the one that counts.
    // With the name a constant, each comparison is an instruction or two.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Option<&'a str> {
        let bytes = self.text.as_bytes();
        let (_, value) =
            self.fields.iter().find(|(key, _)| key.len() == name.len() && &bytes[key.clone()] == name.as_bytes())?;
        Some(&self.text[value.clone()])
    }
}

#[derive(Clone, Copy)]
enum State {
    /// Between frames.
    Idle,
    /// Where the current line starts, and its first colon.
    Head {
        line: usize,
        colon: Option<usize>,
    },
    Body {
        start: usize,
    },
    Streaming {
        left: Option<u64>,
    },
}

pub struct Decoder {
    /// Decides the escaping. Set it once the handshake has agreed on one.
    pub version: Version,
    /// Change these only between frames.
    pub max_head_bytes: usize,
    pub max_headers: usize,
    chunk_size: usize,
    state: State,
    searched: usize,
    crlf: bool,
    has_backslash: bool,
    /// The head, copied once so that it can be unescaped and outlive a growing input buffer.
    text: String,
    command: Range<usize>,
    fields: Vec<Field>,
    content_length: Option<u64>,
}

impl Decoder {
    /// Bodies larger than `chunk_size` are streamed in chunks of that size.
    pub fn new(chunk_size: usize) -> Decoder {
        Decoder {
            version: Version::V1_2,
            max_head_bytes: MAX_HEAD_BYTES,
            max_headers: MAX_HEADERS,
            chunk_size,
            state: State::Idle,
            searched: 0,
            crlf: false,
            has_backslash: false,
            text: String::new(),
            command: 0..0,
            fields: Vec::new(),
            content_length: None,
        }
    }

    /// Returns the next item and the bytes that it took. Drop those from `input` before calling again;
    /// after `None`, call again with the same bytes and more.
    pub fn decode<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Item<'a>, usize)>, FrameError> {
        loop {
            match self.state {
                State::Idle => {
                    let beats = input.iter().take_while(|byte| matches!(byte, b'\n' | b'\r')).count();
                    if beats > 0 || input.is_empty() {
                        return Ok((beats > 0).then_some((Item::HeartBeat, beats)));
                    }
                    self.fields.clear();
                    (self.searched, self.has_backslash) = (0, false);
                    self.state = State::Head { line: 0, colon: None };
                }
                State::Head { line, colon } => {
                    if !self.read_head(input, line, colon)? {
                        return Ok(None);
                    }
                }
                State::Body { start } => return self.read_body(input, start),
                State::Streaming { left } => return self.read_chunk(input, left),
            }
        }
    }

    /// The head of the frame whose body is being read, or that was returned last.
    pub fn head(&self) -> Head<'_> {
        match self.state {
            State::Head { .. } => Head::default(),
            _ => Head {
                text: &self.text,
                command: self.command.clone(),
                fields: &self.fields,
                content_length: self.content_length,
            },
        }
    }

    /// What it keeps of a frame whose body is being streamed.
    pub fn kept_bytes(&self) -> usize {
        if matches!(self.state, State::Streaming { .. }) { self.text.len() + size_of_val(&self.fields[..]) } else { 0 }
    }

    /// Frees what an unusually large head has left behind.
    pub fn trim(&mut self) {
        const USUAL: usize = 4096;
        match self.state {
            State::Idle if self.text.capacity().max(self.fields.capacity() * size_of::<Field>()) > USUAL => {
                (self.text, self.fields, self.command) = Default::default();
            }
            State::Head { .. } if self.text.capacity() > USUAL => self.text = String::new(),
            _ => {}
        }
    }

    fn read_head(&mut self, input: &[u8], mut line: usize, mut colon: Option<usize>) -> Result<bool, FrameError> {
        let window = &input[..input.len().min(self.max_head_bytes)];
        for start in (self.searched..window.len()).step_by(STRIDE) {
            let mut marks = marks_in(&window[start..]);
            while marks != 0 {
                let at = start + marks.trailing_zeros() as usize;
                marks &= marks - 1;
                match window[at] {
                    b':' => colon = colon.or(Some(at)),
                    b'\\' => self.has_backslash = true,
                    0 => return Err(FrameError::NulInHead),
                    _ if self.end_line(window, line..at, colon.take())? => {
                        (self.searched, self.state) = (at + 1, State::Body { start: at + 1 });
                        return Ok(true);
                    }
                    _ => line = at + 1,
                }
            }
        }
        self.searched = window.len();
        self.state = State::Head { line, colon };
        if window.len() == self.max_head_bytes { Err(FrameError::HeadTooLarge(window.len())) } else { Ok(false) }
    }

    /// Returns whether it ends the head.
    #[inline]
    fn end_line(&mut self, input: &[u8], mut line: Range<usize>, colon: Option<usize>) -> Result<bool, FrameError> {
        let ends_in_cr = !line.is_empty() && input[line.end - 1] == b'\r';
        if line.start == 0 {
            // Before 1.2 a carriage return is data, unless the frame plainly uses it in its line ends.
            self.crlf = ends_in_cr || self.version == Version::V1_2;
        }
        line.end -= usize::from(ends_in_cr && self.crlf);
        match colon {
            _ if line.start == 0 => self.command = line,
            _ if line.is_empty() => return self.finish_head(&input[..line.start]).map(|()| true),
            None => return Err(FrameError::NoColon(excerpt(&input[line]))),
            Some(_) if self.fields.len() == self.max_headers => {
                return Err(FrameError::TooManyHeaders(self.max_headers));
            }
            Some(colon) => {
                // The examples in the 1.0 specification put a space after the colon, and its clients follow them.
                let padded = self.version == Version::V1_0 && input[colon + 1] == b' ';
                self.fields.push((line.start..colon, colon + 1 + usize::from(padded)..line.end));
            }
        }
        Ok(false)
    }

    fn finish_head(&mut self, raw: &[u8]) -> Result<(), FrameError> {
        let raw = str::from_utf8(raw).map_err(|_| FrameError::NotUtf8)?;
        self.text.clear();
        if self.has_backslash && self.version.escapes(&raw[self.command.clone()]) {
            self.text.push_str(&raw[self.command.clone()]);
            for (name, value) in &mut self.fields {
                *name = unescape(&raw[name.clone()], self.version, &mut self.text)?;
                *value = unescape(&raw[value.clone()], self.version, &mut self.text)?;
            }
        } else {
            self.text.push_str(raw);
        }
        self.state = State::Idle;
        self.content_length = (self.head().get("content-length"))
            .map(|text| text.trim_ascii().parse().map_err(|_| FrameError::BadContentLength(excerpt(text.as_bytes()))))
            .transpose()?;
        Ok(())
    }

    fn read_body<'a>(&'a mut self, input: &'a [u8], start: usize) -> Result<Option<(Item<'a>, usize)>, FrameError> {
        match self.find_end(input, start, self.content_length)? {
            BodyEnd::Unknown => Ok(None),
            BodyEnd::At(end) => {
                self.state = State::Idle;
                Ok(Some((Item::Frame(self.head(), &input[start..end]), end + 1)))
            }
            BodyEnd::BeyondChunk => {
                self.state = State::Streaming { left: self.content_length };
                self.searched -= start;
                Ok(Some((Item::Start(self.head()), start)))
            }
        }
    }

    fn read_chunk<'a>(&mut self, input: &'a [u8], left: Option<u64>) -> Result<Option<(Item<'a>, usize)>, FrameError> {
        match self.find_end(input, 0, left)? {
            BodyEnd::At(end) => {
                self.state = State::Idle;
                Ok(Some((Item::End(&input[..end]), end + 1)))
            }
            BodyEnd::BeyondChunk if input.len() >= self.chunk_size => {
                self.state = State::Streaming { left: left.map(|left| left - self.chunk_size as u64) };
                self.searched = 0;
                Ok(Some((Item::Chunk(&input[..self.chunk_size]), self.chunk_size)))
            }
            _ => Ok(None),
        }
    }

    fn find_end(&mut self, input: &[u8], start: usize, length: Option<u64>) -> Result<BodyEnd, FrameError> {
        match length {
            Some(length) if length > self.chunk_size as u64 => Ok(BodyEnd::BeyondChunk),
            Some(length) => match input.get(start + length as usize) {
                Some(0) => Ok(BodyEnd::At(start + length as usize)),
                Some(_) => Err(FrameError::NoTerminator),
                None => Ok(BodyEnd::Unknown),
            },
            None => {
                let limit = start.saturating_add(self.chunk_size).saturating_add(1);
                let window = &input[..input.len().min(limit)];
                if let Some(found) = memchr(0, &window[self.searched..]) {
                    return Ok(BodyEnd::At(self.searched + found));
                }
                self.searched = window.len();
                Ok(if window.len() == limit { BodyEnd::BeyondChunk } else { BodyEnd::Unknown })
            }
        }
    }
}

const STRIDE: usize = 32;

/// A bit for each of the first bytes that means something in a head. Lines are too short to search one by one.
#[inline]
fn marks_in(bytes: &[u8]) -> u32 {
    let bytes = u8x32::from_array(bytes.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [b' '; STRIDE];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }));
    let is = |byte| bytes.simd_eq(u8x32::splat(byte));
    (is(b'\n') | is(b':') | is(b'\\') | is(0)).to_bitmask()
}

enum BodyEnd {
    At(usize),
    BeyondChunk,
    Unknown,
}

fn unescape(raw: &str, version: Version, out: &mut String) -> Result<Range<usize>, FrameError> {
    let start = out.len();
    let mut chars = raw.chars();
    while let Some(char) = chars.next() {
        out.push(match char {
            '\\' => match chars.next() {
                Some('n') => '\n',
                Some('c') => ':',
                Some('\\') => '\\',
                Some('r') if version == Version::V1_2 => '\r',
                other => return Err(FrameError::BadEscape(other.map(String::from).unwrap_or_default())),
            },
            plain => plain,
        });
    }
    Ok(start..out.len())
}

fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(60)]).into_owned()
}
