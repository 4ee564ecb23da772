//! Lets the engine lead while this node has been elected and a majority answers it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::ProgressResponder;
use spillway_broker::replica;
use tokio::sync::mpsc;
use tokio::time::{interval, sleep, timeout};

use crate::node::Node;
use crate::timing::{GIVE_UP, HAND_OVER, LEASE, LOOK_EVERY, STANDSTILL};
use crate::types::{LogId, NodeId, Proposal, Raft};

struct Reign {
    raft: Raft,
    start: LogId,
    proposals: mpsc::UnboundedSender<Bytes>,
}

/// Whether this node leads, in the term of `start`, and a majority has answered what it sent within `time`.
pub fn is_answered(raft: &Raft, start: Option<LogId>, time: Duration) -> bool {
    raft.as_leader().is_ok_and(|leader| {
        let is_fresh = leader.last_quorum_acked().is_some_and(|at| openraft::Instant::elapsed(&at) < time);
        start.is_none_or(|start| start.leader_id == leader.to_committed_leader_id())
            && (is_fresh || raft.voter_ids().eq([*raft.node_id()]))
    })
}

impl replica::Reign for Reign {
    fn propose(&self, records: Bytes) {
        _ = self.proposals.send(records);
    }

    fn holds(&self) -> bool {
        is_answered(&self.raft, Some(self.start), LEASE)
    }
}

/// Ends only if the engine has failed.
pub async fn lead_when_elected(node: Arc<Node>, raft: Raft) -> io::Result<()> {
    let (mut metrics, mut resigning) = (raft.metrics(), node.resigning.subscribe());
    loop {
        _ = resigning.wait_for(|holds| *holds == 0).await;
        if !is_answered(&raft, None, LEASE) {
            metrics.changed().await.map_err(io::Error::other)?;
            continue;
        }
        // Once this is applied, so is all that an earlier leader or reign has got committed.
        let start = tokio::select! {
            written = raft.client_write(Proposal::new(0, Bytes::new())) => written.ok().map(|written| written.log_id),
            _ = resigning.wait_for(|holds| *holds > 0) => None,
        };
        let Some(start) = start else {
            sleep(LOOK_EVERY).await;
            continue;
        };
        let (proposals, receiver) = mpsc::unbounded_channel();
        node.feeder.lead(start, Reign { raft: raft.clone(), start, proposals }).await?;
        node.has_reign.send_replace(true);
        tracing::info!("leading the cluster in term {}", start.leader_id.term);
        tokio::select! {
            () = propose(&raft, start, receiver) => tracing::warn!("no longer leading: a majority has not answered, or has chosen another"),
            _ = resigning.wait_for(|holds| *holds > 0) => tracing::info!("handing over the lead"),
        }
        node.feeder.depose().await?;
        node.has_reign.send_replace(false);
    }
}

/// A node whose disk is full may have the whole log and be unable to apply it. Its heartbeats would keep the others waiting.
pub async fn hand_over_when_stuck(node: Arc<Node>, raft: Raft) {
    let (mut fed, mut moved_at) = (node.feeder.fed(), Instant::now());
    loop {
        sleep(STANDSTILL / 10).await;
        let metrics = raft.metrics().borrow_watched().clone();
        let awaits_engine = raft.is_leader()
            && !*node.has_reign.borrow()
            && metrics.last_log_index.is_some_and(|last| last < node.log.committed());
        if fed.borrow_and_update().has_changed() || !awaits_engine {
            moved_at = Instant::now();
        } else if moved_at.elapsed() >= STANDSTILL
            && let Some(successor) = node.next_in_turn(&metrics)
        {
            tracing::warn!("elected, but unable to apply the log, as on a full disk; passing the lead on");
            Resignation::new(&node).hand_over(&raft, successor).await;
            moved_at = Instant::now();
        }
    }
}

/// Returns when the reign is over.
async fn propose(raft: &Raft, start: LogId, mut proposals: mpsc::UnboundedReceiver<Bytes>) {
    let (mut outcomes, mut number, mut looks) = (FuturesUnordered::new(), 0, interval(LOOK_EVERY));
    loop {
        tokio::select! {
            records = proposals.recv() => {
                let Some(records) = records else { return };
                let (responder, outcome) = ProgressResponder::complete_only();
                number += 1;
                let write = raft.write(Proposal::new(number, records)).with_leader(start.leader_id);
                _ = write.responder(responder).await;
                outcomes.push(outcome);
            }
            Some(outcome) = outcomes.next() => if !matches!(outcome, Ok(Ok(_))) { return },
            _ = looks.tick() => if !is_answered(raft, Some(start), GIVE_UP) { return },
        }
    }
}

/// Keeps the engine from leading until it is dropped.
pub struct Resignation<'a>(&'a Node);

impl<'a> Resignation<'a> {
    pub fn new(node: &'a Node) -> Resignation<'a> {
        node.resigning.send_modify(|holds| *holds += 1);
        Resignation(node)
    }

    /// Returns whether `successor` has been elected. The engine ends first, since the lease no longer protects it.
    pub async fn hand_over(&self, raft: &Raft, successor: NodeId) -> bool {
        let handed = async {
            self.0.has_reign.subscribe().wait_for(|has_reign| !has_reign).await.ok()?;
            raft.trigger().transfer_leader(successor).await.ok()?;
            raft.wait(None).current_leader(successor, "hand-over").await.ok()
        };
        timeout(HAND_OVER, handed).await.is_ok_and(|handed| handed.is_some())
    }
}

impl Drop for Resignation<'_> {
    fn drop(&mut self) {
        self.0.resigning.send_modify(|holds| *holds -= 1);
    }
}
