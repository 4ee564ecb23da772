//! Hands ready messages to consumers, in turn.

use spillway_paging::{Store, Unavailable};

use super::Engine;
use super::consumers::{Consumer, ConsumerId, Held};
use crate::state::Queue;
use crate::{Code, Delivery, Event, QueueId};

/// A consumer's turn is a run of consecutive messages, which keeps its acknowledgements compact.
const MAX_TURN: usize = 32;
/// Bytes dispatched before sockets get the thread, so that draining a backlog does not crowd out producers.
const SLICE: u64 = 512 * 1024;
/// What looking at a queue counts as.
const VISIT: u64 = 128;

/// How a consumer's turn ended.
enum Turn {
    /// It may take more at its next turn.
    Served,
    /// Its prefetch is used up.
    Full,
    /// Its connection has not taken what it was given.
    Starved,
    Unavailable(Unavailable),
}

impl Engine {
    pub(super) fn run_dispatch(&mut self) {
        let mut budget = SLICE;
        while budget > 0
            && let Some(id) = self.state.agenda.runnable.pop_front()
        {
            if let Some(queue) = self.state.queues.get_mut(&id) {
                queue.is_runnable = false;
                budget = budget.saturating_sub(VISIT + self.dispatch(id, budget));
            }
        }
    }

    /// Returns how many bytes it delivered.
    fn dispatch(&mut self, id: QueueId, budget: u64) -> u64 {
        let queue = self.state.queues.get_mut(&id).expect("a runnable queue exists");
        if queue.is_paused || queue.pending_returns > 0 {
            return 0;
        }
        let (mut delivered, mut damaged) = (0, None);
        while let ready @ 1.. = queue.backlog.ready_len()
            && let Some(&consumer_id) = queue.rotation.front()
        {
            if delivered >= budget {
                queue.make_runnable(id, &mut self.state.agenda);
                break;
            }
            let session = self.sessions.by_id.get_mut(&consumer_id.session).expect("a consumer has a session");
            let consumer = session.consumers.get_mut(&consumer_id.subscription).expect("a consumer in rotation exists");
            // Short turns while there is little, so that every consumer gets its share.
            let share = (ready as usize / queue.rotation.len() / queue.rotation.len().min(4)).clamp(1, MAX_TURN);
            let (first, room) = (session.outbox.len(), session.unwritten.room());
            let mut taker = Taker { id: consumer_id, consumer, outbox: &mut session.outbox, room, weight: 0 };
            let turn = taker.take(queue, &mut self.store, share);
            session.unwritten.add(taker.weight);
            delivered += taker.weight;

            self.sessions.with_events.extend((first == 0 && !session.outbox.is_empty()).then_some(session.id));
            for event in &session.outbox[first..] {
                if let Event::Delivery(Delivery {
                    message: spillway_message::Message { large: Some(body), .. }, ..
                }) = event
                {
                    *session.bodies.entry(body.stage).or_default() += 1;
                    self.state.stages.entry(body.stage).or_default().users += 1;
                }
            }
            match turn {
                Turn::Served => queue.rotation.rotate_left(1),
                Turn::Full | Turn::Starved => {
                    queue.rotation.pop_front();
                    consumer.is_in_rotation = false;
                    consumer.is_starved = matches!(turn, Turn::Starved);
                    session.starved.extend(consumer.is_starved.then_some(consumer_id.subscription));
                }
                Turn::Unavailable(Unavailable::Loading) => break,
                Turn::Unavailable(Unavailable::Damaged(damage)) => {
                    damaged = Some((consumer_id.session, damage));
                    queue.make_runnable(id, &mut self.state.agenda);
                    break;
                }
            }
        }
        if let Some((session, damage)) = damaged {
            self.with_session(session, |engine, session| {
                engine.refuse(session, None, Code::Damaged.because(damage.to_string()))
            });
        }
        delivered
    }
}

/// A consumer during its turn.
struct Taker<'a> {
    id: ConsumerId,
    consumer: &'a mut Consumer,
    outbox: &'a mut Vec<Event>,
    /// The bytes that its connection has room for, and those that it has been given.
    room: u64,
    weight: u64,
}

impl Taker<'_> {
    #[inline]
    fn obstacle(&self) -> Option<Turn> {
        if self.consumer.room() == 0 { Some(Turn::Full) } else { (self.weight >= self.room).then_some(Turn::Starved) }
    }

    fn take(&mut self, queue: &mut Queue, store: &mut Store, share: usize) -> Turn {
        if let Some(obstacle) = self.obstacle() {
            return obstacle;
        }
        let lane = queue.backlog.lanes.iter().position(|lane| !lane.ready.is_empty()).expect("a message is ready");
        let mut offsets = [0; MAX_TURN];
        let offsets = queue.backlog.lanes[lane].ready.fill_from(0, &mut offsets[..share]);
        let view = match store.read(self.consumer.address, offsets[0]) {
            Ok(view) => view,
            Err(unavailable) => return Turn::Unavailable(unavailable),
        };
        let mut end = offsets[0];
        for &offset in offsets {
            let Some(message) = view.get(offset).filter(|_| self.obstacle().is_none()) else { break };
            let is_durable = message.header.durable && queue.definition.is_durable();
            self.consumer.hold(offset, Held { size: message.size(), is_durable });
            let (subscription, count) = (self.id.subscription, queue.backlog.delivery_count(offset));
            let delivery =
                Delivery { subscription, queue: self.consumer.queue, offset, count, message: message.clone() };
            self.weight += delivery.weight();
            self.outbox.push(Event::Delivery(delivery));
            end = offset + 1;
        }
        assert!(end > offsets[0], "a block lacks a message that it should hold");
        queue.backlog.lanes[lane].ready.remove_range(offsets[0]..end);
        Turn::Served
    }
}
