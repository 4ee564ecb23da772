//! A link on which we send, and its credit.

use spillway_message::value::Value;
use spillway_wire::amqp::{Attach, Composite, Flow, SENDS_UNSETTLED, Source, encode};

use super::session::{Link, Session};

#[derive(Default)]
pub struct Sender {
    pub handle: u32,
    delivery_count: u32,
    credit: u32,
}

impl Sender {
    pub fn attach<'a>(link: Link, target: &impl Composite<'a>, session: &mut Session) -> Sender {
        let target = encode(target);
        let attach = Attach {
            snd_settle_mode: Some(SENDS_UNSETTLED),
            source: Some(Source::default()),
            initial_delivery_count: Some(0),
            target: Value::Encoded(&target),
            ..Attach::default()
        };
        Sender { handle: session.attach(link, attach), ..Sender::default() }
    }

    pub fn on_flow(&mut self, flow: &Flow, session: &mut Session) {
        if let Some(credit) = flow.link_credit {
            self.credit = credit.saturating_sub(self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0)));
        }
        if flow.drain {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
        }
        if flow.drain || flow.echo {
            session.write_flow(Flow {
                handle: Some(self.handle),
                delivery_count: Some(self.delivery_count),
                link_credit: Some(self.credit),
                drain: flow.drain,
                ..Flow::default()
            });
        }
    }

    /// Uses up one credit, if a delivery can start now.
    #[inline]
    pub fn start_delivery(&mut self, session: &Session) -> bool {
        let can_start = self.credit > 0 && session.has_room();
        if can_start {
            self.credit -= 1;
            self.delivery_count = self.delivery_count.wrapping_add(1);
        }
        can_start
    }
}
