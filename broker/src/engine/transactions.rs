//! Transactions over sends and settlements. Offsets are taken at commit, so an open one holds up nobody.
//!
//! A small transaction waits in memory and commits as part of one journal batch, which is atomic. A large one
//! is staged as it grows. One record commits it; its sends are then moved to their addresses, round by round, and
//! after a crash that goes on before any client is served.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use spillway_message::{Header, Malformed, Message, StageId};
use spillway_paging::{Tally, Unavailable};

use super::Engine;
use super::admission::Obstacle;
use super::consumers::Held;
use super::idempotence::{Drafts, add_to_drafts};
use super::lines::{Wait, Waiter};
use super::routing::{Create, Origin, Route};
use super::sessions::{Session, SessionId, Setback};
use crate::state::{AddressId, Queue, Record, Return, STAGING};
use crate::{
    Code, Config, Destination, IdMap, LineId, OnRefusal, Outcome, QueueId, Refusal, Stamp, SubscriptionId,
    TransactionId,
};

/// What one transaction keeps in memory before its sends are staged.
const MAX_BUFFERED: u64 = 1 << 20;
const MAX_SETTLEMENTS: usize = 5_000_000;
/// What one round publishes.
const ROUND_BYTES: u64 = 1 << 20;
const SEND_OVERHEAD: u64 = 160;

#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    pub queue: QueueId,
    pub subscription: SubscriptionId,
    pub offset: u64,
    pub held: Held,
    pub outcome: Outcome,
    pub is_final: bool,
}

#[derive(Debug, Default)]
pub struct Transaction {
    sends: Vec<(Arc<Destination>, Message)>,
    /// When it first sent. One that only settles holds no more than a consumer may, and so has no time-out.
    began: Option<Duration>,
    buffered: u64,
    stage: Option<StageId>,
    /// The large bodies of its sends.
    bodies: Vec<StageId>,
    sent: IdMap<AddressId, Tally>,
    sent_bytes: u64,
    pub drafts: Drafts,
    settlements: Vec<Settlement>,
    consumed_bytes: u64,
    /// It is committed, and its sends are being published.
    is_publishing: bool,
    /// Why it cannot commit.
    failure: Option<Refusal>,
}

impl Transaction {
    /// Such a transaction may go on when the disk is full, since it is how a pipeline makes room.
    pub fn frees_more_than(&self, more: u64) -> bool {
        self.consumed_bytes > 0 && self.sent_bytes + more <= self.consumed_bytes + self.consumed_bytes / 4 + 4096
    }

    pub fn check_size(&self, config: &Config) -> Result<(), Refusal> {
        if self.sent_bytes > config.max_transaction_size || self.settlements.len() > MAX_SETTLEMENTS {
            let limits = format!(
                "transaction-size = {} bytes of sends, and {MAX_SETTLEMENTS} acknowledgements",
                config.max_transaction_size
            );
            return Err(Code::LimitExceeded.because(format!("a transaction may hold at most {limits}")));
        }
        Ok(())
    }

    /// Has a rollback leave every delivery with its consumer.
    pub fn unsettle(&mut self) {
        self.settlements.iter_mut().for_each(|settlement| settlement.is_final = false);
    }

    fn memory(&self) -> u64 {
        self.buffered + size_of_val(&self.settlements[..]) as u64
    }
}

/// A committed stage whose sends are on their way to their addresses.
struct Publication {
    stage: StageId,
    bodies: Vec<StageId>,
    /// Goes on when it is done.
    waiter: Option<Waiter>,
    /// Its last records have been applied.
    is_due: bool,
}

#[derive(Default)]
pub struct Transactions {
    /// What all open transactions hold in memory.
    pub memory: u64,
    publications: VecDeque<Publication>,
    pub is_recovering: bool,
    pub has_work: bool,
    /// Some may be open, and so may time out.
    pub needs_tick: bool,
}

impl Transactions {
    pub fn add_settlement(&mut self, transaction: &mut Transaction, settlement: Settlement) {
        self.memory += size_of::<Settlement>() as u64;
        transaction.consumed_bytes += if settlement.outcome == Outcome::Consumed { settlement.held.size } else { 0 };
        transaction.settlements.push(settlement);
    }
}

/// A send as a staged entry.
fn wrap(to: &Destination, message: &Message) -> Message {
    let mut bytes = postcard::to_stdvec(to).expect("a destination can be serialised");
    bytes.reserve_exact(message.encoded_len());
    message.encode(|piece| bytes.extend_from_slice(piece));
    Message::new(Header::durable_at(message.header.timestamp), bytes)
}

pub fn unwrap(entry: &Message) -> Result<(Destination, Message), Malformed> {
    let (to, mut rest) = postcard::take_from_bytes(&entry.sections).map_err(|_| Malformed)?;
    Ok((to, Message::decode(&mut rest)?))
}

impl Engine {
    pub(super) fn send_in_transaction(
        &mut self,
        session: &mut Session,
        id: TransactionId,
        to: &Arc<Destination>,
        route: Route,
        message: &mut Message,
        stamp: Option<&Stamp>,
    ) -> Result<(), Setback> {
        let plan = self.plan(route, message, session.origin());
        self.check_last_values(&plan, message)?;
        let transaction = session.transactions.entry(id).or_default();
        transaction.failure.clone().map_or(Ok(()), Err)?;
        transaction.began.get_or_insert(self.now.steady);
        self.transactions.needs_tick = true;
        let weight = message.sections.len() as u64 + SEND_OVERHEAD;
        let is_crowded =
            self.transactions.memory > self.config.global_max_size / 8 && transaction.buffered > MAX_BUFFERED / 64;
        if transaction.buffered + weight > MAX_BUFFERED || is_crowded {
            self.admit_to_staging(route.address, transaction.frees_more_than(0))?;
            self.stage_sends(transaction);
        }
        if let Some(body) = message.large {
            self.state.use_stage(body.stage);
            transaction.bodies.push(body.stage);
        }
        plan.iter().for_each(|leg| *transaction.sent.entry(leg.address).or_default() += Tally::of(message));
        if let Some(Stamp::Sequenced(send)) = stamp {
            add_to_drafts(&mut transaction.drafts, route.address, send);
        }
        transaction.sent_bytes += message.size();
        transaction.buffered += weight;
        self.transactions.memory += weight;
        transaction.sends.push((to.clone(), std::mem::take(message)));
        Ok(transaction.check_size(&self.config)?)
    }

    fn stage_sends(&mut self, transaction: &mut Transaction) {
        let stage = *transaction.stage.get_or_insert_with(|| self.state.new_stage());
        for (to, message) in transaction.sends.drain(..) {
            self.stage(stage, wrap(&to, &message));
            self.commit.allow_cut();
        }
        self.transactions.memory -= std::mem::take(&mut transaction.buffered);
    }

    pub(super) fn commit_transaction(
        &mut self,
        session: &mut Session,
        line: LineId,
        id: TransactionId,
    ) -> Result<(), Setback> {
        let Some(transaction) = session.transactions.get(&id) else { return Ok(()) };
        if transaction.is_publishing {
            session.transactions.remove(&id);
            return Ok(());
        }
        transaction.failure.clone().map_or(Ok(()), Err)?;
        self.check_drafts(&transaction.drafts)?;
        self.admit_transaction(transaction)?;
        // Resolved before anything is proposed, since a refusal must leave no part of it behind.
        let routes: Result<Vec<Option<Route>>, Refusal> =
            transaction.sends.iter().map(|(to, _)| self.resolve_committed(to)).collect();
        let (routes, mut transaction) =
            (routes?, session.transactions.remove(&id).expect("the transaction just admitted"));
        if transaction.stage.is_some() {
            self.stage_sends(&mut transaction);
        }
        self.transactions.memory -= transaction.memory();
        self.use_drafts(transaction.drafts);
        for Settlement { queue, offset, held, outcome, .. } in transaction.settlements {
            self.conclude(queue, offset, held, outcome);
        }
        let Some(stage) = transaction.stage else {
            for (route, (_, message)) in routes.into_iter().zip(transaction.sends) {
                if let Some(route) = route {
                    self.accept_committed(route, message, session.origin());
                }
            }
            transaction.bodies.into_iter().for_each(|body| self.unuse_after_commit(body));
            return Ok(());
        };
        self.commit.propose(Record::CommitStage(stage), true);
        self.await_round(Publication {
            stage,
            bodies: transaction.bodies,
            waiter: Some(Waiter { session: session.id, line }),
            is_due: false,
        });
        session.transactions.insert(id, Transaction { is_publishing: true, ..Transaction::default() });
        Err(Setback::Wait(Wait::Publication))
    }

    /// A temporary destination that has gone since the send has taken its messages with it, this one included.
    fn resolve_committed(&mut self, to: &Destination) -> Result<Option<Route>, Refusal> {
        match self.resolve(to, Create::Always) {
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            resolved => resolved.map(Some),
        }
    }

    pub(super) fn time_out_transactions(&mut self) {
        if !std::mem::take(&mut self.transactions.needs_tick) {
            return;
        }
        let (limit, mut late) = (Duration::from_millis(self.config.transaction_timeout), Vec::new());
        for session in self.sessions.by_id.values() {
            for (&id, began) in session.transactions.iter().filter_map(|(id, open)| Some((id, open.began?))) {
                self.transactions.needs_tick = true;
                late.extend((!session.is_waiting() && self.now.steady - began > limit).then_some((session.id, id)));
            }
        }
        for (session, id) in late {
            let refusal = Code::TimedOut.because(format!(
                "a transaction was open for longer than transaction-timeout = {limit:?}, and is rolled back"
            ));
            self.with_session(session, |engine, session| match session.on_refusal {
                OnRefusal::End => engine.refuse(session, None, refusal),
                OnRefusal::GoOn => engine.spoil(session, id, &refusal),
            });
        }
    }

    /// Drops its sends, and has its commit refused. What it has settled waits for that, or for an abort.
    pub(super) fn spoil(&mut self, session: &mut Session, id: TransactionId, refusal: &Refusal) {
        let transaction = session.transactions.entry(id).or_default();
        let settlements = std::mem::take(&mut transaction.settlements);
        let failure = transaction.failure.take().or_else(|| Some(refusal.clone()));
        self.abort(session, id);
        session.transactions.insert(id, Transaction { settlements, failure, ..Transaction::default() });
    }

    /// A transaction is admitted whole, and what it acknowledges counts as room.
    fn admit_transaction(&mut self, transaction: &Transaction) -> Result<(), Setback> {
        let mut consumed: IdMap<AddressId, Tally> = IdMap::default();
        for settlement in transaction.settlements.iter().filter(|settlement| settlement.outcome == Outcome::Consumed) {
            // On a topic, another subscription may still hold the message.
            let is_only_holder =
                |queue: &&Queue| self.state.addresses[&queue.definition.address].bound_queues().nth(1).is_none();
            if let Some(queue) = self.state.queues.get(&settlement.queue).filter(is_only_holder) {
                *consumed.entry(queue.definition.address).or_default() +=
                    Tally { count: 1, bytes: settlement.held.size };
            }
        }
        for (&id, sent) in &transaction.sent {
            // An address that has been deleted since is created afresh, and so has room.
            if self.state.addresses.get(&id).and_then(|address| self.state.address_names.get(&address.definition.name))
                != Some(&id)
            {
                continue;
            }
            let leaving = consumed.get(&id).copied().unwrap_or_default();
            match self.obstacle(id, leaving, transaction.frees_more_than(0)) {
                None => {}
                Some(Obstacle::Full(_)) if leaving.count >= sent.count && leaving.bytes >= sent.bytes => {}
                Some(obstacle) => self.turn_away(id, obstacle, sent.count, false)?,
            }
        }
        Ok(())
    }

    /// Undone settlements go back to their consumers, still unacknowledged, unless they were final.
    pub(super) fn abort(&mut self, session: &mut Session, id: TransactionId) {
        let Some(transaction) = session.transactions.remove(&id) else { return };
        self.transactions.memory -= transaction.memory();
        transaction.bodies.into_iter().chain(transaction.stage).for_each(|stage| self.unuse_after_commit(stage));
        for Settlement { queue, subscription, offset, held, is_final, .. } in transaction.settlements.into_iter().rev()
        {
            match session.consumers.get_mut(&subscription) {
                _ if is_final => self.conclude(queue, offset, held, Outcome::Failed),
                Some(consumer) => {
                    consumer.hold(offset, held);
                    consumer.unacked.to_front(&offset);
                }
                None => self.give_back(queue, offset, held, Return::Seen),
            }
        }
    }

    /// After a restart: committed stages are published, and every stage that nothing uses is dropped.
    pub(super) fn resume_transactions(&mut self) {
        for (&id, stage) in &mut self.state.stages {
            if stage.is_committed {
                stage.users += 1;
                self.transactions.publications.push_back(Publication {
                    stage: id,
                    bodies: Vec::new(),
                    waiter: None,
                    is_due: true,
                });
            }
            self.state.agenda.unused_stages.push(id);
        }
        self.transactions.is_recovering = !self.transactions.publications.is_empty();
    }

    fn await_round(&mut self, publication: Publication) {
        let stage = publication.stage;
        self.transactions.publications.push_back(Publication { is_due: false, ..publication });
        self.after_commit(move |engine| {
            engine
                .transactions
                .publications
                .iter_mut()
                .filter(|waiting| waiting.stage == stage)
                .for_each(|waiting| waiting.is_due = true);
            engine.transactions.has_work = true;
        });
    }

    pub(super) fn run_publications(&mut self) {
        self.transactions.has_work = false;
        for _ in 0..self.transactions.publications.len() {
            let publication = self.transactions.publications.pop_front().expect("counted above");
            if !publication.is_due {
                self.transactions.publications.push_back(publication);
            } else if self.state.stages[&publication.stage].entries.is_empty() {
                publication
                    .bodies
                    .into_iter()
                    .chain([publication.stage])
                    .for_each(|stage| self.state.unuse_stage(stage));
                publication.waiter.map(|waiter| self.resume_line(waiter));
            } else {
                let session = publication.waiter.map(|waiter| waiter.session);
                match self.publish_round(publication.stage, session) {
                    Ok(true) => self.await_round(publication),
                    Ok(false) => self.transactions.publications.push_back(publication),
                    Err(refusal) => {
                        // The stage stays as it is, so the next start or a repair finds all that is left of it.
                        tracing::error!("a committed transaction cannot be published: {refusal}");
                        if self.transactions.is_recovering {
                            // Any body without a user may be one of its own.
                            self.state.stages.values_mut().for_each(|stage| stage.users = stage.users.max(1));
                        }
                        self.with_session(session.unwrap_or_default(), |engine, session| {
                            engine.refuse(session, None, refusal)
                        });
                    }
                }
            }
        }
        if self.transactions.is_recovering && self.transactions.publications.is_empty() {
            (self.transactions.is_recovering, self.transactions.has_work) = (false, true);
        }
    }

    /// Proposes the next sends together with their removal from the stage. Returns whether there were any.
    fn publish_round(&mut self, stage: StageId, session: Option<SessionId>) -> Result<bool, Refusal> {
        let client_id = session.and_then(|id| self.sessions.by_id.get(&id)?.client_id.clone());
        let origin = Origin { session, client_id: client_id.as_deref() };
        let (mut below, mut bytes) = (0, 0);
        let mut result = Ok(());
        while bytes < ROUND_BYTES
            && let Some(offset) = self.state.stages[&stage].entries.first_from(below)
        {
            match self.publish_entry(offset, origin) {
                Ok(Some(size)) => (below, bytes) = (offset + 1, bytes + size),
                stopped => {
                    result = stopped.map(drop);
                    break;
                }
            }
        }
        if below == 0 {
            return result.map(|()| false);
        }
        self.commit.propose(Record::Unstage { stage, below }, true);
        self.commit.allow_cut();
        Ok(true)
    }

    /// Returns the entry's size, or `None` if it has to wait.
    fn publish_entry(&mut self, offset: u64, origin: Origin) -> Result<Option<u64>, Refusal> {
        let entry = match self.store.read(STAGING, offset) {
            Ok(view) => view.get(offset).ok_or(Malformed).and_then(unwrap),
            Err(Unavailable::Loading) => return Ok(None),
            Err(Unavailable::Damaged(damage)) => return Err(Code::Damaged.because(damage.to_string())),
        };
        let (to, message) = entry.map_err(|error| Code::Damaged.because(error.to_string()))?;
        let size = message.encoded_len() as u64 + SEND_OVERHEAD;
        match self.resolve_committed(&to)? {
            Some(route) if self.store.is_congested(route.address) => return Ok(None),
            Some(route) if message.header.durable || !self.transactions.is_recovering => {
                self.accept_committed(route, message, origin)
            }
            _ => {}
        }
        Ok(Some(size))
    }
}
