//! `spillway user hash`.

use std::io::{self, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use spillway_access::PasswordHash;

const MAX_PASSWORD_BYTES: usize = 1024;

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Read a password on standard input, and print its hash for [users.NAME]
    Hash,
}

pub fn run(UserCommand::Hash: UserCommand) -> Result<()> {
    let mut text = String::new();
    if io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str("Password: ")?;
        text = terminal.read_secure_line()?;
    } else {
        io::stdin()
            .take(2 * MAX_PASSWORD_BYTES as u64)
            .read_to_string(&mut text)
            .context("cannot read the password")?;
    }
    Ok(writeln!(io::stdout(), "{}", hash(&text)?.reveal())?)
}

/// Leaves out what an editor or `echo` puts around a password.
pub fn hash(text: &str) -> Result<PasswordHash> {
    let password = text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    ensure!(
        (1..=MAX_PASSWORD_BYTES).contains(&password.len()) && !password.contains(['\r', '\n', '\0']),
        "a password is one line of 1 to {MAX_PASSWORD_BYTES} bytes of UTF-8"
    );
    Ok(PasswordHash::of(password.as_bytes()))
}
