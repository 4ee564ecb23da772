//! The Raft log on disk: changes in the journal's batches, and a small file that says where to start reading them.

use std::io;

use serde::{Deserialize, Serialize};
use spillway_broker::replica::NODE_FILE;
use spillway_journal::disk::{self, BLOCK, Disk};
use spillway_journal::{Batch, Damage, FORMAT_VERSION, Position, StorageError, checksum};

use crate::types::{Entry, LogId, NodeId, Vote, len_of, records_of};

const UNFINISHED: &str = "node.tmp";
const MAGIC: &[u8; 8] = b"SPILLNOD";

/// Stored with postcard, so the order of variants and fields is the format. An entry's records follow it.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Append(Entry),
    Vote(Vote),
    TruncateFrom(u64),
    Purge(LogId),
}

impl Change {
    /// Returns where in the batch an entry's records start.
    pub fn encode(&self, batch: &mut Batch) -> usize {
        batch.put(&postcard::to_stdvec(self).expect("a change can be serialised"));
        let at = batch.len();
        if let Change::Append(entry) = self {
            batch.put(records_of(entry).map_or(&[], |records| records));
        }
        at
    }

    /// Also gives an entry's records, which it leaves out of the entry.
    pub fn decode<'a>(input: &mut &'a [u8]) -> Option<(Change, &'a [u8])> {
        let (change, rest) = postcard::take_from_bytes(input).ok()?;
        let records;
        (records, *input) =
            rest.split_at_checked(if let Change::Append(entry) = &change { len_of(entry) } else { 0 })?;
        Some((change, records))
    }
}

/// Who the node is, and what it must remember of the journal before `from`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub id: NodeId,
    pub name: String,
    pub vote: Option<Vote>,
    pub purged: Option<LogId>,
    pub from: Position,
}

impl Head {
    /// Blocks, as does [`load`](Self::load).
    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        let content = postcard::to_extend(self, [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat());
        let (content, mut block) = (content.map_err(io::Error::other)?, disk::zeros(BLOCK));
        block[..content.len()].copy_from_slice(&content);
        let (summed, sum) = block.split_last_chunk_mut().expect("a block has room for a sum");
        *sum = checksum(summed).to_le_bytes();
        let file = disk.open_or_create(UNFINISHED)?;
        file.write_at(&block, 0)?;
        file.sync()?;
        disk.rename(UNFINISHED, NODE_FILE)?;
        disk.sync_folder("")
    }

    pub fn load(disk: &dyn Disk) -> Result<Option<Head>, StorageError> {
        let block = match disk.open(NODE_FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?.read(0, BLOCK)?,
        };
        let damaged = || Damage::new(disk, NODE_FILE, "is damaged: it fails its checksum");
        let summed = block.split_last_chunk().filter(|(summed, sum)| checksum(summed) == u32::from_le_bytes(**sum));
        let (version, content) =
            summed.and_then(|(summed, _)| summed.strip_prefix(MAGIC)?.split_first_chunk()).ok_or_else(damaged)?;
        StorageError::check_version(disk, NODE_FILE, u32::from_le_bytes(*version))?;
        Ok(Some(postcard::from_bytes(content).map_err(|_| damaged())?))
    }
}
