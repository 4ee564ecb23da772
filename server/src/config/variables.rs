//! Names the `SPILLWAY_*` variables that mean nothing, since most are typing mistakes.

use std::env;

use clap::CommandFactory;
use spillway_settings::nearest_name;
use tracing::warn;

use super::keys::{KEYS, Key, variable};

const PREFIX: &str = "SPILLWAY_";
/// Those that stand for neither a key nor a flag. The last tells scripts where the binary is.
const OTHERS: [&str; 3] = ["SPILLWAY_LOG", "SPILLWAY_PASSWORD", "SPILLWAY_BIN"];

/// Only a warning, since other programs share the environment. It never shows a value, which may be a password.
pub fn warn_of_unknown() {
    let known = Vec::from_iter(known());
    for (name, value) in env::vars_os() {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        if name.starts_with(PREFIX) && !known.iter().any(|it| *it == name) && !is_from_kubernetes(&name, &value) {
            warn!("ignoring the unknown variable {name:?}; the nearest valid name is {}", nearest(&name, &known));
        }
    }
}

pub fn known() -> impl Iterator<Item = String> {
    KEYS.iter().flat_map(Key::variables).chain(of_flags(&crate::Command::command())).chain(OTHERS.map(String::from))
}

fn of_flags(command: &clap::Command) -> Vec<String> {
    let own = command.get_arguments().filter_map(|flag| flag.get_env()?.to_str()).map(String::from);
    own.chain(command.get_subcommands().flat_map(of_flags)).collect()
}

/// Compares them spelled as keys are, and without the prefix that all share.
fn nearest(name: &str, known: &[String]) -> String {
    let as_key = |name: &str| name[PREFIX.len()..].to_lowercase().replace('_', "-");
    let keys = Vec::from_iter(known.iter().map(|name| as_key(name)));
    variable(nearest_name(&as_key(name), keys.iter().map(String::as_str)))
}

/// Kubernetes describes each service to every pod, in variables that begin with the service's name.
fn is_from_kubernetes(name: &str, value: &str) -> bool {
    let words = Vec::from_iter(name.split('_'));
    matches!(words[..], [.., "PORT"] if value.contains("://"))
        || words.windows(2).any(|pair| matches!(pair, ["SERVICE", "HOST" | "PORT"]))
        || words.windows(3).any(|three| matches!(three, ["PORT", _, "TCP" | "UDP" | "SCTP"]))
}
