//! What nodes say to each other: frames of a length, a postcard value, and the records of any entries in it.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use spillway_access::{Port, Visitor};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::types::{NodeId, Proposal, Types, Vote, records_of};

/// For all but entries.
const MAX_SMALL: usize = 64 * 1024;
const MAX_ENTRIES: usize = 1 << 30;
/// Shorter records are copied into the frame's buffer, to save a system call.
const WRITE_ALONE_FROM: usize = 16 * 1024;

/// What a connection is for. Each has one use, so that no heartbeat waits behind a snapshot.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Answered by a [`Card`].
    Introduce,
    /// Answered by the node's `Status`.
    Status,
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Requests follow, and are answered in order.
    Append,
    /// An archive follows, up to the end of the stream.
    Snapshot(Vote),
    /// A client's bytes follow, both ways.
    Forward(Port, Visitor),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub id: NodeId,
    pub name: String,
    pub standing: Standing,
    /// Of a member.
    pub cluster: u64,
    pub is_leading: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    Empty,
    /// It has the data of a lone broker.
    Seed,
    Member,
}

pub fn malformed(error: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("a malformed frame: {error}"))
}

fn start_frame(value: &impl Serialize, more: usize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let len = u32::try_from(frame.len() - 4 + more).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    Ok(frame)
}

pub async fn write(out: &mut (impl AsyncWrite + Unpin), value: &(impl Serialize + Sync)) -> io::Result<()> {
    out.write_all(&start_frame(value, 0)?).await?;
    out.flush().await
}

/// The entries must have been loaded.
pub async fn write_append(
    out: &mut (impl AsyncWrite + Unpin),
    request: &AppendEntriesRequest<Types>,
) -> io::Result<()> {
    let all = Vec::from_iter(request.entries.iter().filter_map(records_of));
    let mut frame = start_frame(request, all.iter().map(|records| records.len()).sum())?;
    for records in all {
        if records.len() < WRITE_ALONE_FROM {
            frame.extend_from_slice(records);
        } else {
            out.write_all_buf(&mut bytes::Buf::chain(&frame[..], &records[..])).await?;
            frame.clear();
        }
    }
    out.write_all(&frame).await?;
    out.flush().await
}

async fn read_frame(input: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let len = input.read_u32_le().await? as usize;
    if len > limit {
        return Err(malformed(format!("it has {len} bytes")));
    }
    let mut frame = BytesMut::with_capacity(len).limit(len);
    while frame.has_remaining_mut() {
        if input.read_buf(&mut frame).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(frame.into_inner().freeze())
}

pub async fn read<T: DeserializeOwned>(input: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    postcard::from_bytes(&read_frame(input, MAX_SMALL).await?).map_err(malformed)
}

pub async fn read_append(input: &mut (impl AsyncRead + Unpin)) -> io::Result<AppendEntriesRequest<Types>> {
    let frame = read_frame(input, MAX_ENTRIES).await?;
    let (mut request, mut rest): (AppendEntriesRequest<Types>, _) =
        postcard::take_from_bytes(&frame).map_err(malformed)?;
    for proposal in request.entries.iter_mut().filter_map(Proposal::of_mut) {
        let records = rest.split_off(..proposal.len).ok_or_else(|| malformed("its records are cut short"))?;
        proposal.records = Some(frame.slice_ref(records));
    }
    Ok(request)
}
