//! Turns a copy into a broker of its own, which gives out no id or offset that the original may have used since.

use std::path::Path;
use std::sync::Arc;

use spillway_journal::disk::Disk;
use spillway_journal::{Position, StorageError};

use super::batches::{self, Step, read_records};
use super::builder::save;
use super::{Error, OpenLog, config, folder, now, since_epoch};
use crate::replica::{self, DAMAGE_NOTE, NODE_FILE};
use crate::state::State;
use crate::storage::{Checkpoint, Recovered, recover, run_tasks};

/// Marks a backup that has not been restored yet.
pub(super) const BACKUP: &str = "backup";
const MIN_LEAP: u64 = 1 << 40;

/// Returns whether the folder was that of a cluster's node.
pub fn restore(path: &Path, open_log: OpenLog) -> Result<bool, Error> {
    restore_any(&folder::open(path)?, open_log)
}

pub fn restore_any(disk: &Arc<dyn Disk>, open_log: OpenLog) -> Result<bool, Error> {
    let is_node = folder::has(&**disk, NODE_FILE)?;
    match is_node {
        true => restore_node(disk, open_log)?,
        false => restore_on(disk)?,
    }
    Ok(is_node)
}

/// Refuses a folder that is not whole, and restores a backup.
pub(crate) fn prepare_to_serve(disk: &Arc<dyn Disk>) -> Result<(), StorageError> {
    folder::check_finished(&**disk)?;
    if folder::has(&**disk, NODE_FILE)? {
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

/// The node's file goes last, so after a crash no lone broker serves the folder, and this can be done again.
fn restore_node(disk: &Arc<dyn Disk>, open_log: OpenLog) -> Result<(), Error> {
    replica::finish_install(&**disk)?;
    let ((mut state, mut store), now) = (State::new(&config()), now());
    let mark = replica::restore_checkpoint(&**disk, &mut state, &mut store, now)?;
    read_records(&*batches::of_node(disk, mark.as_deref(), open_log)?, &**disk, |step| {
        match step {
            Step::Record(record) => state.apply(&mut store, record, now),
            Step::Gap(damage) => return Err(damage.into()),
            Step::BatchEnd => run_tasks(&mut state, &mut store, &**disk)?,
        }
        Ok(())
    })?;
    leap_ahead(&mut state);
    save(&mut state, &mut store, &**disk, Position::START)?;

    // The checkpoint has lost its mark, so the log no longer counts.
    let journal = spillway_journal::FOLDER;
    disk.list(journal)?.iter().try_for_each(|name| disk.remove(&format!("{journal}/{name}")))?;
    Checkpoint { position: spillway_journal::create_empty(&**disk)?, ..replica::load(&**disk)? }.save(&**disk)?;
    disk.remove(DAMAGE_NOTE)?;
    Ok(folder::unmark(&**disk, NODE_FILE)?)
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
