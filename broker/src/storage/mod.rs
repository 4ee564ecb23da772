//! The state on disk: a checkpoint, and the journal that follows it.

mod checkpoint;
#[cfg(test)]
mod fixture;
mod recovery;
mod summed;
mod version;

pub use checkpoint::{AddressImage, Checkpoint, QueueImage};
pub use recovery::{Recovered, check_nothing_is_missing, records_of, recover, run_tasks};
pub use version::check_format;
