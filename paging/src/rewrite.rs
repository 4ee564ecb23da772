//! Moves the few live messages off a sparse page, so that one stuck message does not pin it.
//!
//! They simply become unwritten again. The next write or checkpoint puts them somewhere dense.

use crate::block::{Slots, Stored};
use crate::task::{Located, Salvaged, Work};
use crate::{Event, Liveness, LogId, Store};

/// A page that changed within so many ticks is probably being drained, and will go by itself.
const SETTLED_AFTER: u64 = 10;
/// The most that one task brings into memory.
const MAX_SALVAGE: u64 = 4 << 20;

impl Store {
    pub(crate) fn next_salvage(&mut self, liveness: &impl Liveness) -> Option<Work> {
        if self.is_salvaging || self.is_out_of_space() || self.pages.reviewed_at == self.pages.ticks {
            return None;
        }
        let is_settled = |id: &&u64| self.pages.by_id[id].changed_at + SETTLED_AFTER <= self.pages.ticks;
        let Some(&id) = self.pages.sparse.iter().find(is_settled) else {
            self.pages.reviewed_at = self.pages.ticks;
            return None;
        };
        let page = &self.pages.by_id[&id];
        let mut taken = 0;
        let blocks: Vec<Located> = (self.logs.get(&page.log).into_iter())
            .flat_map(|log| log.blocks.range(page.offsets.clone()).filter(|(key, _)| !log.damaged.contains_key(key)))
            .filter_map(|(&key, block)| match block.stored {
                Stored::At(place) if place.page == id && taken < MAX_SALVAGE => {
                    taken += block.stored_size();
                    Some((key, place))
                }
                _ => None,
            })
            .collect();
        let work = (!blocks.is_empty()).then(|| Work::Salvage {
            log: page.log,
            blocks,
            live: liveness.live_in(page.log, page.offsets.clone()),
        });
        if let Some(log) = self.logs.get_mut(&page.log) {
            log.open_page.take_if(|open| *open == id);
        }
        self.pages.sparse.remove(&id);
        self.is_salvaging = work.is_some();
        work
    }

    pub(crate) fn on_salvaged(&mut self, id: LogId, blocks: Vec<Salvaged>, liveness: &impl Liveness) {
        self.is_salvaging = false;
        for ((key, place), result) in blocks {
            let entries = match result {
                Ok(entries) => entries,
                Err(error) => {
                    self.on_unreadable(id, (key, place), error);
                    continue;
                }
            };
            let Some(log) = self.logs.get_mut(&id) else { return };
            let Some(block) = log.blocks.get_mut(&key).filter(|block| block.stored == Stored::At(place)) else {
                continue;
            };
            let live = liveness.live_in(id, key..block.end);
            let slots: Slots = entries.into_iter().filter(|(offset, _)| live.contains(*offset)).collect();
            assert_eq!(
                slots.footprint.messages.count, block.live.count,
                "the store and its owner disagree on what is live"
            );

            self.pages.release_bytes(place.page, block.live.bytes);
            self.pressure.resident = self.pressure.resident + slots.footprint.memory - block.footprint().memory;
            log.resident -= block.footprint();
            log.resident += slots.footprint;
            log.live -= block.live;
            log.live += slots.footprint.messages;
            block.live = slots.footprint.messages;
            block.timestamp = slots.iter().next().map_or(block.timestamp, |(_, message)| message.header.timestamp);
            block.resident = Some(Box::new(slots));
            block.stored = Stored::No { is_moved: true };
            log.evictable.remove(&key);
            log.unwritten.insert(key);
            self.cache.remove((id, key));
            self.pages.mark_moved(place.page);
            self.pages.unpin(place.page, Some(log));
        }
        self.events.push(Event::Readable(id));
        self.relieve(id);
    }
}
