//! Holds producers before the disk is full, so that consumers can still empty it.

use std::io;
use std::task::Waker;

use spillway_settings::ByteSize;

use super::Engine;
use crate::replica::{Ration, Room};
use crate::state::AddressId;
use crate::{AlarmReport, Severity};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Level {
    #[default]
    Ample,
    /// Within a quarter of the limit: the addresses that hold most of the disk wait.
    Nearing,
    Full,
}

#[derive(Default)]
pub struct DiskSpace {
    pub free: u64,
    level: Level,
    pub alarm: Option<AlarmReport>,
    /// What the journal had taken at the last measurement.
    measured_at: u64,
}

impl DiskSpace {
    #[inline]
    pub fn is_short(&self) -> bool {
        self.level != Level::Ample
    }

    pub fn is_full(&self) -> bool {
        self.level == Level::Full
    }
}

impl Engine {
    pub(super) fn disk_is_full_for(&self, log: AddressId) -> bool {
        let usage = self.store.usage(log);
        // Large bodies are in the staging log's files, but count in the size of their address.
        let held = usage.file_bytes.max(usage.live.bytes);
        self.disk_space.is_full() || (held > self.config.min_disk_free / 4 && held > self.store.file_bytes() / 4)
    }

    /// Under load a tick is too long to wait.
    pub(super) fn measure_disk_if_due(&mut self, waker: &Waker) -> io::Result<()> {
        let is_due = self.commit.log.review_shared_room(waker)
            || self.commit.counts.bytes - self.disk_space.measured_at > 1 << 20
            || (self.store.is_out_of_space() && !self.disk_space.is_full());
        if is_due { self.measure_disk() } else { Ok(()) }
    }

    /// Nothing can be written until there is another journal file.
    pub(super) fn is_journal_stuck(&self) -> bool {
        self.commit.is_stuck() || self.commit.log.shared_room() == Room::Exhausted
    }

    pub(super) fn ration_log(&self) {
        self.commit.log.ration(match self.disk_space.is_full() {
            _ if self.reserve.is_spent && self.compaction.is_running() => Ration::Nothing,
            true => Ration::Sparing,
            false => Ration::Ample,
        });
    }

    /// Roughly what the next checkpoint has to write to pages.
    pub(super) fn owed_to_checkpoint(&self) -> u64 {
        let journaled = self.commit.counts.bytes - self.compaction.bytes_covered + self.compaction.replayed_bytes;
        self.store.resident_memory().min(journaled)
    }

    pub(super) fn measure_disk(&mut self) -> io::Result<()> {
        let (free, limit) = (self.disk.free_space()?, self.config.min_disk_free);
        // What the next checkpoint will write is as good as taken.
        let owed = self.owed_to_checkpoint();
        let lacks_file = self.commit.prepare_again_at.is_some() || self.commit.log.shared_room() != Room::Enough;
        let cause = if self.store.is_out_of_space() || lacks_file {
            Some("a write found no space".to_owned())
        } else if free < limit {
            Some(format!("{} is free, below min-disk-free = {}", ByteSize(free), ByteSize(limit)))
        } else {
            (free < owed + owed / 8).then(|| format!("{} is free, and the next checkpoint needs it", ByteSize(free)))
        };
        if lacks_file && self.is_journal_stuck() {
            self.spend_reserve();
        }
        let shortfall = self.reserve.shortfall(owed);
        if cause.is_none() && free >= limit + owed + shortfall {
            self.grow_reserve(shortfall);
        }
        let level = match &cause {
            Some(_) => Level::Full,
            None if free < limit + limit / 4 => Level::Nearing,
            None => Level::Ample,
        };
        let mut alarm = self.disk_space.alarm.take();
        if level != self.disk_space.level {
            let nearing = format!("{} is free, close to min-disk-free = {}", ByteSize(free), ByteSize(limit));
            let (kind, severity) =
                if level == Level::Full { ("disk-full", Severity::Critical) } else { ("disk-low", Severity::Warning) };
            let (since, detail) = (Some(self.now.epoch_ms), cause.clone().unwrap_or(nearing));
            alarm = (level != Level::Ample).then_some(AlarmReport {
                kind,
                severity,
                address: None,
                bridge: None,
                since,
                detail,
            });
            self.sessions.should_retry = true;
            match (cause, level) {
                (Some(cause), _) => tracing::warn!("the disk is full, so producers wait: {cause}"),
                (None, Level::Nearing) => tracing::warn!(
                    "the disk is nearly full, so producers to the largest addresses wait: {} is free",
                    ByteSize(free)
                ),
                (None, _) => tracing::info!("the disk has room again, so producers resume: {} is free", ByteSize(free)),
            }
        }
        self.disk_space = DiskSpace { free, level, alarm, measured_at: self.commit.counts.bytes };
        Ok(())
    }
}
