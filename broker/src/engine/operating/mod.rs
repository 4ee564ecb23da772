//! What operators see and do: reports, lists, and passes through a queue.

mod browsing;
mod clients;
mod listing;
mod reporting;
mod sweeps;
mod transfers;
