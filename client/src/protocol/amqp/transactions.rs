//! Local transactions.
//!
//! The broker names each one, which takes a round trip. So spares are declared ahead: one more each time
//! that a transaction has to wait. The broker rolls back the unused ones when the connection closes.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use spillway_wire::amqp::{Composite, Coordinator, Declare, Discharge, Outcome, State, Symbols, TransactionalState};

use super::sender::Sender;
use super::session::{Link, Session};
use super::unsettled::Unsettled;

const MAX_DECLARED: usize = 64;
/// The specification says 32, but Artemis sends 36. With this, each request still fits in one frame.
const MAX_ID_LEN: usize = 128;
const VALUE_SECTION: [u8; 3] = [0, 0x53, 0x77];

struct Id {
    bytes: [u8; MAX_ID_LEN],
    len: usize,
}

#[derive(Default)]
pub struct Transactions {
    pub link: Sender,
    /// Declared and not yet discharged. The first is the current one.
    ids: VecDeque<Id>,
    declaring: usize,
    /// Begun and not yet discharged.
    begun: usize,
    spares: usize,
    body: Vec<u8>,
}

impl Transactions {
    pub fn begin(&mut self, session: &mut Session) {
        // The first one always has to wait, and so adds a spare.
        if self.spares == 0 {
            let coordinator = Coordinator { capabilities: Symbols::Given(&["amqp:local-transactions"]) };
            self.link = Sender::attach(Link::Coordinator, &coordinator, session);
        }
        self.begun += 1;
        self.spares += usize::from(self.begun > self.ids.len());
    }

    /// What marks a transfer or an outcome as part of the current transaction, once it is declared.
    #[inline]
    pub fn state<'a>(&'a self, outcome: Option<Outcome<'a>>) -> Option<State<'a>> {
        let id = self.ids.front()?;
        Some(State::Transactional(TransactionalState { txn_id: &id.bytes[..id.len], outcome }))
    }

    #[inline]
    pub fn declare_ahead(&mut self, unsettled: &mut Unsettled, session: &mut Session) {
        let wanted = (self.begun + self.spares).min(MAX_DECLARED);
        while self.ids.len() + self.declaring < wanted && self.link.start_delivery(session) {
            self.declaring += 1;
            self.request(&Declare::default(), unsettled.add(None), session);
        }
    }

    pub fn on_declared(&mut self, txn_id: &[u8]) -> Result<()> {
        ensure!(self.declaring > 0, "the broker declared a transaction that we did not ask for");
        ensure!(txn_id.len() <= MAX_ID_LEN, "the broker's transaction id is longer than {MAX_ID_LEN} bytes");
        let mut id = Id { bytes: [0; MAX_ID_LEN], len: txn_id.len() };
        id.bytes[..id.len].copy_from_slice(txn_id);
        self.declaring -= 1;
        self.ids.push_back(id);
        Ok(())
    }

    /// Commits the current transaction. Returns false if that must wait.
    pub fn commit(&mut self, confirm: u64, unsettled: &mut Unsettled, session: &mut Session) -> bool {
        let Some(id) = self.ids.pop_front_if(|_| self.link.start_delivery(session)) else { return false };
        self.request(
            &Discharge { txn_id: &id.bytes[..id.len], fail: Some(false) },
            unsettled.add(Some(confirm)),
            session,
        );
        self.begun -= 1;
        true
    }

    fn request<'a>(&mut self, request: &impl Composite<'a>, delivery_id: u32, session: &mut Session) {
        self.body.clear();
        request.append_to(&mut self.body);
        let is_whole = session.transfer(self.link.handle, delivery_id, None, &mut [&VALUE_SECTION, &self.body]);
        assert!(is_whole, "a request fits in the smallest frame");
    }
}
