//! Messages from the client, the credit for them, and their outcomes.

use std::hash::BuildHasher;
use std::sync::Arc;

use spillway_broker::{Code, Destination, LineId, Op, Refusal, RoutingType, Stamp, TransactionId, UploadId};
use spillway_message::{Header, Message, Transferred, annotation, property};
use spillway_wire::amqp::{
    Accepted, Disposition, Flow, Outcome, Rejected, Role, State, TransactionalState, Transfer, write_frame,
};

use super::answers::Answer;
use super::attach::check_name;
use super::fault::{Fault, with_error};
use super::links::{Kind, Link};
use super::partial::Partial;
use super::{Amqp, LinkId, convert, transactions};
use crate::jms;

/// How many messages a link may have under way. Enough for several group commits.
const CREDIT: u32 = 2048;

/// Each address has a line of its own, so that a full one holds up no other.
#[derive(Clone)]
pub struct Route {
    pub to: Arc<Destination>,
    pub line: LineId,
}

impl Route {
    pub fn new(to: Destination, seed: u64) -> Route {
        // The lower half is for transactions.
        let line = foldhash::quality::FixedState::with_seed(seed).hash_one(&to.address) | 1 << 63;
        Route { to: Arc::new(to), line }
    }
}

pub enum Sink {
    Fixed(Route),
    /// Each message names its own destination.
    Relay {
        last: Option<(String, Option<RoutingType>, Route)>,
    },
    /// With the line of its last discharge.
    Coordinator {
        line: LineId,
    },
}

pub struct Producer {
    pub sink: Sink,
    pub delivery_count: u32,
    pub credit: u32,
    /// Credit that was taken back, which the client may have used before it heard.
    revoked: u32,
    /// Messages that have begun to arrive and have no outcome yet.
    under_way: u32,
    pub partial: Option<Box<Partial>>,
}

impl Producer {
    pub fn new(sink: Sink, delivery_count: u32) -> Producer {
        Producer { sink, delivery_count, credit: 0, revoked: 0, under_way: 0, partial: None }
    }

    /// A client may skip credit, by advancing its count. Returns whether it has.
    pub fn skip_credit(&mut self, flow: &Flow) -> bool {
        let skipped = flow.delivery_count.map_or(0, |count| count.wrapping_sub(self.delivery_count));
        let has_skipped = (1..=self.credit).contains(&skipped);
        if has_skipped {
            (self.credit, self.delivery_count) = (self.credit - skipped, self.delivery_count.wrapping_add(skipped));
        }
        has_skipped
    }

    #[inline]
    fn use_credit(&mut self) -> Result<(), Fault> {
        let credit = if self.credit > 0 { &mut self.credit } else { &mut self.revoked };
        let exceeded = || Fault::violation("amqp:link:transfer-limit-exceeded", "a transfer came without credit");
        *credit = credit.checked_sub(1).ok_or_else(exceeded)?;
        (self.delivery_count, self.under_way) = (self.delivery_count.wrapping_add(1), self.under_way + 1);
        Ok(())
    }
}

/// A delivery from the client.
#[derive(Clone, Copy, PartialEq)]
pub struct Arrival {
    pub link: LinkId,
    id: u32,
    pub is_settled: bool,
    pub transaction: Option<TransactionId>,
}

impl Arrival {
    /// Its like, so many deliveries on.
    #[inline]
    pub fn later(self, count: u32) -> Arrival {
        Arrival { id: self.id.wrapping_add(count), ..self }
    }
}

impl Amqp {
    #[inline]
    pub(super) fn producer_mut(&mut self, id: LinkId) -> Option<&mut Producer> {
        if let Kind::Producer(producer) = &mut self.links.get_mut(&id)?.kind { Some(producer) } else { None }
    }

    #[inline]
    pub(super) fn on_transfer(&mut self, link: LinkId, transfer: &Transfer, payload: &[u8]) {
        let Some(producer) = self.producer_mut(link) else {
            self.leave_out(transfer.state);
            return self.fail_link(link, Fault::violation("amqp:not-allowed", "a transfer came on a consumer's link"));
        };
        if let Some(partial) = producer.partial.take() {
            return self.continue_partial(partial, transfer, payload);
        }
        let id = transfer.delivery_id.ok_or_else(|| Fault::violation("amqp:invalid-field", "a delivery needs an id"));
        let id = match id.and_then(|id| producer.use_credit().map(|()| id)) {
            Ok(id) => id,
            Err(fault) => {
                self.leave_out(transfer.state);
                return self.fail_link(link, fault);
            }
        };
        let transaction = transactions::named_by(transfer.state);
        let arrival = Arrival { link, id, is_settled: transfer.settled, transaction };
        let unsupported = transfer.message_format.is_some_and(|format| format != 0) || transfer.resume;
        if transfer.more || transfer.aborted || unsupported {
            let why = "only message format 0 is offered, and deliveries cannot be resumed";
            let partial = Partial::new(arrival, unsupported.then(|| Code::NotImplemented.because(why).into()));
            self.count_unfinished(arrival, 1);
            self.continue_partial(Box::new(partial), transfer, payload);
        } else if let Err(fault) = self.on_message(arrival, payload) {
            self.refuse(arrival, fault);
        }
    }

    #[inline]
    pub(super) fn on_message(&mut self, arrival: Arrival, bytes: &[u8]) -> Result<(), Fault> {
        self.check_size(bytes.len() as u64)?;
        Transferred::check(bytes, true).map_err(|_| convert::malformed())?;
        let transferred = Transferred::read(bytes);
        self.check_head_size(bytes.len() - transferred.sections.tail.len())?;
        let Some(route) = self.route_of(arrival, &transferred)? else {
            return self.on_coordinator_message(arrival, transferred.sections.tail);
        };
        let (header, stamp) = self.header_of(arrival, &transferred)?;
        let message = Message::new(header, convert::stored(&transferred, stamp.as_deref(), 0));
        self.send(arrival, route, message, None, stamp);
        Ok(())
    }

    #[inline]
    pub(super) fn header_of(
        &mut self,
        arrival: Arrival,
        message: &Transferred,
    ) -> Result<(Header, Option<Box<Stamp>>), Refusal> {
        let (header, stamp) = convert::header_of(message, self.epoch_ms, &mut self.last_producer)?;
        if arrival.transaction.is_some() && matches!(stamp.as_deref(), Some(Stamp::Forwarded(_))) {
            return Err(Code::NotImplemented.because("a bridge's message cannot be a part of a transaction"));
        }
        Ok((header, stamp))
    }

    pub(super) fn check_size(&self, len: u64) -> Result<(), Refusal> {
        let limit = self.max_message_size;
        if len > limit {
            return Err(Code::TooLarge.because(format!("the message is larger than max-message-size = {limit}")));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn check_head_size(&self, len: usize) -> Result<(), Refusal> {
        let limit = self.limits.amqp_header_size;
        if len > limit {
            return Err(Code::TooLarge
                .because(format!("more than limits.amqp-header-size = {limit} bytes come before the body")));
        }
        Ok(())
    }

    /// `None` on a coordinator's link.
    #[inline]
    pub(super) fn route_of(&mut self, arrival: Arrival, message: &Transferred) -> Result<Option<Route>, Fault> {
        arrival.transaction.map(|id| self.open_transaction(id)).transpose()?;
        let (seed, sections) = (self.token, &message.sections);
        let route = match &mut self.producer_mut(arrival.link).expect("a message arrives on a producer's link").sink {
            Sink::Fixed(route) => route,
            Sink::Coordinator { .. } => return Ok(None),
            Sink::Relay { last } => {
                let no_to = || Code::NotFound.because("a message on a link without an address needs the property `to`");
                let to = check_name("the address", sections.property(property::TO).as_str().ok_or_else(no_to)?)?;
                let routing = jms::routing_of(sections.annotations.get(annotation::TO_KIND));
                last.take_if(|last| (last.0.as_str(), last.1) != (to, routing));
                let new = || (to.to_owned(), routing, Route::new(convert::destination(to, routing), seed));
                &mut last.get_or_insert_with(new).2
            }
        };
        Ok(Some(Route { to: route.to.clone(), line: arrival.transaction.unwrap_or(route.line) }))
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        arrival: Arrival,
        route: Route,
        message: Message,
        upload: Option<UploadId>,
        stamp: Option<Box<Stamp>>,
    ) {
        let op = Op::Send { to: route.to, message, upload, transaction: arrival.transaction, stamp };
        self.request(route.line, op, Answer::Send(arrival));
        if self.session.is_line_blocked(route.line) {
            self.replenish(arrival.link);
        }
    }

    /// Turns a message away without asking the engine.
    #[cold]
    pub(super) fn refuse(&mut self, arrival: Arrival, fault: Fault) {
        if !self.spoil(arrival.transaction, &fault.refusal) && arrival.is_settled {
            return self.fail_link(arrival.link, fault);
        }
        self.conclude(arrival, 1, Some(fault));
    }

    /// Tells the client what became of `count` deliveries from this one on.
    pub(super) fn conclude(&mut self, arrival: Arrival, count: u32, fault: Option<Fault>) {
        // There is no other way to tell a sender that has settled. In a transaction, the commit tells.
        if let Some(fault) = fault.as_ref().filter(|_| arrival.is_settled && arrival.transaction.is_none()) {
            return self.fail_link(arrival.link, fault.clone());
        }
        let txn_id = arrival.transaction.map(TransactionId::to_be_bytes);
        with_error(fault.as_ref(), |error| {
            let outcome =
                if error.is_some() { Outcome::Rejected(Rejected { error }) } else { Outcome::Accepted(Accepted {}) };
            let state = match &txn_id {
                Some(txn_id) => State::Transactional(TransactionalState { txn_id, outcome: Some(outcome) }),
                None => outcome.into(),
            };
            self.settle_arrivals(arrival, count, state);
        });
    }

    pub(super) fn settle_arrivals(&mut self, arrival: Arrival, count: u32, state: State) {
        let Some(link) = self.links.get_mut(&arrival.link).filter(|link| !link.is_detach_sent) else { return };
        if !arrival.is_settled {
            let (first, last) = (arrival.id, (count > 1).then(|| arrival.later(count - 1).id));
            let disposition = Disposition { role: Role::Receiver, first, last, settled: true, state: Some(state) };
            write_frame(&mut self.output, self.channels[&link.channel].number, &disposition);
        }
        if let Kind::Producer(producer) = &mut link.kind {
            producer.under_way -= count;
            self.replenish(arrival.link);
        }
    }

    /// Grants what is not under way, in large steps. A link whose one address is full has its credit taken back.
    pub(super) fn replenish(&mut self, id: LinkId) {
        let Some(&mut Link { channel, kind: Kind::Producer(ref mut producer), .. }) = self.links.get_mut(&id) else {
            return;
        };
        let is_full = matches!(&producer.sink, Sink::Fixed(route) if self.session.is_line_blocked(route.line));
        let due = if is_full && producer.under_way > 0 { 0 } else { CREDIT.saturating_sub(producer.under_way) };
        if producer.credit != due && (due == 0 || producer.credit <= due / 2) && !self.is_mute {
            producer.revoked = (producer.revoked + producer.credit).saturating_sub(due);
            producer.credit = due;
            self.write_flow(channel, Some(id));
        }
    }
}
