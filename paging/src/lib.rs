//! Holds the messages of every address, by offset. Memory is a cache over page files.
//!
//! An address's messages form a log, cut into blocks. Writing a block to a page and evicting its messages
//! from memory are separate steps: a checkpoint only writes, and a full address writes and then evicts.
//! The [`Store`] does no I/O itself. It hands out [`Task`]s, and is told how they ended.

mod block;
mod cache;
mod damage;
mod format;
mod image;
mod log;
mod offset_set;
mod pages;
mod pressure;
mod rewrite;
mod scheduling;
mod seek;
mod store;
mod survey;
mod task;
mod timers;

pub use block::{Tally, View};
pub use format::{FOLDER, Place, check_format};
pub use image::{BlockImage, Capture, LogImage, StoreImage};
pub use log::{Limits, LogUsage};
pub use offset_set::OffsetSet;
pub use seek::Excess;
pub use store::{Event, Liveness, Store, Unavailable};
pub use survey::survey;
pub use task::{Done, Task};

/// Names a log. Never reused.
pub type LogId = u64;
