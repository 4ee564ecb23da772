//! What every protocol owes the engine for a delivery: reading its large body in time, and letting go of it.

use std::collections::VecDeque;

use bytes::Bytes;
use spillway_broker::{Delivery, Op, Outcome, Session, Settle};
use spillway_message::{CHUNK_SIZE, LargeBody, StageId};

const CHUNKS_AHEAD: u64 = 4;

/// The delivery has been written or dropped.
#[inline]
pub fn finish(session: &mut Session, delivery: &Delivery) {
    session.taken(delivery);
    if let Some(body) = delivery.message.large {
        session.push(Op::ReleaseBody(body.stage), false);
    }
}

/// Settles a delivery for a client that does not do so itself.
#[inline]
pub fn settlement(delivery: &Delivery, outcome: Outcome) -> Settle {
    let Delivery { queue, offset, subscription, .. } = *delivery;
    let (offsets, subscription) = (offset..offset + 1, Some(subscription));
    Settle { queue, offsets, subscription, outcome, transaction: None, is_final: true }
}

/// Asks the engine for a large body, a few chunks ahead of the socket.
pub struct ChunkReader {
    body: LargeBody,
    requested: u64,
    taken: u64,
    chunks: VecDeque<Bytes>,
}

impl ChunkReader {
    pub fn new(body: LargeBody) -> ChunkReader {
        ChunkReader { body, requested: 0, taken: 0, chunks: VecDeque::new() }
    }

    /// Ignores what was read for another delivery of the same body, unless it is what this one needs next.
    pub fn offer(&mut self, stage: StageId, index: u64, bytes: &Bytes) {
        if stage == self.body.stage && index == self.taken + self.chunks.len() as u64 && index < self.requested {
            self.chunks.push_back(bytes.clone());
        }
    }

    pub fn has_chunk(&self) -> bool {
        !self.chunks.is_empty()
    }

    pub fn is_done(&self) -> bool {
        self.taken == self.count()
    }

    pub fn next(&mut self, session: &mut Session) -> Option<Bytes> {
        let chunk = self.chunks.pop_front().inspect(|_| self.taken += 1);
        while self.requested < self.count().min(self.taken + CHUNKS_AHEAD) {
            session.read_chunk(self.body.stage, self.requested);
            self.requested += 1;
        }
        chunk
    }

    fn count(&self) -> u64 {
        self.body.len.div_ceil(CHUNK_SIZE as u64)
    }
}
