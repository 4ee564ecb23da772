//! AMQP's sessions, called channels here to tell them from the engine's: their frames and windows.

use std::collections::VecDeque;

use foldhash::HashMap;
use spillway_broker::{Leaving, check_count};
use spillway_wire::amqp::{Begin, Disposition, End, Flow, Performative, Role, Transfer, write_frame};

use super::answers::Answer;
use super::fault::{Fault, with_error};
use super::links::Kind;
use super::outbound::{Outgoing, Sending};
use super::unsettled::Unsettled;
use super::{Amqp, ChannelId, LinkId};

/// Credit and the socket hold a client back, so the windows need not.
pub const WINDOW: u32 = i32::MAX as u32;

#[derive(Default)]
pub struct Channel {
    pub number: u16,
    pub handles: HashMap<u32, LinkId>,
    next_incoming_id: u32,
    pub next_outgoing_id: u32,
    /// How many more transfer frames the client takes.
    pub window: u32,
    pub outgoing: VecDeque<Outgoing>,
    pub sending: Option<Box<Sending>>,
    pub is_ready: bool,
    /// Only that of a bridge, which has one link.
    pub awaits_credit: bool,
    /// A link's deliveries stay in these two until the client detaches it.
    pub unsettled: Unsettled,
    /// Unsettled too, but with an outcome in an open transaction.
    pub retired: Unsettled,
    /// It takes nothing more but the client's `end`.
    is_ending: bool,
    is_end_sent: bool,
    fault: Option<Box<Fault>>,
}

impl Amqp {
    /// An error ends the connection.
    #[inline]
    pub(super) fn on_frame(&mut self, number: u16, performative: &Performative, payload: &[u8]) -> Result<(), Fault> {
        let id = match (self.channel_ids.get(&number), performative) {
            (None, Performative::Begin(begin @ Begin { remote_channel: None, .. })) => {
                check_count("sessions", self.channel_ids.len(), self.limits.sessions)?;
                self.begin(number, begin);
                return Ok(());
            }
            (Some(&id), _) => id,
            _ => return Err(Fault::violation("amqp:illegal-state", format!("channel {number} has no session"))),
        };
        let channel = self.channels.get_mut(&id).expect("a channel that has a number");
        let link = |handle| {
            let unattached =
                || Fault::violation("amqp:session:unattached-handle", format!("handle {handle} has no link"));
            channel.handles.get(&handle).copied().ok_or_else(unattached)
        };
        let result = match performative {
            Performative::End(end) => {
                self.channel_ids.remove(&number);
                self.end(id, if end.error.is_some() { Leaving::Unsure } else { Leaving::Clean }, None);
                Ok(())
            }
            Performative::Transfer(Transfer { state, .. }) | Performative::Disposition(Disposition { state, .. })
                if channel.is_ending =>
            {
                self.leave_out(*state);
                Ok(())
            }
            _ if channel.is_ending => Ok(()),
            Performative::Transfer(transfer) => {
                channel.next_incoming_id = channel.next_incoming_id.wrapping_add(1);
                link(transfer.handle).map(|link| self.on_transfer(link, transfer, payload))
            }
            Performative::Disposition(disposition) if disposition.role == Role::Receiver => {
                self.on_disposition(id, disposition)
            }
            Performative::Disposition(_) => Ok(()),
            Performative::Flow(flow) => flow.handle.map(link).transpose().map(|link| self.on_flow(id, link, flow)),
            Performative::Attach(attach) => self.attach(id, attach),
            Performative::Detach(detach) => link(detach.handle).map(|link| self.on_detach(link, detach)),
            _ => return Err(Fault::violation("amqp:illegal-state", "this frame has no place in an open session")),
        };
        if let Err(fault) = result {
            if self.bridge.is_some() {
                return Err(fault);
            }
            tracing::info!("ending an AMQP session of {}: {:?}", self.peer, fault.refusal.message);
            self.end(id, Leaving::Unsure, Some(fault));
        }
        Ok(())
    }

    pub(super) fn add_channel(&mut self, theirs: u16, number: u16, begin: &Begin) {
        let (id, next_incoming_id) = (self.new_id(), begin.next_outgoing_id);
        self.channel_ids.insert(theirs, id);
        self.channels
            .insert(id, Channel { number, next_incoming_id, window: begin.incoming_window, ..Channel::default() });
    }

    fn begin(&mut self, number: u16, begin: &Begin) {
        self.add_channel(number, number, begin);
        let answer = Begin {
            remote_channel: Some(number),
            incoming_window: WINDOW,
            outgoing_window: WINDOW,
            ..Begin::default()
        };
        let mut frame = Vec::new();
        write_frame(&mut frame, number, &answer);
        self.in_turn(Answer::Frame(frame));
    }

    fn end(&mut self, id: ChannelId, leaving: Leaving, fault: Option<Fault>) {
        let channel = self.channel_mut(id);
        if !std::mem::replace(&mut channel.is_ending, true) {
            channel.fault = fault.map(Box::new);
            let links: Vec<LinkId> = channel.handles.values().copied().collect();
            links.into_iter().for_each(|link| self.leave_link(link, leaving));
        }
        self.in_turn(Answer::End(id));
    }

    /// The channel goes once both sides have ended it.
    pub(super) fn write_end(&mut self, id: ChannelId) {
        let Some(channel) = self.channels.get_mut(&id) else { return };
        channel.handles.drain().for_each(|(_, link)| _ = self.links.remove(&link));
        if !std::mem::replace(&mut channel.is_end_sent, true) {
            with_error(channel.fault.as_deref(), |error| write_frame(&mut self.output, channel.number, &End { error }));
        }
        if self.channel_ids.get(&channel.number) != Some(&id) {
            self.channels.remove(&id);
        }
    }

    pub(super) fn channel_mut(&mut self, id: ChannelId) -> &mut Channel {
        self.channels.get_mut(&id).expect("a channel outlasts its links")
    }

    fn on_flow(&mut self, id: ChannelId, link: Option<LinkId>, flow: &Flow) {
        let channel = self.channel_mut(id);
        channel.window = remaining(flow.incoming_window, flow.next_incoming_id, channel.next_outgoing_id);
        channel.awaits_credit = false;
        self.make_ready(id);
        if let Some(link) = link {
            match &mut self.links.get_mut(&link).expect("a link that has a handle").kind {
                Kind::Consumer(consumer) => consumer.on_flow(link, flow, &mut self.session),
                Kind::Producer(producer) => {
                    if producer.skip_credit(flow) {
                        self.replenish(link);
                    }
                }
                Kind::Left => {}
            }
        }
        if flow.echo {
            self.in_turn(Answer::Echo(id, link));
        }
    }

    pub(super) fn write_flow(&mut self, id: ChannelId, link: Option<LinkId>) {
        let Some(channel) = self.channels.get(&id) else { return };
        let mut flow = Flow {
            next_incoming_id: Some(channel.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: channel.next_outgoing_id,
            outgoing_window: WINDOW,
            ..Flow::default()
        };
        if let Some(link) = link.and_then(|link| self.links.get(&link)) {
            let (count, credit, drain) = match &link.kind {
                Kind::Consumer(consumer) => (consumer.delivery_count, consumer.credit, consumer.is_draining),
                Kind::Producer(producer) => (producer.delivery_count, producer.credit, false),
                Kind::Left => return,
            };
            flow = Flow {
                handle: Some(link.handle),
                delivery_count: Some(count),
                link_credit: Some(credit),
                drain,
                ..flow
            };
        }
        write_frame(&mut self.output, channel.number, &flow);
    }
}

/// What is left of a window or credit that was granted when the client had seen `seen` of the `sent` there are now.
pub fn remaining(granted: u32, seen: Option<u32>, sent: u32) -> u32 {
    granted.saturating_sub((sent.wrapping_sub(seen.unwrap_or(0)) as i32).max(0) as u32)
}
