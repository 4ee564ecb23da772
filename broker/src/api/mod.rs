//! What protocols, the admin API and the program see of the broker.

pub mod allowance;
pub mod config;
pub mod events;
pub mod handle;
pub mod histogram;
pub mod limits;
mod operations;
pub mod ops;
pub mod queries;
pub mod refusal;
pub mod reports;
pub mod session;
pub mod stamps;
