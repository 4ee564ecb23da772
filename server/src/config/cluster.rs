//! `[cluster]`, as far as it has been given.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use spillway_access::{ClientTls, ServerTlsFiles};
use spillway_cluster::{Member, Settings};

#[derive(Clone)]
pub struct ClusterKeys {
    pub node: Option<String>,
    pub nodes: Vec<Member>,
    pub listen: Option<std::net::SocketAddr>,
    pub secret_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub extra_log: u64,
}

impl Default for ClusterKeys {
    fn default() -> ClusterKeys {
        ClusterKeys {
            node: None,
            nodes: Vec::new(),
            listen: None,
            secret_file: None,
            ca_file: None,
            extra_log: 256 << 20,
        }
    }
}

impl ClusterKeys {
    pub fn is_given(&self) -> bool {
        self.node.is_some() || !self.nodes.is_empty() || self.secret_file.is_some()
    }

    /// `None` for a lone broker.
    pub fn settings(&self, tls: &ServerTlsFiles) -> Result<Option<Settings>> {
        if !self.is_given() {
            return Ok(None);
        }
        let node =
            self.node.clone().context("[cluster] needs node, the name of this node (or SPILLWAY_CLUSTER_NODE)")?;
        ensure!(
            self.nodes.iter().any(|member| member.name == node),
            "[cluster] needs nodes.{node}.peer, for this node"
        );
        for (index, member) in self.nodes.iter().enumerate() {
            let twin = self.nodes[..index].iter().find(|other| other.peer == member.peer);
            ensure!(twin.is_none(), "[cluster] has two nodes at {}", member.peer);
        }
        ensure!(self.ca_file.is_none() || tls.cert_file.is_some(), "cluster.ca-file needs a certificate under [tls]");
        // A certificate that is good only for a server would be refused where none is asked for.
        let own = |file: &Option<PathBuf>| file.clone().filter(|_| tls.require_client_cert);
        let settings = Settings {
            node,
            nodes: self.nodes.iter().map(|member| (member.name.clone(), member.clone())).collect(),
            secret_file: self
                .secret_file
                .clone()
                .context("[cluster] needs secret-file, with the same text on every node")?,
            tls: self.ca_file.clone().map(|ca_file| ClientTls {
                ca_file: Some(ca_file),
                cert_file: own(&tls.cert_file),
                key_file: own(&tls.key_file),
            }),
            extra_log: self.extra_log,
        };
        settings.read_secret()?;
        settings.tls.as_ref().map(ClientTls::load).transpose()?;
        Ok(Some(settings))
    }
}
