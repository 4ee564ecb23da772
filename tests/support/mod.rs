//! The harness. It shares no code with the broker, so that a fault in one cannot hide the same fault in the other.
//! The exception is the AMQP codec, which has tests against an independent one.

mod admin;
pub mod amqp;
mod broker;
mod client;
pub mod cluster;
mod data;
mod frame;
mod payload;
mod program;
mod proxy;
pub mod security;
mod wait;
mod ways;
mod websocket;
mod workload;

pub use admin::{Reply, column, percent_encoded};
pub use broker::{Broker, Folder};
pub use client::Client;
pub use frame::{Frame, VERSIONS};
pub use payload::{number, numbered, numbers, random_bytes, sends, sequenced, texts, transacted};
pub use program::{Outcome, run, spillway};
pub use proxy::Proxy;
pub use wait::{PATIENCE, epoch_millis, wait_for, wait_until};
pub use ways::three_ways;
pub use websocket::WebSocket;
pub use workload::{Workload, io_uring_or_fallback, variable};

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
