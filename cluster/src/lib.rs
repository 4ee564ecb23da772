//! Quorum replication. A confirm means synced on a majority, and a node that lacks confirmed data never leads.
//!
//! openraft does the consensus. `log` makes the journal its log, `machine` and `feeder` make the engine its state
//! machine, and `peer` is its network. All that runs on a thread of its own, so that no client can delay a heartbeat.

mod feeder;
mod folder;
mod forming;
#[doc(hidden)]
pub mod fuzzing;
mod leading;
mod log;
mod machine;
mod members;
mod node;
mod offline;
mod peer;
#[cfg(test)]
mod power_cuts;
mod purging;
mod routing;
mod settings;
mod status;
#[cfg(test)]
mod suite;
mod timing;
mod types;

use std::io;
use std::sync::Arc;

pub use node::Setup;
pub use offline::open_log;
pub use settings::Settings;
use spillway_broker::{Broker, Code, Failure, Refusal};
use spillway_journal::{Damage, StorageError};
pub use status::{NodeStatus, Role, Status};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
pub use types::Member;

use crate::leading::Resignation;
use crate::node::Node;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0}. Start this node again while the others have a leader: it then sets its files aside and gets their data. \
         If they are gone for good, run `spillway data repair`"
    )]
    Damaged(String),
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        error.downcast::<Damage>().map_or_else(Error::Io, Error::from)
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Error {
        match error {
            StorageError::Damage(damage) => damage.into(),
            other => io::Error::other(other).into(),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Error {
        failure.damage().cloned().map_or_else(|| io::Error::other(failure).into(), Error::from)
    }
}

/// This node's part in its cluster.
#[derive(Clone)]
pub struct Cluster {
    node: Arc<Node>,
    runtime: Handle,
}

impl Cluster {
    /// Opens the data folder, and returns without waiting for the other nodes. The future ends if the node fails.
    pub async fn start(setup: Setup) -> Result<(Cluster, impl Future<Output = Error>), Error> {
        let (runtime, engines) = (Builder::new_current_thread().enable_all().build()?, Handle::current());
        let ((started, starting), (failed, failure)) = (oneshot::channel(), oneshot::channel());
        let (handle, data_dir) = (runtime.handle().clone(), setup.data_dir.clone());
        let run = async move {
            let (node, mut tasks) = match Node::start(setup, engines).await {
                Ok(running) => running,
                Err(error) => return drop(started.send(Err(error))),
            };
            _ = started.send(Ok(node.clone()));
            let error =
                tasks.join_next().await.expect("there are tasks").unwrap_or_else(|error| io::Error::from(error).into());
            if let Error::Damaged(note) = &error {
                // If this fails too, the damage is found again in the same way.
                _ = folder::note_damage(&data_dir, note);
            }
            _ = failed.send(error);
            // Clients' tasks may still use its sockets and timers.
            node.leaving.cancel();
            std::future::pending::<()>().await;
        };
        std::thread::Builder::new().name("cluster".into()).spawn(move || runtime.block_on(run))?;
        let lost = |_| Error::from(io::Error::other("the cluster's thread has ended"));
        let node = starting.await.map_err(lost)??;
        Ok((Cluster { node, runtime: handle }, async move { failure.await.unwrap_or_else(lost) }))
    }

    pub fn broker(&self) -> Broker {
        self.node.broker.clone()
    }

    /// Clients can be served here, or passed on to a leader.
    pub fn has_leader(&self) -> bool {
        self.node.leader.borrow().known.is_some()
    }

    /// Waits until this node leads. The token is cancelled when that is over.
    pub async fn next_reign(&self) -> CancellationToken {
        let mut leadership = self.node.leader.subscribe();
        let own =
            |leadership: &routing::Leadership| leadership.known.clone().filter(|leader| leader.id == self.node.id);
        let found =
            leadership.wait_for(|leadership| own(leadership).is_some()).await.ok().and_then(|found| own(&found));
        found.expect("the node holds the sender").gone.child_token()
    }

    /// As the leader sees it, if there is one.
    pub async fn status(&self) -> Status {
        self.node.status().await
    }

    /// As this node sees it. Only a leader knows who is up, and how far behind.
    pub fn own_status(&self) -> Status {
        self.node.own_status()
    }

    /// The node of this name in the configuration.
    pub fn configured(&self, name: &str) -> Option<Member> {
        self.node.settings.nodes.get(name).cloned()
    }

    /// For the leader, as are the next two. The node must be running, and empty or a former member. It gets its vote once it has caught up.
    pub async fn add(&self, member: Member) -> Result<(), Refusal> {
        self.run(async |node| node.add(member).await).await
    }

    pub async fn remove(&self, name: String) -> Result<(), Refusal> {
        self.run(async move |node| node.remove(&name).await).await
    }

    /// Without a name, the node that has most of the log takes over.
    pub async fn transfer_leader(&self, name: Option<String>) -> Result<(), Refusal> {
        self.run(async move |node| node.transfer_leader(name.as_deref()).await).await
    }

    /// Goes on to its end even if the caller does not wait.
    async fn run<F>(&self, change: impl FnOnce(Arc<Node>) -> F) -> Result<(), Refusal>
    where
        F: Future<Output = Result<(), Refusal>> + Send + 'static,
    {
        self.runtime
            .spawn(change(self.node.clone()))
            .await
            .map_err(|error| Code::Stopping.because(error.to_string()))?
    }

    /// New clients go elsewhere from now on.
    pub fn turn_clients_away(&self) {
        self.node.leaving.cancel();
    }

    /// Hands over the lead, if it has it, and leaves the journal sealed.
    pub async fn stop(&self) {
        let (node, resignation) = (&self.node, Resignation::new(&self.node));
        if let Some((raft, metrics)) = node.raft().zip(node.metrics()) {
            if let Some(successor) = node.best_successor(&metrics).filter(|_| raft.is_leader()) {
                resignation.hand_over(raft, successor).await;
            }
            _ = timeout(timing::HAND_OVER, raft.shutdown()).await;
        }
        _ = timeout(timing::HAND_OVER, node.log.seal()).await;
        std::mem::forget(resignation);
    }
}
