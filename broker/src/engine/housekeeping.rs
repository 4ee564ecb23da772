//! What the engine does by the clock, and whether it needs the clock at all.

use std::io;

use super::Engine;

impl Engine {
    /// When a broker that is idle needs a tick, in epoch milliseconds.
    pub(super) fn chores_due(&self) -> Option<u64> {
        self.retention.next_due.into_iter().chain(self.producers_due()).min().filter(|_| !self.is_stopping)
    }

    /// An idle broker sets no timer, and so uses no CPU.
    pub(super) fn needs_tick(&self) -> bool {
        self.store.needs_tick()
            || self.commit.needs_tick()
            || self.alarms.needs_tick()
            || self.disk_space.is_short()
            || self.compaction_needs_tick()
            || self.sessions.has_waiters()
            || !self.awaiting_io.is_empty()
            || self.may_have_slow_consumers
            || self.transactions.needs_tick
            || self.retention.needs_tick
            || self.is_reserve_oversized()
    }

    pub(super) fn is_tick_due(&self) -> bool {
        match self.next_tick {
            Some(tick) => tick <= self.now.steady,
            None => self.chores_due().is_some_and(|due| due <= self.now.epoch_ms),
        }
    }

    pub(super) fn tick(&mut self) -> io::Result<()> {
        self.next_tick = None;
        self.store.tick();
        self.postponed.append(&mut self.awaiting_io);
        self.tick_commit();
        self.tick_alarms();
        self.tick_reserve();
        self.check_slow_consumers();
        self.time_out_transactions();
        self.sweep_addresses();
        self.trim_retention();
        self.forget_idle_producers();
        self.table_bytes = self.state.table_bytes();
        self.sessions.should_retry = true;
        self.measure_disk()
    }
}
