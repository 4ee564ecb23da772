//! What an operator is shown.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::node::Node;
use crate::peer::Purpose;
use crate::timing::SILENCE;
use crate::types::{Metrics, NodeId};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = Cluster)]
pub struct Status {
    /// The node that was asked. Null for a lone broker.
    pub node: Option<String>,
    /// Null without a quorum.
    pub leader: Option<String>,
    /// Rises with every election.
    pub term: u64,
    pub nodes: Vec<NodeStatus>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = ClusterNode)]
pub struct NodeStatus {
    pub name: String,
    pub role: Role,
    pub peer: String,
    pub advertise: Option<String>,
    pub zone: Option<String>,
    /// Whether the leader hears it. Without a leader, only the node that was asked is known to be up.
    pub up: bool,
    /// How many entries of the leader's log it lacks. Null without a leader.
    pub lag: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ClusterRole)]
pub enum Role {
    Leader,
    Follower,
    /// It is catching up, and does not count for a majority yet.
    Learner,
}

/// Only a leader hears the others.
pub fn is_heard(metrics: &Metrics, id: NodeId) -> bool {
    let last = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
    id == metrics.id || last.is_some_and(|at| openraft::Instant::elapsed(&at.into_inner()) < SILENCE)
}

/// The last index that a leader knows the node to have.
pub fn matched(metrics: &Metrics, id: NodeId) -> Option<u64> {
    metrics.replication.as_ref()?.get(&id)?.map(|last| last.index)
}

impl Node {
    /// As the leader sees it, if there is one.
    pub async fn status(&self) -> Status {
        let leader = self.leader.borrow().known.clone().filter(|leader| leader.id != self.id);
        let told: Option<Status> = match leader {
            Some(leader) => self.call(Some(leader.id), &leader.member, Purpose::Status).await.ok(),
            None => None,
        };
        Status { node: Some(self.settings.node.clone()), ..told.unwrap_or_else(|| self.own_status()) }
    }

    pub fn own_status(&self) -> Status {
        let leader = self.leader.borrow().known.as_ref().map(|leader| leader.member.name.clone());
        let (metrics, is_serving, mut nodes) = (self.metrics(), self.is_serving(), BTreeMap::new());
        let of = |member, role, up, lag| {
            let member = self.settings.current(member).clone();
            NodeStatus {
                name: member.name,
                role,
                peer: member.peer,
                advertise: member.advertise,
                zone: member.zone,
                up,
                lag,
            }
        };
        for (metrics, (&id, member)) in
            metrics.iter().flat_map(|all| all.membership_config.nodes().map(move |one| (all, one)))
        {
            // A vote counts once its change is complete, and only a leader is sure to know that.
            let settled = if is_serving { &metrics.committed_membership_config } else { &metrics.membership_config };
            let role = match settled.get_joint_config().iter().all(|voters| voters.contains(&id)) {
                false => Role::Learner,
                true if leader.as_ref() == Some(&member.name) => Role::Leader,
                true => Role::Follower,
            };
            let lacking = metrics
                .last_log_index
                .map(|last| matched(metrics, id).map_or(last + 1, |has| last.saturating_sub(has)));
            let node = of(member, role, is_heard(metrics, id), lacking.filter(|_| is_serving));
            // A learner stands for the voter of its name that has lost its data.
            if role == Role::Learner || !nodes.contains_key(&member.name) {
                nodes.insert(member.name.clone(), node);
            }
        }
        if nodes.is_empty() {
            let configured = self.settings.nodes.iter();
            nodes
                .extend(configured.map(|(name, member)| {
                    (name.clone(), of(member, Role::Learner, *name == self.settings.node, None))
                }));
        }
        let nodes = Vec::from_iter(nodes.into_values());
        let (warnings, term) =
            (warnings(leader.is_some(), &nodes), metrics.as_ref().map_or(0, |metrics| metrics.current_term));
        Status { node: Some(self.settings.node.clone()), leader, term, nodes, warnings }
    }
}

fn warnings(has_leader: bool, nodes: &[NodeStatus]) -> Vec<String> {
    let voters = || nodes.iter().filter(|node| node.role != Role::Learner);
    let is_majority = |count: usize| 2 * count > voters().count();
    let mut warnings = Vec::new();
    if !has_leader {
        warnings.push("there is no leader, so nothing is confirmed or delivered".to_owned());
    } else if !is_majority(voters().filter(|node| node.up).count().saturating_sub(1)) {
        warnings.push("losing one more node would lose the quorum".to_owned());
    }
    let away = nodes.iter().filter(|node| node.lag.is_some() && !node.up);
    warnings.extend(away.map(|node| format!("node {:?} does not answer", node.name)));
    let zones = std::collections::BTreeSet::from_iter(voters().filter_map(|node| node.zone.as_ref()));
    let fatal = zones
        .into_iter()
        .filter(|&zone| !is_majority(voters().filter(|node| node.zone.as_ref() != Some(zone)).count()));
    warnings.extend(fatal.map(|zone| format!("losing the zone {zone:?} would lose the quorum")));
    warnings
}
