//! A link on which we receive. Its credit keeps the unacknowledged messages within the prefetch.

use std::collections::VecDeque;

use anyhow::{Context, Result, ensure};
use spillway_message::Transferred;
use spillway_message::value::Value;
use spillway_wire::amqp::{
    Attach, Detach, Entries, Flow, Outcome, Released, Role, SENDS_SETTLED, SENDS_UNSETTLED, Source, Symbol, Symbols,
    Target, Transfer, encode, selector_filter,
};

use super::address::{self, TOPIC};
use super::headers::Encoded;
use super::session::{Link, Session};
use crate::protocol::{AckMode, Envelope, Event, Incoming, Subscription};

/// Java brokers read credit as a signed number.
const MAX_CREDIT: u64 = i32::MAX as u64;
const BROWSE_CREDIT: u64 = 1000;
const SELECTOR: &str = "jms-selector";
/// The terminus durability `unsettled-state`.
const DURABLE: u32 = 2;

#[derive(PartialEq)]
enum Phase {
    Attaching,
    Attached,
    Detaching,
    Detached,
}

pub struct Receiver {
    id: usize,
    handle: u32,
    destination: String,
    ack: AckMode,
    prefetch: u64,
    has_selector: bool,
    is_browser: bool,
    /// A detach that says `closed` deletes a durable subscription.
    outlives_link: bool,
    phase: Phase,
    /// It takes no more messages.
    is_ended: bool,

    /// Messages so far: those that the broker may send, has started to send, and need no acknowledgement any more.
    granted: u64,
    received: u64,
    finished: u64,
    /// What `received` was at the last grant.
    received_at_grant: u64,
    delivery_count: u32,
    /// What a cumulative acknowledgement may cover. Other links take ids in between.
    unacknowledged: VecDeque<u32>,
    /// The id of a delivery whose last frame is still to come.
    unfinished: Option<u32>,
    assembled: Vec<u8>,
}

impl Receiver {
    pub fn attach(id: usize, subscription: &Subscription, session: &mut Session) -> Receiver {
        let Subscription { destination, ack, prefetch, selector, durable, browse, .. } = *subscription;
        let (address, kind) = address::split(destination);
        let filters = filters(subscription);
        let filters: Vec<_> = filters.iter().map(|(name, filter)| (*name, Value::Encoded(filter))).collect();
        let source = Source {
            address: Some(address),
            durable: durable.map(|_| DURABLE),
            expiry_policy: Some(Symbol(if durable.is_some() { "never" } else { "link-detach" })),
            distribution_mode: (browse || durable.is_some()).then_some(Symbol("copy")),
            filter: Entries::Given(&filters),
            // What we took and did not use has not failed.
            default_outcome: Some(Outcome::Released(Released {})),
            outcomes: Symbols::Given(&["amqp:accepted:list", "amqp:released:list"]),
            capabilities: address::capabilities(kind.or(durable.map(|_| TOPIC))),
            ..Source::default()
        };
        let attach = Attach {
            name: durable.unwrap_or_default(),
            role: Role::Receiver,
            snd_settle_mode: Some(if ack == AckMode::Auto { SENDS_SETTLED } else { SENDS_UNSETTLED }),
            source: Some(source),
            target: Value::Encoded(&encode(&Target::default())),
            ..Attach::default()
        };
        Receiver {
            id,
            handle: session.attach(Link::Receiver(id), attach),
            destination: destination.to_owned(),
            ack,
            prefetch,
            has_selector: selector.is_some_and(|selector| !selector.trim().is_empty()),
            is_browser: browse,
            outlives_link: durable.is_some(),
            phase: Phase::Attaching,
            is_ended: false,
            granted: 0,
            received: 0,
            finished: 0,
            received_at_grant: 0,
            delivery_count: 0,
            unacknowledged: VecDeque::new(),
            unfinished: None,
            assembled: Vec::new(),
        }
    }

    pub fn on_attach(&mut self, attach: &Attach) -> Result<Event<'static>> {
        // A refusal, whose reason follows in a detach.
        let Some(source) = attach.source else { return Ok(Event::Nothing) };
        // No credit is out yet, so failing here takes no message that the selector would have left.
        let is_selecting = source.filter.get(SELECTOR) != Value::Null;
        ensure!(is_selecting || !self.has_selector, "the broker does not apply selectors to {}", self.destination);
        self.delivery_count = attach.initial_delivery_count.unwrap_or(0);
        self.phase = Phase::Attached;
        Ok(Event::Subscribed)
    }

    /// Waits until half of the credit is used, so that flows are rare.
    pub fn grant_credit(&mut self, session: &mut Session) {
        let credit = self.granted.saturating_sub(self.received);
        let room = self.finished.saturating_add(self.prefetch).saturating_sub(self.received);
        let (most, low_mark) = match self.is_browser {
            true => (BROWSE_CREDIT, 0),
            false => (MAX_CREDIT, self.prefetch.min(MAX_CREDIT) / 2),
        };
        if self.phase == Phase::Attached && !self.is_ended && credit <= low_mark && room > credit {
            (self.granted, self.received_at_grant) = (self.received + room.min(most), self.received);
            self.write_flow(session);
        }
    }

    fn write_flow(&self, session: &mut Session) {
        session.write_flow(Flow {
            handle: Some(self.handle),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.granted.saturating_sub(self.received) as u32),
            drain: self.is_browser,
            ..Flow::default()
        });
    }

    pub fn on_flow(&mut self, flow: &Flow, session: &mut Session) -> Event<'static> {
        // The answer to a drain whose credit all went to messages can cross the next grant, and is not this.
        let credit = self.granted.saturating_sub(self.received) as u32;
        let drained_count = self.delivery_count.wrapping_add(credit);
        if self.is_browser && credit > 0 && flow.delivery_count == Some(drained_count) {
            (self.delivery_count, self.granted) = (drained_count, self.received);
            if self.received == self.received_at_grant {
                self.is_ended = true;
                return Event::EndOfBrowse;
            }
        }
        if flow.echo && self.phase == Phase::Attached {
            self.write_flow(session);
        }
        Event::Nothing
    }

    #[inline]
    pub fn on_transfer<'a>(&'a mut self, transfer: &Transfer, mut bytes: &'a [u8]) -> Result<Event<'a>> {
        let continued = self.unfinished.take();
        let delivery_id = continued.or(transfer.delivery_id).context("the broker sent a message without an id")?;
        if continued.is_none() {
            self.received += 1;
            self.delivery_count = self.delivery_count.wrapping_add(1);
            self.assembled.clear();
        }
        if transfer.aborted {
            self.finished += 1;
            return Ok(Event::Nothing);
        }
        if transfer.more || continued.is_some() {
            self.assembled.extend_from_slice(bytes);
            bytes = &self.assembled;
        }
        if transfer.more {
            self.unfinished = Some(delivery_id);
            return Ok(Event::Nothing);
        }
        match self.ack {
            AckMode::Auto => self.finished += 1,
            AckMode::Client => self.unacknowledged.push_back(delivery_id),
            AckMode::ClientIndividual => {}
        }
        let envelope = Envelope::Amqp { delivery_id, message: Encoded { bytes, destination: &self.destination } };
        Ok(Event::Message(Incoming { subscription: self.id, body: Transferred::read(bytes).sections.body, envelope }))
    }

    /// Hands `accept` each delivery that an acknowledgement of `id` covers.
    #[inline]
    pub fn ack(&mut self, id: u32, mut accept: impl FnMut(u32)) {
        loop {
            let covered = self.unacknowledged.pop_front().unwrap_or(id);
            accept(covered);
            self.finished += 1;
            if covered == id {
                return;
            }
        }
    }

    pub fn end(&mut self, forget: bool) {
        self.is_ended = true;
        self.outlives_link &= !forget;
    }

    pub fn detach_if_ended(&mut self, session: &mut Session) {
        if self.is_ended && self.phase == Phase::Attached {
            session.write(&Detach { handle: self.handle, closed: !self.outlives_link, error: None });
            self.phase = Phase::Detaching;
        }
    }

    pub fn on_detach(&mut self) -> Result<()> {
        ensure!(self.phase == Phase::Detaching, "the broker ended the subscription, and gave no reason");
        self.phase = Phase::Detached;
        Ok(())
    }

    pub fn is_detached(&self) -> bool {
        self.phase == Phase::Detached
    }
}

/// The selector, and for each header a filter that its name describes.
fn filters<'a>(subscription: &Subscription<'a>) -> Vec<(&'a str, Vec<u8>)> {
    let mut filters = Vec::from_iter(subscription.selector.map(|selector| (SELECTOR, selector_filter(selector))));
    for (name, value) in subscription.headers {
        if filters.iter().all(|(earlier, _)| earlier != name) {
            let mut filter = vec![0];
            Value::Symbol(name).write(&mut filter);
            Value::String(value).write(&mut filter);
            filters.push((name, filter));
        }
    }
    filters
}
