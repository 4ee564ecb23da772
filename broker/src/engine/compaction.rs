//! Writes checkpoints, so that the journal and the time to replay it stay bounded. Traffic goes on meanwhile.
//!
//! The order is: capture, write and sync the pages, write and sync the checkpoint, and only then recycle journal
//! files and remove pages. A crash at any point leaves the old checkpoint with all that it needs.

use std::io;
use std::time::Duration;

use spillway_journal::disk;
use spillway_paging::Capture;

use super::Engine;
use super::commit::CommitCounts;
use super::log::Cut;
use crate::Code;
use crate::api::handle::Reply;
use crate::storage::Checkpoint;

/// About a second of replay each.
const MAX_REPLAY_BYTES: u64 = 448 << 20;
const MAX_REPLAY_RECORDS: u64 = 3_000_000;
/// Pages that only the old checkpoint needs are worth a new one at this size, or when traffic has stopped.
const MAX_SUPERSEDED_BYTES: u64 = 128 << 20;
const PAUSE: Duration = Duration::from_secs(1);

enum Phase {
    Idle,
    /// Large backlogs are being written ahead of the capture.
    Flushing,
    /// The blocks that the captured checkpoint lists are being written.
    Writing(Box<Checkpoint>, Capture, Box<(Cut, CommitCounts)>),
    Saving,
}

pub struct Compaction {
    phase: Phase,
    /// Waiting for the next checkpoint, and for the one under way.
    requested: Vec<Reply<()>>,
    serving: Vec<Reply<()>>,
    /// What the journal had taken, in this run, when the newest checkpoint was captured.
    pub bytes_covered: u64,
    records_covered: u64,
    /// What an earlier run left in the journal.
    pub replayed_bytes: u64,
    replayed_records: u64,
    pub not_before: Duration,
    has_begun_final: bool,
    /// The journal has outrun compaction, so producers wait.
    pub is_behind: bool,
    pub count: u64,
}

impl Compaction {
    pub fn new(replayed_bytes: u64, replayed_records: u64) -> Compaction {
        Compaction {
            phase: Phase::Idle,
            requested: Vec::new(),
            serving: Vec::new(),
            bytes_covered: 0,
            records_covered: 0,
            replayed_bytes,
            replayed_records,
            not_before: Duration::ZERO,
            has_begun_final: false,
            is_behind: false,
            count: 0,
        }
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::Idle)
    }

    /// The checkpoint of a clean stop has ended.
    pub fn is_final(&self) -> bool {
        self.has_begun_final && !self.is_running()
    }
}

impl Engine {
    pub(crate) fn request_checkpoint(&mut self, reply: Reply<()>) {
        // What a leader has proposed may be waiting for a follower that needs this very checkpoint.
        if self.replication.is_some() {
            return self.compaction.requested.push(reply);
        }
        self.when_settled(|engine| engine.compaction.requested.push(reply));
    }

    pub(super) fn compaction_needs_tick(&self) -> bool {
        self.compaction.not_before > self.now.steady || self.store.bytes_awaiting_checkpoint() > 0
    }

    pub(super) fn run_compaction(&mut self) {
        if !self.compaction.is_running() && self.should_compact() {
            self.compaction.has_begun_final = self.is_stopping;
            self.compaction.phase = Phase::Flushing;
            self.store.start_flush();
        }
        if matches!(self.compaction.phase, Phase::Flushing) && self.store.is_flushed() {
            let (image, capture) = self.store.capture();
            let cut = self.commit.log.cut();
            let checkpoint =
                Checkpoint { mark: cut.mark.clone(), ..Checkpoint::capture(&self.state, image, cut.position) };
            self.compaction.serving = std::mem::take(&mut self.compaction.requested);
            self.compaction.phase = Phase::Writing(Box::new(checkpoint), capture, Box::new((cut, self.commit.counts)));
        }
        if let Phase::Writing(_, capture, _) = &self.compaction.phase
            && let Some(is_written) = self.store.is_written(capture)
            && let Phase::Writing(checkpoint, capture, covered) =
                std::mem::replace(&mut self.compaction.phase, Phase::Saving)
        {
            self.spawn(
                move |disk| {
                    let written = if is_written {
                        Ok(())
                    } else {
                        Err(io::Error::new(io::ErrorKind::StorageFull, "there is no space for its pages"))
                    };
                    let saved = written.and_then(|()| capture.sync_pages(disk)).and_then(|()| checkpoint.save(disk));
                    (capture, saved)
                },
                move |engine, (capture, saved)| engine.end_compaction(capture, *covered, saved),
            );
        }
        let bound = MAX_REPLAY_BYTES.max(self.config.journal_file_size);
        self.compaction.is_behind =
            self.compaction.is_running() && self.commit.log.uncovered().filled_bytes > 2 * bound;
    }

    fn should_compact(&self) -> bool {
        let (compaction, usage) = (&self.compaction, self.commit.log.uncovered());
        if self.is_stopping {
            return !compaction.has_begun_final && self.commit.is_quiet();
        }
        if !compaction.requested.is_empty() {
            return true;
        }
        // Pages for a checkpoint that cannot be finished would take the space that acknowledgements need.
        let is_hopeless = self.reserve.is_spent && self.disk_space.free < self.owed_to_checkpoint();
        if compaction.not_before > self.now.steady || (is_hopeless && !self.is_journal_stuck()) {
            return false;
        }
        let bytes = compaction.replayed_bytes + self.commit.counts.bytes - compaction.bytes_covered;
        let records = compaction.replayed_records + self.commit.counts.records - compaction.records_covered;
        let has_enough_files =
            self.config.compact_min_files > 0 && usage.files as u64 >= self.config.compact_min_files.max(2);
        // A paged message is dead in the journal, so only what is in memory can be live there.
        let is_mostly_dead = self.store.resident_memory() * 100 < usage.filled_bytes * self.config.compact_percentage;
        let is_idle = self.commit.last_write + PAUSE <= self.now.steady;
        let superseded = self.store.bytes_awaiting_checkpoint();
        (has_enough_files && is_mostly_dead)
            || bytes.max(usage.filled_bytes) >= MAX_REPLAY_BYTES
            || records >= MAX_REPLAY_RECORDS
            || superseded >= MAX_SUPERSEDED_BYTES
            || (superseded > 0 && (is_idle || self.disk_space.is_short()))
            // Recycling is the one way to a new journal file that takes no space.
            || (self.disk_space.is_short() && self.commit.log.has_file_to_free())
    }

    fn end_compaction(
        &mut self,
        capture: Capture,
        (cut, counts): (Cut, CommitCounts),
        saved: io::Result<()>,
    ) -> io::Result<()> {
        self.store.end_capture(capture, saved.is_ok());
        let compaction = &mut self.compaction;
        compaction.phase = Phase::Idle;
        let result = match saved {
            Ok(()) => {
                self.commit.log.on_checkpoint(&cut);
                (compaction.bytes_covered, compaction.records_covered) = (counts.bytes, counts.records);
                (compaction.replayed_bytes, compaction.replayed_records) = (0, 0);
                compaction.count += 1;
                Ok(())
            }
            Err(error) if disk::is_out_of_space(&error) => {
                tracing::warn!("compaction is put off: {error}");
                compaction.not_before = self.now.steady + PAUSE;
                Err(Code::DiskFull.because(format!("cannot compact: {error}")))
            }
            Err(error) => return Err(error),
        };
        compaction.serving.drain(..).for_each(|reply| _ = reply.send(result.clone()));
        self.remove_surplus_journal_files();
        self.measure_disk()
    }

    /// Keeps about as many files for recycling as the journal fills between two checkpoints.
    fn remove_surplus_journal_files(&mut self) {
        let keep = if self.disk_space.is_short() { 2 } else { self.config.compact_min_files.max(2) };
        let names = self.commit.log.journal_mut().map_or(Vec::new(), |journal| journal.take_surplus(keep as usize));
        if !names.is_empty() {
            self.spawn(move |disk| names.iter().try_for_each(|name| disk.remove(name)), |_, removed| removed);
        }
    }
}
