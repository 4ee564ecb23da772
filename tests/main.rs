//! Black-box tests of the `spillway` binary: each starts its own broker and uses only its sockets, log and exit status.

mod acknowledgements;
mod bad_input;
mod bodies;
mod commands;
mod compaction;
mod configuration;
mod crashes;
mod damage;
mod handshake;
mod headers;
mod heart_beats;
mod lifecycle;
mod live_settings;
mod monitoring;
mod paging;
mod policies;
mod queues;
mod receipts;
mod recovery;
mod redelivery;
mod rest;
mod support;
mod topics;
mod transactions;
