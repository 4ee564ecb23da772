//! The user that the variables of a command's login make, so that a container needs no file.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use spillway_access::UserSpec;
use tracing::info;

/// `None` also if the file has that user, whose login in an operator's shell must not make it an admin.
pub fn from_variables(in_file: &[UserSpec]) -> Result<Option<UserSpec>> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    let file = variable("SPILLWAY_PASSWORD_FILE").map(PathBuf::from);
    let Some(name) = variable("SPILLWAY_USER") else {
        let has_password = file.is_some() || variable("SPILLWAY_PASSWORD").is_some();
        ensure!(
            !has_password || !in_file.is_empty(),
            "SPILLWAY_PASSWORD or SPILLWAY_PASSWORD_FILE is set, but protects nothing without SPILLWAY_USER"
        );
        return Ok(None);
    };
    let name = name.to_str().context("SPILLWAY_USER is not valid UTF-8")?;
    if in_file.iter().any(|user| user.name == name) {
        return Ok(None);
    }
    super::named::check_user_name(name).context("SPILLWAY_USER")?;
    let password = spillway_client::read_password(file.as_deref())?
        .context("SPILLWAY_USER needs a password: set SPILLWAY_PASSWORD or SPILLWAY_PASSWORD_FILE")?;
    let hash = crate::user::hash(&password).context("the password of SPILLWAY_USER")?;
    info!(target: "audit", "SPILLWAY_USER added the user {name:?}, an admin with every permission");
    Ok(Some(UserSpec { name: name.into(), password_hash: Some(hash), roles: vec!["admin".into()] }))
}
