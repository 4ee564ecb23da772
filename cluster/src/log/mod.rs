//! The journal as Raft's log.
//!
//! Nothing in it is overwritten: a vote, a truncation and a purge are appended as entries are. The commit point is not
//! stored, so after a restart entries are applied once a leader says that they are committed.

#[cfg(test)]
mod fixture;
mod format;
mod index;
mod storage;
mod writer;

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Waker;

use bytes::Bytes;
pub use format::Head;
use futures_util::task::AtomicWaker;
pub use index::{Index, Place};
use spillway_broker::replica::{Ration, Room, SharedLog};
use spillway_journal::disk::{BLOCK, Disk};
use spillway_journal::{Damage, Recovery, StorageError, Usage, checksum};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
pub use writer::Writer;

use self::format::Change;
use self::writer::{Done, Task};
use crate::types::{Entry, Mark, Proposal, len_of};

/// Appending waits while this much is not durable.
const MAX_UNWRITTEN: usize = 32 << 20;
/// The most that is handed on at once, unless one entry has more.
const PORTION: usize = 1 << 20;
/// Records this close are fetched in one read.
const MAX_GAP: u64 = 64 * 1024;

#[derive(Clone)]
pub struct Log {
    shared: Arc<Shared>,
    tasks: mpsc::UnboundedSender<Task>,
}

struct Shared {
    disk: Arc<dyn Disk>,
    index: Mutex<Index>,
    unwritten: Arc<Semaphore>,
    backend: &'static str,
    space: Mutex<(Usage, Room)>,
    /// Woken when the room changes.
    engine: AtomicWaker,
    ration: watch::Sender<Ration>,
    /// One past the last index that is known to be committed.
    committed: watch::Sender<u64>,
    checkpointed: watch::Sender<Mark>,
    damage: watch::Sender<Option<Damage>>,
}

impl Shared {
    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().expect("no holder of the lock panics")
    }

    fn space(&self) -> MutexGuard<'_, (Usage, Room)> {
        self.space.lock().expect("no holder of the lock panics")
    }
}

impl Log {
    /// `checkpointed` is the mark of the folder's checkpoint. Blocks.
    pub fn open(
        disk: Arc<dyn Disk>,
        head: Head,
        checkpointed: Mark,
        file_size: u64,
    ) -> Result<(Log, Writer), StorageError> {
        let (mut recovery, mut index) = (Recovery::start(disk.clone(), head.from)?, Index::after(&head));
        // A node has a journal before it has a head.
        if recovery.files_left() == 0 {
            return Err(Damage::missing(&*disk, &head.from.file_name()).into());
        }
        while let Some((start, batch)) = recovery.next_batch()? {
            index.replay(start, batch).ok_or_else(|| unreadable(&*disk))?;
        }
        if !index.is_gapless() || index.purged > checkpointed.last {
            return Err(unreadable(&*disk).into());
        }
        let journal = recovery.finish(file_size)?;
        let shared = Arc::new(Shared {
            disk,
            index: Mutex::new(index),
            unwritten: Arc::new(Semaphore::new(MAX_UNWRITTEN)),
            backend: journal.backend(),
            space: Mutex::new((journal.usage(), Room::Enough)),
            engine: AtomicWaker::new(),
            ration: watch::Sender::default(),
            committed: watch::Sender::new(0),
            checkpointed: watch::Sender::new(checkpointed),
            damage: watch::Sender::new(None),
        });
        let (tasks, receiver) = mpsc::unbounded_channel();
        Ok((Log { shared: shared.clone(), tasks }, Writer::new(shared, receiver, journal, head)))
    }

    /// The changes can be read at once.
    fn write(&self, changes: Vec<Change>, done: Done) {
        let mut index = self.shared.index();
        changes.iter().for_each(|change| index.apply(change));
        // If the writer has failed, the node is stopping.
        _ = self.tasks.send(Task::Write(changes, done));
    }

    async fn write_durably(&self, change: Change) -> io::Result<()> {
        let (done, durable) = oneshot::channel();
        self.write(vec![change], Box::new(|| _ = done.send(())));
        durable.await.map_err(|_| io::Error::other("the journal has failed"))
    }

    pub async fn seal(&self) {
        let (done, sealed) = oneshot::channel();
        _ = self.tasks.send(Task::Seal(Box::new(|| _ = done.send(()))));
        _ = sealed.await;
    }

    /// The first entries of the range, perhaps without their records.
    pub fn portion(&self, indices: Range<u64>) -> Vec<Entry> {
        let (index, mut taken) = (self.shared.index(), 0);
        let fits = |entry: &&Entry| {
            let is_first = taken == 0;
            taken += len_of(entry).max(BLOCK);
            is_first || taken <= PORTION
        };
        index.range(indices).map(|slot| &slot.entry).take_while(fits).cloned().collect()
    }

    /// Gives the entries their records. It fails if they have been purged meanwhile.
    pub async fn load(&self, entries: &mut [Entry]) -> io::Result<()> {
        let gone = || io::Error::other("the entries are no longer in the log");
        let is_missing = |entry: &&mut Entry| Proposal::of(entry).is_some_and(|proposal| proposal.records.is_none());
        let mut missing = Vec::from_iter(entries.iter_mut().filter(is_missing));
        let Some(first) = missing.first().map(|entry| entry.log_id) else { return Ok(()) };
        let places: Option<Vec<_>> = {
            let index = self.shared.index();
            missing.iter().map(|entry| Some((index.get(entry.log_id)?.place?, len_of(entry)))).collect()
        };
        let (places, disk) = (places.ok_or_else(gone)?, self.shared.disk.clone());
        let loaded = match tokio::task::spawn_blocking(move || read(&*disk, &places)).await? {
            Ok(loaded) => loaded,
            Err(_) if self.shared.index().get(first).is_none() => return Err(gone()),
            Err(StorageError::Damage(damage)) => {
                self.report(damage.clone());
                return Err(io::Error::other(damage));
            }
            Err(other) => return Err(io::Error::other(other)),
        };
        let proposals = missing.iter_mut().filter_map(|entry| Proposal::of_mut(entry));
        proposals.zip(loaded).for_each(|(proposal, records)| proposal.records = Some(records));
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.shared.index().last().is_none()
    }

    /// About what these entries take in the journal.
    pub fn weight(&self, indices: Range<u64>) -> u64 {
        self.shared.index().weight(indices)
    }

    /// The last index that can be purged while this much weight stays.
    pub fn last_beyond(&self, kept: u64) -> Option<u64> {
        self.shared.index().last_beyond(kept)
    }

    pub fn committed(&self) -> u64 {
        *self.shared.committed.borrow()
    }

    pub fn checkpointed(&self) -> &watch::Sender<Mark> {
        &self.shared.checkpointed
    }

    pub fn rations(&self) -> watch::Receiver<Ration> {
        self.shared.ration.subscribe()
    }

    /// Stops the node.
    pub fn report(&self, damage: Damage) {
        self.shared.damage.send_replace(Some(damage));
    }

    pub async fn damage(&self) -> Damage {
        let mut damage = self.shared.damage.subscribe();
        damage.wait_for(Option::is_some).await.ok().and_then(|found| found.clone()).expect("this holds the sender")
    }
}

impl SharedLog for Log {
    fn backend(&self) -> &'static str {
        self.shared.backend
    }

    fn usage(&self) -> Usage {
        self.shared.space().0
    }

    fn room(&self, waker: &Waker) -> Room {
        self.shared.engine.register(waker);
        self.shared.space().1
    }

    fn ration(&self, ration: Ration) {
        self.shared.ration.send_if_modified(|old| std::mem::replace(old, ration) != ration);
    }

    fn on_checkpoint(&self, mark: &[u8]) {
        self.shared
            .checkpointed
            .send_replace(Mark::decode(Some(mark)).expect("the engine gives back what it was given"));
    }
}

pub fn unreadable(disk: &dyn Disk) -> Damage {
    Damage::new(disk, spillway_journal::FOLDER, "has entries that are missing or cannot be read")
}

/// Blocks.
pub fn read(disk: &dyn Disk, places: &[(Place, usize)]) -> Result<Vec<Bytes>, StorageError> {
    let end_of = |(place, len): &(Place, usize)| place.at + *len as u64;
    let are_close = |one: &(Place, usize), next: &(Place, usize)| {
        one.0.batch.file == next.0.batch.file && (end_of(one)..end_of(one) + MAX_GAP).contains(&next.0.at)
    };
    let mut loaded = Vec::new();
    for run in places.chunk_by(are_close) {
        let (name, start) = (run[0].0.batch.file_name(), run[0].0.at / BLOCK as u64 * BLOCK as u64);
        let file = match disk.open(&name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Damage::missing(disk, &name).into()),
            opened => opened?,
        };
        let bytes = Bytes::from_owner(file.read(start, (end_of(&run[run.len() - 1]) - start) as usize)?);
        for (place, len) in run {
            let records = bytes.get((place.at - start) as usize..).and_then(|rest| rest.get(..*len));
            let records = records.filter(|records| checksum(records) == place.checksum);
            loaded.push(bytes.slice_ref(records.ok_or_else(|| Damage::at(disk, &name, place.at))?));
        }
    }
    Ok(loaded)
}
