//! Reads the journal after a restart, and decides where it ends.
//!
//! Batches are replayed while they are intact and in sequence. What follows the first break decides its meaning:
//!
//! | A later batch says the broken one was synced | Meaning   | Action                                  |
//! |----------------------------------------------|-----------|-----------------------------------------|
//! | yes                                          | damage    | refuse to start                         |
//! | no                                           | torn tail | copy it aside, erase it, write on there |

use std::io;
use std::sync::Arc;

use crate::disk::{self, BLOCK, Disk};
use crate::files::{self, FOLDER, Prepared, file_name};
use crate::{Damage, Found, Journal, Position, Scanner, StorageError};

const TORN_COPY: &str = "journal/torn-tail.bin";

pub struct Recovery {
    disk: Arc<dyn Disk>,
    scanner: Scanner,
    from: Position,
    end: Position,
    torn: Vec<Found>,
    is_sealed: bool,
}

impl Recovery {
    /// Reads from `from` on, and changes nothing until [`finish`](Self::finish).
    pub fn start(disk: Arc<dyn Disk>, from: Position) -> Result<Recovery, StorageError> {
        let scanner = Scanner::new(disk.clone(), from)?;
        for number in scanner.files_left() {
            let file = Prepared::open(&*disk, number)?.file;
            file.claim()?;
            // A killed broker leaves unsynced batches, which must not vanish once they have been acted on.
            file.sync()?;
        }
        Ok(Recovery { disk, scanner, from, end: from, torn: Vec::new(), is_sealed: true })
    }

    /// The end of the last batch returned.
    pub fn position(&self) -> Position {
        self.end
    }

    pub fn files_left(&self) -> usize {
        self.scanner.files_left().count()
    }

    /// Where the batch starts, and its payload.
    pub fn next_batch(&mut self) -> Result<Option<(Position, &[u8])>, StorageError> {
        while let Some(found) = self.scanner.next_batch()? {
            if self.torn.is_empty() && found.intact && found.start.sequence == self.end.sequence {
                self.end = found.end;
                self.is_sealed = self.scanner.payload().is_empty();
                return Ok(Some((found.start, self.scanner.payload())));
            }
            self.torn.push(found);
            if found.attests >= self.end.sequence {
                return Err(self.damage().into());
            }
        }
        Ok(None)
    }

    fn damage(&self) -> Damage {
        let next = self.torn[0].start;
        let broken = self.end.break_before(next);
        Damage::at(&*self.disk, &broken.file_name(), broken.offset)
    }

    /// Opens the journal for writing. Call it once `next_batch` has returned `None`.
    pub fn finish(self, file_size: u64) -> Result<Journal, StorageError> {
        let disk = &*self.disk;
        disk.create_folder(FOLDER)?;
        disk.sync_folder("")?;
        disk.sync_folder(FOLDER)?;
        self.erase_torn_tail()?;
        drop(self.scanner);

        let listing = files::list(disk)?;
        let mut journal = Journal::new(disk.synced_writer()?, file_size, self.end, self.is_sealed);
        for &number in &listing.files {
            if number < self.end.file {
                journal.add_filled(number, disk.open(&file_name(number))?.size()?);
            } else {
                let prepared = Prepared::open(disk, number)?;
                prepared.file.claim()?;
                journal.add_prepared(prepared);
            }
        }
        journal.release_before(self.from);
        match listing.files.last() {
            Some(&newest) => files::mark(disk, listing.marker, newest)?,
            None => {
                let first = journal.next_preparation().expect("an empty journal needs a file");
                journal.on_prepared(Some(first.run(disk)?));
            }
        }
        Ok(journal)
    }

    /// New batches will reuse these sequence numbers, so the old ones must never be found again.
    fn erase_torn_tail(&self) -> io::Result<()> {
        let Some(first) = self.torn.first() else { return Ok(()) };
        let disk = &*self.disk;
        let copy = match self.copy_torn_tail() {
            Ok(()) => format!("a copy is in {}", disk.describe(TORN_COPY)),
            Err(error) if disk::is_out_of_space(&error) => "there was no room for a copy".to_owned(),
            Err(error) => return Err(error),
        };
        tracing::warn!(
            "{} ends at byte {} in a write that was cut short before it was confirmed; {copy}",
            disk.describe(&first.start.file_name()),
            first.start.offset,
        );
        for torn in &self.torn {
            let file = disk.open(&torn.start.file_name())?;
            file.write_at(&disk::zeros(BLOCK), torn.start.offset)?;
            file.sync()?;
        }
        Ok(())
    }

    fn copy_torn_tail(&self) -> io::Result<()> {
        let copy = self.disk.open_or_create(TORN_COPY)?;
        copy.truncate(0)?;
        self.torn.iter().try_for_each(|Found { start, end, .. }| {
            let bytes = self.disk.open(&start.file_name())?.read(start.offset, (end.offset - start.offset) as usize)?;
            copy.write_at(&bytes, copy.size()?)
        })
    }
}
