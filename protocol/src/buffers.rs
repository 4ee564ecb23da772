//! The memory that connections share for bytes on their way in and out. Each has [`OWN`] whatever the others do.

use std::path::Path;
use std::sync::Arc;

use spillway_broker::{Config, GUARANTEED, Pool};

use crate::intake::Shares;
use crate::spool::Spool;

pub const OWN: usize = GUARANTEED as usize;

#[derive(Clone)]
pub struct Buffers {
    pub(crate) shares: Arc<Shares>,
    /// Output that full sockets have not taken, while it is in memory.
    pub(crate) unwritten: Arc<Pool>,
    /// Answers that clients have not read, in memory or in the spool.
    pub(crate) unread: Arc<Pool>,
    pub(crate) spool: Arc<Spool>,
}

impl Buffers {
    /// The spool is a file without a name in `folder`.
    pub fn new(config: &Config, folder: &Path) -> Buffers {
        let shares = (config.global_max_size >> 20).clamp(16, 256) as usize;
        Buffers {
            shares: Arc::new(Shares::new(shares, config.limits.stall_timeout)),
            unwritten: Pool::new((config.global_max_size / 8).clamp(2 << 20, 64 << 20), u64::MAX),
            unread: Pool::new(64 << 20, 16 << 20),
            spool: Arc::new(Spool::new(folder, config.min_disk_free)),
        }
    }
}
