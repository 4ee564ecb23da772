//! A file that is written as a stream: its content, zeros up to a block boundary, and a CRC-32C of both.

use std::io::{self, Write};

use crc_fast::{CrcAlgorithm, Digest};
use spillway_journal::checksum;
use spillway_journal::disk::{self, BLOCK, Buffer, File};

const WRITE_SIZE: usize = 1 << 20;

pub struct SummedWriter<'a> {
    file: &'a dyn File,
    buffer: Buffer,
    written: u64,
    sum: Digest,
    /// The first error, kept for `finish` because a serialiser would not pass on its kind.
    result: io::Result<()>,
}

impl SummedWriter<'_> {
    pub fn new(file: &dyn File) -> SummedWriter<'_> {
        SummedWriter {
            file,
            buffer: disk::buffer(BLOCK),
            written: 0,
            sum: Digest::new(CrcAlgorithm::Crc32Iscsi),
            result: Ok(()),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.result?;
        self.buffer.extend_from_slice(&[0; 4]);
        disk::pad(&mut self.buffer);
        let (content, sum) = self.buffer.split_last_chunk_mut().expect("room for the sum was just made");
        self.sum.update(content);
        *sum = (self.sum.finalize() as u32).to_le_bytes();
        self.file.write_at(&self.buffer, self.written)
    }
}

impl Write for SummedWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = bytes.len().min(WRITE_SIZE - self.buffer.len());
        self.buffer.extend_from_slice(&bytes[..taken]);
        if self.buffer.len() == WRITE_SIZE {
            self.sum.update(&self.buffer);
            if self.result.is_ok() {
                self.result = self.file.write_at(&self.buffer, self.written);
            }
            self.written += WRITE_SIZE as u64;
            self.buffer.clear();
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The content of such a file, with its padding, if it passes its checksum.
pub fn content(file: &[u8]) -> Option<&[u8]> {
    let (content, sum) = file.split_last_chunk()?;
    (checksum(content) == u32::from_le_bytes(*sum)).then_some(content)
}
