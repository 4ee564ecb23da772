//! The flags that say who a command is, and whom it trusts.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use spillway_access::ClientTls;

/// It has no flag, since other users of the machine can read a command line.
const PASSWORD: &str = "SPILLWAY_PASSWORD";

#[derive(clap::Args, Clone, Default)]
pub struct LoginArgs {
    /// Log in as this user, with the password in $SPILLWAY_PASSWORD or --password-file
    #[arg(long, global = true, env = "SPILLWAY_USER", value_name = "NAME")]
    user: Option<String>,
    /// A file that holds the password
    #[arg(long, global = true, env = "SPILLWAY_PASSWORD_FILE", hide_env_values = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust the authorities in this PEM file, and not the system's
    #[arg(long, global = true, env = "SPILLWAY_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// A client certificate in PEM, whose common name is the user
    #[arg(long, global = true, env = "SPILLWAY_CERT_FILE", value_name = "FILE")]
    cert_file: Option<PathBuf>,
    /// The private key of --cert-file, in PEM
    #[arg(long, global = true, env = "SPILLWAY_KEY_FILE", value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl LoginArgs {
    /// The user and password. Those of the URL win.
    pub fn login(&self, in_url: Option<(String, String)>) -> Result<Option<(String, String)>> {
        match (in_url, self.user.as_ref().filter(|user| !user.is_empty())) {
            (Some(login), _) => Ok(Some(login)),
            (None, Some(user)) => Ok(Some((user.clone(), self.password()?))),
            (None, None) if self.password_file.is_some() => bail!("--password-file needs --user"),
            (None, None) => Ok(None),
        }
    }

    pub fn tls(&self) -> ClientTls {
        ClientTls { ca_file: self.ca_file.clone(), cert_file: self.cert_file.clone(), key_file: self.key_file.clone() }
    }

    fn password(&self) -> Result<String> {
        read_password(self.password_file.as_deref())?
            .with_context(|| format!("--user needs a password: set {PASSWORD} or --password-file"))
    }
}

/// From the file, or else from the variable. Either often has a line end that nobody meant.
pub fn read_password(file: Option<&Path>) -> Result<Option<String>> {
    let Some(path) = file else {
        // The error would show a value that is not UTF-8.
        return Ok(env::var(PASSWORD).ok().map(|text| text.trim_end_matches(['\r', '\n']).to_owned()));
    };
    let text = fs::read_to_string(path).with_context(|| format!("cannot read a password from {}", path.display()))?;
    let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    match Vec::from_iter(lines)[..] {
        [password] if !password.contains('\0') => Ok(Some(password.to_owned())),
        _ => bail!("{} must hold the password as one line of UTF-8", path.display()),
    }
}
