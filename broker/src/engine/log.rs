//! Where batches become durable: in this broker's journal, or on a majority of a cluster.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use spillway_journal::disk::BLOCK;
use spillway_journal::{Batch, Journal, Position, Usage};

use crate::replica::{Ration, Reign, Room, SharedLog};

pub enum Log {
    Journal(Journal),
    Quorum(Quorum),
}

pub struct Quorum {
    shared: Arc<dyn SharedLog>,
    pub reign: Option<Box<dyn Reign>>,
    /// Of the last entry that has come. Whatever has come is applied before a checkpoint is captured.
    mark: Option<Bytes>,
    /// Proposals that the engine has not applied, and how many of those are committed.
    in_flight: usize,
    committed: usize,
    /// About what the entries that have come take in the journal, and how much of that a checkpoint covers.
    taken: u64,
    covered: u64,
    file_size: u64,
    spare: Option<Batch>,
    room: Room,
}

/// How much of the log a checkpoint covers.
pub struct Cut {
    pub position: Position,
    pub mark: Option<Vec<u8>>,
    taken: u64,
}

impl Quorum {
    pub fn new(shared: Arc<dyn SharedLog>, mark: Option<Bytes>, file_size: u64) -> Quorum {
        Quorum {
            shared,
            reign: None,
            mark,
            in_flight: 0,
            committed: 0,
            taken: 0,
            covered: 0,
            file_size,
            spare: None,
            room: Room::Enough,
        }
    }

    pub fn on_entry(&mut self, mark: Bytes, records: Option<&Bytes>) {
        self.mark = Some(mark);
        self.taken += records.map_or(0, Bytes::len).max(1).next_multiple_of(BLOCK) as u64;
        self.committed += usize::from(self.reign.is_some() && records.is_some());
        assert!(self.committed <= self.in_flight, "a leader is given only its own proposals");
    }
}

impl Log {
    pub fn journal(&self) -> Option<&Journal> {
        if let Log::Journal(journal) = self { Some(journal) } else { None }
    }

    pub fn journal_mut(&mut self) -> Option<&mut Journal> {
        if let Log::Journal(journal) = self { Some(journal) } else { None }
    }

    /// Always enough for a lone broker, whose engine prepares the files itself.
    pub fn shared_room(&self) -> Room {
        if let Log::Quorum(quorum) = self { quorum.room } else { Room::Enough }
    }

    /// Returns whether it has changed.
    pub fn review_shared_room(&mut self, waker: &Waker) -> bool {
        let Log::Quorum(quorum) = self else { return false };
        let room = quorum.shared.room(waker);
        std::mem::replace(&mut quorum.room, room) != room
    }

    pub fn ration(&self, ration: Ration) {
        if let Log::Quorum(quorum) = self {
            quorum.shared.ration(ration);
        }
    }

    /// A checkpoint would let a file be recycled.
    pub fn has_file_to_free(&self) -> bool {
        match self {
            Log::Journal(journal) => journal.usage().files > 1,
            Log::Quorum(quorum) => quorum.taken > quorum.covered && quorum.shared.usage().files > 1,
        }
    }

    pub fn in_flight(&self) -> usize {
        match self {
            Log::Journal(journal) => journal.in_flight(),
            Log::Quorum(quorum) => quorum.in_flight,
        }
    }

    pub fn is_sealed(&self) -> bool {
        self.journal().is_none_or(Journal::is_sealed)
    }

    pub fn has_room(&self) -> bool {
        self.journal().is_none_or(Journal::has_room)
    }

    pub fn make_room(&mut self, len: usize) -> bool {
        self.journal_mut().is_none_or(|journal| journal.make_room(len))
    }

    pub fn new_batch(&mut self) -> Batch {
        match self {
            Log::Journal(journal) => journal.new_batch(),
            Log::Quorum(quorum) => quorum.spare.take().unwrap_or_default(),
        }
    }

    pub fn recycle(&mut self, batch: Batch) {
        match self {
            Log::Journal(journal) => journal.recycle(batch),
            Log::Quorum(quorum) => quorum.spare = Some(batch.emptied()),
        }
    }

    pub fn release_buffers(&mut self) {
        match self {
            Log::Journal(journal) => journal.release_buffers(),
            Log::Quorum(quorum) => quorum.spare = None,
        }
    }

    pub fn submit(&mut self, batch: Batch) -> io::Result<()> {
        match self {
            Log::Journal(journal) => return journal.submit(batch),
            Log::Quorum(quorum) => {
                let reign = quorum.reign.as_ref().expect("only a leader proposes");
                reign.propose(Bytes::copy_from_slice(batch.payload()));
                quorum.in_flight += 1;
            }
        }
        self.recycle(batch);
        Ok(())
    }

    /// Ready when the oldest batch in flight is durable.
    pub fn poll_durable(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        match self {
            Log::Journal(journal) => journal.poll_durable(context),
            Log::Quorum(Quorum { committed: 0, .. }) => Poll::Pending,
            Log::Quorum(quorum) => {
                (quorum.committed, quorum.in_flight) = (quorum.committed - 1, quorum.in_flight - 1);
                Poll::Ready(Ok(()))
            }
        }
    }

    /// The end of what has been applied.
    pub fn cut(&self) -> Cut {
        match self {
            Log::Journal(journal) => Cut { position: journal.durable(), mark: None, taken: 0 },
            Log::Quorum(quorum) => {
                Cut { position: Position::START, mark: quorum.mark.as_deref().map(Vec::from), taken: quorum.taken }
            }
        }
    }

    pub fn on_checkpoint(&mut self, cut: &Cut) {
        match self {
            Log::Journal(journal) => journal.release_before(cut.position),
            Log::Quorum(quorum) => {
                quorum.covered = cut.taken;
                cut.mark.iter().for_each(|mark| quorum.shared.on_checkpoint(mark));
            }
        }
    }

    /// What a restart would replay.
    pub fn uncovered(&self) -> Usage {
        match self {
            Log::Journal(journal) => journal.usage(),
            Log::Quorum(quorum) => {
                let (bytes, size) = (quorum.taken - quorum.covered, quorum.file_size);
                Usage { files: (bytes / size) as usize + 1, filled_bytes: bytes / size * size, bytes }
            }
        }
    }

    /// The journal's kind of writer, and its files.
    pub fn describe(&self) -> (&'static str, Usage) {
        match self {
            Log::Journal(journal) => (journal.backend(), journal.usage()),
            Log::Quorum(quorum) => (quorum.shared.backend(), quorum.shared.usage()),
        }
    }
}
