//! The engine's end of each connection. Every operation enters at `requests`.

mod identities;
pub mod lines;
mod permissions;
pub mod requests;
pub mod sessions;
