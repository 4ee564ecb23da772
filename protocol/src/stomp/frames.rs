//! What each frame from a client means.

use std::sync::Arc;

use spillway_broker::{
    Code, Destination, Leaving, Op, Outcome, Refusal, RoutingType, Settle, TEMPORARY_PREFIX, TransactionId, check_count,
};
use spillway_wire::stomp::{Head, Version};

use super::convert::Envelope;
use super::headers::{checked_id, flag, invalid, required, typed_destination};
use super::upload::check_size;
use super::{Phase, State, message_id};
use crate::jms::TEMPORARY_QUEUE;

pub fn misplaced_body(head: &Head) -> Refusal {
    Code::MalformedFrame
        .because(format!("only SEND may have a body, and only after CONNECT; this is {:.60}", head.command()))
}

impl State {
    #[inline]
    pub(super) fn on_frame(&mut self, head: &Head, body: &[u8], epoch_ms: u64) -> Result<(), Refusal> {
        let command = head.command();
        if self.phase == Phase::Connecting {
            return self.connect(head);
        }
        if !body.is_empty() && command != "SEND" {
            return Err(misplaced_body(head));
        }
        let receipt = head.get("receipt").map(|receipt| checked_id("receipt", receipt)).transpose()?;
        let op = match command {
            "SEND" => self.send(head, body, epoch_ms)?,
            "ACK" => self.settle(head, Outcome::Consumed)?,
            "NACK" if self.version > Version::V1_0 => {
                let should_requeue = head.get("requeue").map_or(Ok(true), |value| flag("requeue", value))?;
                self.settle(head, if should_requeue { Outcome::Failed } else { Outcome::Rejected })?
            }
            "SUBSCRIBE" => self.subscribe(head)?,
            "UNSUBSCRIBE" => self.unsubscribe(head)?,
            "BEGIN" => self.begin(head)?,
            "COMMIT" => Op::Commit(self.end_transaction(head)?),
            "ABORT" => Op::Abort(self.end_transaction(head)?),
            "DISCONNECT" => {
                self.stop_consuming(Leaving::Unsure);
                Op::Barrier
            }
            "CONNECT" | "STOMP" => {
                return Err(Code::NotAllowed.because("a second CONNECT: this connection is already connected"));
            }
            _ => return Err(self.unknown_command(command)),
        };
        match (op, receipt) {
            (Op::Barrier, None) => {}
            (Op::Settle(settle), None) => self.session.push_settlement(settle),
            (op, _) => self.push(op, receipt),
        }
        Ok(())
    }

    fn unknown_command(&self, command: &str) -> Refusal {
        let command: String = command.chars().take(60).collect();
        Code::MalformedFrame.because(format!("unknown command {command:?} in STOMP {}", self.version.as_str()))
    }

    #[inline]
    fn send(&mut self, head: &Head, body: &[u8], epoch_ms: u64) -> Result<Op, Refusal> {
        check_size(body.len() as u64, self.max_message_size)?;
        let upload = self.upload.take();
        let reply_to;
        let mut envelope = Envelope::of(head.headers());
        // Others reach this connection's temporary queue by a name that is its alone.
        if let Some(name) = envelope.properties.reply_to.and_then(|reply_to| reply_to.strip_prefix(TEMPORARY_QUEUE)) {
            reply_to = format!("{TEMPORARY_QUEUE}{}", self.temporary(name, true));
            (envelope.properties.reply_to, self.last_destination) = (Some(reply_to.as_str()), None);
        }
        let to = match &self.last_destination {
            _ if envelope.has_destination_type => Arc::new(self.destination(head, "destination-type")?),
            Some((text, to)) if Some(text.as_str()) == envelope.destination => to.clone(),
            _ => {
                let to = Arc::new(self.destination(head, "destination-type")?);
                self.last_destination = envelope.destination.map(|text| (text.to_owned(), to.clone()));
                to
            }
        };
        let transaction = envelope.transaction.map(|id| self.transaction(id)).transpose()?;
        let (message, stamp) = envelope.into_message(
            head.content_length.is_some(),
            body,
            upload.as_ref(),
            epoch_ms,
            &mut self.scratch,
            &mut self.last_producer,
        )?;
        Ok(Op::Send { to, message, upload: upload.map(|_| 0), transaction, stamp })
    }

    #[inline]
    fn settle(&mut self, head: &Head, outcome: Outcome) -> Result<Op, Refusal> {
        let (name, id) = match self.version {
            Version::V1_2 => ("id", head.get("id").or_else(|| head.get("message-id"))),
            _ => ("message-id", head.get("message-id").or_else(|| head.get("id"))),
        };
        let id = id.map_or_else(|| required(head, name), Ok)?;
        if id == super::output::END_OF_BROWSING {
            return Ok(Op::Barrier);
        }
        let (queue, offset) =
            message_id::parse(id).ok_or_else(|| invalid(name, "the id of a delivered message", id))?;
        let subscription = head.get("subscription").and_then(|id| self.subscription_numbers.get(id)).copied();
        let transaction = head.get("transaction").map(|id| self.transaction(id)).transpose()?;
        Ok(Op::Settle(Settle {
            queue,
            offsets: offset..offset.saturating_add(1),
            subscription,
            outcome,
            transaction,
            is_final: false,
        }))
    }

    /// The broker's name for a temporary queue. With `may_create`, a name without a token becomes this connection's own.
    fn temporary(&mut self, name: &str, may_create: bool) -> String {
        if name.starts_with(TEMPORARY_PREFIX) {
            return name.to_owned();
        }
        let own = format!("{TEMPORARY_PREFIX}{:x}.{name}", self.token);
        if may_create && self.temporaries.insert(own.clone()) {
            self.push(Op::CreateTemporary { name: own.clone(), routing: RoutingType::Anycast }, None);
        }
        if self.temporaries.contains(&own) { own } else { format!("{TEMPORARY_PREFIX}.{name}") }
    }

    /// `type_header` beats the destination's prefix.
    pub(super) fn destination(&mut self, head: &Head, type_header: &str) -> Result<Destination, Refusal> {
        let text = required(head, "destination")?;
        if let Some(name) = text.strip_prefix(TEMPORARY_QUEUE) {
            self.last_destination = None;
            return Ok(Destination::queue(&self.temporary(name, head.command() == "SUBSCRIBE")));
        }
        typed_destination(text, type_header, head.get(type_header))
    }

    fn begin(&mut self, head: &Head) -> Result<Op, Refusal> {
        let id = checked_id("transaction", required(head, "transaction")?)?;
        if self.transactions.contains_key(id) {
            return Err(Code::Conflict.because(format!("the transaction {id:?} has already begun")));
        }
        check_count("transactions", self.transactions.len(), self.limits.transactions)?;
        self.last_number += 1;
        self.transactions.insert(id.to_owned(), self.last_number);
        Ok(Op::Barrier)
    }

    fn transaction(&self, id: &str) -> Result<TransactionId, Refusal> {
        self.transactions
            .get(id)
            .copied()
            .ok_or_else(|| Code::NotFound.because(format!("there is no open transaction {id:?}")))
    }

    fn end_transaction(&mut self, head: &Head) -> Result<TransactionId, Refusal> {
        let id = required(head, "transaction")?;
        let number = self.transaction(id)?;
        self.transactions.remove(id);
        Ok(number)
    }
}
