//! Puts the load of `spillway perf` on what it cannot reach: NATS JetStream, and a relay that does no work.

mod jetstream;
mod relay;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;
use spillway_client::{IdleLimits, PerfArgs, Scheme, perf_over};

const SCHEMES: &[Scheme] = &[
    Scheme { name: "nats", default_port: 4222, protocol: || Box::new(jetstream::JetStream::default()) },
    Scheme { name: "relay", default_port: 4223, protocol: || Box::new(relay::Client::default()) },
];

/// Neither server closes a quiet connection, and `perf` has a time-out of its own.
const NO_IDLE_LIMITS: IdleLimits = IdleLimits { keep_alive: Duration::from_secs(60), silence: Duration::MAX };

#[derive(Parser)]
enum Command {
    /// As `spillway perf`, with a nats:// or relay:// URL
    Perf(Box<PerfArgs>),
    /// Confirm and forward messages without storing them
    Relay { listen: SocketAddr },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Perf(args) => perf_over(SCHEMES, *args),
        Command::Relay { listen } => relay::serve(listen),
    }
}
