//! `spillway backup`: copies a running broker over its admin port.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;
use spillway_broker::offline;
use spillway_operate::Api;

use crate::progress;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// A new or empty folder for the copy
    dir: PathBuf,
    #[command(flatten)]
    api: Api,
}

pub fn run(BackupArgs { dir, api }: &BackupArgs) -> Result<()> {
    let copy =
        || api.backup().map(|archive| progress::bytes("copying", None).wrap_read(archive)).map_err(io::Error::other);
    let messages = offline::receive_backup(dir, copy, &progress::messages("verifying"))?;
    Ok(writeln!(io::stdout(), "copied {messages} messages to {}, and verified them", dir.display())?)
}
