//! Picks the next task that may run, and takes in how each has ended.

use std::io;

use spillway_journal::{StorageError, disk};

use crate::block::{Slots, Stored};
use crate::task::{Located, Outcome, Work};
use crate::{Done, Event, Liveness, LogId, Store, Task};

const MAX_READS: usize = 4;
const MAX_WRITES: usize = 2;

impl Store {
    pub fn next_task(&mut self, liveness: &impl Liveness) -> Option<Task> {
        self.update_level();
        let work = self.next_read().or_else(|| self.next_write()).or_else(|| self.next_removal());
        work.or_else(|| self.next_salvage(liveness)).map(Task)
    }

    fn next_read(&mut self) -> Option<Work> {
        while self.running_reads < MAX_READS && self.pages.ticks >= self.reads_resume_at {
            let demanded = self.cache.demanded.pop_front().map(|(key, ())| key);
            let (log, first) = demanded.or_else(|| self.cache.wanted_ahead.pop_front())?;
            match self.logs.get(&log).and_then(|log| log.blocks.get(&first)).map(|block| block.stored) {
                _ if self.cache.entries.contains_key(&(log, first)) => {}
                Some(Stored::At(place))
                    if self.cache.reserve((log, first), place, demanded.is_some(), self.pages.ticks) =>
                {
                    self.running_reads += 1;
                    return Some(Work::Read { log, block: (first, place) });
                }
                _ => self.events.extend(demanded.map(|_| Event::Readable(log))),
            }
        }
        None
    }

    fn next_write(&mut self) -> Option<Work> {
        if self.unfinished_writes.len() - self.queued_writes.len() >= MAX_WRITES {
            self.evict_spilling();
            return None;
        }
        if self.queued_writes.is_empty() && self.pages.ticks >= self.writes_resume_at {
            self.spill();
        }
        self.queued_writes.pop_front().map(Work::Write)
    }

    fn next_removal(&mut self) -> Option<Work> {
        if self.is_removing || self.removal_holds > 0 || self.pages.removable.is_empty() {
            return None;
        }
        self.is_removing = true;
        Some(Work::Remove(std::mem::take(&mut self.pages.removable)))
    }

    /// Keeps every page file until the matching [`allow_removals`](Self::allow_removals).
    pub fn hold_removals(&mut self) {
        self.removal_holds += 1;
    }

    pub fn allow_removals(&mut self) {
        self.removal_holds -= 1;
    }

    /// An error means that the disk has failed.
    pub fn complete(&mut self, done: Done, liveness: &impl Liveness) -> io::Result<()> {
        match done.0 {
            Outcome::Written { number, log, blocks, result } => return self.on_written(number, log, &blocks, result),
            Outcome::Read { log, block, result } => self.on_read(log, block, result),
            Outcome::Salvaged { log, blocks } => self.on_salvaged(log, blocks, liveness),
            Outcome::Removed(result) => {
                self.is_removing = false;
                return result;
            }
        }
        Ok(())
    }

    fn on_written(&mut self, number: u64, id: LogId, blocks: &[Located], result: io::Result<()>) -> io::Result<()> {
        self.unfinished_writes.remove(&number);
        let (page, mut log) = (blocks[0].1.page, self.logs.get_mut(&id));
        for &(key, place) in blocks {
            let ended = log.as_mut().and_then(|log| log.end_write(key, place, result.is_ok()));
            if let Some(block) = ended.filter(|_| result.is_err()) {
                self.pages.release_bytes(page, block.live.bytes);
                self.pages.unpin(page, None);
            }
        }
        self.pages.unpin(page, log);
        self.relieve(id);
        self.is_out_of_space = result.is_err();
        match result {
            Err(error) if disk::is_out_of_space(&error) => {
                self.failed_write_count += 1;
                self.writes_resume_at = self.pages.ticks + 3;
                Ok(())
            }
            other => other,
        }
    }

    fn on_read(&mut self, log: LogId, (key, place): Located, result: Result<Slots, StorageError>) {
        self.running_reads -= 1;
        self.events.push(Event::Readable(log));
        match result {
            Ok(slots) => _ = self.cache.fill((log, key), place, slots, self.pages.ticks),
            Err(error) => {
                self.cache.remove((log, key));
                self.on_unreadable(log, (key, place), error);
            }
        }
    }
}
