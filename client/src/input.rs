//! A buffer for what comes from a socket.

use std::io::{self, Read};

use anyhow::Result;

use crate::protocol::{Event, Protocol};

/// Makes system calls rare, and still fits in the processor's cache.
pub const BATCH_BYTES: usize = 256 * 1024;

/// Received bytes, of which `start..end` are not yet decoded.
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Input {
    pub fn new() -> Input {
        Input { bytes: vec![0; 4096], start: 0, end: 0 }
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    pub fn is_full(&self) -> bool {
        self.end == self.bytes.len()
    }

    /// Grows only under traffic or for a large frame, so that thousands of quiet connections stay cheap.
    pub fn fill(&mut self, socket: &mut impl Read) -> io::Result<usize> {
        if self.is_full() && (self.start == 0 || self.bytes.len() < BATCH_BYTES) {
            self.bytes.resize(self.bytes.len() * 2, 0);
        }
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let count = socket.read(&mut self.bytes[self.end..])?;
        self.end += count;
        Ok(count)
    }

    #[inline]
    pub fn next_event<'a>(&'a mut self, protocol: &'a mut dyn Protocol) -> Result<Option<Event<'a>>> {
        let Some((event, taken)) = protocol.next_event(&self.bytes[self.start..self.end])? else { return Ok(None) };
        self.start += taken;
        Ok(Some(event))
    }
}
