//! The client's side of AMQP 1.0, in the dialect of JMS: one session, with a link for each sender and subscription.

mod address;
mod headers;
mod login;
mod outbox;
mod receiver;
mod refusal;
mod sender;
mod session;
#[cfg(test)]
mod tests;
mod transactions;
mod unsettled;

use std::time::Duration;

use anyhow::{Context, Result, bail};
pub use headers::Encoded;
use headers::Template;
use login::Login;
use outbox::Outbox;
use receiver::Receiver;
use refusal::refusal;
use session::{Link, MAX_FRAME_SIZE, Session};
use spillway_wire::amqp::{Close, EMPTY_FRAME, End, Flow, Frame, Performative, Role};

use super::{Event, Header, IdleLimits, KEEP_ALIVE, Outgoing, Protocol, Subscription, Tag};
use crate::endpoint::Endpoint;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const SHORTEST_KEEP_ALIVE: Duration = Duration::from_millis(10);

#[derive(Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// A broker may drop what it has not finished when it sees a close, so that waits for all answers.
    Finishing,
    Closed,
}

#[derive(Default)]
pub struct Amqp {
    /// Until it has succeeded.
    login: Option<Login>,
    phase: Phase,
    broker_idle_time_out: Option<Duration>,
    session: Session,
    outbox: Outbox,
    templates: Vec<Template>,
    receivers: Vec<Receiver>,
}

impl Protocol for Amqp {
    fn connect(&mut self, endpoint: &Endpoint, client_id: Option<&str>) {
        self.login = Some(Login::start(endpoint, client_id, &mut self.session.output));
    }

    fn open_sender(&mut self, destination: &str, persistent: bool, headers: &[Header]) -> Result<()> {
        self.templates.push(Template::new(persistent, headers)?);
        self.outbox.attach(destination, &mut self.session);
        Ok(())
    }

    fn can_send(&self) -> bool {
        self.outbox.is_empty()
    }

    fn send(&mut self, message: &Outgoing) {
        let [first, second] = message.body;
        let head = self.templates[message.sender].head_for(message);
        self.outbox.send(message, [head, first, second], &mut self.session);
    }

    fn subscribe(&mut self, id: usize, subscription: &Subscription) {
        assert_eq!(id, self.receivers.len(), "subscriptions are numbered in order");
        self.receivers.push(Receiver::attach(id, subscription, &mut self.session));
    }

    fn unsubscribe(&mut self, id: usize, forget: Option<&str>) {
        self.receivers[id].end(forget.is_some());
    }

    fn ack(&mut self, subscription: usize, tag: &Tag, transaction: Option<u64>) {
        self.receivers[subscription].ack(tag.number, |id| self.outbox.accept(id, transaction.is_some()));
    }

    fn begin(&mut self, _: u64) {
        self.outbox.begin(&mut self.session);
    }

    fn commit(&mut self, transaction: u64) {
        self.outbox.commit(transaction, &mut self.session);
    }

    fn idle_limits(&self) -> IdleLimits {
        let keep_alive = self.broker_idle_time_out.map_or(KEEP_ALIVE, |limit| limit / 2);
        IdleLimits { keep_alive: keep_alive.clamp(SHORTEST_KEEP_ALIVE, KEEP_ALIVE), silence: LONGEST_SILENCE }
    }

    fn keep_alive(&mut self) {
        if self.phase != Phase::Closed {
            self.session.output.extend_from_slice(EMPTY_FRAME);
        }
    }

    fn disconnect(&mut self) {
        self.receivers.iter_mut().for_each(|receiver| receiver.end(false));
        self.phase = Phase::Finishing;
    }

    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>> {
        if let Some(number) = self.outbox.next_confirm() {
            return Ok(Some((Event::Confirmed(number), 0)));
        }
        if let Some(login) = &mut self.login {
            let taken = login.read(input, &mut self.session.output)?;
            if login.is_done() {
                self.login = None;
                self.session.begin();
            }
            return Ok(taken.map(|taken| (Event::Nothing, taken)));
        }
        let Some(frame) = read_frame(input)? else { return Ok(None) };
        let event = match &frame.performative {
            Some(performative) => self.on_frame(performative, frame.payload)?,
            None => Event::Nothing,
        };
        Ok(Some((event, frame.len)))
    }

    fn flush(&mut self) {
        self.outbox.release(&mut self.session);
        // Credit must not overtake the acknowledgements that made room for it.
        if !self.outbox.is_empty() || self.phase == Phase::Closed {
            return;
        }
        let is_settled = self.outbox.is_settled();
        for receiver in &mut self.receivers {
            receiver.grant_credit(&mut self.session);
            if is_settled {
                receiver.detach_if_ended(&mut self.session);
            }
        }
        if self.phase == Phase::Finishing && is_settled && self.receivers.iter().all(Receiver::is_detached) {
            self.session.write(&Close::default());
            self.phase = Phase::Closed;
        }
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.session.output
    }
}

impl Amqp {
    #[inline]
    fn on_frame<'a>(&'a mut self, performative: &Performative, payload: &'a [u8]) -> Result<Event<'a>> {
        match performative {
            Performative::Transfer(transfer) => {
                self.session.on_transfer();
                let Link::Receiver(id) = self.session.link(transfer.handle)? else {
                    bail!("the broker sent a message to a sender")
                };
                return self.receivers[id].on_transfer(transfer, payload);
            }
            Performative::Disposition(disposition) if disposition.role == Role::Receiver => {
                self.outbox.on_disposition(disposition, &mut self.session)?;
            }
            Performative::Disposition(_) => {}
            Performative::Flow(flow) if self.phase != Phase::Closed => return self.on_flow(flow),
            Performative::Flow(_) => {}
            Performative::Open(open) => {
                self.session.on_open(open)?;
                let millis = open.idle_time_out.filter(|&millis| millis > 0);
                self.broker_idle_time_out = millis.map(|millis| Duration::from_millis(millis.into()));
            }
            // Not at the open, which a broker also sends ahead of a refusal.
            Performative::Begin(begin) => {
                self.session.on_begin(begin);
                return Ok(Event::Connected);
            }
            Performative::Attach(attach) => {
                if let Link::Receiver(id) = self.session.on_attach(attach)? {
                    return self.receivers[id].on_attach(attach);
                }
            }
            Performative::Detach(detach) => match (detach.error, self.session.link(detach.handle)?) {
                (Some(error), _) => return Err(refusal(error)),
                (None, Link::Receiver(id)) => self.receivers[id].on_detach()?,
                (None, _) if self.phase == Phase::Closed => {}
                (None, _) => bail!("the broker closed a sender, and gave no reason"),
            },
            Performative::End(End { error: Some(error) }) | Performative::Close(Close { error: Some(error) }) => {
                return Err(refusal(*error));
            }
            Performative::End(_) | Performative::Close(_) if self.phase != Phase::Closed => {
                bail!("the broker closed the connection, and gave no reason")
            }
            Performative::End(_) => {}
            Performative::Close(_) => return Ok(Event::Closed),
            _ => bail!("the broker sent a SASL frame after the login"),
        }
        Ok(Event::Nothing)
    }

    fn on_flow(&mut self, flow: &Flow) -> Result<Event<'static>> {
        let session = &mut self.session;
        session.on_flow(flow);
        let mut event = Event::Nothing;
        match flow.handle.map(|handle| session.link(handle)).transpose()? {
            Some(Link::Receiver(id)) => event = self.receivers[id].on_flow(flow, session),
            Some(Link::Sender(index)) => self.outbox.senders[index].on_flow(flow, session),
            Some(Link::Coordinator) => self.outbox.transactions.link.on_flow(flow, session),
            None if flow.echo => session.write_flow(Flow::default()),
            None => {}
        }
        self.outbox.release(session);
        Ok(event)
    }
}

#[inline]
fn read_frame(input: &[u8]) -> Result<Option<Frame<'_>>> {
    Frame::read(input, MAX_FRAME_SIZE).context("the broker sent a malformed frame")
}
