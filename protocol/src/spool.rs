//! A file for output that clients are slow to read, so that they cost no memory and need not be closed.
//!
//! It is never synced, so its reads and writes seldom go further than the page cache.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

const BLOCK: usize = 64 * 1024;
const MAX_BLOCKS: u64 = (2 << 30) / BLOCK as u64;
/// The most that the broker's reserve frees for acknowledgements on a full disk, which the spool must not take.
const MIN_FREE: u64 = 128 << 20;

pub struct Spool {
    /// Without it, output stays in memory.
    file: Option<File>,
    /// It takes no block from a disk with less space than this.
    min_free: u64,
    blocks: Mutex<Blocks>,
}

#[derive(Default)]
struct Blocks {
    count: u64,
    free: Vec<u64>,
}

impl Spool {
    pub fn new(folder: &Path, min_disk_free: u64) -> Spool {
        let path = folder.join("spool");
        let file = File::options().read(true).write(true).create(true).truncate(true).mode(0o600).open(&path);
        let file = file.and_then(|file| fs::remove_file(&path).map(|()| file));
        let file = file.inspect_err(|error| tracing::warn!("cannot create {}: {error}", path.display())).ok();
        Spool { file, min_free: min_disk_free.max(MIN_FREE), blocks: Mutex::default() }
    }

    fn file(&self) -> io::Result<&File> {
        self.file.as_ref().ok_or(io::ErrorKind::NotFound.into())
    }

    fn blocks(&self) -> MutexGuard<'_, Blocks> {
        self.blocks.lock().expect("no holder of the lock panics")
    }

    fn allocate(&self) -> io::Result<u64> {
        let disk = rustix::fs::fstatvfs(self.file()?)?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < self.min_free {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut blocks = self.blocks();
        if blocks.free.is_empty() && blocks.count < MAX_BLOCKS {
            blocks.count += 1;
            return Ok(blocks.count - 1);
        }
        blocks.free.pop().ok_or(io::ErrorKind::StorageFull.into())
    }

    /// Or one client that never reads would keep the file as large as it has ever been.
    fn free_on_disk(&self, block: u64) {
        #[cfg(target_os = "linux")]
        if let Some(file) = &self.file {
            use rustix::fs::{FallocateFlags, fallocate};
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            _ = fallocate(file, hole, block * BLOCK as u64, BLOCK as u64);
        }
        #[cfg(not(target_os = "linux"))]
        let _ = block;
    }

    fn release(&self, released: impl Iterator<Item = u64>) {
        // Before another connection can have them.
        let released = Vec::from_iter(released.inspect(|&block| self.free_on_disk(block)));
        let mut blocks = self.blocks();
        blocks.free.extend(released);
        if blocks.free.len() as u64 == blocks.count {
            *blocks = Blocks::default();
            _ = self.file().and_then(|file| file.set_len(0));
        }
    }
}

/// One connection's bytes in the spool. They come back in the pieces that they went in, as WebSocket messages need.
pub struct Shelf {
    spool: Arc<Spool>,
    blocks: VecDeque<u64>,
    /// Counted from the start of the first block.
    bytes: Range<usize>,
    pieces: VecDeque<usize>,
}

impl Shelf {
    pub fn new(spool: &Arc<Spool>) -> Shelf {
        Shelf { spool: spool.clone(), blocks: VecDeque::new(), bytes: 0..0, pieces: VecDeque::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The places in the file of `len` bytes from `start` on, each with its part of them.
    fn places(&self, start: usize, len: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        (start / BLOCK..(start + len).div_ceil(BLOCK)).map(move |index| {
            let (from, to) = (start.max(index * BLOCK), (start + len).min((index + 1) * BLOCK));
            (self.blocks[index] * BLOCK as u64 + (from % BLOCK) as u64, from - start..to - start)
        })
    }

    /// Takes all of `piece`, or nothing.
    pub fn push(&mut self, piece: &[u8]) -> io::Result<()> {
        while self.blocks.len() * BLOCK < self.bytes.end + piece.len() {
            self.blocks.push_back(self.spool.allocate()?);
        }
        for (at, part) in self.places(self.bytes.end, piece.len()) {
            self.spool.file()?.write_all_at(&piece[part], at)?;
        }
        self.bytes.end += piece.len();
        match self.pieces.back_mut() {
            Some(last) if *last < BLOCK => *last += piece.len(),
            _ => self.pieces.extend(Some(piece.len()).filter(|&len| len > 0)),
        }
        Ok(())
    }

    /// Reads what is left of the first piece.
    pub fn peek(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.resize(self.pieces.front().copied().unwrap_or(0), 0);
        self.places(self.bytes.start, out.len())
            .try_for_each(|(at, part)| self.spool.file()?.read_exact_at(&mut out[part], at))
    }

    /// Drops the start of the first piece.
    pub fn advance(&mut self, len: usize) {
        self.pieces.front_mut().into_iter().for_each(|first| *first -= len);
        self.pieces.pop_front_if(|first| *first == 0);
        self.bytes.start += len;
        let used_up = self.bytes.start / BLOCK;
        if self.is_empty() {
            self.clear();
        } else if used_up > 0 {
            self.spool.release(self.blocks.drain(..used_up));
            self.bytes = self.bytes.start - used_up * BLOCK..self.bytes.end - used_up * BLOCK;
        }
    }

    pub fn clear(&mut self) {
        if !self.blocks.is_empty() {
            self.spool.release(self.blocks.drain(..));
        }
        (self.bytes, self.pieces) = (0..0, VecDeque::new());
    }
}

impl Drop for Shelf {
    fn drop(&mut self) {
        self.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn what_has_been_read_takes_no_space_while_another_shelf_stays() {
        use std::os::unix::fs::MetadataExt;

        let folder = tempfile::tempdir().unwrap();
        let spool = Arc::new(Spool::new(folder.path(), 0));
        let (mut read, mut unread, mut piece) = (Shelf::new(&spool), Shelf::new(&spool), Vec::new());
        read.push(&vec![1; 64 * BLOCK]).unwrap();
        unread.push(b"kept").unwrap();
        read.advance(64 * BLOCK);
        assert!(spool.file().unwrap().metadata().unwrap().blocks() * 512 < 8 * BLOCK as u64);
        unread.peek(&mut piece).unwrap();
        assert_eq!(piece, b"kept");
    }

    #[test]
    fn it_leaves_the_last_of_the_disk_to_the_journal() {
        let folder = tempfile::tempdir().unwrap();
        let mut shelf = Shelf::new(&Arc::new(Spool::new(folder.path(), u64::MAX)));
        assert_eq!(shelf.push(b"x").unwrap_err().kind(), io::ErrorKind::StorageFull);
        assert!(shelf.is_empty());
    }
}
