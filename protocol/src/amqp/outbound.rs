//! Deliveries to the client, within its credit and its channel's window.

use std::collections::VecDeque;

use bytes::{Buf, Bytes};
use spillway_broker::{Code, Delivery, Op, Outcome};
use spillway_message::StageId;
use spillway_wire::amqp::{Transfer, write_transfer};

use super::channels::Channel;
use super::links::{Kind, Link};
use super::{Amqp, ChannelId, LinkId, convert};
use crate::delivering::{ChunkReader, finish, settlement};
use crate::driver::WRITE_SIZE;
use crate::timers::epoch_ms;

pub enum Outgoing {
    Message(Delivery),
    Drained { link: LinkId, token: u64 },
}

impl Outgoing {
    #[inline]
    fn link(&self) -> LinkId {
        match *self {
            Outgoing::Message(Delivery { subscription: link, .. }) | Outgoing::Drained { link, .. } => link,
        }
    }
}

/// A delivery of which the first frame has been written, and not the last.
pub struct Sending {
    delivery: Delivery,
    handle: u32,
    id: u32,
    is_settled: bool,
    is_acknowledged_here: bool,
    pieces: VecDeque<Bytes>,
    chunks: Option<ChunkReader>,
}

impl Channel {
    fn can_write(&self) -> bool {
        match (&self.sending, self.outgoing.front()) {
            (Some(sending), _) => {
                self.window > 0
                    && (!sending.pieces.is_empty() || sending.chunks.as_ref().is_some_and(ChunkReader::has_chunk))
            }
            (None, Some(Outgoing::Message(_))) => self.window > 0 && !self.awaits_credit,
            (None, next) => next.is_some(),
        }
    }

    #[inline]
    fn count_frame(&mut self) {
        (self.window, self.next_outgoing_id) = (self.window - 1, self.next_outgoing_id.wrapping_add(1));
    }
}

impl Amqp {
    #[inline]
    pub(super) fn enqueue(&mut self, outgoing: Outgoing) {
        match (self.links.get(&outgoing.link()).filter(|link| matches!(link.kind, Kind::Consumer(_))), outgoing) {
            (Some(link), outgoing) => {
                let (id, channel) = (link.channel, self.channel_mut(link.channel));
                channel.outgoing.push_back(outgoing);
                if !channel.is_ready {
                    self.make_ready(id);
                }
            }
            (None, Outgoing::Message(delivery)) => finish(&mut self.session, &delivery),
            (None, Outgoing::Drained { .. }) => {}
        }
    }

    pub(super) fn make_ready(&mut self, id: ChannelId) {
        let channel = self.channels.get_mut(&id).expect("a channel in use exists");
        if channel.can_write() && !self.is_mute && !std::mem::replace(&mut channel.is_ready, true) {
            self.ready.push_back(id);
        }
    }

    pub(super) fn add_chunk(&mut self, stage: StageId, index: u64, bytes: &Bytes) {
        let mut reading = Vec::new();
        for (&id, channel) in &mut self.channels {
            if let Some(chunks) = channel.sending.as_mut().and_then(|sending| sending.chunks.as_mut()) {
                chunks.offer(stage, index, bytes);
                reading.push(id);
            }
        }
        reading.into_iter().for_each(|id| self.make_ready(id));
    }

    /// The engine takes them back when the link's subscription ends.
    pub(super) fn drop_deliveries(&mut self, id: ChannelId, link: LinkId) {
        let channel = self.channels.get_mut(&id).expect("a channel outlasts its links");
        if let Some(sending) = channel.sending.take_if(|sending| sending.delivery.subscription == link) {
            finish(&mut self.session, &sending.delivery);
        }
        channel.outgoing.retain(|outgoing| {
            if let Outgoing::Message(delivery) = outgoing
                && delivery.subscription == link
            {
                finish(&mut self.session, delivery);
            }
            outgoing.link() != link
        });
        self.make_ready(id);
    }

    pub(super) fn write_transfers(&mut self) {
        self.epoch_ms = if self.ready.is_empty() { self.epoch_ms } else { epoch_ms() };
        while self.output.len() < WRITE_SIZE
            && let Some(id) = self.ready.pop_front()
        {
            while self.output.len() < WRITE_SIZE && !self.is_mute && self.write_next(id) {}
            if let Some(channel) = self.channels.get_mut(&id) {
                channel.is_ready = false;
                // rhea does not look at its window after an unfinished delivery, but does after a flow.
                if channel.window == 0 && channel.sending.is_some() && !self.is_mute {
                    self.write_flow(id, None);
                }
                self.make_ready(id);
            }
        }
    }

    /// Returns whether the channel could write.
    #[inline]
    fn write_next(&mut self, id: ChannelId) -> bool {
        let Some(channel) = self.channels.get_mut(&id).filter(|channel| channel.can_write()) else { return false };
        if channel.sending.is_some() {
            self.write_continuation(id);
            return true;
        }
        let outgoing = channel.outgoing.pop_front().expect("a channel that can write");
        let link_id = outgoing.link();
        let link = self.links.get_mut(&link_id).expect("deliveries go with their link");
        let Kind::Consumer(consumer) = &mut link.kind else { unreachable!("deliveries go with their consumer") };
        let delivery = match outgoing {
            // Released, it could be overtaken by one that is on its way from the engine.
            Outgoing::Message(_) if consumer.credit == 0 && self.bridge.is_some() => {
                channel.outgoing.push_front(outgoing);
                channel.awaits_credit = true;
                return false;
            }
            Outgoing::Message(delivery) => delivery,
            Outgoing::Drained { token, .. } => {
                if consumer.on_drained(token) {
                    self.write_flow(id, Some(link_id));
                }
                return true;
            }
        };
        consumer.handled += 1;
        if consumer.credit == 0 {
            // The client has taken back its credit since the engine used it.
            self.session.push(Op::Settle(settlement(&delivery, Outcome::Released)), false);
            finish(&mut self.session, &delivery);
            return true;
        }
        let rest = convert::write_head(&delivery, consumer.marks, self.epoch_ms, &mut self.scratch);
        let large = delivery.message.large;
        if (self.scratch.len() + rest.len()) as u64 + large.map_or(0, |body| body.len) > consumer.max_message_size {
            self.pass_over_too_large(&delivery);
            return true;
        }
        consumer.use_credit(1);

        let (handle, is_settled) = (link.handle, consumer.is_presettled);
        let is_acknowledged_here = is_settled && !consumer.is_browser;
        let number = match is_settled || consumer.is_browser {
            true => channel.unsettled.skip(),
            false => channel.unsettled.add(link_id, delivery.queue, delivery.offset),
        };
        let (tag, mut pieces) = (number.to_be_bytes(), [&self.scratch[..], rest]);
        let transfer =
            Transfer { delivery_tag: Some(&tag), more: large.is_some(), ..transfer(handle, number, is_settled) };
        let is_whole = write_transfer(&mut self.output, channel.number, self.frame_limit, &transfer, &mut pieces);
        channel.count_frame();

        if !is_whole || large.is_some() {
            let pieces = [Bytes::copy_from_slice(pieces[0]), delivery.message.sections.slice_ref(pieces[1])];
            let pieces = pieces.into_iter().filter(|piece| !piece.is_empty()).collect();
            let mut chunks = large.map(ChunkReader::new);
            // Starts the reads.
            chunks.as_mut().and_then(|chunks| chunks.next(&mut self.session));
            channel.sending = Some(Box::new(Sending {
                delivery,
                handle,
                id: number,
                is_settled,
                is_acknowledged_here,
                pieces,
                chunks,
            }));
            return true;
        }
        if is_acknowledged_here {
            self.auto_acks.add(&delivery, Some(self.output.len()));
        }
        finish(&mut self.session, &delivery);
        true
    }

    /// It stays for a consumer that takes more. A bridge has no other, so there it becomes a dead letter.
    #[cold]
    fn pass_over_too_large(&mut self, delivery: &Delivery) {
        let link = delivery.subscription;
        let Some(Link { kind: Kind::Consumer(consumer), .. }) = self.links.get_mut(&link) else {
            unreachable!("deliveries go with their consumer");
        };
        let reason =
            format!("the message is larger than the {} bytes that the receiver takes", consumer.max_message_size);
        finish(&mut self.session, delivery);
        let Some(bridge) = &self.bridge else { return self.fail_link(link, Code::TooLarge.because(reason).into()) };
        self.session.push(Op::Explain { queue: delivery.queue, offset: delivery.offset, reason }, false);
        self.session.push(Op::Settle(settlement(delivery, Outcome::Rejected)), false);
        // It has used none of the target's credit.
        consumer.ask_for_deliveries(link, &mut self.session);
        bridge.count(0, 1);
    }

    fn write_continuation(&mut self, id: ChannelId) {
        let channel = self.channels.get_mut(&id).expect("a channel that can write");
        let mut sending = channel.sending.take().expect("a delivery is being sent");
        let next_chunk = || sending.chunks.as_mut()?.next(&mut self.session);
        let mut piece = sending.pieces.pop_front().or_else(next_chunk).expect("a channel that can write");
        let more = !sending.pieces.is_empty() || sending.chunks.as_ref().is_some_and(|chunks| !chunks.is_done());
        let (transfer, mut rest) =
            (Transfer { more, ..transfer(sending.handle, sending.id, sending.is_settled) }, [&piece[..]]);
        let is_whole = write_transfer(&mut self.output, channel.number, self.frame_limit, &transfer, &mut rest);
        channel.count_frame();
        if !is_whole {
            piece.advance(piece.len() - rest[0].len());
            sending.pieces.push_front(piece);
        }
        if more || !is_whole {
            channel.sending = Some(sending);
            return;
        }
        if sending.is_acknowledged_here {
            self.auto_acks.add(&sending.delivery, Some(self.output.len()));
        }
        finish(&mut self.session, &sending.delivery);
    }
}

#[inline]
fn transfer<'a>(handle: u32, id: u32, settled: bool) -> Transfer<'a> {
    Transfer { handle, delivery_id: Some(id), message_format: Some(0), settled, ..Transfer::default() }
}
