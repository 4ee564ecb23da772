//! Sends, acknowledgements and commits, which leave in the order in which they were asked for.
//!
//! A request waits here for credit, for the session's window or for its transaction to be declared.
//! No send is taken while one waits, so the outbox holds at most one message.

use std::collections::VecDeque;
use std::mem;

use anyhow::Result;
use spillway_wire::amqp::{Accepted, Disposition, Outcome, Role, State, Target};

use super::address;
use super::sender::Sender;
use super::session::{Link, Session};
use super::transactions::Transactions;
use super::unsettled::Unsettled;
use crate::protocol::Outgoing;

#[derive(Clone, Copy)]
enum Request {
    /// The first `sent` bytes of `Outbox::held` have left.
    Send {
        delivery: Delivery,
        sent: usize,
    },
    Accept {
        first: u32,
        last: u32,
        is_transacted: bool,
    },
    Commit(u64),
}

#[derive(Clone, Copy)]
struct Delivery {
    sender: usize,
    is_transacted: bool,
    confirm: Option<u64>,
    /// Once its first frame has left.
    id: Option<u32>,
}

#[derive(Default)]
pub struct Outbox {
    pub senders: Vec<Sender>,
    pub transactions: Transactions,
    unsettled: Unsettled,
    waiting: VecDeque<Request>,
    held: Vec<u8>,
}

impl Outbox {
    pub fn attach(&mut self, destination: &str, session: &mut Session) {
        let (name, kind) = address::split(destination);
        let target = Target { address: Some(name), capabilities: address::capabilities(kind), ..Target::default() };
        self.senders.push(Sender::attach(Link::Sender(self.senders.len()), &target, session));
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Whether the broker has answered all that needs an answer.
    pub fn is_settled(&self) -> bool {
        self.is_empty() && self.unsettled.is_empty()
    }

    #[inline]
    pub fn next_confirm(&mut self) -> Option<u64> {
        self.unsettled.next_confirm()
    }

    /// `pieces` are the encoded message.
    #[inline]
    pub fn send(&mut self, message: &Outgoing, mut pieces: [&[u8]; 3], session: &mut Session) {
        assert!(self.is_empty(), "sent while an earlier request waits");
        let Outgoing { sender, transaction, confirm, .. } = *message;
        let mut delivery = Delivery { sender, is_transacted: transaction.is_some(), confirm, id: None };
        if !self.transfer(&mut delivery, &mut pieces, session) {
            self.held.clear();
            pieces.iter().for_each(|piece| self.held.extend_from_slice(piece));
            self.waiting.push_back(Request::Send { delivery, sent: 0 });
        }
    }

    /// Leaves at the next release, so that a run of ids takes one frame.
    #[inline]
    pub fn accept(&mut self, id: u32, is_transacted: bool) {
        match self.waiting.back_mut() {
            Some(Request::Accept { last, is_transacted: run_is_transacted, .. })
                if last.checked_add(1) == Some(id) && *run_is_transacted == is_transacted =>
            {
                *last = id;
            }
            _ => self.waiting.push_back(Request::Accept { first: id, last: id, is_transacted }),
        }
    }

    pub fn begin(&mut self, session: &mut Session) {
        self.transactions.begin(session);
    }

    pub fn commit(&mut self, confirm: u64, session: &mut Session) {
        self.waiting.push_back(Request::Commit(confirm));
        self.release(session);
    }

    pub fn on_disposition(&mut self, disposition: &Disposition, session: &mut Session) -> Result<()> {
        self.unsettled.on_disposition(disposition, session)?;
        if let Some(State::Declared(declared)) = disposition.state {
            self.transactions.on_declared(declared.txn_id)?;
            self.release(session);
        }
        Ok(())
    }

    /// Writes the requests that need wait no longer.
    pub fn release(&mut self, session: &mut Session) {
        while let Some(mut request) = self.waiting.pop_front() {
            if !self.write(&mut request, session) {
                self.waiting.push_front(request);
                break;
            }
        }
        self.transactions.declare_ahead(&mut self.unsettled, session);
    }

    /// Returns whether all of it has left.
    fn write(&mut self, request: &mut Request, session: &mut Session) -> bool {
        match request {
            Request::Send { delivery, sent } => {
                let held = mem::take(&mut self.held);
                let mut rest = [&held[*sent..]];
                let is_whole = self.transfer(delivery, &mut rest, session);
                *sent = held.len() - rest[0].len();
                self.held = held;
                is_whole
            }
            &mut Request::Accept { first, last, is_transacted } => {
                let state = match is_transacted {
                    true => self.transactions.state(Some(Outcome::Accepted(Accepted {}))),
                    false => Some(State::Accepted(Accepted {})),
                };
                if state.is_some() {
                    session.write(&Disposition { role: Role::Receiver, first, last: Some(last), settled: true, state });
                }
                state.is_some()
            }
            Request::Commit(confirm) => self.transactions.commit(*confirm, &mut self.unsettled, session),
        }
    }

    /// Takes from the front of `pieces` what may leave. Returns whether that was all.
    #[inline]
    fn transfer(&mut self, delivery: &mut Delivery, pieces: &mut [&[u8]], session: &mut Session) -> bool {
        let state = if delivery.is_transacted { self.transactions.state(None) } else { None };
        let sender = &mut self.senders[delivery.sender];
        if delivery.id.is_none() && state.is_some() == delivery.is_transacted && sender.start_delivery(session) {
            delivery.id = Some(self.unsettled.add(delivery.confirm));
        }
        delivery.id.is_some_and(|id| session.transfer(sender.handle, id, state, pieces))
    }
}
