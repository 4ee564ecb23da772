//! The client's side of the relay. It has no headers and no transactions.

use anyhow::Result;
use spillway_client::{Endpoint, Event, Header, IdleLimits, Incoming, Outgoing, Protocol, Subscription, Tag};

use super::{Frame, kind, write_frame};

#[derive(Default)]
pub struct Client {
    output: Vec<u8>,
}

impl Protocol for Client {
    fn connect(&mut self, _: &Endpoint, _: Option<&str>) {
        write_frame(&mut self.output, kind::CONNECT, 0, &[]);
    }

    fn open_sender(&mut self, destination: &str, _: bool, _: &[Header]) -> Result<()> {
        write_frame(&mut self.output, kind::OPEN_SENDER, 0, &[destination.as_bytes()]);
        Ok(())
    }

    fn send(&mut self, message: &Outgoing) {
        write_frame(&mut self.output, kind::MESSAGE, message.confirm.unwrap_or(0), &message.body);
    }

    fn subscribe(&mut self, _: usize, subscription: &Subscription) {
        write_frame(&mut self.output, kind::SUBSCRIBE, 0, &[subscription.destination.as_bytes()]);
    }

    fn unsubscribe(&mut self, _: usize, _: Option<&str>) {}

    fn ack(&mut self, _: usize, _: &Tag, _: Option<u64>) {
        write_frame(&mut self.output, kind::ACK, 0, &[]);
    }

    fn begin(&mut self, _: u64) {}

    fn commit(&mut self, _: u64) {}

    fn idle_limits(&self) -> IdleLimits {
        crate::NO_IDLE_LIMITS
    }

    fn keep_alive(&mut self) {}

    fn disconnect(&mut self) {
        write_frame(&mut self.output, kind::DISCONNECT, 0, &[]);
    }

    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>> {
        let Some(frame) = Frame::read(input) else { return Ok(None) };
        let event = match frame.kind {
            kind::CONNECT => Event::Connected,
            kind::SUBSCRIBE => Event::Subscribed,
            kind::MESSAGE if frame.body.is_empty() => Event::Confirmed(frame.number),
            kind::MESSAGE => Event::Message(Incoming::bare(0, frame.body, "")),
            kind::DISCONNECT => Event::Closed,
            _ => Event::Nothing,
        };
        Ok(Some((event, frame.len())))
    }

    fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }
}
