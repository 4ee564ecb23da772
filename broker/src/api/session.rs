//! A connection's end of its conversation with the engine. Operations go down in batches, and events come back so.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, ready};

use spillway_message::StageId;
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::allowance::{Allowance, GUARANTEED};
use super::handle::Shared;
use crate::engine::{Command, Request, SessionId};
use crate::{Code, Delivery, Event, LineId, OnRefusal, Op, Settle};

/// Who is at the other end, for operators.
#[derive(Clone, Debug)]
pub struct Peer {
    pub protocol: &'static str,
    pub address: String,
}

/// Both channels are bounded by allowances: the caller stops pushing without [`room`](Self::room),
/// and the engine stops delivering until it hears what was [`taken`](Self::taken).
pub struct Session {
    id: SessionId,
    shared: Arc<Shared>,
    events: UnboundedReceiver<Vec<Event>>,
    requests: Vec<Request>,
    /// The next batch is likely to be as long.
    last_batch: usize,
    next_op: u64,
    unsent_weight: u64,
    unconfirmed: Allowance,
    taken: u64,
    blocked: foldhash::HashSet<LineId>,
    orphan_place: Option<OwnedSemaphorePermit>,
    /// While deliveries are paused: the reads of chunks that wait for them to go on.
    paused: Option<Vec<Op>>,
}

impl Session {
    pub(super) fn open(shared: Arc<Shared>, id: SessionId, peer: Peer, on_refusal: OnRefusal) -> Session {
        let (sender, events) = unbounded_channel();
        shared.call(move |engine| engine.open_session(id, peer, sender, on_refusal));
        let unconfirmed = Allowance::new(&shared.inbound);
        Session {
            id,
            shared,
            events,
            requests: Vec::new(),
            last_batch: 0,
            next_op: 0,
            unsent_weight: 0,
            unconfirmed,
            taken: 0,
            blocked: Default::default(),
            orphan_place: None,
            paused: None,
        }
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Returns the operation's number. One that nobody awaits may ride with the next sync rather than cause its own.
    #[inline]
    pub fn push(&mut self, op: Op, is_awaited: bool) -> u64 {
        self.push_in(0, op, is_awaited)
    }

    #[inline]
    pub fn push_in(&mut self, line: LineId, op: Op, is_awaited: bool) -> u64 {
        self.unsent_weight += op.weight();
        if self.requests.capacity() == 0 {
            self.requests.reserve(self.last_batch);
        }
        self.requests.push(Request { number: self.next_op, line, is_awaited, op });
        self.next_op += 1;
        self.next_op - 1
    }

    /// Queues a settlement that nobody awaits, as a part of the last one if it continues that.
    #[inline]
    pub fn push_settlement(&mut self, next: Settle) {
        match self.requests.last_mut() {
            Some(Request { is_awaited: false, op: Op::Settle(last), .. }) if last.is_continued_by(&next) => {
                last.offsets.end = next.offsets.end;
            }
            _ => _ = self.push(Op::Settle(next), false),
        }
    }

    /// A delivery has been encoded or dropped, so the engine may send more.
    #[inline]
    pub fn taken(&mut self, delivery: &Delivery) {
        self.taken += delivery.weight();
    }

    /// Stops deliveries and their chunks, for a client that does not read, or lets them go on.
    pub fn set_paused(&mut self, is_paused: bool) {
        if is_paused != self.paused.is_some() {
            self.push(Op::Pause(is_paused), false);
            let reads = std::mem::replace(&mut self.paused, is_paused.then(Vec::new));
            reads.into_iter().flatten().for_each(|read| _ = self.push(read, false));
        }
    }

    pub fn read_chunk(&mut self, stage: StageId, index: u64) {
        match &mut self.paused {
            Some(reads) => reads.push(Op::ReadChunk { stage, index }),
            None => _ = self.push(Op::ReadChunk { stage, index }, false),
        }
    }

    pub fn flush(&mut self) {
        if self.requests.is_empty() && self.taken < GUARANTEED / 2 {
            return;
        }
        self.unconfirmed.add(std::mem::take(&mut self.unsent_weight));
        let (requests, taken) = (std::mem::take(&mut self.requests), std::mem::take(&mut self.taken));
        self.last_batch = requests.len();
        self.shared.operations.fetch_add(requests.iter().map(|request| request.op.count()).sum(), Ordering::Relaxed);
        self.shared.send(Command::Requests { session: self.id, requests, taken });
    }

    /// How many more bytes the connection may take from its client.
    pub fn room(&self) -> u64 {
        self.unconfirmed.room()
    }

    /// Every operation has been confirmed.
    pub fn is_settled(&self) -> bool {
        self.unconfirmed.used() + self.unsent_weight == 0
    }

    pub fn is_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    #[inline]
    pub fn is_line_blocked(&self, line: LineId) -> bool {
        self.is_blocked() && self.blocked.contains(&line)
    }

    /// The client has left. If its sends are blocked they are kept, for a bounded number of such clients,
    /// since one that keeps timing out and reconnecting would otherwise pile up sessions.
    pub fn orphan(&mut self) {
        if !self.is_blocked() {
            return;
        }
        if self.orphan_place.is_none() {
            self.orphan_place = self.shared.orphans.clone().try_acquire_owned().ok();
        }
        if self.orphan_place.is_none() {
            self.push(
                Op::Interrupt(Code::AddressFull.because("too many clients have left while their sends were blocked")),
                true,
            );
        }
    }

    pub fn poll_events(&mut self, context: &mut Context) -> Poll<Vec<Event>> {
        let stopped = || vec![Event::Refused { op: None, refusal: self.shared.ended() }];
        let events = ready!(self.events.poll_recv(context)).unwrap_or_else(stopped);
        let was_blocked = self.is_blocked();
        for event in &events {
            match *event {
                Event::Confirmed { weight, .. } | Event::Declined { weight, .. } => self.unconfirmed.remove(weight),
                Event::Blocked { line, .. } => _ = self.blocked.insert(line),
                Event::Unblocked(line) => _ = self.blocked.remove(&line),
                _ => {}
            }
        }
        // Blocked connections have a pool of their own, so that they cannot slow the others.
        if self.is_blocked() != was_blocked {
            self.unconfirmed.move_to(if was_blocked { &self.shared.inbound } else { &self.shared.parked });
        }
        Poll::Ready(events)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.flush();
        let id = self.id;
        self.shared.call(move |engine| engine.close_session(id));
    }
}
