//! `spillway data`: tools for the files of a stopped broker.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use spillway_broker::offline::{self, Contents, Repaired};
use spillway_broker::replica::NODE_FILE;
use spillway_cluster::open_log;

use crate::{migrate, progress};

#[derive(clap::Subcommand)]
pub enum DataCommand {
    /// Read all live data and list any damage; changes nothing
    Verify(Folder),
    /// List the settings, addresses and queues; changes nothing
    Print(Folder),
    /// Salvage all that is intact, keep the originals and list what is lost
    Repair(Folder),
    /// Make a copy, or a cluster's last node, a broker of its own, with ids and offsets far ahead
    Restore(Folder),
    /// Write everything durable to standard output, as JSON Lines
    Export(Folder),
    /// Fill a new or empty folder from standard input: an export, or the XML of `artemis data exp`
    Import {
        #[command(flatten)]
        folder: Folder,
        /// With Artemis's XML: the configuration that will serve the data, whose queues keep their names
        #[arg(long, short, value_name = "FILE", env = "SPILLWAY_CONFIG")]
        config: Option<PathBuf>,
    },
}

#[derive(clap::Args)]
pub struct Folder {
    /// The broker's data folder
    #[arg(long, value_name = "DIR", env = "SPILLWAY_DATA_DIR")]
    data_dir: PathBuf,
}

pub fn run(command: DataCommand) -> Result<()> {
    match command {
        DataCommand::Verify(folder) => verify(&folder.data_dir),
        DataCommand::Print(folder) => Ok(write!(io::stdout(), "{}", Contents::open(&folder.data_dir, open_log)?)?),
        DataCommand::Repair(folder) => repair(&folder.data_dir),
        DataCommand::Restore(folder) => restore(&folder.data_dir),
        DataCommand::Export(folder) => export(&folder.data_dir),
        DataCommand::Import { folder, config } => import(&folder.data_dir, config.as_deref()),
    }
}

fn verify(folder: &Path) -> Result<()> {
    let contents = Contents::open(folder, open_log)?;
    let findings = contents.verify(&progress::messages("verifying"))?;
    let mut out = io::stdout().lock();
    findings.damage.iter().try_for_each(|damage| writeln!(out, "damage: {damage}"))?;
    findings.losses.iter().try_for_each(|loss| writeln!(out, "lost: {loss}"))?;
    let (folder, messages) = (folder.display(), findings.messages);
    let better = if contents.is_node() { ", but while its peers live, it is better rebuilt from them" } else { "" };
    ensure!(
        findings.is_sound(),
        "{folder} is damaged; `spillway data repair` would salvage {messages} messages{better}"
    );
    Ok(writeln!(out, "{folder} is intact, with {messages} messages")?)
}

fn repair(folder: &Path) -> Result<()> {
    let repaired = offline::repair(folder, open_log, &progress::messages("reading"))?;
    let mut out = io::stdout().lock();
    let Some(Repaired { findings, notes, originals }) = repaired else {
        let hint =
            if folder.join(NODE_FILE).exists() { "; `spillway data restore` makes it a lone broker" } else { "" };
        return Ok(writeln!(out, "{} is intact, so nothing was changed{hint}", folder.display())?);
    };
    findings.damage.iter().try_for_each(|damage| writeln!(out, "damage: {} {}", damage.file, damage.problem))?;
    findings.losses.iter().try_for_each(|loss| writeln!(out, "lost: {loss}"))?;
    notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
    Ok(writeln!(out, "salvaged {} messages; the originals are in {}", findings.messages, originals.display())?)
}

fn restore(folder: &Path) -> Result<()> {
    let role = if offline::restore(folder, open_log)? { " as a lone broker" } else { "" };
    Ok(writeln!(io::stdout(), "restored {}{role}; ids and offsets go on far ahead", folder.display())?)
}

fn export(folder: &Path) -> Result<()> {
    let messages =
        Contents::open(folder, open_log)?.export(unbuffered(io::stdout())?, &progress::messages("exporting"))?;
    Ok(writeln!(io::stderr(), "exported {messages} messages")?)
}

fn import(folder: &Path, config: Option<&Path>) -> Result<()> {
    let input = unbuffered(io::stdin())?;
    let len = Some(input.metadata()?).filter(|input| input.is_file()).map(|file| file.len());
    let mut input = BufReader::with_capacity(1 << 20, progress::bytes("importing", len).wrap_read(input));
    let messages = match spillway_artemis::is_xml(input.fill_buf()?) {
        true => migrate::import_data(folder, config, input)?,
        false => offline::import(folder, input)?,
    };
    Ok(writeln!(io::stdout(), "imported {messages} messages into {}", folder.display())?)
}

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
