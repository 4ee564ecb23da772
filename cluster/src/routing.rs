//! Knows who leads, and so where a client belongs.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use spillway_access::{Forwarding, Pending, Port, Route, Stream, Tunnel, Visitor};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::leading::is_answered;
use crate::node::Node;
use crate::peer::Purpose;
use crate::status::is_heard;
use crate::timing::{ELECTION, LEASE, LOOK_EVERY, SILENCE};
use crate::types::{Member, NodeId, Raft};

const REDIAL_AFTER: Duration = Duration::from_millis(200);
const BACKLOG: usize = 256;

/// The leader that clients can be sent to.
#[derive(Clone)]
pub struct Leadership {
    pub known: Option<Leader>,
    since: Instant,
}

#[derive(Clone)]
pub struct Leader {
    pub id: NodeId,
    pub member: Member,
    term: u64,
    pub gone: CancellationToken,
}

impl Default for Leadership {
    fn default() -> Leadership {
        Leadership { known: None, since: Instant::now() }
    }
}

type Arrival = (Tunnel, Visitor);

/// Clients that other nodes pass on.
pub struct Arrivals {
    /// By port.
    queues: [(mpsc::Sender<Arrival>, tokio::sync::Mutex<mpsc::Receiver<Arrival>>); 3],
    /// For each of those nodes, what ends its clients when it falls silent. They would hold their messages otherwise.
    senders: Mutex<HashMap<NodeId, (CancellationToken, Instant)>>,
}

impl Default for Arrivals {
    fn default() -> Arrivals {
        let queues =
            std::array::from_fn(|_| mpsc::channel(BACKLOG)).map(|(sender, receiver)| (sender, receiver.into()));
        Arrivals { queues, senders: Mutex::default() }
    }
}

impl Node {
    /// Its engine leads, and it takes new clients.
    pub fn is_serving(&self) -> bool {
        let is_willing = *self.has_reign.borrow() && *self.resigning.borrow() == 0 && !self.leaving.is_cancelled();
        is_willing && self.raft().is_some_and(|raft| is_answered(raft, None, LEASE))
    }

    /// Waits, if it has been elected, until its engine leads too.
    pub async fn will_serve(&self, deadline: Instant) -> bool {
        let mut has_reign = self.has_reign.subscribe();
        if self.raft().is_some_and(Raft::is_leader) && *self.resigning.borrow() == 0 {
            _ = timeout_at(deadline.into(), has_reign.wait_for(|has_reign| *has_reign)).await;
        }
        self.is_serving()
    }

    pub async fn pass_in(&self, from: NodeId, port: Port, stream: Stream, visitor: Visitor) {
        let gone = {
            let mut senders = self.arrivals.senders.lock().expect("no holder of the lock panics");
            let (gone, heard_at) = senders.entry(from).or_insert_with(|| (CancellationToken::new(), Instant::now()));
            *heard_at = Instant::now();
            gone.clone()
        };
        _ = self.arrivals.queues[port as usize].0.send((Tunnel { stream, gone }, visitor)).await;
    }

    async fn route(&self, port: Port, visitor: Visitor) -> Route {
        let (mut leadership, patience) = (self.leader.subscribe(), Instant::now() + ELECTION);
        loop {
            let Leadership { known, since } = leadership.borrow_and_update().clone();
            if self.is_serving() {
                return Route::Here;
            }
            if let Some(leader) = known.as_ref().filter(|leader| leader.id != self.id) {
                let dial = self.dial(Some(leader.id), &leader.member, Purpose::Forward(port, visitor.clone()));
                if let Some(Ok(stream)) = leader.gone.run_until_cancelled(dial).await {
                    return Route::Leader(Tunnel { stream, gone: leader.gone.clone() });
                }
            }
            if Instant::now() >= if known.is_some() { patience } else { patience.min(since + ELECTION) } {
                return Route::NoQuorum;
            }
            _ = timeout(REDIAL_AFTER, leadership.changed()).await;
        }
    }

    fn review_leader(&self) {
        let Some(metrics) = self.metrics() else { return };
        let is_in_touch =
            metrics.last_leader_contact.is_some_and(|at| openraft::Instant::elapsed(&at.into_inner()) < SILENCE);
        let id =
            metrics.current_leader.filter(|&id| if id == self.id { *self.has_reign.borrow() } else { is_in_touch });
        let (member, term) = (id.and_then(|id| metrics.membership_config.get_node(&id)), metrics.current_term);
        self.leader.send_if_modified(|leadership| {
            let before = leadership.known.as_ref().map(|leader| (leader.id, leader.term));
            if before == id.filter(|_| member.is_some()).map(|id| (id, term)) {
                return false;
            }
            match member {
                Some(member) if id != Some(self.id) => tracing::info!("node {:?} leads in term {term}", member.name),
                Some(_) => {}
                None => tracing::info!("there is no leader"),
            }
            let known =
                id.zip(member.cloned()).map(|(id, member)| Leader { id, member, term, gone: CancellationToken::new() });
            let old = std::mem::replace(leadership, Leadership { known, since: Instant::now() });
            old.known.iter().for_each(|leader| leader.gone.cancel());
            true
        });
        self.arrivals.senders.lock().expect("no holder of the lock panics").retain(|&id, (gone, heard_at)| {
            if is_heard(&metrics, id) {
                *heard_at = Instant::now();
            } else if heard_at.elapsed() > SILENCE {
                gone.cancel();
            }
            !gone.is_cancelled()
        });
    }
}

pub async fn watch_leader(node: Arc<Node>, raft: Raft) {
    let (mut roles, mut has_reign) = (raft.server_metrics(), node.has_reign.subscribe());
    loop {
        node.review_leader();
        tokio::select! {
            Ok(()) = roles.changed() => {}
            Ok(()) = has_reign.changed() => {}
            () = sleep(LOOK_EVERY) => {}
        }
    }
}

impl Forwarding for Node {
    fn route(&self, port: Port, visitor: Visitor) -> Pending<'_, Route> {
        Box::pin(Node::route(self, port, visitor))
    }

    fn accept(&self, port: Port) -> Pending<'_, Arrival> {
        Box::pin(async move {
            self.arrivals.queues[port as usize].1.lock().await.recv().await.expect("this holds the sender")
        })
    }

    fn advertised(&self) -> Vec<String> {
        self.own_status().nodes.into_iter().map(|node| node.advertise).collect::<Option<_>>().unwrap_or_default()
    }
}
