//! Remembers the blocks that cannot be read, so that their readers are told and all others go on.

use std::io::{self, ErrorKind};

use spillway_journal::disk::Disk;
use spillway_journal::{Damage, StorageError};

use crate::block::Stored;
use crate::format::page_name;
use crate::log::Log;
use crate::task::Located;
use crate::{LogId, OffsetSet, Store};

impl Store {
    pub fn first_damage(&self) -> Option<&Damage> {
        self.first_damage.as_ref()
    }

    /// For an owner that reports the [first](Self::first_damage) itself.
    pub fn log_no_damage(&mut self) {
        self.logs_no_damage = true;
    }

    pub fn damage(&self, id: LogId) -> Option<&Damage> {
        self.logs.get(&id)?.damaged.values().next()
    }

    /// The damage to a block that holds one of these offsets.
    pub fn damage_among(&self, id: LogId, offsets: &OffsetSet) -> Option<&Damage> {
        let log = self.logs.get(&id)?;
        let is_among = |key: u64| log.blocks.get(&key).is_some_and(|block| offsets.count_in(key..block.end) > 0);
        log.damaged.iter().find_map(|(&key, damage)| is_among(key).then_some(damage))
    }

    /// Finds missing and truncated pages without reading them, and cuts off what lies beyond their listed blocks.
    pub fn check_page_sizes(&mut self, disk: &dyn Disk) -> io::Result<()> {
        let mut found = Vec::new();
        for (&id, page) in self.pages.by_id.iter().filter(|(id, _)| !self.pages.unsynced.contains(id)) {
            let name = page_name(page.log, id);
            let (len, damage) = match disk.open(&name) {
                Err(error) if error.kind() == ErrorKind::NotFound => (0, Damage::missing(disk, &name)),
                opened => {
                    let file = opened?;
                    let len = file.size()?;
                    if len > page.len {
                        file.truncate(page.len)?;
                    }
                    (len, Damage::truncated(disk, &name, len, page.len))
                }
            };
            if len < page.len {
                let blocks = self.logs[&page.log].blocks.range(page.offsets.clone());
                let places = blocks.filter_map(|(&key, block)| Some((key, block.place()?)));
                let lost = places.filter(|(_, place)| place.page == id && u64::from(place.at + place.len) > len);
                found.extend(lost.map(|block| (page.log, block, damage.clone())));
            }
        }
        found.into_iter().for_each(|(log, block, damage)| self.on_unreadable(log, block, damage.into()));
        Ok(())
    }

    pub(crate) fn on_unreadable(&mut self, id: LogId, (key, place): Located, error: StorageError) {
        // A page may be removed while a read of a block that has since died is under way.
        let is_wanted = |log: &&mut Log| log.blocks.get(&key).is_some_and(|block| block.stored == Stored::At(place));
        let Some(log) = self.logs.get_mut(&id).filter(is_wanted) else { return };
        match error {
            StorageError::Damage(damage) => {
                if !self.logs_no_damage && !log.damaged.values().any(|known| known.file == damage.file) {
                    tracing::error!("{damage}");
                }
                self.first_damage.get_or_insert_with(|| damage.clone());
                log.damaged.insert(key, damage);
            }
            other => {
                tracing::warn!("{other}; trying again");
                self.reads_resume_at = self.pages.ticks + 10;
            }
        }
    }
}
