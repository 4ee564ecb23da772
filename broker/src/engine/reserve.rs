//! Disk space that is set aside in a file, and given up when consumers cannot go on without it.
//!
//! `min-disk-free` cannot keep another program from taking the last byte. Acknowledging needs journal files, and
//! reusing those needs a checkpoint, so without this consumers could not free anything then. It goes as late
//! as possible, because a program that is still writing would take it too.

use std::io;

use spillway_journal::disk::{self, Disk};

use super::Engine;

const FILE: &str = "reserve";
/// Enough for a few small journal files and a checkpoint's own file.
const MIN_SIZE: u64 = 4 << 20;
const MAX_SIZE: u64 = 128 << 20;
/// The need falls with every checkpoint, so it shrinks only once the need has stayed low for so many ticks.
const SHRINK_AFTER: u32 = 10;

#[derive(Default)]
pub struct Reserve {
    held: u64,
    /// What is held once the resizing under way has ended.
    target: u64,
    /// It has been given up, and there has not been room to take it back.
    pub is_spent: bool,
    /// For how many ticks it has been larger than it needs to be.
    oversized_for: u32,
}

impl Reserve {
    /// Blocks.
    pub fn open(disk: &dyn Disk) -> io::Result<Reserve> {
        let held = match disk.open(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => 0,
            opened => opened?.size()?,
        };
        Ok(Reserve { held, target: held, is_spent: false, oversized_for: 0 })
    }

    /// What it lacks to cover a checkpoint that has `owed` bytes of pages to write.
    pub fn shortfall(&self, owed: u64) -> u64 {
        size_for(owed).saturating_sub(self.held)
    }
}

/// In steps, so that it seldom changes.
fn size_for(owed: u64) -> u64 {
    (owed + MIN_SIZE * 3 / 4).next_power_of_two().clamp(MIN_SIZE, MAX_SIZE)
}

impl Engine {
    pub(super) fn is_reserve_oversized(&self) -> bool {
        self.reserve.held > size_for(self.owed_to_checkpoint()) && !self.disk_space.is_short()
    }

    pub(super) fn tick_reserve(&mut self) {
        self.reserve.oversized_for = if self.is_reserve_oversized() { self.reserve.oversized_for + 1 } else { 0 };
        if self.reserve.oversized_for >= SHRINK_AFTER {
            self.resize_reserve(size_for(self.owed_to_checkpoint()));
        }
    }

    pub(super) fn spend_reserve(&mut self) {
        // The next start needs it more than a stop does. A compaction that began without space would waste it.
        if !self.is_stopping && !self.compaction.is_running() {
            self.reserve.is_spent = true;
            self.resize_reserve(0);
        }
    }

    pub(super) fn grow_reserve(&mut self, bytes: u64) {
        self.reserve.is_spent = false;
        self.resize_reserve(self.reserve.held + bytes);
    }

    fn resize_reserve(&mut self, size: u64) {
        if self.reserve.target != self.reserve.held || size == self.reserve.held {
            return;
        }
        self.reserve.target = size;
        self.spawn(
            move |disk| match size {
                // Some file systems hand out freed blocks only once the removal is synced.
                0 => disk.remove(FILE).and_then(|()| disk.sync_folder("")),
                _ => disk.set_aside(FILE, size),
            },
            move |engine, resized| {
                // Also if it found no space to grow: what it has is worth keeping, and must be given back in its time.
                (engine.reserve.held, engine.reserve.target) = (size, size);
                match resized {
                    Err(error) if !disk::is_out_of_space(&error) => return Err(error),
                    _ if size == 0 => engine.compaction.not_before = engine.now.steady,
                    _ => {}
                }
                engine.measure_disk()
            },
        );
    }
}
