//! A snapshot travels as a backup does: from page files to page files, a piece at a time.

use std::io::{self, BufReader, BufWriter};
use std::sync::Arc;
use std::time::Duration;

use openraft::Snapshot;
use openraft::raft::SnapshotResponse;
use spillway_access::Stream;
use spillway_broker::offline::Error;
use spillway_broker::replica;
use spillway_journal::{Damage, StorageError, disk};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;

use super::frames;
use crate::folder::SET_ASIDE;
use crate::machine::Files;
use crate::node::Node;
use crate::types::{Mark, Raft, Types, Vote};

const PIECE: usize = 256 * 1024;
/// The sender first writes a checkpoint, and the receiver last opens it.
const STALL: Duration = Duration::from_secs(30);

/// Ends the output, so that a blocked thread at its other end goes on.
async fn pump(input: &mut (impl AsyncRead + Unpin), output: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    let mut piece = vec![0; PIECE];
    while let len @ 1.. = timeout(STALL, input.read(&mut piece)).await?? {
        timeout(STALL, output.write_all(&piece[..len])).await??;
    }
    timeout(STALL, output.shutdown()).await?
}

pub async fn send(node: &Node, mut stream: Stream) -> io::Result<SnapshotResponse<Types>> {
    let pending = node.feeder.back_up().await?;
    let is_held = pending.is_held();
    let (backup, (mut ours, theirs)) = (pending.ready().await.map_err(io::Error::other)?, duplex(PIECE));
    let archive = BufWriter::with_capacity(PIECE, SyncIoBridge::new(theirs));
    let writing = spawn_blocking(|| backup.write_to(archive));
    pump(&mut ours, &mut stream).await?;
    match writing.await? {
        Err(Error::Storage(StorageError::Damage(damage))) if is_held() => node.log.report(damage),
        Err(Error::Storage(StorageError::Damage(_))) => return Err(io::Error::other("the engine has been replaced")),
        written => written.map_err(io::Error::other)?,
    }
    timeout(STALL, frames::read(&mut stream)).await?
}

pub async fn receive(node: &Arc<Node>, raft: &Raft, vote: Vote, mut stream: Stream) -> io::Result<()> {
    let busy = |_| io::Error::other("another snapshot is arriving");
    let _alone = node.receiving.try_lock().map_err(busy)?;
    tracing::info!("receiving a snapshot");
    let ((mut ours, theirs), disk) = (duplex(PIECE), node.disk.clone());
    let mut archive = BufReader::with_capacity(PIECE, SyncIoBridge::new(theirs));
    let unpacking = spawn_blocking(move || {
        let mark = replica::receive_snapshot(&*disk, &mut archive).map_err(|error| match error {
            Error::Storage(StorageError::Io(error)) => error,
            other => io::Error::other(other),
        })?;
        io::copy(&mut archive, &mut io::sink()).map(|_| mark)
    });
    let pumped = pump(&mut stream, &mut ours).await;
    drop(ours);
    let install = async {
        let mark = unpacking.await?.and_then(|mark| pumped.and_then(|()| Mark::decode(Some(&mark))))?;
        let snapshot = Snapshot { meta: mark.meta(), snapshot: Files::Received };
        raft.install_full_snapshot(vote, snapshot).await.map_err(io::Error::other)
    };
    let installed = install.await;
    // What was cut short, or was not needed after all.
    let disk = node.disk.clone();
    spawn_blocking(move || replica::discard_snapshot(&*disk)).await??;
    if installed.as_ref().is_err_and(disk::is_out_of_space) {
        let node = node.clone();
        return spawn_blocking(move || make_room(&node)).await?;
    }
    let answer = installed.inspect_err(|error| tracing::warn!("the snapshot has failed: {error}"))?;
    tracing::info!("the snapshot has arrived");
    frames::write(&mut stream, &answer).await
}

/// For the leader's next attempt. It has all that this node would lose. Blocks.
fn make_room(node: &Node) -> io::Result<()> {
    let (aside, free) = (node.data_dir.join(SET_ASIDE), node.disk.free_space()?);
    if aside.exists() {
        tracing::warn!("there is no room for the snapshot, so {} is deleted", aside.display());
        return std::fs::remove_dir_all(aside);
    }
    // With less than that, something else has filled the disk, and may go again.
    if free >= node.min_disk_free / 2 && replica::page_bytes(&*node.disk)? > free {
        node.log.report(Damage::new(
            &*node.disk,
            "",
            "is out of date, and has no room for a snapshot beside its pages",
        ));
    } else {
        tracing::error!("there is no room for the snapshot, so this node stays behind until its disk has more");
    }
    Ok(())
}
