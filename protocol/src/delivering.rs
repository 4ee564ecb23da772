//! What every protocol owes the engine for a delivery: reading its large body in time, and letting go of it.

use std::collections::VecDeque;

use bytes::Bytes;
use spillway_broker::{Delivery, Leaving, Op, Outcome, QueueId, Session, Settle, SubscriptionId};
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

/// Deliveries that their client does not acknowledge. Each is consumed once the socket has taken its last byte,
/// so what still waits in memory or in the spool outlives a lost connection.
#[derive(Default)]
pub struct AutoAcks {
    /// Bytes of output in the pieces that are complete, and bytes that the socket has taken.
    encoded: u64,
    written: u64,
    waiting: VecDeque<Unwritten>,
}

struct Unwritten {
    end: u64,
    subscription: SubscriptionId,
    queue: QueueId,
    offset: u64,
}

impl Unwritten {
    #[inline]
    fn consume(&self, session: &mut Session) {
        let (queue, offsets, subscription) = (self.queue, self.offset..self.offset + 1, Some(self.subscription));
        let outcome = Outcome::Consumed;
        session.push_settlement(Settle { queue, offsets, subscription, outcome, transaction: None, is_final: true });
    }
}

impl AutoAcks {
    /// `end` is where it ends in the piece of output that is being made. Without one, [`complete`](Self::complete) says.
    #[inline]
    pub fn add(&mut self, delivery: &Delivery, end: Option<usize>) {
        let Delivery { subscription, queue, offset, .. } = *delivery;
        let end = end.map_or(u64::MAX, |end| self.encoded + end as u64);
        self.waiting.push_back(Unwritten { end, subscription, queue, offset });
    }

    pub fn complete(&mut self, end: usize) {
        if let Some(last) = self.waiting.back_mut().filter(|last| last.end == u64::MAX) {
            last.end = self.encoded + end as u64;
        }
    }

    pub fn on_encoded(&mut self, len: usize) {
        self.encoded += len as u64;
    }

    pub fn on_written(&mut self, len: u64, session: &mut Session) {
        self.written += len;
        while let Some(delivery) = self.waiting.pop_front_if(|first| first.end <= self.written) {
            delivery.consume(session);
        }
        if self.waiting.is_empty() {
            self.waiting.shrink_to(16);
        }
    }

    /// Comes before the end of one subscription, or of all. A client that is not lost still gets what was encoded.
    pub fn leave(&mut self, only: Option<SubscriptionId>, leaving: Leaving, session: &mut Session) {
        self.waiting.retain(|delivery| {
            let is_ending = only.is_none_or(|only| only == delivery.subscription);
            if is_ending && leaving != Leaving::Lost {
                delivery.consume(session);
            }
            !is_ending
        });
    }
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
