//! The engine as one node of a cluster. The consensus and its log are elsewhere; this is all that they see of it.
//!
//! A replica follows until it is told to lead, and leads until it ends. It never goes back: its successor starts from
//! the checkpoint, which is the one way to be rid of all that was proposed, promised or not durable.

use std::io::{self, Read};
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use bytes::Bytes;
use spillway_journal::disk::Disk;
use spillway_journal::{Damage, Position, StorageError, Usage};
use spillway_paging::Store;
use tokio::sync::{mpsc, oneshot};

pub use crate::engine::PendingBackup;
use crate::engine::{Engine, Inheritance};
use crate::offline::{self, Error};
use crate::state::State;
pub use crate::storage::check_format;
use crate::storage::{Checkpoint, Recovered, recover};
use crate::{Broker, Config, Failure, runner};

/// Where a snapshot arrives. It is whole and chosen once its checkpoint has its proper name there.
pub const INCOMING: &str = "incoming";
const ARRIVED: &str = "incoming/checkpoint.new";
pub(crate) const CHOSEN: &str = "incoming/checkpoint";
/// The cluster's own file. A folder that has it is a node's.
pub const NODE_FILE: &str = "node";
/// Says what was found damaged while the node ran, so that it does not start on the same files.
pub const DAMAGE_NOTE: &str = "damage.txt";

/// A *mark* says how far the log has been applied. Only the cluster reads it.
pub enum Step {
    /// The next committed entry. While the replica leads, any records are those of its oldest open proposal.
    Entry { mark: Bytes, records: Option<Bytes> },
    /// Every entry of earlier leaders has come.
    Lead(Box<dyn Reign>),
    /// For a node that needs a snapshot. A [`Broker`] is not heard during a recovery, which may need that node's answers.
    BackUp(oneshot::Sender<PendingBackup>),
}

pub trait Reign: Send {
    /// If it is not committed, none that follows is, and the steps end.
    fn propose(&self, records: Bytes);
    /// No other node can be leading at this moment. Otherwise the replica does nothing until that holds again.
    fn holds(&self) -> bool;
}

pub trait SharedLog: Send + Sync {
    fn backend(&self) -> &'static str;
    fn usage(&self) -> Usage;
    /// A checkpoint with this mark is durable.
    fn on_checkpoint(&self, mark: &[u8]);
    /// `waker` is woken when that changes.
    fn room(&self, waker: &Waker) -> Room;
    fn ration(&self, ration: Ration);
}

/// How the log's journal is off for disk space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Room {
    #[default]
    Enough,
    /// There was no space for its next file.
    Short,
    /// It can write nothing without that file.
    Exhausted,
}

/// How much of the disk the log may take. The engine says, since it has the reserve.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Ration {
    #[default]
    Ample,
    /// Small files, and nothing that is kept only for other nodes.
    Sparing,
    /// No new file, since a checkpoint has first call on the reserve.
    Nothing,
}

/// What outlasts an engine, so that a [`Broker`] works with each in turn.
pub struct Replica(Inheritance);

pub struct Running {
    engine: Box<Engine>,
    started: Instant,
}

impl Replica {
    pub fn new(disk: Arc<dyn Disk>, config: Config) -> (Broker, Replica) {
        let (broker, inheritance) = Inheritance::new(disk, config, true);
        (broker, Replica(inheritance))
    }

    /// Starts from the checkpoint, whose mark it returns. It ends when `steps` does. Blocks.
    pub fn open(
        self,
        log: Arc<dyn SharedLog>,
        steps: mpsc::Receiver<Step>,
    ) -> Result<(Option<Vec<u8>>, Running), StorageError> {
        let started = Instant::now();
        let (mark, engine) = Engine::open_replica(self.0, log, steps, runner::now(started))?;
        Ok((mark, Running { engine: Box::new(engine), started }))
    }
}

impl Running {
    pub async fn run(mut self) -> Result<Replica, Failure> {
        runner::drive(&mut self.engine, self.started).await?;
        // Freeing a full cache takes a while.
        let inheritance = tokio::task::spawn_blocking(|| self.engine.into_inheritance()).await;
        Ok(Replica(inheritance.map_err(io::Error::other)?))
    }
}

/// What a node's checkpoint says of it. All that follows blocks.
pub struct Outline {
    pub mark: Option<Vec<u8>>,
    pub has_data: bool,
}

/// Ends an install that a crash has cut short, and looks for missing pages.
pub fn inspect(disk: &dyn Disk) -> Result<Outline, StorageError> {
    finish_install(disk)?;
    let (mut checkpoint, (mut state, mut store)) = (load(disk)?, State::new(&offline::config()));
    let has_data = !(checkpoint.addresses.is_empty() && checkpoint.settings.is_empty());
    let mark = checkpoint.mark.take();
    checkpoint.restore(&mut state, &mut store, offline::now());
    check_pages(disk, &mut store)?;
    Ok(Outline { mark, has_data })
}

fn check_pages(disk: &dyn Disk, store: &mut Store) -> Result<(), StorageError> {
    // The checkpoint may have been renamed without a sync. Its predecessor needs what goes from here on.
    disk.sync_folder("")?;
    // The node stops for it, and has another remedy than a lone broker.
    store.log_no_damage();
    store.check_page_sizes(disk)?;
    store.first_damage().cloned().map_or(Ok(()), |damage| Err(damage.into()))
}

pub(crate) fn load(disk: &dyn Disk) -> Result<Checkpoint, StorageError> {
    Checkpoint::load(disk)?.ok_or_else(|| Damage::missing(disk, Checkpoint::FILE).into())
}

/// Returns its mark. Its pages stay until there is another checkpoint.
pub(crate) fn restore_checkpoint(
    disk: &dyn Disk,
    state: &mut State,
    store: &mut Store,
    now: u64,
) -> Result<Option<Vec<u8>>, StorageError> {
    let mut checkpoint = load(disk)?;
    let mark = checkpoint.mark.take();
    checkpoint.restore(state, store, now);
    store.keep_listed_pages();
    check_pages(disk, store)?;
    store.remove_unlisted(disk)?;
    Ok(mark)
}

/// Puts all that a new or lone broker's folder holds in its checkpoint, and returns where its journal is free from.
pub fn convert(disk: &Arc<dyn Disk>, config: &Config) -> Result<Position, StorageError> {
    offline::prepare_to_serve(disk)?;
    let Recovered { mut state, mut store, journal, .. } = recover(disk, config, offline::now())?;
    offline::save(&mut state, &mut store, &**disk, journal.durable())?;
    Ok(journal.durable())
}

/// For the node that founds a cluster on what it has.
pub fn set_mark(disk: &dyn Disk, mark: Vec<u8>) -> Result<(), StorageError> {
    Ok(Checkpoint { mark: Some(mark), ..load(disk)? }.save(disk)?)
}

/// Takes the archive of a [`Backup`](offline::Backup), and returns its mark. The folder's own data stays as it is.
pub fn receive_snapshot(disk: &dyn Disk, archive: impl Read) -> Result<Vec<u8>, Error> {
    discard_snapshot(disk)?;
    disk.create_folder(INCOMING)?;
    offline::unpack(disk, archive, |name| match name.rsplit_once('/') {
        Some((_, page)) => format!("{INCOMING}/{page}"),
        None => ARRIVED.to_owned(),
    })?;
    let mark = Checkpoint::read(disk, &*disk.open(ARRIVED)?)?.mark;
    mark.ok_or_else(|| Error::Invalid("the snapshot is not that of a cluster".into()))
}

/// What the folder's own pages take.
pub fn page_bytes(disk: &dyn Disk) -> io::Result<u64> {
    // One may go meanwhile.
    let size = |page: &String| disk.open(&format!("{}/{page}", spillway_paging::FOLDER)).and_then(|file| file.size());
    Ok(disk.list(spillway_paging::FOLDER)?.iter().flat_map(size).sum())
}

pub(crate) fn has_chosen_snapshot(disk: &dyn Disk) -> io::Result<bool> {
    Ok(disk.list(INCOMING)?.iter().any(|name| name == Checkpoint::FILE))
}

/// Leaves one that has been chosen, since it may have replaced pages already.
pub fn discard_snapshot(disk: &dyn Disk) -> io::Result<()> {
    // First, so that an install under way can no longer choose it.
    disk.remove(ARRIVED)?;
    if has_chosen_snapshot(disk)? {
        return Ok(());
    }
    disk.list(INCOMING)?.iter().try_for_each(|name| disk.remove(&format!("{INCOMING}/{name}")))
}

/// Replaces the folder's data with the snapshot that has been received. No replica may be running.
pub fn install_snapshot(disk: &dyn Disk) -> io::Result<()> {
    ["", INCOMING].iter().try_for_each(|folder| disk.sync_folder(folder))?;
    disk.rename(ARRIVED, CHOSEN)?;
    finish_install(disk)
}

/// Old pages that remain go when the checkpoint is next opened, since it does not list them.
pub(crate) fn finish_install(disk: &dyn Disk) -> io::Result<()> {
    if !has_chosen_snapshot(disk)? {
        return discard_snapshot(disk);
    }
    // The old pages are overwritten from here on, so the choice must not be undone.
    disk.sync_folder(INCOMING)?;
    for page in disk.list(INCOMING)?.iter().filter(|name| name.ends_with(".page")) {
        disk.rename(&format!("{INCOMING}/{page}"), &format!("{}/{page}", spillway_paging::FOLDER))?;
    }
    [spillway_paging::FOLDER, INCOMING].iter().try_for_each(|folder| disk.sync_folder(folder))?;
    disk.rename(CHOSEN, Checkpoint::FILE)?;
    ["", INCOMING].iter().try_for_each(|folder| disk.sync_folder(folder))
}
