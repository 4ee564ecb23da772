//! Finds blocks without a checkpoint to list them.

use std::io;

use spillway_journal::disk::{BLOCK, Disk};
use spillway_journal::{Damage, StorageError};
use spillway_message::Message;

use crate::{FOLDER, LogId, Place};

/// Shows every intact block of every page to `found`, and returns the first damage in each page that has any.
pub fn survey(disk: &dyn Disk, mut found: impl FnMut(LogId, Place, &[(u64, Message)])) -> io::Result<Vec<Damage>> {
    let mut damage = Vec::new();
    for name in disk.list(FOLDER)?.into_iter().filter(|name| name.ends_with(".page")) {
        let name = format!("{FOLDER}/{name}");
        let file = disk.open(&name)?;
        let (size, mut at, mut first_damage) = (file.size()?, 0, None);
        while at < size {
            let claim = file.read(at, BLOCK).ok().and_then(|header| Place::claimed_by(&header));
            let claim = claim.filter(|(log, place)| {
                place.file_name(*log) == name && u64::from(place.at) == at && at + u64::from(place.len) <= size
            });
            match claim.map(|(log, place)| (log, place, place.read(disk, log))) {
                Some((log, place, Ok(entries))) => {
                    found(log, place, &entries);
                    at += place.padded_len();
                }
                Some((.., Err(StorageError::Io(error)))) => return Err(error),
                Some((.., Err(newer @ StorageError::NewerFormat { .. }))) => return Err(io::Error::other(newer)),
                _ => {
                    first_damage.get_or_insert(at);
                    at += BLOCK as u64;
                }
            }
        }
        damage.extend(first_damage.map(|at| Damage::at(disk, &name, at)));
    }
    Ok(damage)
}
