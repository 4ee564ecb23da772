//! Work on a data folder that no engine is using.
//!
//! [`Contents`] reads a folder without changing it, and gives it out as lines. A builder makes a new folder from
//! lines. Export and import put JSON between the two, a repair joins them directly, and verify only reads.
//! A [`Loader`] makes lines of what another broker held.

mod backup;
mod batches;
mod builder;
mod contents;
mod discard;
mod folder;
mod installed;
mod lines;
mod loader;
mod mend;
mod messages;
mod repair;
mod restore;
mod summary;
mod transfer;

use std::io;
use std::time::{Duration, SystemTime};

pub(crate) use backup::unpack;
pub use backup::{Backup, receive_backup};
pub use batches::{Batches, OpenLog, Piece, Scan};
pub(crate) use builder::save;
pub use contents::Contents;
pub use loader::{Loader, NewQueue, load};
pub use messages::Findings;
pub use repair::{Repaired, repair};
pub(crate) use restore::prepare_to_serve;
pub use restore::restore;
use spillway_journal::{Damage, StorageError};
pub use transfer::import;

/// The stored forms without a real folder, for `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use super::restore::restore_any as restore;
    pub use super::transfer::fill as import;
    pub use crate::storage::{Checkpoint, records_of};
}

use crate::Config;

/// Is told now and then how many entries have been read, and of how many.
pub type Progress<'a> = &'a dyn Fn(u64, u64);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}")]
    Invalid(String),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        Error::Storage(error.into())
    }
}

impl From<Damage> for Error {
    fn from(damage: Damage) -> Error {
        Error::Storage(damage.into())
    }
}

fn ensure(condition: bool, problem: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(Error::Invalid(problem())) }
}

/// The tools read no configuration file, and without an engine only the memory limit matters.
#[doc(hidden)]
pub fn config() -> Config {
    Config {
        global_max_size: 32 << 20,
        max_message_size: u64::MAX,
        min_disk_free: 0,
        journal_file_size: 1 << 20,
        compact_min_files: 0,
        compact_percentage: 0,
        address_settings: Vec::new(),
        transaction_timeout: u64::MAX,
        max_transaction_size: u64::MAX,
        max_producers: u64::MAX,
        producer_expiry: u64::MAX,
        limits: Default::default(),
        seed: 0,
        diverts: Vec::new(),
    }
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn now() -> u64 {
    since_epoch().as_millis() as u64
}
