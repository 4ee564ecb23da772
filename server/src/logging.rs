//! The log, on standard error: lines for people, or one JSON object a line.

use std::io::{self, IsTerminal, Write};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum LogFormat {
    // An empty variable counts as unset, as all of ours do.
    #[default]
    #[value(alias = "")]
    Text,
    Json,
}

impl LogFormat {
    pub fn start(self) {
        // A later directive replaces an earlier one only for the same target, so a level alone leaves the audit log on.
        let wanted = std::env::var("SPILLWAY_LOG").unwrap_or_default();
        // openraft reports every failed heartbeat as an error. The cluster says what matters in its own words.
        let filter = EnvFilter::builder().parse_lossy(format!("info,audit=info,openraft=off,{wanted}"));
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let lines = [true, false].map(|is_audit| {
            let log = tracing_subscriber::fmt::layer()
                .with_writer(io::stderr)
                .with_target(is_audit)
                // Reporting a failed write would panic, and a closed log pipe must not stop the broker.
                .log_internal_errors(false);
            let log = match self {
                Self::Text => log.with_ansi(colour).boxed(),
                Self::Json => log.json().flatten_event(true).boxed(),
            };
            log.with_filter(filter_fn(move |event| (event.target() == "audit") == is_audit))
        });
        tracing_subscriber::registry().with(filter).with(Vec::from(lines)).init();
    }

    /// Says why the program ends.
    pub fn report(self, error: &anyhow::Error) {
        match self {
            Self::Text => _ = writeln!(io::stderr(), "error: {error:#}"),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}
