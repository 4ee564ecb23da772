//! What `config import` and `data import` do with the files of Artemis.

use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::Result;

use crate::config::Config;

pub fn print_config(broker_xml: &Path) -> Result<()> {
    let imported = spillway_artemis::import_config(broker_xml, &|toml| {
        Config::from_text(Path::new(""), toml.to_owned()).map(drop)
    })?;
    io::stdout().write_all(imported.toml.as_bytes())?;
    Ok(imported.warnings.iter().try_for_each(|warning| writeln!(io::stderr(), "warning: {warning}"))?)
}

/// Returns the number of messages.
pub fn import_data(folder: &Path, config: Option<&Path>, input: impl Read) -> Result<u64> {
    let config = config.map_or_else(|| Ok(Config::default()), Config::from_file)?;
    let imported = spillway_artemis::import_data(folder, input, &config.queues, config.broker.address_settings)?;
    imported.notes.iter().try_for_each(|note| writeln!(io::stderr(), "note: {note}"))?;
    Ok(imported.messages)
}
