//! What can be wrong with stored data, in words for an operator.

use std::io;

use crate::FORMAT_VERSION;
use crate::disk::Disk;

/// Confirmed data that cannot be read back.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{file} {problem}. Restore the data folder from a backup, or stop the broker and run \
     `spillway data repair` to salvage the rest"
)]
pub struct Damage {
    pub file: String,
    pub problem: String,
}

impl Damage {
    pub fn new(disk: &dyn Disk, name: &str, problem: impl Into<String>) -> Damage {
        Damage { file: disk.describe(name), problem: problem.into() }
    }

    pub fn at(disk: &dyn Disk, name: &str, offset: u64) -> Damage {
        Damage::new(disk, name, format!("is damaged at byte {offset}, inside confirmed data"))
    }

    pub fn missing(disk: &dyn Disk, name: &str) -> Damage {
        Damage::new(disk, name, "is missing")
    }

    pub fn truncated(disk: &dyn Disk, name: &str, len: u64, expected: u64) -> Damage {
        Damage::new(disk, name, format!("is damaged: it is truncated to {len} of its {expected} bytes"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error("{file} has format version {version}, and this program reads up to {FORMAT_VERSION}. Use a newer Spillway")]
    NewerFormat { file: String, version: u32 },
    #[error("{file} has a kind of record that this program does not know. Use a newer Spillway")]
    NewerRecord { file: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl StorageError {
    /// Call it only on a version that has passed its checksum.
    pub fn check_version(disk: &dyn Disk, name: &str, version: u32) -> Result<(), StorageError> {
        if version > FORMAT_VERSION {
            Err(StorageError::NewerFormat { file: disk.describe(name), version })
        } else {
            Ok(())
        }
    }

    /// Keeps a newer format, and leaves any other trouble to whoever needs the file.
    pub fn only_newer<T>(read: Result<T, StorageError>) -> Result<(), StorageError> {
        match read {
            Err(newer @ StorageError::NewerFormat { .. }) => Err(newer),
            _ => Ok(()),
        }
    }
}
