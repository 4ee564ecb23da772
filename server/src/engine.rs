//! Starts and stops the engine, alone or as a node of a cluster.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use spillway_access::Gate;
use spillway_broker::Broker;
use spillway_cluster::{Cluster, Settings, Setup};
use tokio::task::{JoinHandle, spawn_blocking};
use tracing::{info, warn};

use crate::config::Config;
use crate::serve::listen;

pub struct Engine {
    pub broker: Broker,
    pub cluster: Option<Cluster>,
    pub running: JoinHandle<Result<()>>,
}

impl Engine {
    pub async fn start(config: &Config, gate: Arc<Gate>) -> Result<Engine> {
        let (data_dir, backend, broker) = (config.data_dir.clone(), config.backend, config.broker.clone());
        let Some(settings) = config.cluster.settings(&config.tls)? else {
            let (broker, runner) = spawn_blocking(move || spillway_broker::open(&data_dir, backend, broker)).await??;
            return Ok(Engine { broker, cluster: None, running: tokio::spawn(async { Ok(runner.run().await?) }) });
        };
        if config.tls.cert_file.is_some() && settings.tls.is_none() {
            warn!("messages and logins cross between the nodes unencrypted; set cluster.ca-file");
        }
        let address = config.cluster.listen.unwrap_or_else(|| peer_address(&settings));
        let listener = listen(address, "cluster.listen")?.into_std()?;
        info!("node {:?} listening on {address}", settings.node);
        let (cluster, failure) = Cluster::start(Setup { settings, data_dir, backend, broker, gate, listener }).await?;
        let running = tokio::spawn(async { Err(anyhow!(failure.await)) });
        Ok(Engine { broker: cluster.broker(), cluster: Some(cluster), running })
    }

    pub async fn stop(self) -> Result<()> {
        match self.cluster {
            Some(cluster) => cluster.stop().await,
            None => {
                self.broker.stop();
                self.running.await??;
            }
        }
        Ok(())
    }
}

/// A host name may lead to another address tomorrow, or to none yet, so it stands for all interfaces.
fn peer_address(settings: &Settings) -> SocketAddr {
    let peer = &settings.nodes[&settings.node].peer;
    peer.parse().unwrap_or_else(|_| {
        let (host, port) = peer.rsplit_once(':').expect("a peer's address has a port");
        let port = port.parse().expect("a peer's port is a number");
        match host {
            "localhost" => (Ipv4Addr::LOCALHOST, port).into(),
            // This takes IPv4 too.
            _ if std::net::TcpListener::bind((Ipv6Addr::UNSPECIFIED, 0)).is_ok() => {
                (Ipv6Addr::UNSPECIFIED, port).into()
            }
            _ => (Ipv4Addr::UNSPECIFIED, port).into(),
        }
    })
}
