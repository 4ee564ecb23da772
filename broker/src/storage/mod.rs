//! The state on disk: a checkpoint, and the journal that follows it.

mod checkpoint;
mod recovery;
mod summed;

pub use checkpoint::{AddressImage, Checkpoint, QueueImage};
pub use recovery::{Recovered, check_nothing_is_missing, records_of, recover, run_tasks};
