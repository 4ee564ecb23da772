//! The log as openraft sees it. Entries may come without their records, which [`Log::load`] fetches where they are used.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};

use super::format::Change;
use super::{Log, MAX_UNWRITTEN};
use crate::types::{Entry, LogId, Types, Vote, len_of};

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let entries = self.shared.index().range(start..end).map(|slot| slot.entry.clone()).collect();
        Ok(entries)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.shared.index().vote)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        Ok(self.portion(start..end))
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Log;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let index = self.shared.index();
        Ok(LogState { last_purged_log_id: index.purged, last_log_id: index.last() })
    }

    async fn get_log_reader(&mut self) -> Log {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write_durably(Change::Vote(*vote)).await
    }

    async fn save_committed(&mut self, committed: Option<LogId>) -> io::Result<()> {
        self.shared.committed.send_replace(committed.next_index());
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry, IntoIter: Send> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let entries = Vec::from_iter(entries);
        let len = entries.iter().map(len_of).sum::<usize>().min(MAX_UNWRITTEN);
        let room = self.shared.unwritten.clone().acquire_many_owned(len as u32).await.map_err(io::Error::other)?;
        let done = move || {
            drop(room);
            callback.io_completed(Ok(()));
        };
        self.write(entries.into_iter().map(Change::Append).collect(), Box::new(done));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.write_durably(Change::TruncateFrom(last.next_index())).await
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.write(vec![Change::Purge(last)], Box::new(|| ()));
        Ok(())
    }
}
