//! The disk interface. Names are relative to the data folder; `""` is the folder itself.
//!
//! Files bypass the page cache where they can, so every read and write covers whole blocks of a [`Buffer`].

mod os;
mod sim;
mod sync_writer;
#[cfg(target_os = "linux")]
mod uring_writer;

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use aligned_vec::{AVec, ConstAlign};
pub use os::{Backend, OsDisk};
pub use sim::SimDisk;

/// The unit of disk I/O, and the most that a power cut can tear around a write.
pub const BLOCK: usize = 4096;

pub type Buffer = AVec<u8, ConstAlign<BLOCK>>;

pub fn buffer(capacity: usize) -> Buffer {
    Buffer::with_capacity(BLOCK, capacity.next_multiple_of(BLOCK))
}

/// Whole blocks of zeros, at least `len` bytes.
pub fn zeros(len: usize) -> Buffer {
    let mut zeros = buffer(len);
    for _ in 0..len.div_ceil(BLOCK) {
        zeros.extend_from_slice(&[0; BLOCK]);
    }
    zeros
}

/// Fills the last block with zeros.
pub fn pad(buffer: &mut Buffer) {
    buffer.extend_from_slice(&[0; BLOCK][..buffer.len().next_multiple_of(BLOCK) - buffer.len()]);
}

/// The disk or the table of file descriptors is full, so the same work may succeed later.
pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub trait Disk: Send + Sync {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn open_or_create(&self, name: &str) -> io::Result<Arc<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Succeeds if the file is already gone.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Succeeds if the folder exists.
    fn create_folder(&self, folder: &str) -> io::Result<()>;
    /// The names in a folder, sorted. A folder that does not exist has none.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Makes creations, renames and removals in a folder durable.
    fn sync_folder(&self, folder: &str) -> io::Result<()>;
    fn free_space(&self) -> io::Result<u64>;
    /// Grows a file that only holds space, to `len` bytes. Does nothing where that would mean writing them.
    fn set_aside(&self, _name: &str, _len: u64) -> io::Result<()> {
        Ok(())
    }
    fn synced_writer(&self) -> io::Result<Box<dyn SyncedWriter>>;
    /// The name as an operator would look for it.
    fn describe(&self, name: &str) -> String;
}

pub trait File: Send + Sync + std::any::Any {
    /// Reads until `buffer` is full or the file ends, and returns how much that was.
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize>;
    fn write_at(&self, buffer: &[u8], at: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, len: u64) -> io::Result<()>;
    /// Waits until no earlier process can still write to the file, and keeps later ones waiting in turn.
    fn claim(&self) -> io::Result<()>;
}

impl dyn File {
    /// Up to `len` bytes from `at`; fewer where the file ends.
    pub fn read(&self, at: u64, len: usize) -> io::Result<Buffer> {
        let mut buffer = zeros(len);
        let read = self.read_at(&mut buffer, at)?;
        buffer.truncate(read.min(len));
        Ok(buffer)
    }
}

pub struct Write {
    pub id: u64,
    pub file: Arc<dyn File>,
    pub at: u64,
    pub buffer: Buffer,
}

/// Writes without blocking. A write completes only once it is durable, and in any order.
pub trait SyncedWriter: Send {
    fn name(&self) -> &'static str;
    fn submit(&mut self, write: Write) -> io::Result<()>;
    fn poll_complete(&mut self, context: &mut Context) -> Poll<io::Result<Write>>;
}
