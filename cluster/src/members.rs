//! Changes who the members are. A node joins as a learner, and gets its vote once it has caught up.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use openraft::ChangeMembers;
use spillway_broker::{Code, Refusal};
use tokio::time::{sleep, timeout};

use crate::leading::Resignation;
use crate::node::Node;
use crate::peer::Standing;
use crate::status::{is_heard, matched};
use crate::types::{Member, Metrics, NodeId, Raft};

const REVIEW_EVERY: Duration = Duration::from_millis(200);
/// A change that has not been committed by then may yet be.
const CHANGE: Duration = Duration::from_secs(10);
const CAUGHT_UP_WITHIN: u64 = 16 << 20;
const MAX_NODES: usize = 9;

fn named(metrics: &Metrics, name: &str) -> BTreeSet<NodeId> {
    metrics.membership_config.nodes().filter(|(_, member)| member.name == name).map(|(&id, _)| id).collect()
}

fn is_voter(metrics: &Metrics, id: NodeId) -> bool {
    metrics.membership_config.voter_ids().any(|voter| voter == id)
}

/// Takes nodes out, whether they vote or not.
fn removal(ids: BTreeSet<NodeId>) -> ChangeMembers<NodeId, Member> {
    ChangeMembers::Batch(vec![ChangeMembers::RemoveVoters(ids.clone()), ChangeMembers::RemoveNodes(ids)])
}

async fn change(raft: &Raft, change: ChangeMembers<NodeId, Member>) -> Result<(), Refusal> {
    match timeout(CHANGE, raft.change_membership(change, false)).await {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err(Code::Busy.because(format!("the members cannot be changed now: {error}"))),
        Err(_) => Err(Code::NoQuorum.because("no majority has taken the change yet, so its outcome is unknown")),
    }
}

impl Node {
    fn as_leader(&self) -> Result<(&Raft, Metrics), Refusal> {
        self.raft().zip(self.metrics()).filter(|_| self.is_serving()).ok_or_else(Refusal::no_quorum)
    }

    fn has_caught_up(&self, metrics: &Metrics, id: NodeId) -> bool {
        let is_near = |last: u64| {
            metrics.purged.is_none_or(|purged| purged.index <= last)
                && self.log.weight(last + 1..u64::MAX) <= CAUGHT_UP_WITHIN
        };
        is_heard(metrics, id) && matched(metrics, id).is_some_and(is_near)
    }

    /// Returns once it is a learner.
    pub async fn add(&self, member: Member) -> Result<(), Refusal> {
        let (raft, metrics) = self.as_leader()?;
        let card =
            self.ask_for_card(&member).await.map_err(|error| Code::Busy.because(format!("cannot reach {error}")))?;
        let (name, namesakes) = (&member.name, named(&metrics, &member.name));
        if namesakes.contains(&card.id) {
            return Ok(());
        }
        if card.standing != Standing::Empty && card.cluster != self.card().cluster {
            return Err(Code::Conflict.because(format!(
                "node {name:?} has data of its own; start it with an empty folder, and with this cluster's nodes in [cluster]"
            )));
        }
        if namesakes.is_empty() && metrics.membership_config.nodes().count() >= MAX_NODES {
            return Err(Code::LimitExceeded.because(format!("a cluster may have at most {MAX_NODES} nodes")));
        }
        tracing::info!(
            "node {name:?} is {}, so it must catch up before it votes",
            if namesakes.is_empty() { "new" } else { "empty" }
        );
        let unfinished = namesakes.into_iter().filter(|&id| !is_voter(&metrics, id)).collect();
        let added = ChangeMembers::AddNodes([(card.id, member)].into());
        change(raft, ChangeMembers::Batch(vec![ChangeMembers::RemoveNodes(unfinished), added])).await
    }

    pub async fn remove(&self, name: &str) -> Result<(), Refusal> {
        let (raft, metrics) = self.as_leader()?;
        let ids = named(&metrics, name);
        if ids.is_empty() {
            return Err(Code::NotFound.because(format!("there is no node {name:?}")));
        }
        let staying = Vec::from_iter(metrics.membership_config.voter_ids().filter(|id| !ids.contains(id)));
        if 2 * staying.iter().filter(|&&id| is_heard(&metrics, id)).count() <= staying.len() {
            return Err(
                Code::Conflict.because(format!("without node {name:?}, those that are up would be no majority"))
            );
        }
        change(raft, removal(ids)).await
    }

    /// The voter that has most of the log.
    pub fn best_successor(&self, metrics: &Metrics) -> Option<NodeId> {
        let others = metrics.membership_config.voter_ids().filter(|&id| id != self.id && is_heard(metrics, id));
        others.max_by_key(|&id| matched(metrics, id))
    }

    /// The voters that have caught up form a ring, so that two which cannot lead do not pass the lead back and forth.
    pub fn next_in_turn(&self, metrics: &Metrics) -> Option<NodeId> {
        let others =
            metrics.membership_config.voter_ids().filter(|&id| id != self.id && self.has_caught_up(metrics, id));
        others.min_by_key(|id| id.wrapping_sub(self.id))
    }

    pub async fn transfer_leader(&self, name: Option<&str>) -> Result<(), Refusal> {
        let (raft, metrics) = self.as_leader()?;
        let successor = match name.map(|name| (name, named(&metrics, name))) {
            Some((name, ids)) if ids.is_empty() => {
                return Err(Code::NotFound.because(format!("there is no node {name:?}")));
            }
            Some((_, ids)) if ids.contains(&self.id) => return Ok(()),
            Some((_, ids)) => ids.into_iter().find(|&id| is_voter(&metrics, id)),
            None => self.best_successor(&metrics),
        };
        let successor = successor.filter(|&id| self.has_caught_up(&metrics, id));
        let successor =
            successor.ok_or_else(|| Code::Conflict.because("the successor must be up, and have caught up"))?;
        let has_handed_over = Resignation::new(self).hand_over(raft, successor).await;
        has_handed_over.then_some(()).ok_or_else(|| Code::NoQuorum.because("the successor was not elected in time"))
    }

    async fn review_members(&self) -> Result<(), Refusal> {
        let (raft, metrics) = self.as_leader()?;
        if let [_, wanted] = &metrics.membership_config.get_joint_config()[..] {
            // An earlier leader has left a change half done.
            return change(raft, ChangeMembers::ReplaceAllVoters(wanted.clone())).await;
        }
        for (&id, member) in metrics.membership_config.nodes() {
            let mut namesakes = named(&metrics, &member.name);
            if !is_voter(&metrics, id) && self.has_caught_up(&metrics, id) {
                namesakes.remove(&id);
                let promotion = ChangeMembers::AddVoterIds([id].into());
                change(raft, ChangeMembers::Batch(vec![promotion, removal(namesakes)])).await?;
                tracing::info!("node {:?} has caught up, and has its vote", member.name);
                return Ok(());
            }
            // It may have come back without its data, and so under another id.
            if !namesakes.iter().any(|&id| is_heard(&metrics, id))
                && let Err(refusal) = self.add(member.clone()).await
            {
                tracing::debug!("{refusal}");
            }
        }
        Ok(())
    }
}

pub async fn keep_members(node: Arc<Node>) {
    // Just after an election nobody has been heard yet, so an absence counts from its second review.
    let (mut suspected, mut away) = (BTreeSet::new(), BTreeSet::new());
    loop {
        sleep(REVIEW_EVERY).await;
        if !node.is_serving() {
            suspected.clear();
            continue;
        }
        for status in node.own_status().nodes {
            let name = status.name;
            if status.up {
                suspected.remove(&name);
                away.take(&name).inspect(|name| tracing::info!("node {name:?} answers again"));
            } else if !suspected.insert(name.clone()) && away.insert(name.clone()) {
                tracing::warn!("node {name:?} does not answer");
            }
        }
        if let Err(refusal) = node.review_members().await {
            tracing::debug!("{refusal}");
        }
    }
}
