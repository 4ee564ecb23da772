//! `[cluster]`.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use spillway_access::ClientTls;

use crate::{Error, Member};

const MIN_SECRET_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub struct Settings {
    /// This node's name.
    pub node: String,
    pub nodes: BTreeMap<String, Member>,
    pub secret_file: PathBuf,
    /// With it, nodes speak TLS.
    pub tls: Option<ClientTls>,
    /// How much of the log is kept for nodes that are away.
    pub extra_log: u64,
}

impl Settings {
    /// The configuration overrules what the cluster remembers, so that a node can move.
    pub fn current<'a>(&'a self, member: &'a Member) -> &'a Member {
        self.nodes.get(&member.name).unwrap_or(member)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &Member> {
        self.nodes.values().filter(|member| member.name != self.node)
    }

    /// Blocks.
    pub fn read_secret(&self) -> Result<String, Error> {
        let problem =
            |problem: String| Error::Refused(format!("cluster.secret-file {}: {problem}", self.secret_file.display()));
        let text = fs::read_to_string(&self.secret_file).map_err(|error| problem(error.to_string()))?;
        let secret = text.trim_start_matches('\u{feff}').trim();
        if secret.len() < MIN_SECRET_BYTES {
            return Err(problem(format!(
                "it needs at least {MIN_SECRET_BYTES} characters, such as `openssl rand -hex 32` gives"
            )));
        }
        Ok(secret.to_owned())
    }
}
