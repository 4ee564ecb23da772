//! The bytes under the XML parser, which can neither count lines, nor look ahead, nor limit what it collects.

use std::io::{self, BufRead, Read};

const BUFFER_BYTES: usize = 64 << 10;
const MAX_MARKUP_BYTES: usize = 4 << 20;

pub struct Input<R> {
    source: R,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    pub line: u64,
    /// The bytes taken since the owner last set this to 0.
    pub taken: usize,
}

impl<R: Read> Input<R> {
    pub fn new(source: R) -> Input<R> {
        Input { source, buffer: vec![0; BUFFER_BYTES].into(), start: 0, end: 0, line: 1, taken: 0 }
    }

    /// At least `len` bytes, unless the input ends first.
    pub fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        while self.end - self.start < len {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            match self.source.read(&mut self.buffer[self.end..])? {
                0 => break,
                read => self.end += read,
            }
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Takes `text` if it comes next.
    pub fn skip(&mut self, text: &[u8]) -> io::Result<bool> {
        let is_next = self.peek(text.len())?.starts_with(text);
        self.consume(if is_next { text.len() } else { 0 });
        Ok(is_next)
    }
}

impl<R: Read> Read for Input<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(out)?;
        self.consume(len);
        Ok(len)
    }
}

impl<R: Read> BufRead for Input<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.taken > MAX_MARKUP_BYTES {
            return Err(io::Error::other(format!("a tag or text is longer than {MAX_MARKUP_BYTES} bytes")));
        }
        self.peek(1)
    }

    fn consume(&mut self, len: usize) {
        self.line += memchr::memchr_iter(b'\n', &self.buffer[self.start..self.start + len]).count() as u64;
        self.start += len;
        self.taken += len;
    }
}
