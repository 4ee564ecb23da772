//! Bounds the bytes in transit between connections and the engine, for each connection and for all together.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What every connection may use however much the others hold, so that none can starve another.
pub const GUARANTEED: u64 = 32 * 1024;

#[derive(Debug)]
pub struct Pool {
    used: AtomicU64,
    size: u64,
    most_each: u64,
}

impl Pool {
    pub fn new(size: u64, most_each: u64) -> Arc<Pool> {
        Arc::new(Pool { used: AtomicU64::new(0), size, most_each })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }
}

/// One connection's use of a pool.
#[derive(Debug)]
pub struct Allowance {
    pool: Arc<Pool>,
    used: u64,
}

impl Allowance {
    pub fn new(pool: &Arc<Pool>) -> Allowance {
        Allowance { pool: pool.clone(), used: 0 }
    }

    pub fn used(&self) -> u64 {
        self.used
    }

    pub fn room(&self) -> u64 {
        let shared = self.pool.size.saturating_sub(self.pool.used());
        (GUARANTEED.saturating_sub(self.used) + shared).min(self.pool.most_each.saturating_sub(self.used))
    }

    pub fn add(&mut self, bytes: u64) {
        self.set(self.used + bytes);
    }

    pub fn remove(&mut self, bytes: u64) {
        self.set(self.used.saturating_sub(bytes));
    }

    pub(crate) fn move_to(&mut self, pool: &Arc<Pool>) {
        let used = self.used;
        *self = Allowance::new(pool);
        self.set(used);
    }

    #[inline]
    pub fn set(&mut self, used: u64) {
        let (before, after) = (self.used.saturating_sub(GUARANTEED), used.saturating_sub(GUARANTEED));
        if before != after {
            self.pool.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
        self.used = used;
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.set(0);
    }
}
