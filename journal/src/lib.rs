//! Appends opaque batches durably, reads them back after a restart, and recycles their files.
//!
//! All storage goes through [`disk::Disk`], so that the same code runs on io_uring, on plain
//! system calls and on a simulated disk that loses power.

mod damage;
pub mod disk;
mod files;
mod format;
mod recovery;
mod scan;
mod writer;

pub use damage::{Damage, StorageError};
pub use files::{FOLDER, Preparation, Prepared, check_format, create_empty, oldest_position};
pub use format::{Batch, FORMAT_VERSION, Position, checksum};
pub use recovery::Recovery;
pub use scan::{Found, Scanner};
pub use writer::{Journal, Usage};
