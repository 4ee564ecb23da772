//! The engine's end of each connection: what it holds, what it is told, and how it ends.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use smallvec::SmallVec;
use spillway_message::StageId;
use tokio::sync::mpsc::UnboundedSender;

use super::identities::Identities;
use super::lines::{Line, Waiter};
use super::permissions::Caller;
use super::requests::Request;
use crate::api::allowance::{Allowance, Pool};
use crate::engine::Engine;
use crate::engine::consuming::consumers::{Consumer, ConsumerId};
use crate::engine::producing::bodies::Upload;
use crate::engine::producing::routing::Origin;
use crate::engine::producing::transactions::Transaction;
use crate::{
    Config, Event, IdMap, Leaving, LineId, OnRefusal, Op, Peer, QueueId, Refusal, SubscriptionId, TransactionId,
    UploadId,
};

pub type SessionId = u64;

pub struct Session {
    pub id: SessionId,
    pub peer: Peer,
    pub caller: Caller,
    /// Epoch milliseconds.
    pub opened_at: u64,
    pub sent: u64,
    sender: UnboundedSender<Vec<Event>>,
    pub outbox: Vec<Event>,
    /// Deliveries that the connection has not yet taken.
    pub unwritten: Allowance,
    /// Its client is not reading.
    pub is_paused: bool,
    /// Consumers that have stopped for one of these reasons.
    pub starved: Vec<SubscriptionId>,
    pub consumers: IdMap<SubscriptionId, Consumer>,
    pub consumers_by_queue: IdMap<QueueId, SmallVec<[SubscriptionId; 1]>>,
    pub transactions: IdMap<TransactionId, Transaction>,
    pub client_id: Option<String>,
    pub holds_client_id: bool,
    pub temporaries: BTreeSet<String>,
    pub uploads: IdMap<UploadId, Upload>,
    /// Large bodies that it has been given and may still read, each with how many times.
    pub bodies: IdMap<StageId, u64>,
    /// Only those that wait.
    pub lines: IdMap<LineId, Line>,
    /// Operations behind one that waits for a read.
    pub stalled: VecDeque<Request>,
    pub transactional_id: Option<String>,
    pub on_refusal: OnRefusal,
    pub is_refused: bool,
}

impl Session {
    #[inline]
    pub fn origin(&self) -> Origin<'_> {
        Origin { session: Some(self.id), client_id: self.client_id.as_deref() }
    }

    /// It is waiting for the broker, not the broker for it.
    pub fn is_waiting(&self) -> bool {
        !self.lines.is_empty()
    }
}

pub struct Sessions {
    pub by_id: IdMap<SessionId, Box<Session>>,
    pub outbound: Arc<Pool>,
    /// For what consumers keep of unacknowledged messages, and for their compiled selectors.
    pub unacked: Arc<Pool>,
    pub selectors: Arc<Pool>,
    /// Those with events in their outbox.
    pub with_events: Vec<SessionId>,
    pub identities: Identities,
    /// The lines that wait for the disk.
    pub waiting: VecDeque<Waiter>,
    /// Something has happened that they may have been waiting for.
    pub should_retry: bool,
    pub chunk_reads: VecDeque<(SessionId, StageId, u64)>,
}

impl Sessions {
    pub fn new(config: &Config) -> Sessions {
        Sessions {
            by_id: IdMap::default(),
            outbound: Pool::new((config.global_max_size / 8).clamp(2 << 20, 64 << 20), 1 << 20),
            unacked: Pool::new((config.global_max_size / 2).max(32 << 20), u64::MAX),
            selectors: Pool::new((config.global_max_size / 4).max(16 << 20), u64::MAX),
            with_events: Vec::new(),
            identities: Identities::default(),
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
    pub(crate) fn open_session(
        &mut self,
        id: SessionId,
        peer: Peer,
        sender: UnboundedSender<Vec<Event>>,
        on_refusal: OnRefusal,
    ) {
        if self.is_stopping || self.is_following() {
            return;
        }
        let session = Session {
            id,
            peer,
            caller: Caller::default(),
            opened_at: self.now.epoch_ms,
            sent: 0,
            sender,
            outbox: Vec::new(),
            unwritten: Allowance::new(&self.sessions.outbound),
            is_paused: false,
            starved: Vec::new(),
            consumers: IdMap::default(),
            consumers_by_queue: IdMap::default(),
            transactions: IdMap::default(),
            client_id: None,
            holds_client_id: false,
            temporaries: BTreeSet::new(),
            uploads: IdMap::default(),
            bodies: IdMap::default(),
            lines: IdMap::default(),
            stalled: VecDeque::new(),
            transactional_id: None,
            on_refusal,
            is_refused: false,
        };
        self.sessions.by_id.insert(id, Box::new(session));
    }

    pub(crate) fn close_session(&mut self, id: SessionId) {
        let Some(mut session) = self.sessions.by_id.remove(&id) else { return };
        self.drop_lines(&mut session);
        self.end_consuming(&mut session, Leaving::Unsure);
        self.release_bodies(&mut session);
        self.sessions.identities.release_transactional_id(&session);
        session.temporaries.clone().iter().for_each(|name| self.delete_temporary(&mut session, name));
    }

    pub(crate) fn close_all_sessions(&mut self) {
        self.sessions.by_id.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.close_session(id));
    }

    /// Lends out a session, so that `work` can use it beside the rest of the engine.
    pub(crate) fn with_session(&mut self, id: SessionId, work: impl FnOnce(&mut Engine, &mut Session)) {
        if let Some(mut session) = self.sessions.by_id.remove(&id) {
            let had_events = !session.outbox.is_empty();
            work(self, &mut session);
            self.sessions.with_events.extend((!had_events && !session.outbox.is_empty()).then_some(id));
            self.sessions.by_id.insert(id, session);
        }
    }

    /// Transactions whose commit is not already in line can never commit, so their deliveries go back too.
    pub(super) fn end_consuming(&mut self, session: &mut Session, leaving: Leaving) {
        let parked = session.lines.values().flat_map(|line| &line.parked);
        let committing: BTreeSet<TransactionId> =
            parked.filter_map(|request| if let Op::Commit(id) = request.op { Some(id) } else { None }).collect();
        let abandoned: Vec<TransactionId> =
            session.transactions.keys().copied().filter(|id| !committing.contains(id)).collect();
        for id in abandoned {
            // What a lost consumer had settled counts as what it held: only its oldest uses up an attempt.
            if leaving != Leaving::Clean {
                session.transactions.entry(id).and_modify(Transaction::unsettle);
            }
            self.abort(session, id);
        }
        self.unsubscribe_all(session, leaving);
        self.sessions.identities.release_client_id(session);
    }

    /// Ends a subscription, or with it a session that cannot be told so.
    pub(crate) fn cancel(&mut self, session: &mut Session, subscription: SubscriptionId, refusal: Refusal) {
        if session.on_refusal == OnRefusal::End {
            return self.refuse(session, None, refusal);
        }
        self.unsubscribe(session, subscription, Leaving::Unsure);
        self.commit.hurry();
        self.commit.tell(session.id, Event::Cancelled { subscription, refusal });
    }

    /// For where a session may be lent out, this consumer's or one that shares a queue with it.
    #[cold]
    pub(crate) fn cancel_later(&mut self, id: ConsumerId, refusal: Refusal) {
        self.after_commit(move |engine| {
            engine.with_session(id.session, |engine, session| {
                if session.consumers.contains_key(&id.subscription) {
                    engine.cancel(session, id.subscription, refusal);
                }
            });
        });
    }

    /// Ends a session. It hears why after the confirms of all that it did before.
    pub(crate) fn refuse(&mut self, session: &mut Session, op: Option<u64>, refusal: Refusal) {
        if !std::mem::replace(&mut session.is_refused, true) {
            self.drop_lines(session);
            self.commit.hurry();
            self.commit.tell(session.id, Event::Refused { op, refusal });
            self.end_consuming(session, Leaving::Unsure);
        }
    }

    pub(crate) fn send_events(&mut self) {
        for id in self.sessions.with_events.drain(..) {
            if let Some(session) = self.sessions.by_id.get_mut(&id).filter(|session| !session.outbox.is_empty()) {
                _ = session.sender.send(std::mem::take(&mut session.outbox));
            }
        }
    }
}
