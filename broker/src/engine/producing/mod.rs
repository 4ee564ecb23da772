//! The way of a message in: from a send, alone or in a transaction, to the record that stores it.

pub mod admission;
pub mod bodies;
mod idempotence;
mod publications;
pub mod routing;
mod sending;
pub mod transactions;
