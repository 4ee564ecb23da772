//! The batches after the checkpoint. They are read as recovery does, but with no change, and on beyond damage.

use std::sync::Arc;

use spillway_journal::disk::Disk;
use spillway_journal::{Damage, Position, Scanner, StorageError};

use super::Error;
use crate::state::{Record, Unreadable};
use crate::storage::records_of;

pub trait Batches {
    fn read(&self, visit: &mut dyn FnMut(Piece) -> Result<(), Error>) -> Result<(), Error>;
    /// Where they come from, in words that start with "from".
    fn origin(&self) -> String;
}

/// Finds them in the log of a cluster's node. It is given the checkpoint's mark, unless the checkpoint is lost.
pub type OpenLog = fn(Arc<dyn Disk>, Option<&[u8]>) -> Result<Box<dyn Batches>, Error>;

pub enum Piece<'a> {
    Batch(Position, &'a [u8]),
    /// Batches may be missing here.
    Gap(Damage),
}

pub enum Step {
    Record(Record),
    /// Records may be missing here.
    Gap(Damage),
    BatchEnd,
}

pub fn read_records(
    batches: &dyn Batches,
    disk: &dyn Disk,
    mut visit: impl FnMut(Step) -> Result<(), Error>,
) -> Result<(), Error> {
    batches.read(&mut |piece| match piece {
        Piece::Gap(damage) => visit(Step::Gap(damage)),
        Piece::Batch(start, batch) => {
            for record in records_of(batch) {
                match record {
                    Ok(record) => visit(Step::Record(record))?,
                    Err(Unreadable::UnknownKind) => {
                        return Err(StorageError::NewerRecord { file: disk.describe(&start.file_name()) }.into());
                    }
                    Err(Unreadable::Malformed) => {
                        visit(Step::Gap(Damage::at(disk, &start.file_name(), start.offset)))?;
                        break;
                    }
                }
            }
            visit(Step::BatchEnd)
        }
    })
}

/// A node's checkpoint that has no mark is all there is: the node has yet to join, or is being restored.
pub fn of_node(disk: &Arc<dyn Disk>, mark: Option<&[u8]>, open_log: OpenLog) -> Result<Box<dyn Batches>, Error> {
    if mark.is_some() { open_log(disk.clone(), mark) } else { Ok(Box::new(Unjoined)) }
}

struct Unjoined;

impl Batches for Unjoined {
    fn read(&self, _: &mut dyn FnMut(Piece) -> Result<(), Error>) -> Result<(), Error> {
        Ok(())
    }

    fn origin(&self) -> String {
        "from a node that has joined no cluster".into()
    }
}

/// The journal's own batches.
pub struct Scan {
    disk: Arc<dyn Disk>,
    from: Position,
    /// The last batch that another says was synced. A break after it is a torn tail, not damage.
    attested: u64,
}

impl Scan {
    pub fn new(disk: Arc<dyn Disk>, from: Position) -> Result<Scan, StorageError> {
        let (mut scanner, mut attested) = (Scanner::new(disk.clone(), from)?, 0);
        loop {
            match scanner.next_batch() {
                Ok(Some(found)) => attested = found.attests.max(attested),
                Ok(None) => return Ok(Scan { disk, from, attested }),
                Err(StorageError::Damage(_)) => {}
                Err(other) => return Err(other),
            }
        }
    }
}

impl Batches for Scan {
    fn read(&self, visit: &mut dyn FnMut(Piece) -> Result<(), Error>) -> Result<(), Error> {
        let (mut scanner, mut end) = (Scanner::new(self.disk.clone(), self.from)?, self.from);
        let mut is_in_gap = false;
        loop {
            let found = match scanner.next_batch() {
                Ok(Some(found)) => found,
                Ok(None) => return Ok(()),
                Err(StorageError::Damage(damage)) => {
                    is_in_gap = true;
                    visit(Piece::Gap(damage))?;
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
                visit(Piece::Gap(Damage::at(&*self.disk, &broken.file_name(), broken.offset)))?;
            }
            (end, is_in_gap) = (found.end, false);
            visit(Piece::Batch(found.start, scanner.payload()))?;
        }
    }

    fn origin(&self) -> String {
        format!("from byte {} of {}", self.from.offset, self.from.file_name())
    }
}
