//! Calls on other nodes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use openraft::RaftNetworkFactory;
use openraft::base::{BoxFuture, BoxStream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use serde::de::DeserializeOwned;
use tokio::io::{BufReader, ReadHalf, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::frames::{self, Purpose};
use super::handshake::Request;
use super::snapshots;
use crate::machine::Files;
use crate::node::Node;
use crate::timing::ANSWER;
use crate::types::{Member, NodeId, Types, Vote};

/// Requests of entries that may await their answers.
const WINDOW: usize = 16;
/// The pause after a snapshot that has failed doubles from the first to the second, since each attempt is costly.
const SNAPSHOT_PAUSES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(60));

impl Node {
    /// `id` is `None` for whoever is at the member's address.
    pub async fn dial(
        &self,
        id: Option<NodeId>,
        member: &Member,
        purpose: Purpose,
    ) -> io::Result<spillway_access::Stream> {
        let member = self.settings.current(member);
        let dialled = self.trust.dial(&member.peer, Request { from: self.id, to: id, purpose }).await;
        dialled.map_err(|error| {
            io::Error::new(error.kind(), format!("node {:?} at {}: {error}", member.name, member.peer))
        })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        id: Option<NodeId>,
        member: &Member,
        purpose: Purpose,
    ) -> io::Result<T> {
        let mut stream = self.dial(id, member, purpose).await?;
        timeout(ANSWER, frames::read(&mut stream)).await?
    }
}

pub struct Network(pub Arc<Node>);

pub struct Peer {
    node: Arc<Node>,
    id: NodeId,
    member: Member,
    link: Option<Link>,
    snapshot_pause: Duration,
}

struct Link {
    input: BufReader<ReadHalf<spillway_access::Stream>>,
    output: WriteHalf<spillway_access::Stream>,
    /// Requests that were begun and have not succeeded. It can be used again only without any.
    open: AtomicUsize,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, member: &Member) -> Peer {
        Peer { node: self.0.clone(), id, member: member.clone(), link: None, snapshot_pause: SNAPSHOT_PAUSES.0 }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl Peer {
    async fn call<T: DeserializeOwned>(&self, purpose: Purpose) -> Result<T, RPCError<Types>> {
        self.node.call(Some(self.id), &self.member, purpose).await.map_err(unreachable)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Purpose::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(Purpose::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(Purpose::TransferLeader(request)).await
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Files;

    /// The checkpoint that it sends may be newer than `_snapshot` says. The follower then passes over what it has.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _snapshot: SnapshotOf<Types, Files>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let send = async {
            let stream = self.node.dial(Some(self.id), &self.member, Purpose::Snapshot(vote)).await?;
            tracing::info!("sending a snapshot to node {:?}", self.member.name);
            let sent = snapshots::send(&self.node, stream).await;
            if let Err(error) = &sent {
                let (name, pause) = (&self.member.name, self.snapshot_pause);
                tracing::warn!("the snapshot for node {name:?} has failed, and is sent again in {pause:?}: {error}");
                self.snapshot_pause = SNAPSHOT_PAUSES.1.min(2 * pause);
                sleep(pause).await;
            }
            sent
        };
        tokio::select! {
            sent = send => Ok(sent.map_err(|error| Unreachable::new(&error))?),
            closed = cancel => Err(closed.into()),
        }
    }
}

type Answers<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'a, S>(
        &'a mut self,
        mut requests: S,
        _: RPCOption,
    ) -> BoxFuture<'a, Result<Answers<'a>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let link = match self.link.take().filter(|link| link.open.load(Relaxed) == 0) {
                Some(link) => link,
                None => {
                    let stream =
                        self.node.dial(Some(self.id), &self.member, Purpose::Append).await.map_err(unreachable)?;
                    let (input, output) = tokio::io::split(stream);
                    Link { input: BufReader::new(input), output, open: AtomicUsize::new(0) }
                }
            };
            let (Link { input, output, open }, log) = (self.link.insert(link), &self.node.log);
            let (open, (sent, awaited)) = (&*open, mpsc::channel(WINDOW));
            let send = async move {
                while let Some(mut request) = requests.next().await {
                    open.fetch_add(1, Relaxed);
                    log.load(&mut request.entries).await?;
                    _ = sent.send(()).await;
                    frames::write_append(output, &request).await?;
                }
                Ok(())
            };
            let answers = stream::unfold((input, awaited), move |(input, mut awaited)| async move {
                awaited.recv().await?;
                let answer = timeout(ANSWER, frames::read::<StreamAppendResult<Types>>(input)).await;
                let answer = answer.map_err(io::Error::from).flatten();
                open.fetch_sub(matches!(answer, Ok(Ok(_))).into(), Relaxed);
                Some((answer.map(|answer| answer.map_err(Into::into)), (input, awaited)))
            });
            let failure = stream::once(send).filter_map(async |sent: io::Result<()>| sent.err().map(Err));
            let both = Some(stream::select(answers, failure).boxed());
            let until_failure = stream::unfold(both, async |both| {
                let mut both = both?;
                let answer = both.next().await?;
                let rest = matches!(answer, Ok(Ok(_))).then_some(both);
                Some((answer.map_err(unreachable), rest))
            });
            Ok(Box::pin(until_failure) as Answers)
        })
    }
}
