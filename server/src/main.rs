//! The `spillway` program.

mod backup;
mod certificates;
mod config;
mod data;
mod engine;
mod giving_way;
mod logging;
mod migrate;
mod progress;
mod reload;
mod serve;
mod user;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use spillway_client::{PerfArgs, ReceiveArgs, SendArgs};
use spillway_operate::ApiError;

use crate::config::{Config, ServeArgs};
use crate::logging::LogFormat;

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
    /// Work with users
    #[command(subcommand)]
    User(user::UserCommand),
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
    let is_listing = matches!(command, Command::Operate(_));
    let log = if let Command::Serve(args) = &command { args.log_format } else { LogFormat::Text };
    log.start();
    let outcome = match command {
        Command::Serve(args) => serve::run(&args),
        Command::Send(args) => spillway_client::send(args),
        Command::Receive(args) => spillway_client::receive(args),
        Command::Perf(args) => spillway_client::perf(args),
        Command::Operate(command) => command.run(),
        Command::Completions { shell } => print_completions(shell),
        Command::Backup(args) => backup::run(&args),
        Command::User(command) => user::run(command),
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
            log.report(&error);
            error.downcast_ref().map_or(1, ApiError::exit_code).into()
        }
    }
}

fn check_config(file: &Path) -> anyhow::Result<()> {
    let config = Config::from_file(file)?;
    config.tls.load()?;
    // Only a warning, because flags and variables may settle it when the broker starts.
    if let Err(refusal) = config.check_exposure().and_then(|()| config.cluster.settings(&config.tls)) {
        writeln!(io::stderr(), "warning: serve would refuse to start: {refusal}")?;
    }
    config.doubts().iter().try_for_each(|doubt| writeln!(io::stderr(), "warning: {doubt}"))?;
    Ok(writeln!(io::stdout(), "{} is valid", file.display())?)
}

fn print_completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "spillway", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
