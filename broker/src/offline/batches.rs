//! Reads the journal as recovery does, but changes nothing and goes on after damage.

use std::sync::Arc;

use spillway_journal::disk::Disk;
use spillway_journal::{Damage, Position, Scanner, StorageError};

use super::Error;
use crate::state::Record;
use crate::storage::records_of;

pub enum Step {
    Record(Record),
    /// Records may be missing here.
    Gap(Damage),
    BatchEnd,
}

pub struct Batches {
    disk: Arc<dyn Disk>,
    pub from: Position,
    /// The last batch that another says was synced. A break after it is a torn tail, not damage.
    attested: u64,
}

impl Batches {
    pub fn new(disk: Arc<dyn Disk>, from: Position) -> Result<Batches, StorageError> {
        let (mut scanner, mut attested) = (Scanner::new(disk.clone(), from)?, 0);
        loop {
            match scanner.next_batch() {
                Ok(Some(found)) => attested = found.attests.max(attested),
                Ok(None) => return Ok(Batches { disk, from, attested }),
                Err(StorageError::Damage(_)) => {}
                Err(other) => return Err(other),
            }
        }
    }

    /// Returns the end of the last batch that counts.
    pub fn read(&self, mut visit: impl FnMut(Step) -> Result<(), Error>) -> Result<Position, Error> {
        let (mut scanner, mut end) = (Scanner::new(self.disk.clone(), self.from)?, self.from);
        let mut is_in_gap = false;
        loop {
            let found = match scanner.next_batch() {
                Ok(Some(found)) => found,
                Ok(None) => return Ok(end),
                Err(StorageError::Damage(damage)) => {
                    is_in_gap = true;
                    visit(Step::Gap(damage))?;
                    continue;
                }
                Err(other) => return Err(other.into()),
            };
            let is_next = found.start.sequence == end.sequence;
            let is_sound = is_next && found.intact;
            if found.start.sequence < end.sequence || (!is_sound && end.sequence > self.attested) {
                continue;
            }
            if !found.intact || !(is_next || is_in_gap) {
                let broken = end.break_before(found.start);
                visit(Step::Gap(Damage::at(&*self.disk, &broken.file_name(), broken.offset)))?;
            }
            (end, is_in_gap) = (found.end, false);
            for record in records_of(scanner.payload()) {
                let Ok(record) = record else {
                    visit(Step::Gap(Damage::at(&*self.disk, &found.start.file_name(), found.start.offset)))?;
                    break;
                };
                visit(Step::Record(record))?;
            }
            visit(Step::BatchEnd)?;
        }
    }
}
