//! A link on which the client receives: its credit, which becomes the limit of its subscription in the engine.

use spillway_broker::{Op, Outcome, Session};
use spillway_wire::amqp::{Attach, Flow};

use super::LinkId;
use super::channels::remaining;
use super::convert::Marks;

pub struct Consumer {
    pub is_presettled: bool,
    pub is_browser: bool,
    /// For a delivery that the client settles without a verdict.
    pub default_outcome: Outcome,
    pub marks: Marks,
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
    pub is_draining: bool,
    /// How many of the engine's deliveries have been sent or given back.
    pub handled: u64,
    /// Tells the answer to the latest flow from those to earlier ones.
    flows: u64,
}

impl Consumer {
    /// It settles what it takes, and has no credit yet.
    pub fn new(attach: &Attach) -> Consumer {
        Consumer {
            is_presettled: false,
            is_browser: false,
            default_outcome: Outcome::Failed,
            marks: Marks::None,
            max_message_size: attach.max_message_size.filter(|&size| size > 0).unwrap_or(u64::MAX),
            delivery_count: 0,
            credit: 0,
            is_draining: false,
            handled: 0,
            flows: 0,
        }
    }

    pub fn on_flow(&mut self, subscription: LinkId, flow: &Flow, session: &mut Session) {
        let Some(credit) = flow.link_credit else { return };
        (self.credit, self.is_draining) = (remaining(credit, flow.delivery_count, self.delivery_count), flow.drain);
        self.ask_for_deliveries(subscription, session);
    }

    pub fn ask_for_deliveries(&mut self, subscription: LinkId, session: &mut Session) {
        self.flows += 1;
        let limit = self.handled + u64::from(self.credit);
        session.push(Op::Flow { subscription, limit, drain: self.is_draining.then_some(self.flows) }, false);
    }

    #[inline]
    pub fn use_credit(&mut self, count: u32) {
        (self.credit, self.delivery_count) = (self.credit - count, self.delivery_count.wrapping_add(count));
    }

    /// Uses up the credit, unless a later flow has overtaken the drain. Returns whether it has.
    pub fn on_drained(&mut self, token: u64) -> bool {
        let is_latest = token == self.flows;
        if is_latest {
            self.use_credit(self.credit);
        }
        is_latest
    }
}
