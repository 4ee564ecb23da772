//! Page I/O. A task blocks, so it runs off the store's thread.

use std::io;

use spillway_journal::StorageError;
use spillway_journal::disk::{self, Disk};
use spillway_message::Message;

use crate::block::Slots;
use crate::{LogId, OffsetSet, Place};

/// A block by its first offset, and where it is stored.
pub(crate) type Located = (u64, Place);
pub(crate) type Salvaged = (Located, Result<Vec<(u64, Message)>, StorageError>);

pub struct Task(pub(crate) Work);
pub struct Done(pub(crate) Outcome);

pub(crate) enum Work {
    Write(Write),
    Read {
        log: LogId,
        block: Located,
    },
    /// Reads the live messages of a sparse page, so that they can be written elsewhere.
    Salvage {
        log: LogId,
        blocks: Vec<Located>,
        live: OffsetSet,
    },
    Remove(Vec<String>),
}

/// Blocks that follow one another in one page.
pub(crate) struct Write {
    pub number: u64,
    pub log: LogId,
    pub blocks: Vec<Located>,
    pub entries: Vec<Vec<(u64, Message)>>,
}

pub(crate) enum Outcome {
    Written { number: u64, log: LogId, blocks: Vec<Located>, result: io::Result<()> },
    Read { log: LogId, block: Located, result: Result<Slots, StorageError> },
    Salvaged { log: LogId, blocks: Vec<Salvaged> },
    Removed(io::Result<()>),
}

impl Task {
    pub fn run(self, disk: &dyn Disk) -> Done {
        Done(match self.0 {
            Work::Write(write) => {
                let result = write.run(disk);
                Outcome::Written { number: write.number, log: write.log, blocks: write.blocks, result }
            }
            Work::Read { log, block } => {
                Outcome::Read { log, block, result: block.1.read(disk, log).map(Slots::from_iter) }
            }
            Work::Salvage { log, blocks, live } => {
                // Copied, so that a survivor does not pin the buffer of its whole block.
                let copy = |(offset, message): (u64, Message)| {
                    live.contains(offset)
                        .then(|| (offset, Message { sections: message.sections.to_vec().into(), ..message }))
                };
                let salvage = |place: Place| Ok(place.read(disk, log)?.into_iter().filter_map(copy).collect());
                Outcome::Salvaged { log, blocks: blocks.into_iter().map(|block| (block, salvage(block.1))).collect() }
            }
            Work::Remove(names) => Outcome::Removed(names.iter().try_for_each(|name| disk.remove(name))),
        })
    }
}

impl Write {
    pub fn len(&self) -> u64 {
        self.blocks.iter().map(|(_, place)| place.padded_len()).sum()
    }

    fn run(&self, disk: &dyn Disk) -> io::Result<()> {
        let mut buffer = disk::buffer(self.len() as usize);
        for ((_, place), entries) in self.blocks.iter().zip(&self.entries) {
            place.encode(self.log, entries, &mut buffer);
        }
        let (_, first) = self.blocks[0];
        disk.open_or_create(&first.file_name(self.log))?.write_at(&buffer, first.at.into())
    }
}
