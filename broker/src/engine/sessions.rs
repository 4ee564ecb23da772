//! The engine's end of each connection: takes its operations in order, and parks those that must wait.

use std::collections::VecDeque;
use std::sync::Arc;

use smallvec::SmallVec;
use spillway_message::StageId;
use tokio::sync::mpsc::UnboundedSender;

use super::Engine;
use super::bodies::Upload;
use super::consumers::{Consumer, ConsumerId};
use super::routing::Origin;
use super::transactions::Transaction;
use crate::api::allowance::{Allowance, Pool};
use crate::state::AddressId;
use crate::{Code, Config, Event, IdMap, Op, QueueId, Refusal, SubscriptionId, TransactionId};

pub type SessionId = u64;

#[derive(Debug)]
pub struct Request {
    pub number: u64,
    pub is_awaited: bool,
    pub op: Op,
}

/// What an operation is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Room in an address.
    Address(AddressId),
    /// Disk space, or page writes to catch up.
    Disk,
    /// Its own large transaction to be published.
    Publication,
}

/// Why an operation was not done.
#[derive(Debug)]
pub enum Setback {
    Wait(Wait),
    Refused(Refusal),
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Setback {
        Setback::Refused(refusal)
    }
}

pub struct Session {
    pub id: SessionId,
    sender: UnboundedSender<Vec<Event>>,
    pub outbox: Vec<Event>,
    /// Deliveries that the connection has not yet taken.
    pub unwritten: Allowance,
    /// Consumers that have stopped for that reason.
    pub starved: Vec<SubscriptionId>,
    pub consumers: IdMap<SubscriptionId, Consumer>,
    pub consumers_by_queue: IdMap<QueueId, SmallVec<[SubscriptionId; 1]>>,
    pub transactions: IdMap<TransactionId, Transaction>,
    pub client_id: Option<String>,
    pub temporaries: Vec<String>,
    pub upload: Option<Upload>,
    /// Large bodies that it has been given and may still read, each with how many times.
    pub bodies: IdMap<StageId, u64>,
    parked: VecDeque<Request>,
    /// What the first parked request is waiting for.
    wait: Option<Wait>,
    /// It has been told that it waits.
    is_blocked: bool,
    pub is_refused: bool,
}

impl Session {
    #[inline]
    pub fn origin(&self) -> Origin<'_> {
        Origin { session: Some(self.id), client_id: self.client_id.as_deref() }
    }

    /// It is waiting for the broker, not the broker for it.
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }
}

pub struct Sessions {
    pub by_id: IdMap<SessionId, Box<Session>>,
    pub outbound: Arc<Pool>,
    /// Those with events in their outbox.
    pub with_events: Vec<SessionId>,
    /// Those that wait for the disk.
    waiting: VecDeque<SessionId>,
    /// Something has happened that they may have been waiting for.
    pub should_retry: bool,
    pub chunk_reads: VecDeque<(SessionId, StageId, u64)>,
}

impl Sessions {
    pub fn new(config: &Config) -> Sessions {
        Sessions {
            by_id: IdMap::default(),
            outbound: Pool::new((config.global_max_size / 8).clamp(2 << 20, 64 << 20), 1 << 20),
            with_events: Vec::new(),
            waiting: VecDeque::new(),
            should_retry: false,
            chunk_reads: VecDeque::new(),
        }
    }

    pub fn consumer_mut(&mut self, id: ConsumerId) -> &mut Consumer {
        let session = self.by_id.get_mut(&id.session).expect("a consumer has a session");
        session.consumers.get_mut(&id.subscription).expect("a queue's consumer exists")
    }

    pub fn has_waiters(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Tells a session something now. What depends on a sync goes through the commit instead.
    #[inline]
    pub fn tell(&mut self, id: SessionId, event: Event) {
        if let Some(session) = self.by_id.get_mut(&id) {
            self.with_events.extend(session.outbox.is_empty().then_some(id));
            session.outbox.push(event);
        }
    }
}

impl Engine {
    pub(crate) fn open_session(&mut self, id: SessionId, sender: UnboundedSender<Vec<Event>>) {
        if self.is_stopping {
            return;
        }
        let session = Session {
            id,
            sender,
            outbox: Vec::new(),
            unwritten: Allowance::new(&self.sessions.outbound),
            starved: Vec::new(),
            consumers: IdMap::default(),
            consumers_by_queue: IdMap::default(),
            transactions: IdMap::default(),
            client_id: None,
            temporaries: Vec::new(),
            upload: None,
            bodies: IdMap::default(),
            parked: VecDeque::new(),
            wait: None,
            is_blocked: false,
            is_refused: false,
        };
        self.sessions.by_id.insert(id, Box::new(session));
    }

    pub(crate) fn close_session(&mut self, id: SessionId) {
        let Some(mut session) = self.sessions.by_id.remove(&id) else { return };
        self.abort_all(&mut session);
        self.unsubscribe_all(&mut session, false);
        self.release_bodies(&mut session);
        session.temporaries.iter().for_each(|name| self.delete_temporary(name));
        if let Some(Wait::Address(address)) = session.wait {
            self.state.addresses.entry(address).and_modify(|address| address.waiters.retain(|waiter| *waiter != id));
        }
    }

    pub(super) fn close_all_sessions(&mut self) {
        self.sessions.by_id.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close_session(id));
    }

    /// Lends out a session, so that `work` can use it beside the rest of the engine.
    pub(super) fn with_session(&mut self, id: SessionId, work: impl FnOnce(&mut Engine, &mut Session)) {
        if let Some(mut session) = self.sessions.by_id.remove(&id) {
            let had_events = !session.outbox.is_empty();
            work(self, &mut session);
            self.sessions.with_events.extend((!had_events && !session.outbox.is_empty()).then_some(id));
            self.sessions.by_id.insert(id, session);
        }
    }

    pub(super) fn on_requests(&mut self, id: SessionId, requests: Vec<Request>, taken: u64) {
        self.with_session(id, |engine, session| {
            if taken > 0 {
                session.unwritten.remove(taken);
                engine.resume_starved(session);
            }
            for mut request in requests {
                if session.is_refused {
                    return;
                }
                let is_in_line = request.op.keeps_order() && session.wait.is_some();
                if is_in_line || !engine.attempt(session, &mut request) {
                    session.parked.push_back(request);
                }
            }
            engine.report_blocking(session);
        });
    }

    /// Waiting for the disk to catch up is not being blocked: it ends by itself.
    fn report_blocking(&self, session: &mut Session) {
        let is_blocked = match session.wait {
            Some(Wait::Address(_)) => true,
            Some(Wait::Disk) => self.disk_space.is_short(),
            Some(Wait::Publication) => false,
            None => {
                session.parked.shrink_to_fit();
                false
            }
        };
        if std::mem::replace(&mut session.is_blocked, is_blocked) != is_blocked {
            session.outbox.push(Event::Blocked(is_blocked));
        }
    }

    /// Returns false if the request has to wait, and is then untouched.
    #[inline]
    fn attempt(&mut self, session: &mut Session, request: &mut Request) -> bool {
        let weight = request.op.weight();
        let result = self.perform(session, &mut request.op);
        if request.is_awaited || request.op.keeps_order() {
            self.commit.hurry();
        }
        match result {
            Ok(()) => {
                self.commit.tell(session.id, Event::Confirmed { ops: request.number..request.number + 1, weight })
            }
            Err(Setback::Refused(refusal)) => self.refuse(session, Some(request.number), refusal),
            Err(Setback::Wait(wait)) => {
                session.wait = Some(wait);
                match wait {
                    Wait::Address(address) => self.state.address_mut(address).waiters.push_back(session.id),
                    Wait::Disk => self.sessions.waiting.push_back(session.id),
                    Wait::Publication => {}
                }
                return false;
            }
        }
        self.commit.allow_cut();
        true
    }

    #[inline]
    fn perform(&mut self, session: &mut Session, op: &mut Op) -> Result<(), Setback> {
        match op {
            Op::Send { to, message, ends_upload, transaction } => {
                return self.send(session, to, message, *ends_upload, *transaction);
            }
            Op::Chunk { to, bytes, is_durable } => return self.add_chunk(session, to, bytes, *is_durable),
            Op::Commit(id) => return self.commit_transaction(session, *id),
            Op::Abort(id) => self.abort(session, *id),
            Op::Barrier => {}
            Op::Refuse(refusal) | Op::Interrupt(refusal) => return Err(refusal.clone().into()),
            Op::Identify { client_id } => session.client_id = Some(std::mem::take(client_id)),
            Op::CreateTemporary { name, routing } => self.create_temporary(session, name, *routing)?,
            Op::Subscribe(subscribe) => self.subscribe(session, subscribe)?,
            Op::Unsubscribe(id) => self.unsubscribe(session, *id, false),
            Op::UnsubscribeAll { is_lost } => self.end_consuming(session, *is_lost),
            Op::DeleteSubscription { queue } => self.delete_subscription(queue)?,
            Op::Settle { queue, offset, subscription, outcome, transaction } => {
                self.settle(session, *queue, *offset, *subscription, *outcome, *transaction)?;
            }
            Op::ReadChunk { stage, index } => self.sessions.chunk_reads.push_back((session.id, *stage, *index)),
            Op::ReleaseBody(stage) => self.release_body(session, *stage),
            Op::CheckDeadlock => self.check_deadlock(session)?,
        }
        Ok(())
    }

    /// Transactions whose commit is not already in line can never commit, so their deliveries go back too.
    fn end_consuming(&mut self, session: &mut Session, is_lost: bool) {
        let is_committing = |id: &TransactionId| {
            session.parked.iter().any(|request| matches!(request.op, Op::Commit(parked) if parked == *id))
        };
        let abandoned: Vec<TransactionId> =
            session.transactions.keys().copied().filter(|id| !is_committing(id)).collect();
        abandoned.into_iter().for_each(|id| self.abort(session, id));
        self.unsubscribe_all(session, is_lost);
    }

    /// Ends a session. It hears why after the confirms of all that it did before.
    pub(super) fn refuse(&mut self, session: &mut Session, op: Option<u64>, refusal: Refusal) {
        if !std::mem::replace(&mut session.is_refused, true) {
            session.parked.clear();
            self.commit.hurry();
            self.commit.tell(session.id, Event::Refused { op, refusal });
            self.end_consuming(session, false);
        }
    }

    fn check_deadlock(&self, session: &Session) -> Result<(), Refusal> {
        let mut holding = session.consumers.values().filter(|consumer| !consumer.unacked.is_empty());
        let place = match session.wait {
            Some(Wait::Address(id)) if holding.any(|consumer| consumer.address == id) => {
                format!("in {:?}", self.state.addresses[&id].definition.name)
            }
            Some(Wait::Disk) if self.disk_space.is_short() && holding.next().is_some() => "on the disk".to_owned(),
            _ => return Ok(()),
        };
        Err(Code::Deadlock.because(format!(
            "this connection's sends wait for room {place}, and its acknowledgements are stuck behind them; \
             consume on another connection, or wait for receipts"
        )))
    }

    pub(super) fn resume_senders(&mut self) {
        let mut waiters = Vec::new();
        while let Some(id) = self.state.agenda.relieved.pop() {
            if let Some(address) = self.state.addresses.get_mut(&id) {
                self.alarms.watch(id, address);
                waiters.extend(address.waiters.drain(..));
            }
        }
        if std::mem::take(&mut self.sessions.should_retry) {
            waiters.extend(self.sessions.waiting.drain(..));
        }
        // One that gets through is likely to use up the room, so the next time the others go before it.
        let served: Vec<SessionId> = waiters.into_iter().filter(|&id| self.resume_session(id)).collect();
        served.into_iter().for_each(|id| self.move_to_back(id));
    }

    /// Returns whether anything that was parked got done.
    pub(super) fn resume_session(&mut self, id: SessionId) -> bool {
        let mut has_progressed = false;
        self.with_session(id, |engine, session| {
            session.wait = None;
            while let Some(mut request) = session.parked.pop_front() {
                if !engine.attempt(session, &mut request) {
                    session.parked.push_front(request);
                    break;
                }
                has_progressed = true;
            }
            engine.report_blocking(session);
        });
        has_progressed
    }

    fn move_to_back(&mut self, id: SessionId) {
        let line = match self.sessions.by_id.get(&id).and_then(|session| session.wait) {
            Some(Wait::Address(address)) => &mut self.state.address_mut(address).waiters,
            Some(Wait::Disk) => &mut self.sessions.waiting,
            _ => return,
        };
        if let Some(index) = line.iter().position(|waiter| *waiter == id) {
            line.remove(index);
            line.push_back(id);
        }
    }

    pub(super) fn send_events(&mut self) {
        for id in self.sessions.with_events.drain(..) {
            if let Some(session) = self.sessions.by_id.get_mut(&id).filter(|session| !session.outbox.is_empty()) {
                _ = session.sender.send(std::mem::take(&mut session.outbox));
            }
        }
    }
}
