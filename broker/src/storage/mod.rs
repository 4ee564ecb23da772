//! The state on disk: a checkpoint, and the journal that follows it.

mod checkpoint;
mod recovery;
mod summed;

pub use checkpoint::Checkpoint;
pub use recovery::{Recovered, recover};
