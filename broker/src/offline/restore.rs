//! Turns a copy into a broker of its own, which gives out no id or offset that the original may have used since.

use std::path::Path;
use std::sync::Arc;

use spillway_journal::StorageError;
use spillway_journal::disk::Disk;

use super::builder::save;
use super::{Error, config, folder, now, since_epoch};
use crate::state::State;
use crate::storage::{Recovered, recover};

/// Marks a backup that has not been restored yet.
pub(super) const BACKUP: &str = "backup";
const MIN_LEAP: u64 = 1 << 40;

pub fn restore(path: &Path) -> Result<(), Error> {
    Ok(restore_on(&folder::open(path)?)?)
}

/// Refuses a folder that is not whole, and restores a backup.
pub(crate) fn prepare_to_serve(disk: &Arc<dyn Disk>) -> Result<(), StorageError> {
    folder::check_finished(&**disk)?;
    if folder::has(&**disk, crate::replica::NODE_FILE)? {
        let remedy = "Start it with its [cluster], or make it a lone broker with `spillway data restore`";
        return Err(std::io::Error::other(format!("{} belongs to a cluster. {remedy}", disk.describe(""))).into());
    }
    if folder::has(&**disk, BACKUP)? {
        restore_on(disk)?;
        tracing::info!("restored the backup in {}; ids and offsets go on far ahead", disk.describe(""));
    }
    Ok(())
}

fn restore_on(disk: &Arc<dyn Disk>) -> Result<(), StorageError> {
    let Recovered { mut state, mut store, journal, .. } = recover(disk, &config(), now())?;
    leap_ahead(&mut state);
    save(&mut state, &mut store, &**disk, journal.durable())?;
    // A crash before this only leaps once more.
    Ok(folder::unmark(&**disk, BACKUP)?)
}

/// A fixed leap would give two restores of one copy the same numbers, so they also keep up with the clock.
pub(super) fn leap_ahead(state: &mut State) {
    let clock = since_epoch().as_micros() as u64;
    let ahead = |number: u64| (number + MIN_LEAP).max(clock);
    state.last_id = ahead(state.last_id);
    renew_incarnations(state);
    for address in state.addresses.values_mut() {
        address.next_offset = ahead(address.next_offset.max(address.leased_until));
    }
}

/// The original may go on forwarding over its bridges, and their targets must not take this copy for it.
pub(super) fn renew_incarnations(state: &mut State) {
    state.queues.values_mut().for_each(|queue| queue.definition.incarnation = fastrand::u64(..));
}
