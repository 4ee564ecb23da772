//! Rebuilds the state: loads the checkpoint, then applies the rest of the journal within the memory limits.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use spillway_journal::disk::Disk;
use spillway_journal::{Damage, Journal, Position, Recovery, StorageError};
use spillway_paging::Store;

use super::Checkpoint;
use crate::Config;
use crate::state::{Record, State, Unreadable};

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

pub struct Recovered {
    pub state: State,
    pub store: Store,
    pub journal: Journal,
    pub replayed_bytes: u64,
    pub replayed_records: u64,
}

pub fn recover(disk: &Arc<dyn Disk>, config: &Config, now: u64) -> Result<Recovered, StorageError> {
    let (mut state, mut store) = State::new(config);
    let checkpoint = Checkpoint::load(&**disk)?;
    if checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.mark.is_some()) {
        return Err(Damage::missing(&**disk, crate::replica::NODE_FILE).into());
    }
    let from = checkpoint.as_ref().map_or(Position::START, |checkpoint| checkpoint.position);
    if checkpoint.is_none() {
        check_nothing_is_missing(&**disk)?;
    }
    let mut recovery = Recovery::start(disk.clone(), from)?;

    disk.create_folder(spillway_paging::FOLDER)?;
    // A killed broker may have renamed this checkpoint without syncing. Its predecessor needs what goes next.
    disk.sync_folder("")?;
    if let Some(checkpoint) = checkpoint {
        checkpoint.restore(&mut state, &mut store, now);
    }
    store.remove_unlisted(&**disk)?;

    let (mut replayed_bytes, mut replayed_records, mut reported_at) = (0, 0, Instant::now());
    while let Some((_, batch)) = recovery.next_batch()? {
        replayed_bytes += batch.len() as u64;
        let replayed = records_of(batch).try_for_each(|record| {
            replayed_records += 1;
            record.map(|record| state.apply(&mut store, record, now))
        });
        if let Err(Unreadable::UnknownKind) = replayed {
            return Err(StorageError::NewerRecord { file: disk.describe(&recovery.position().file_name()) });
        } else if replayed.is_err() {
            let Position { offset, .. } = recovery.position();
            let problem = format!("has a record that cannot be read, before byte {offset}");
            return Err(Damage::new(&**disk, &recovery.position().file_name(), problem).into());
        }
        run_tasks(&mut state, &mut store, &**disk)?;
        if reported_at.elapsed() >= PROGRESS_EVERY {
            reported_at = Instant::now();
            tracing::info!(
                "recovering: {replayed_records} records replayed, {} journal files to go",
                recovery.files_left()
            );
        }
    }
    store.check_page_sizes(&**disk)?;
    Ok(Recovered {
        state,
        store,
        journal: recovery.finish(config.journal_file_size)?,
        replayed_bytes,
        replayed_records,
    })
}

/// Nothing that follows an error has any meaning.
pub fn records_of(mut batch: &[u8]) -> impl Iterator<Item = Result<Record, Unreadable>> {
    std::iter::from_fn(move || (!batch.is_empty()).then(|| Record::decode(&mut batch)))
}

/// Keeps the store within its limits while there is no engine. Blocks.
pub fn run_tasks(state: &mut State, store: &mut Store, disk: &dyn Disk) -> io::Result<()> {
    state.agenda.relieved.clear();
    while let Some(task) = store.next_task(state) {
        store.complete(task.run(disk), state)?;
    }
    Ok(())
}

/// Without a checkpoint, the folder is new or its journal is whole from the first file on.
pub fn check_nothing_is_missing(disk: &dyn Disk) -> Result<(), StorageError> {
    let journal = disk.list(spillway_journal::FOLDER)?;
    let files = journal.iter().filter(|name| name.ends_with(".log")).count() as u64;
    // Files that await recycling keep their names, so the first one may outlast later ones.
    let needed = files.max(u64::from(!disk.list(spillway_paging::FOLDER)?.is_empty()));
    let mut names = (1..=needed).map(|file| Position { file, ..Position::START }.file_name());
    let is_listed = |path: &str| journal.iter().any(|name| path.ends_with(&format!("/{name}")));
    let Some(missing) = names.find(|path| !is_listed(path)) else { return Ok(()) };
    let problem = format!("is missing, and so is {}", disk.describe(&missing));
    Err(Damage::new(disk, Checkpoint::FILE, problem).into())
}
