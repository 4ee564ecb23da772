//! The log, on standard error: lines for people, or one JSON object a line.

use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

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
        let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("SPILLWAY_LOG");
        let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter.from_env_lossy())
            .with_writer(io::stderr)
            .with_target(false)
            // Reporting a failed write would panic, and a closed log pipe must not stop the broker.
            .log_internal_errors(false);
        match self {
            Self::Text => log.with_ansi(colour).init(),
            Self::Json => log.json().flatten_event(true).init(),
        }
    }

    /// Says why the program ends.
    pub fn report(self, error: &anyhow::Error) {
        match self {
            Self::Text => _ = writeln!(io::stderr(), "error: {error:#}"),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}
