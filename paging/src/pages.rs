//! The page files: who still needs each, and when it may go.
//!
//! A page goes as soon as its last message is released, because that release is durable in the journal, and
//! replay reads no page. A page whose blocks were moved stays until a checkpoint has listed their new places.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::format::page_name;
use crate::log::Log;
use crate::{LogId, Place};

/// A page is not worth moving to free less than this.
const MIN_WASTE: u64 = 128 * 1024;

#[derive(Debug)]
pub(crate) struct Page {
    pub log: LogId,
    pub len: u64,
    /// Covers the offsets of all its blocks.
    pub offsets: Range<u64>,
    /// Its live blocks, and the writes to it that are under way.
    users: u64,
    live_bytes: u64,
    /// Padding of blocks that have been moved already. Moving them again would not free it.
    excused_bytes: u64,
    /// The newest checkpoint may list blocks here that are live elsewhere.
    has_moved_blocks: bool,
    pub changed_at: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Pages {
    pub by_id: BTreeMap<u64, Page>,
    pub next_id: u64,
    pub file_bytes: u64,
    /// Written since the last checkpoint was captured.
    pub unsynced: BTreeSet<u64>,
    /// Mostly dead, and so worth moving once they have stopped changing.
    pub sparse: BTreeSet<u64>,
    pub removable: Vec<String>,
    /// Name and size of pages that only the newest checkpoint needs.
    pub awaiting_checkpoint: Vec<(String, u64)>,
    /// Set where a checkpoint must stay whole without the journal: no page up to this one goes before the next.
    pub listed_through: Option<u64>,
    /// The store's clock.
    pub ticks: u64,
    /// The last tick at which no sparse page had settled.
    pub reviewed_at: u64,
}

impl Pages {
    /// Finds room for a block at the end of the log's open page, or in a new one.
    pub fn allocate(&mut self, log: &mut Log, len: u32) -> Place {
        let open = log.open_page.and_then(|page| Some((page, self.by_id.get(&page)?.len)));
        let (page, at) = open.filter(|&(_, at)| at < log.limits.page_size).unwrap_or_else(|| {
            self.next_id += 1;
            (self.next_id, 0)
        });
        log.open_page = Some(page);
        self.unsynced.insert(page);
        Place { page, at: at as u32, len }
    }

    pub fn add_block(
        &mut self,
        id: LogId,
        log: &mut Log,
        place: Place,
        offsets: Range<u64>,
        live_bytes: u64,
        is_moved: bool,
    ) {
        let page = self.by_id.entry(place.page).or_insert_with(|| Page {
            log: id,
            len: 0,
            offsets: offsets.clone(),
            users: 0,
            live_bytes: 0,
            excused_bytes: 0,
            has_moved_blocks: false,
            changed_at: 0,
        });
        let growth = (u64::from(place.at) + place.padded_len()).saturating_sub(page.len);
        page.len += growth;
        log.file_bytes += growth;
        self.file_bytes += growth;
        page.offsets = page.offsets.start.min(offsets.start)..page.offsets.end.max(offsets.end);
        page.users += 1;
        page.live_bytes += live_bytes;
        page.excused_bytes += if is_moved { place.padded_len() - u64::from(place.len) } else { 0 };
        self.release_bytes(place.page, 0);
    }

    pub fn release_bytes(&mut self, id: u64, bytes: u64) {
        let page = self.by_id.get_mut(&id).expect("a stored block has a page");
        page.live_bytes -= bytes;
        page.changed_at = self.ticks;
        if page.len >= 4 * (page.live_bytes + page.excused_bytes) + MIN_WASTE {
            self.sparse.insert(id);
        } else {
            self.sparse.remove(&id);
        }
    }

    pub fn pin(&mut self, id: u64) {
        self.by_id.get_mut(&id).expect("a stored block has a page").users += 1;
    }

    pub fn mark_moved(&mut self, id: u64) {
        self.by_id.get_mut(&id).expect("a stored block has a page").has_moved_blocks = true;
    }

    /// A block has left the page, or a write to it has ended.
    pub fn unpin(&mut self, id: u64, log: Option<&mut Log>) {
        let page = self.by_id.get_mut(&id).expect("a pinned page exists");
        page.users -= 1;
        if page.users > 0 {
            return;
        }
        let name = page_name(page.log, id);
        if page.has_moved_blocks || self.listed_through.is_some_and(|last| id <= last) {
            self.awaiting_checkpoint.push((name, page.len));
        } else {
            self.removable.push(name);
        }
        if let Some(log) = log {
            log.file_bytes -= page.len;
        }
        self.file_bytes -= page.len;
        self.by_id.remove(&id);
        self.sparse.remove(&id);
        self.unsynced.remove(&id);
    }
}
