//! The coordinator of local transactions. Each transaction has a line of its own, which bears its id.

use spillway_broker::{Code, Op, Refusal, TransactionId, check_count};
use spillway_message::value::Value;
use spillway_wire::amqp::{Composite, Declare, Declared, Discharge, State};

use super::answers::Answer;
use super::fault::Fault;
use super::inbound::{Arrival, Producer, Sink};
use super::unsettled::Run;
use super::{Amqp, LinkId};

pub struct Transaction {
    coordinator: LinkId,
    is_discharging: bool,
    /// A part of it never reached the engine, so it cannot commit.
    failure: Option<Refusal>,
    /// Sends that have begun to arrive, and have been neither finished nor aborted.
    pub unfinished: u32,
    /// Deliveries that have their outcome in it, and that the client had not settled then.
    pub retired: Vec<Run>,
}

/// An id that is not one of ours becomes one that is never given out.
fn parse_id(bytes: &[u8]) -> TransactionId {
    bytes.try_into().map_or(0, TransactionId::from_be_bytes)
}

#[inline]
pub fn named_by(state: Option<State>) -> Option<TransactionId> {
    if let State::Transactional(state) = state? { Some(parse_id(state.txn_id)) } else { None }
}

impl Amqp {
    pub(super) fn open_transaction(&mut self, id: TransactionId) -> Result<&mut Transaction, Fault> {
        let unknown =
            || Fault::new("amqp:transaction:unknown-id", Code::NotFound.because("there is no such open transaction"));
        self.transactions.get_mut(&id).filter(|transaction| !transaction.is_discharging).ok_or_else(unknown)
    }

    /// Has its commit refused. Returns false if it is too late for that, or there is no such transaction.
    pub(super) fn spoil(&mut self, id: Option<TransactionId>, refusal: &Refusal) -> bool {
        let open = id.and_then(|id| self.open_transaction(id).ok());
        open.map(|open| open.failure.get_or_insert_with(|| refusal.clone())).is_some()
    }

    /// A frame with this state is ignored. Its client may not know that yet, and go on to commit.
    #[cold]
    pub(super) fn leave_out(&mut self, state: Option<State>) {
        self.spoil(named_by(state), &Code::Invalid.because("a part of the transaction came on a link that had closed"));
    }

    pub(super) fn on_coordinator_message(&mut self, arrival: Arrival, mut body: &[u8]) -> Result<(), Fault> {
        let request = Value::read(&mut body).ok().and_then(Value::described).map_or(Value::Null, |(_, value)| value);
        match (Declare::of(request), Discharge::of(request)) {
            (Ok(Some(Declare { global_id: Value::Null })), _) => self.declare(arrival),
            (Ok(Some(_)), _) => {
                Err(Code::NotImplemented.because("distributed (XA) transactions are not offered").into())
            }
            (_, Ok(Some(discharge))) => {
                self.discharge(arrival, parse_id(discharge.txn_id), discharge.fail != Some(true))
            }
            _ => Err(Code::MalformedFrame.because("a coordinator takes only declare and discharge").into()),
        }
    }

    fn line_of(&mut self, coordinator: LinkId) -> &mut u64 {
        let Some(Producer { sink: Sink::Coordinator { line }, .. }) = self.producer_mut(coordinator) else {
            unreachable!("a coordinator's message arrives on its link");
        };
        line
    }

    fn declare(&mut self, arrival: Arrival) -> Result<(), Fault> {
        check_count("transactions", self.transactions.len(), self.limits.transactions)?;
        let (id, coordinator) = (self.new_id(), arrival.link);
        self.transactions.insert(
            id,
            Transaction { coordinator, is_discharging: false, failure: None, unfinished: 0, retired: Vec::new() },
        );
        // Clients declare the next without waiting for the last, and expect the answers in that order.
        let line = *self.line_of(coordinator);
        self.request(line, Op::Barrier, Answer::Declare(arrival, id));
        Ok(())
    }

    pub(super) fn on_declared(&mut self, arrival: Arrival, id: TransactionId) {
        self.settle_arrivals(arrival, 1, State::Declared(Declared { txn_id: &id.to_be_bytes() }));
    }

    fn discharge(&mut self, arrival: Arrival, id: TransactionId, is_commit: bool) -> Result<(), Fault> {
        let transaction = self.open_transaction(id)?;
        transaction.is_discharging = true;
        if transaction.unfinished > 0 {
            transaction.failure.get_or_insert(Code::Invalid.because("a send of the transaction is unfinished"));
        }
        let op = if is_commit && transaction.failure.is_none() { Op::Commit(id) } else { Op::Abort(id) };
        *self.line_of(arrival.link) = id;
        self.request(id, op, Answer::Discharge { arrival, transaction: id, is_commit });
        Ok(())
    }

    pub(super) fn on_discharged(
        &mut self,
        arrival: Arrival,
        id: TransactionId,
        is_commit: bool,
        refusal: Option<&Refusal>,
    ) {
        let transaction = self.transactions.remove(&id).expect("a transaction stays until it is discharged");
        let failure = transaction.failure.or(refusal.cloned()).filter(|_| is_commit);
        for run in transaction.retired {
            self.end_retirement(&run, is_commit && failure.is_none());
        }
        let fault = failure.map(|refusal| match refusal.code {
            Code::TimedOut => Fault::new("amqp:transaction:timeout", refusal),
            // Not `amqp:transaction:rollback`, which Qpid JMS reports as an unknown outcome.
            _ => refusal.into(),
        });
        self.conclude(arrival, 1, fault);
    }

    pub(super) fn abort_transactions_of(&mut self, link: LinkId) {
        let abandoned = self.transactions.extract_if(|_, open| open.coordinator == link && !open.is_discharging);
        for (id, transaction) in abandoned.collect::<Vec<_>>() {
            self.session.push_in(id, Op::Abort(id), true);
            transaction.retired.iter().for_each(|run| self.end_retirement(run, false));
        }
    }
}
