//! Everything live at one position of the journal. There is one file, replaced by renaming.
//!
//! The order of these fields is the disk format, and their names are that of an export.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};

use serde::{Deserialize, Serialize};
use spillway_journal::disk::{Disk, File};
use spillway_journal::{Damage, FORMAT_VERSION, Position, StorageError};
use spillway_message::StageId;
use spillway_paging::{Store, StoreImage};
use spillway_settings::{Overrides, SettingsChange};

use super::summed::{self, SummedWriter};
use crate::QueueId;
use crate::state::{AddressDefinition, AddressId, Backlog, Digest, Producers, QueueDefinition, Stage, State};

const UNFINISHED: &str = "checkpoint.tmp";
const MAGIC: &[u8; 8] = b"SPILLCKP";

#[derive(Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub position: Position,
    /// In a cluster, this says what it covers, and the position nothing.
    #[serde(default)]
    pub mark: Option<Vec<u8>>,
    pub last_id: u64,
    pub next_staging_offset: u64,
    pub settings: Vec<(String, Overrides)>,
    pub addresses: Vec<AddressImage>,
    pub queues: Vec<QueueImage>,
    pub stages: Vec<(StageId, Stage)>,
    pub store: StoreImage,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AddressImage {
    pub id: AddressId,
    pub definition: AddressDefinition,
    pub is_blocked_by_hand: bool,
    pub next_offset: u64,
    pub large: BTreeMap<u64, StageId>,
    #[serde(default)]
    pub duplicate_ids: Vec<Digest>,
    #[serde(default)]
    pub producers: Producers,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueImage {
    pub id: QueueId,
    pub definition: QueueDefinition,
    pub is_paused: bool,
    pub backlog: Backlog,
}

impl Checkpoint {
    pub const FILE: &str = "checkpoint";

    /// `state` must have applied exactly the batches before `position`.
    pub fn capture(state: &State, store: StoreImage, position: Position) -> Checkpoint {
        let addresses = state
            .addresses
            .iter()
            .filter(|(_, address)| address.is_applied && address.definition.lifetime.is_durable())
            .map(|(&id, address)| AddressImage {
                id,
                definition: address.definition.clone(),
                is_blocked_by_hand: address.is_blocked_by_hand,
                next_offset: address.next_offset.max(address.leased_until),
                large: address.large.clone(),
                duplicate_ids: address.duplicate_ids.durable(),
                producers: address.producers.image(),
            });
        let queues = state.queues.iter().filter(|(_, queue)| queue.is_applied && queue.definition.is_durable()).map(
            |(&id, queue)| {
                let mut backlog = queue.backlog.clone();
                backlog.remove_all(&state.addresses[&queue.definition.address].transient);
                QueueImage { id, definition: queue.definition.clone(), is_paused: queue.is_paused, backlog }
            },
        );
        Checkpoint {
            position,
            mark: None,
            last_id: state.last_id,
            next_staging_offset: state.next_staging_offset.max(state.staging_leased_until),
            settings: state
                .settings
                .api()
                .map(|(pattern, overrides)| (pattern.to_owned(), overrides.clone()))
                .collect(),
            addresses: addresses.collect(),
            queues: queues.collect(),
            stages: state
                .stages
                .iter()
                .filter(|(_, stage)| stage.is_durable)
                .map(|(&id, stage)| (id, stage.clone()))
                .collect(),
            store,
        }
    }

    pub fn restore(mut self, state: &mut State, store: &mut Store, now: u64) {
        state.last_id = self.last_id;
        state.next_staging_offset = self.next_staging_offset;
        state.stages.extend(self.stages);
        for (pattern, overrides) in self.settings {
            state.settings.change(&pattern, &SettingsChange::Replace(overrides));
        }
        for image in &self.addresses {
            state.add_address(store, image.id, image.definition.clone());
            let address = state.address_mut(image.id);
            image.duplicate_ids.iter().for_each(|&id| address.duplicate_ids.apply(id, true, u64::MAX));
            address.producers = image.producers.clone();
            (address.is_applied, address.is_blocked_by_hand, address.next_offset) =
                (true, image.is_blocked_by_hand, image.next_offset);
        }
        self.queues.sort_unstable_by_key(|image| image.id);
        for image in self.queues {
            state.add_queue(image.id, image.definition);
            let queue = state.queue_mut(image.id);
            (queue.is_applied, queue.is_paused, queue.backlog) = (true, image.is_paused, image.backlog);
            queue.backlog.restore(now);
        }
        for AddressImage { id, mut large, .. } in self.addresses {
            let holders = &state.addresses[&id].holders;
            large.retain(|&offset, _| holders.iter().any(|queue| state.queues[queue].backlog.holds(offset)));
            large.values().for_each(|&stage| state.use_stage(stage));
            state.address_mut(id).large = large;
        }
        store.restore(self.store, state);
    }

    /// Blocks. The pages that it lists must be synced first.
    pub fn save(&self, disk: &dyn Disk) -> io::Result<()> {
        let file = disk.open_or_create(UNFINISHED)?;
        file.truncate(0)?;
        if let Err(error) = self.write(&*file) {
            disk.remove(UNFINISHED)?;
            return Err(error);
        }
        file.sync()?;
        disk.rename(UNFINISHED, Checkpoint::FILE)?;
        // Until this, a power cut could bring back the old checkpoint, which needs the old files.
        disk.sync_folder("")
    }

    fn write(&self, file: &dyn File) -> io::Result<()> {
        let mut writer = SummedWriter::new(file);
        writer.write_all(MAGIC)?;
        writer.write_all(&FORMAT_VERSION.to_le_bytes())?;
        postcard::to_io(self, &mut writer).map_err(io::Error::other)?;
        writer.finish()
    }

    pub fn load(disk: &dyn Disk) -> Result<Option<Checkpoint>, StorageError> {
        match disk.open(Checkpoint::FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => Checkpoint::read(disk, &*opened?).map(Some),
        }
    }

    pub fn read(disk: &dyn Disk, file: &dyn File) -> Result<Checkpoint, StorageError> {
        let bytes = file.read(0, file.size()? as usize)?;
        let damaged = || Damage::new(disk, Checkpoint::FILE, "is damaged: it fails its checksum");
        let (version, payload) = summed::content(&bytes)
            .and_then(|content| content.strip_prefix(MAGIC)?.split_first_chunk())
            .ok_or_else(damaged)?;
        StorageError::check_version(disk, Checkpoint::FILE, u32::from_le_bytes(*version))?;
        Ok(postcard::from_bytes(payload).map_err(|_| damaged())?)
    }
}
