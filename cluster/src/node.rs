//! One node's parts, and the order in which they start.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use spillway_access::Gate;
use spillway_broker::replica::Replica;
use spillway_broker::{Backend, Broker};
use spillway_journal::disk::Disk;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::feeder::Feeder;
use crate::folder::{self, Folder, SET_ASIDE};
use crate::log::Log;
use crate::machine::Machine;
use crate::peer::{self, Card, Network, Purpose, Request, Standing, Trust};
use crate::routing::{Arrivals, Leadership, watch_leader};
use crate::types::{Metrics, NodeId, Raft};
use crate::{Error, Settings, leading, members, purging, timing};

/// How long a damaged node looks for a leader to get its data from.
const SEARCH: Duration = Duration::from_secs(5);

pub struct Setup {
    pub settings: Settings,
    pub data_dir: PathBuf,
    pub backend: Backend,
    pub broker: spillway_broker::Config,
    /// Has the certificate, and learns where to send clients.
    pub gate: Arc<Gate>,
    pub listener: std::net::TcpListener,
}

pub struct Node {
    pub id: NodeId,
    pub settings: Settings,
    pub data_dir: PathBuf,
    pub min_disk_free: u64,
    pub disk: Arc<dyn Disk>,
    pub log: Log,
    pub broker: Broker,
    pub feeder: Feeder,
    pub trust: Trust,
    is_seed: bool,
    /// Started once the node has found its cluster.
    raft: OnceLock<Raft>,
    pub has_reign: watch::Sender<bool>,
    /// How many are keeping it from leading.
    pub resigning: watch::Sender<usize>,
    /// It is about to stop, and takes no new clients.
    pub leaving: CancellationToken,
    pub leader: watch::Sender<Leadership>,
    pub arrivals: Arrivals,
    pub receiving: Mutex<()>,
}

/// The first of them to end says why the node has failed.
pub type Tasks = JoinSet<Error>;

impl Node {
    pub fn raft(&self) -> Option<&Raft> {
        self.raft.get()
    }

    pub fn metrics(&self) -> Option<Metrics> {
        Some(self.raft()?.metrics().borrow_watched().clone())
    }

    pub fn card(&self) -> Card {
        let standing = match self.log.is_empty() && self.log.checkpointed().borrow().last.is_none() {
            false => Standing::Member,
            true if self.is_seed => Standing::Seed,
            true => Standing::Empty,
        };
        let cluster = self.log.checkpointed().borrow().cluster;
        Card { id: self.id, name: self.settings.node.clone(), standing, cluster, is_leading: self.is_serving() }
    }

    /// Returns without waiting for the other nodes. `engines` is the runtime of the clients' connections.
    pub async fn start(setup: Setup, engines: Handle) -> Result<(Arc<Node>, Tasks), Error> {
        let trust =
            Trust::new(setup.settings.read_secret()?.as_bytes(), setup.settings.tls.clone(), setup.gate.clone());
        let Folder { id, disk, log, writer, is_seed } = open_or_set_aside(&setup, &trust).await?;
        let min_disk_free = setup.broker.min_disk_free;
        let (broker, replica) = Replica::new(disk.clone(), setup.broker);
        let (feeder, feeding) = Feeder::new(replica, disk.clone(), log.clone(), engines);
        let node = Arc::new(Node {
            id,
            settings: setup.settings,
            data_dir: setup.data_dir,
            min_disk_free,
            disk,
            log: log.clone(),
            broker,
            feeder,
            trust,
            is_seed,
            raft: OnceLock::new(),
            has_reign: watch::Sender::new(false),
            resigning: watch::Sender::new(0),
            leaving: CancellationToken::new(),
            leader: watch::Sender::default(),
            arrivals: Arrivals::default(),
            receiving: Mutex::new(()),
        });
        setup.gate.forward_with(node.clone());
        tokio::spawn(peer::serve(TcpListener::from_std(setup.listener)?, node.clone()));
        let mut tasks = Tasks::new();
        tasks.spawn(async { writer.run().await.err().unwrap_or_else(|| io::ErrorKind::BrokenPipe.into()).into() });
        tasks.spawn(feeding);
        tasks.spawn(async move { log.damage().await.into() });
        tasks.spawn({
            let node = node.clone();
            async { node.take_part().await.map_or_else(|error| error, |never| match never {}) }
        });
        Ok((node, tasks))
    }

    async fn take_part(self: Arc<Self>) -> Result<std::convert::Infallible, Error> {
        // The engine must have checked its pages before the node votes or leads.
        self.feeder.apply(Vec::new()).await?;
        self.find_cluster().await?;
        let machine = Machine { broker: self.broker.clone(), feeder: self.feeder.clone(), log: self.log.clone() };
        let raft =
            Raft::new(self.id, Arc::new(timing::raft_config()), Network(self.clone()), self.log.clone(), machine);
        let raft = raft.await.map_err(io::Error::other)?;
        self.raft.get_or_init(|| raft.clone());
        tokio::spawn(leading::lead_when_elected(self.clone(), raft.clone()));
        tokio::spawn(leading::hand_over_when_stuck(self.clone(), raft.clone()));
        tokio::spawn(watch_leader(self.clone(), raft.clone()));
        tokio::spawn(members::keep_members(self.clone()));
        tokio::spawn(purging::purge_after_checkpoints(self.clone(), raft.clone()));
        let mut metrics = raft.metrics();
        while metrics.borrow_watched().running_state.is_ok() && metrics.changed().await.is_ok() {}
        let cause = metrics.borrow_watched().running_state.clone().err();
        Err(io::Error::other(format!(
            "consensus has stopped: {}",
            cause.map_or(String::new(), |cause| cause.to_string())
        ))
        .into())
    }
}

/// A damaged node starts empty, but only while the others have a leader, and so all that was confirmed.
async fn open_or_set_aside(setup: &Setup, trust: &Trust) -> Result<Folder, Error> {
    let open = async || {
        let (path, backend, name, config) =
            (setup.data_dir.clone(), setup.backend, setup.settings.node.clone(), setup.broker.clone());
        spawn_blocking(move || folder::open(&path, backend, &name, &config)).await.map_err(io::Error::from)?
    };
    let damage = match open().await {
        Err(Error::Damaged(damage)) => damage,
        opened => return opened,
    };
    tracing::error!("{damage}");
    let is_leading = async |address: &str| {
        let mut stream = trust.dial(address, Request { from: 0, to: None, purpose: Purpose::Introduce }).await.ok()?;
        peer::read::<Card>(&mut stream).await.ok().filter(|card| card.is_leading)
    };
    let search = async {
        while join_all(setup.settings.others().map(|member| is_leading(&member.peer))).await.iter().all(Option::is_none)
        {
            sleep(timing::LOOK_EVERY).await;
        }
    };
    timeout(SEARCH, search).await.map_err(|_| Error::Damaged(damage.clone()))?;
    folder::set_aside(&setup.data_dir, &damage)?;
    tracing::warn!(
        "moved the damaged files to {}; the leader will send its data",
        setup.data_dir.join(SET_ASIDE).display()
    );
    open().await
}
