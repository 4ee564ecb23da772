//! Answers other nodes.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use openraft::raft::StreamAppendResult;
use spillway_access::{Acceptor, Stream};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use super::frames::{self, Purpose};
use super::handshake::Request;
use super::snapshots;
use crate::node::Node;
use crate::timing::HANDSHAKE;
use crate::types::{Raft, Types};

/// Connections that have not proved themselves yet.
const MAX_STRANGERS: usize = 128;
/// No more entries are read while the engine lacks this much of those that are committed. It slows the leader to the
/// pace of a majority's engines, so that a follower can take over at once.
const MAX_UNAPPLIED: u64 = 64 << 20;

pub async fn serve(listener: TcpListener, node: Arc<Node>) {
    let (mut acceptor, strangers) = (Acceptor::new(listener), Arc::new(Semaphore::new(MAX_STRANGERS)));
    let (problems, mut reported) = mpsc::channel::<String>(1);
    loop {
        let place = strangers.clone().acquire_owned().await.expect("the semaphore stays open");
        let accepted = tokio::select! {
            accepted = acceptor.accept() => Ok(accepted),
            Some(problem) = reported.recv() => Err(problem),
        };
        match accepted {
            Err(problem) => acceptor.warn(problem),
            Ok((socket, address)) => {
                let (node, problems) = (node.clone(), problems.clone());
                tokio::spawn(async move {
                    match answer(&node, socket, place).await {
                        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                            _ = problems.try_send(format!("refused a node at {}: {error}", address.ip()));
                        }
                        Err(error) => tracing::debug!("a connection from {address} has ended: {error}"),
                        Ok(()) => {}
                    }
                });
            }
        }
    }
}

async fn answer(node: &Arc<Node>, socket: TcpStream, place: OwnedSemaphorePermit) -> io::Result<()> {
    let (caller, Request { from, to, purpose }) = node.trust.challenge(socket).await?;
    drop(place);
    let verdict = match (&purpose, node.raft()) {
        _ if to.is_some_and(|id| id != node.id) => Err("it has lost its data since it became a member"),
        (Purpose::Introduce | Purpose::Status, _) => Ok(()),
        (_, None) => Err("it has not joined the cluster yet"),
        (Purpose::Forward(..), _) if !node.will_serve(Instant::now() + HANDSHAKE / 2).await => Err("it does not lead"),
        _ => Ok(()),
    };
    let mut stream = node.trust.answer(caller, verdict).await?;
    let raft = || node.raft().expect("the verdict was against a node without it");
    match purpose {
        _ if verdict.is_err() => Ok(()),
        Purpose::Introduce => frames::write(&mut stream, &node.card()).await,
        Purpose::Status => frames::write(&mut stream, &node.own_status()).await,
        Purpose::Vote(request) => {
            frames::write(&mut stream, &raft().vote(request).await.map_err(io::Error::other)?).await
        }
        Purpose::PreVote(request) => {
            frames::write(&mut stream, &raft().pre_vote(request).await.map_err(io::Error::other)?).await
        }
        Purpose::TransferLeader(request) => {
            frames::write(&mut stream, &raft().handle_transfer_leader(request).await.map_err(io::Error::other)?).await
        }
        Purpose::Append => append(node.clone(), raft(), stream).await,
        Purpose::Snapshot(vote) => snapshots::receive(node, raft(), vote, stream).await,
        Purpose::Forward(port, visitor) => {
            node.pass_in(from, port, stream, visitor).await;
            Ok(())
        }
    }
}

async fn append(node: Arc<Node>, raft: &Raft, stream: Stream) -> io::Result<()> {
    let (input, mut output) = tokio::io::split(stream);
    let input = Arc::new(tokio::sync::Mutex::new(BufReader::with_capacity(16 * 1024, input)));
    let requests = stream::unfold((node.feeder.fed(), node, input.clone()), |(mut fed, node, input)| async move {
        let request = frames::read_append(&mut *input.lock().await).await.ok()?;
        if !request.entries.is_empty() {
            fed.wait_for(|&next| node.log.weight(next..node.log.committed()) <= MAX_UNAPPLIED).await.ok()?;
        }
        Some((request, (fed, node, input)))
    });
    {
        let mut answers = pin!(raft.stream_append(requests));
        while let Some(answer) = answers.next().await {
            let answer: StreamAppendResult<Types> = answer.map_err(io::Error::other)?.map_err(Into::into);
            frames::write(&mut output, &answer).await?;
        }
    }
    // Closing with unread requests could lose the answer that says why.
    output.shutdown().await?;
    timeout(HANDSHAKE, async { tokio::io::copy(&mut *input.lock().await, &mut tokio::io::sink()).await })
        .await?
        .map(drop)
}
