//! The state that a folder holds, and where its messages are.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use spillway_journal::disk::Disk;
use spillway_journal::{Damage, Position, StorageError};
use spillway_message::{Message, StageId};
use spillway_paging::{BlockImage, LogId, Place, Store};

use super::batches::{self, Batches, OpenLog, Scan, Step, read_records};
use super::discard::Discard;
use super::installed::as_if_installed;
use super::mend::Mender;
use super::{Error, config, folder, now};
use crate::replica::NODE_FILE;
use crate::state::{Record, State};
use crate::storage::{Checkpoint, check_nothing_is_missing, run_tasks};

pub(super) struct Block {
    pub offsets: Range<u64>,
    pub source: Source,
}

pub(super) enum Source {
    Page(Place),
    Checkpoint(Vec<(u64, Message)>),
}

/// Keeps the folder locked, and never writes to it.
pub struct Contents {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) state: State,
    /// For each log, by first offset.
    pub(super) blocks: BTreeMap<LogId, Vec<Block>>,
    pub(super) batches: Box<dyn Batches>,
    pub(super) batch_count: u64,
    is_node: bool,
    /// In the checkpoint and the journal. Damage to pages shows when they are read.
    pub(super) damage: Vec<Damage>,
    /// What had to be assumed because of that damage.
    pub(super) notes: Vec<String>,
}

impl Contents {
    pub fn open(path: &Path, open_log: OpenLog) -> Result<Contents, Error> {
        Contents::load_any(folder::open(path)?, open_log)
    }

    /// The folder is that of a cluster's node.
    pub fn is_node(&self) -> bool {
        self.is_node
    }

    #[doc(hidden)]
    pub fn load(disk: Arc<dyn Disk>) -> Result<Contents, Error> {
        Contents::load_any(disk, |_, _| Err(Error::Invalid("the folder belongs to a cluster".into())))
    }

    #[doc(hidden)]
    pub fn load_any(disk: Arc<dyn Disk>, open_log: OpenLog) -> Result<Contents, Error> {
        let disk = as_if_installed(disk)?;
        let mut is_node = folder::has(&*disk, NODE_FILE)?;
        let (mut state, mut store) = State::new(&config());
        let (mut damage, mut blocks, now) = (Vec::new(), BTreeMap::new(), now());
        let loaded = Checkpoint::load(&*disk).and_then(|found| match found {
            None if is_node => Err(Damage::missing(&*disk, Checkpoint::FILE).into()),
            None => check_nothing_is_missing(&*disk).map(|()| None),
            found => Ok(found),
        });
        let has_checkpoint = matches!(loaded, Ok(Some(_)));
        let mut mender = Mender::new(has_checkpoint);
        let scan = |from| Scan::new(disk.clone(), from).map(Box::new);
        let batches = match loaded {
            Ok(Some(checkpoint)) => {
                is_node |= checkpoint.mark.is_some();
                let batches = match is_node {
                    true => batches::of_node(&disk, checkpoint.mark.as_deref(), open_log)?,
                    false => scan(checkpoint.position)?,
                };
                let logs = checkpoint.store.logs.iter();
                blocks.extend(logs.map(|log| (log.id, log.blocks.iter().filter_map(Block::of).collect())));
                checkpoint.restore(&mut state, &mut store, now);
                batches
            }
            Ok(None) => scan(Position::START)?,
            Err(StorageError::Damage(found)) => {
                damage.push(found);
                mender.on_gap(&state);
                if is_node { open_log(disk.clone(), None)? } else { scan(spillway_journal::oldest_position(&*disk)?)? }
            }
            Err(other) => return Err(other.into()),
        };

        let (mut is_in_gap, mut batch_count) = (!damage.is_empty(), 0);
        read_records(&*batches, &*disk, |step| {
            match step {
                Step::Record(record) => mender.apply(&mut state, &mut store, record, now),
                Step::Gap(found) => {
                    // The files that a lost checkpoint had covered are rightly missing, and may be many.
                    if has_checkpoint || !std::mem::replace(&mut is_in_gap, true) {
                        damage.push(found);
                    }
                    mender.on_gap(&state);
                }
                Step::BatchEnd => {
                    (is_in_gap, batch_count) = (false, batch_count + 1);
                    run_tasks(&mut state, &mut store, &Discard)?;
                    while store.next_event().is_some() {}
                }
            }
            Ok(())
        })?;
        drop_unused_stages(&mut state, &mut store);
        if !has_checkpoint && !damage.is_empty() {
            damage.extend(mender.adopt_pages(&*disk, &mut state, &mut store, &mut blocks)?);
        }
        Ok(Contents { disk, state, blocks, batches, batch_count, is_node, damage, notes: mender.notes })
    }
}

impl Block {
    fn of(image: &BlockImage) -> Option<Block> {
        Some(match image {
            BlockImage::Listed { first, end, place, .. } => {
                Block { offsets: *first..*end, source: Source::Page(*place) }
            }
            BlockImage::Inline(entries) => Block {
                offsets: entries.first()?.0..entries.last()?.0 + 1,
                source: Source::Checkpoint(entries.clone()),
            },
        })
    }
}

/// Open transactions and unfinished uploads end with their broker. A committed transaction may need any body.
fn drop_unused_stages(state: &mut State, store: &mut Store) {
    if !state.stages.values().any(|stage| stage.is_committed && !stage.entries.is_empty()) {
        let unused: Vec<StageId> =
            state.stages.iter().filter(|(_, stage)| stage.users == 0).map(|(&id, _)| id).collect();
        unused.into_iter().for_each(|id| state.apply(store, Record::DropStage(id), 0));
    }
}
