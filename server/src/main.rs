//! The `spillway` program.

mod backup;
mod config;
mod data;
mod migrate;
mod progress;
mod serve;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use spillway_client::{PerfArgs, ReceiveArgs, SendArgs};
use spillway_operate::ApiError;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::config::{Config, ServeArgs};

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the broker
    Serve(ServeArgs),
    /// Send messages to a queue or topic
    Send(SendArgs),
    /// Print messages from a queue or topic
    Receive(ReceiveArgs),
    /// Measure a broker's rate and latency, and verify what it delivers
    Perf(PerfArgs),
    #[command(flatten)]
    Operate(spillway_operate::Command),
    /// Copy the data of a running broker
    Backup(backup::BackupArgs),
    /// Work on the files of a stopped broker
    #[command(subcommand)]
    Data(data::DataCommand),
    /// Work with configuration files
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Print a script that completes commands in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum ConfigCommand {
    /// Validate a configuration file
    Check { file: PathBuf },
    /// Print the configuration that matches an Artemis broker.xml
    Import { file: PathBuf },
}

fn main() -> ExitCode {
    let command = Command::parse();
    start_logging();
    let is_listing = matches!(command, Command::Operate(_));
    let outcome = match command {
        Command::Serve(args) => serve::run(&args),
        Command::Send(args) => spillway_client::send(args),
        Command::Receive(args) => spillway_client::receive(args),
        Command::Perf(args) => spillway_client::perf(args),
        Command::Operate(command) => command.run(),
        Command::Completions { shell } => print_completions(shell),
        Command::Backup(args) => backup::run(&args),
        Command::Data(command) => data::run(command),
        Command::Config(ConfigCommand::Check { file }) => check_config(&file),
        Command::Config(ConfigCommand::Import { file }) => migrate::print_config(&file),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has seen enough, as with `| head`.
        Err(error)
            if is_listing
                && error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            error.downcast_ref().map_or(1, ApiError::exit_code).into()
        }
    }
}

fn start_logging() {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("SPILLWAY_LOG");
    let colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(io::stderr)
        .with_ansi(colour)
        .with_target(false)
        // Reporting a failed write would panic, and a closed log pipe must not stop the broker.
        .log_internal_errors(false)
        .init();
}

fn check_config(file: &Path) -> anyhow::Result<()> {
    // Only a warning, because flags and variables may settle it when the broker starts.
    if let Err(refusal) = Config::from_file(file)?.check_exposure() {
        writeln!(io::stderr(), "warning: serve would refuse to start: {refusal}")?;
    }
    Ok(writeln!(io::stdout(), "{} is valid", file.display())?)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "spillway", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
