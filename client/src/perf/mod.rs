//! `spillway perf`: loads a broker, measures it, and verifies every message.
//!
//! It shares processors with the broker that it measures, so a message costs no allocation,
//! system call or clock read of its own.

mod args;
mod clients;
mod consumer;
mod meter;
mod producer;
mod report;
mod run;
mod seen;
mod shared;
mod stamp;
mod verify;

use std::io::{self, Write};

use anyhow::{Result, ensure};
pub use args::PerfArgs;
use indicatif::ProgressBar;
use run::Run;
use verify::Faults;

use crate::endpoint::{SCHEMES, Scheme};

pub fn perf(args: PerfArgs) -> Result<()> {
    perf_over(SCHEMES, args)
}

/// Lets a benchmark put the same load on a broker that speaks neither STOMP nor AMQP.
pub fn perf_over(schemes: &'static [Scheme], args: PerfArgs) -> Result<()> {
    args.check()?;
    let mut run = Run::connect(&args.broker.endpoint_among(schemes)?, &args)?;
    let display = ProgressBar::new_spinner();
    let outcome = run.drive(&display);
    display.finish_and_clear();

    // A failed run is reported too: after a crash, the confirmed count is what the broker still owes.
    let report = run.report(&outcome);
    let text = if args.json { serde_json::to_string(&report)? + "\n" } else { report.to_string() };
    let printed = io::stdout().write_all(text.as_bytes());
    outcome?;
    ensure!(report.faults == Faults::default(), "verification failed: {}", report.faults);
    Ok(printed?)
}
