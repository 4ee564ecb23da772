//! Refuses a folder that a later version has written to, before anything in it is changed or taken for damage.

use spillway_journal::disk::{BLOCK, Disk};
use spillway_journal::{FORMAT_VERSION, StorageError};

use super::{Checkpoint, summed};
use crate::replica::{CHOSEN, NODE_FILE};

/// Blocks. Whatever opens a data folder calls this first.
pub fn check_format(disk: &dyn Disk) -> Result<(), StorageError> {
    for name in [Checkpoint::FILE, CHOSEN, NODE_FILE] {
        StorageError::only_newer(check_summed(disk, name))?;
    }
    spillway_journal::check_format(disk)?;
    spillway_paging::check_format(disk)
}

/// Reads all of the file only if it claims to be newer, since that may be a flipped bit.
fn check_summed(disk: &dyn Disk, name: &str) -> Result<(), StorageError> {
    let file = disk.open(name)?;
    let version =
        file.read(0, BLOCK)?.get(8..).and_then(|rest| rest.first_chunk().copied()).map_or(0, u32::from_le_bytes);
    if version > FORMAT_VERSION && summed::content(&file.read(0, file.size()? as usize)?).is_some() {
        return StorageError::check_version(disk, name, version);
    }
    Ok(())
}
