//! Transactions over sends and settlements. Offsets are taken at commit, so an open one holds up nobody.
//!
//! A small transaction waits in memory and commits as part of one journal batch, which is atomic. A large one
//! is staged as it grows. One record commits it, and its sends are then [published](super::publications).

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use spillway_message::{Header, Malformed, Message, StageId};
use spillway_paging::Tally;

use super::admission::Obstacle;
use super::idempotence::Drafts;
use super::publications::Publication;
use super::routing::{Create, Route};
use crate::engine::Engine;
use crate::engine::connections::lines::{Wait, Waiter};
use crate::engine::connections::requests::Setback;
use crate::engine::connections::sessions::Session;
use crate::engine::consuming::consumers::Held;
use crate::state::{AddressId, Queue, Record, Return};
use crate::{
    Code, Config, Destination, IdMap, LineId, OnRefusal, Outcome, QueueId, Refusal, Stamp, SubscriptionId,
    TransactionId,
};

/// What one transaction keeps in memory before its sends are staged.
const MAX_BUFFERED: u64 = 1 << 20;
const MAX_SETTLEMENTS: usize = 5_000_000;
pub const SEND_OVERHEAD: u64 = 160;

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
    /// What its sends were addressed to, and what each address gets of them.
    sent_to: BTreeSet<AddressId>,
    sent: IdMap<AddressId, Tally>,
    pub sent_count: u64,
    pub sent_bytes: u64,
    /// Epoch milliseconds.
    pub opened_at: u64,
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

    pub fn opened_at(opened_at: u64) -> Transaction {
        Transaction { opened_at, ..Transaction::default() }
    }

    /// It is not committed, and holds something.
    pub fn is_abortable(&self) -> bool {
        self.sent_count + self.settlement_count() > 0
    }

    pub fn settlement_count(&self) -> u64 {
        self.settlements.len() as u64
    }

    /// Has a rollback leave every delivery with its consumer.
    pub fn unsettle(&mut self) {
        self.settlements.iter_mut().for_each(|settlement| settlement.is_final = false);
    }

    fn memory(&self) -> u64 {
        self.buffered + size_of_val(&self.settlements[..]) as u64
    }
}

#[derive(Default)]
pub struct Transactions {
    /// What all open transactions hold in memory.
    pub memory: u64,
    pub publications: VecDeque<Publication>,
    pub is_recovering: bool,
    pub has_work: bool,
    /// Some may be open, and so may time out.
    pub needs_tick: bool,
}

impl Transactions {
    /// What each may keep of its sends, given what all of them hold.
    fn share_of(&self, global_max_size: u64) -> u64 {
        match self.memory {
            memory if memory > global_max_size / 2 => 0,
            memory if memory > global_max_size / 8 => MAX_BUFFERED / 64,
            _ => u64::MAX,
        }
    }

    pub fn add_settlement(&mut self, transaction: &mut Transaction, settlement: Settlement) {
        self.memory += size_of::<Settlement>() as u64;
        transaction.consumed_bytes += if settlement.outcome == Outcome::Consumed { settlement.held.size } else { 0 };
        transaction.settlements.push(settlement);
    }
}

/// A send as a staged entry.
fn wrap_send(to: &Destination, message: &Message) -> Message {
    let mut bytes = postcard::to_stdvec(to).expect("a destination can be serialised");
    bytes.reserve_exact(message.encoded_len());
    message.encode(|piece| bytes.extend_from_slice(piece));
    Message::new(Header::durable_at(message.header.timestamp), bytes)
}

pub fn unwrap_send(entry: &Message) -> Result<(Destination, Message), Malformed> {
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
        let transaction = session.transactions.entry(id).or_insert_with(|| Transaction::opened_at(self.now.epoch_ms));
        transaction.failure.clone().map_or(Ok(()), Err)?;
        transaction.began.get_or_insert(self.now.steady);
        self.transactions.needs_tick = true;
        let weight = message.sections.len() as u64 + SEND_OVERHEAD;
        let is_crowded = transaction.buffered + weight > self.transactions.share_of(self.config.global_max_size);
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
            self.add_to_drafts(&mut transaction.drafts, route.address, send);
        }
        transaction.sent_to.insert(route.address);
        transaction.sent_count += 1;
        transaction.sent_bytes += message.size();
        transaction.buffered += weight;
        self.transactions.memory += weight;
        transaction.sends.push((to.clone(), std::mem::take(message)));
        if is_crowded {
            self.stage_sends(transaction);
        }
        Ok(transaction.check_size(&self.config)?)
    }

    fn stage_sends(&mut self, transaction: &mut Transaction) {
        let stage = *transaction.stage.get_or_insert_with(|| self.state.new_stage());
        for (to, message) in std::mem::take(&mut transaction.sends) {
            self.stage(stage, wrap_send(&to, &message));
            self.commit.allow_cut();
        }
        self.transactions.memory -= std::mem::take(&mut transaction.buffered);
    }

    pub(crate) fn commit_transaction(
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
    pub(super) fn resolve_committed(&mut self, to: &Destination) -> Result<Option<Route>, Refusal> {
        match self.resolve(to, Create::Always) {
            Err(refusal) if refusal.code == Code::NotFound => Ok(None),
            resolved => resolved.map(Some),
        }
    }

    pub(crate) fn time_out_transactions(&mut self) {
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
    pub(crate) fn spoil(&mut self, session: &mut Session, id: TransactionId, refusal: &Refusal) {
        let transaction = session.transactions.entry(id).or_insert(Transaction::opened_at(self.now.epoch_ms));
        let opened_at = transaction.opened_at;
        let settlements = std::mem::take(&mut transaction.settlements);
        let failure = transaction.failure.take().or_else(|| Some(refusal.clone()));
        self.abort(session, id);
        session.transactions.insert(id, Transaction { settlements, failure, opened_at, ..Transaction::default() });
    }

    pub(crate) fn spoil_sends_to(&mut self, session: &mut Session, address: AddressId, refusal: &Refusal) {
        let senders = session.transactions.iter().filter(|(_, open)| open.sent_to.contains(&address));
        for id in Vec::from_iter(senders.map(|(&id, _)| id)) {
            self.spoil(session, id, refusal);
        }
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
            if !self.state.is_named(id) {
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
    pub(crate) fn abort(&mut self, session: &mut Session, id: TransactionId) {
        let Some(transaction) = session.transactions.remove(&id) else { return };
        self.transactions.memory -= transaction.memory();
        self.drop_drafts(transaction.drafts);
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
}
