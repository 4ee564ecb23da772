//! Links, and how they end.

use spillway_broker::{Code, Leaving, Op};
use spillway_wire::amqp::{Detach, write_frame};

use super::answers::Answer;
use super::consumer::Consumer;
use super::fault::{Fault, with_error};
use super::inbound::{Producer, Sink};
use super::{Amqp, ChannelId, LinkId};

pub struct Link {
    pub channel: ChannelId,
    pub handle: u32,
    pub kind: Kind,
    /// The temporary destination that goes with it.
    pub temporary: Option<String>,
    /// The durable subscription that closing it deletes, and whether the client must hear if that fails.
    pub durable: Option<(String, bool)>,
    pub is_detach_sent: bool,
}

impl Link {
    pub fn new(channel: ChannelId, handle: u32, kind: Kind) -> Link {
        Link { channel, handle, kind, temporary: None, durable: None, is_detach_sent: false }
    }
}

/// Named for what the client does.
pub enum Kind {
    Producer(Producer),
    Consumer(Consumer),
    /// It only waits for its `detach` frames.
    Left,
}

impl Amqp {
    pub(super) fn on_detach(&mut self, id: LinkId, detach: &Detach) {
        self.leave_link(id, if detach.error.is_some() { Leaving::Unsure } else { Leaving::Clean });
        let link = self.links.get_mut(&id).expect("a link that has a handle");
        let (channel, closed) = (link.channel, detach.closed);
        let (op, reports_refusal) = match link.durable.take().filter(|_| closed) {
            Some((queue, reports_refusal)) => (Op::DeleteSubscription { queue }, reports_refusal),
            None => (Op::Barrier, false),
        };
        let channel = self.channel_mut(channel);
        channel.handles.remove(&detach.handle);
        channel.unsettled.remove_link(id);
        channel.retired.remove_link(id);
        self.request(0, op, Answer::Detach { link: id, closed, reports_refusal });
    }

    /// Closes a link from this side.
    pub(super) fn fail_link(&mut self, id: LinkId, fault: Fault) {
        if let Some(link) = self.links.get_mut(&id).filter(|link| !matches!(link.kind, Kind::Left)) {
            link.durable = None;
            self.leave_link(id, Leaving::Unsure);
            self.in_turn(Answer::FailLink(id, Box::new(fault)));
        }
    }

    /// Gives up all that the link holds. Its sends that are under way go on.
    pub(super) fn leave_link(&mut self, id: LinkId, leaving: Leaving) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (channel, temporary) = (link.channel, link.temporary.take());
        match std::mem::replace(&mut link.kind, Kind::Left) {
            Kind::Producer(producer) => {
                producer.partial.into_iter().for_each(|partial| self.drop_partial(*partial));
                if let Sink::Coordinator { .. } = producer.sink {
                    self.abort_transactions_of(id);
                }
            }
            Kind::Consumer(_) => {
                self.drop_deliveries(channel, id);
                self.auto_acks.leave(Some(id), leaving, &mut self.session);
                self.session.push(Op::Unsubscribe(id, leaving), true);
            }
            Kind::Left => {}
        }
        temporary.into_iter().for_each(|name| _ = self.session.push(Op::DeleteTemporary { name }, true));
    }

    pub(super) fn write_detach(&mut self, id: LinkId, closed: bool, fault: Option<&Fault>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        if !std::mem::replace(&mut link.is_detach_sent, true) {
            if let Some(Fault { refusal, .. }) = fault.filter(|fault| fault.refusal.code != Code::AddressFull) {
                tracing::info!("closing an AMQP link of {}: {:?}", self.peer, refusal.message);
            }
            let (number, handle) = (self.channels[&link.channel].number, link.handle);
            with_error(fault, |error| write_frame(&mut self.output, number, &Detach { handle, closed, error }));
        }
    }
}
