//! The connections between nodes.

mod client;
mod frames;
mod handshake;
mod server;
mod snapshots;

pub use client::Network;
pub use frames::{Card, Purpose, Standing, read, read_append};
pub use handshake::{Request, Trust};
pub use server::serve;
