//! Hands ready messages to consumers, in turn.

use std::collections::VecDeque;

use spillway_journal::Damage;
use spillway_paging::Unavailable;

use super::consumers::ConsumerId;
use super::turn::{Taker, Turn};
use crate::engine::Engine;
use crate::{Delivery, Event, QueueId};

/// A consumer's turn is a run of consecutive messages, which keeps its acknowledgements compact.
const MAX_SHARE: usize = 32;
/// Bytes dispatched before sockets get the thread, so that draining a backlog does not crowd out producers.
const SLICE: u64 = 512 * 1024;
/// What looking at a queue counts as.
const VISIT: u64 = 128;

/// How the consumers of one priority left a queue.
enum Round {
    /// They take nothing more for now, so those of a lower priority may.
    Done,
    /// They may want messages that are still being read.
    Loading,
    OutOfBudget,
    Damaged(ConsumerId, Damage),
}

impl Engine {
    pub(crate) fn run_dispatch(&mut self) {
        let mut budget = SLICE;
        while budget > 0
            && let Some(id) = self.state.agenda.runnable.pop_front()
        {
            budget = budget.saturating_sub(VISIT);
            if let Some(queue) = self.state.queues.get_mut(&id) {
                queue.is_runnable = false;
                if queue.pending_returns == 0 {
                    self.dispatch(id, &mut budget);
                }
            }
        }
    }

    fn dispatch(&mut self, id: QueueId, budget: &mut u64) {
        self.show_returned(id);
        let mut rotation = std::mem::take(&mut self.state.queue_mut(id).rotation);
        let mut rounds = rotation.0.iter_mut().map(|(_, tier)| self.serve(id, tier, budget));
        let ended = rounds.find(|round| !matches!(round, Round::Done));
        let queue = self.state.queues.get_mut(&id).expect("a runnable queue exists");
        queue.rotation = rotation;
        queue.is_draining &= ended.is_some();
        if matches!(ended, Some(Round::OutOfBudget | Round::Damaged(..))) {
            queue.make_runnable(id, &mut self.state.agenda);
        }
        queue.note_departures(id, &mut self.state.agenda);
        if let Some(Round::Damaged(consumer, damage)) = ended {
            self.with_session(consumer.session, |engine, session| {
                engine.cancel(session, consumer.subscription, damage.into())
            });
        }
    }

    /// Tells the consumers that scan about messages that have become ready behind them.
    fn show_returned(&mut self, id: QueueId) {
        let queue = self.state.queues.get_mut(&id).expect("a runnable queue exists");
        for lane in queue.backlog.lanes.iter_mut().filter(|lane| !lane.returned.is_empty()) {
            let returned = std::mem::take(&mut lane.returned);
            for &consumer in &queue.consumers {
                if let Some(scan) = &mut self.sessions.consumer_mut(consumer).scan {
                    scan.add_behind(lane.priority, &returned);
                }
            }
        }
    }

    fn serve(&mut self, id: QueueId, tier: &mut VecDeque<ConsumerId>, budget: &mut u64) -> Round {
        let queue = self.state.queues.get_mut(&id).expect("a runnable queue exists");
        let address = &self.state.addresses[&queue.definition.address].definition.name;
        // Consumers in a row that have found nothing to take.
        let (mut idle, mut round) = (0, Round::Done);
        while idle < tier.len() {
            let (consumer_id, ready) = (tier[0], queue.backlog.ready_len() as usize);
            if ready == 0 && queue.browsers == 0 && !queue.is_draining {
                break;
            }
            if *budget == 0 {
                return Round::OutOfBudget;
            }
            let session = self.sessions.by_id.get_mut(&consumer_id.session).expect("a consumer has a session");
            let consumer = session.consumers.get_mut(&consumer_id.subscription).expect("a consumer in rotation exists");
            let (first, room) = (session.outbox.len(), if session.is_paused { 0 } else { session.unwritten.room() });
            let (outbox, now) = (&mut session.outbox, self.now.epoch_ms);
            let mut taker =
                Taker { id: consumer_id, consumer, queue, address, now, outbox, room, weight: 0, passed_over: 0 };
            // Short turns while there is little, so that every consumer gets its share.
            let turn = taker.take(&mut self.store, (ready / tier.len() / tier.len().min(4)).clamp(1, MAX_SHARE));
            *budget = budget.saturating_sub(taker.cost());
            session.unwritten.add(taker.weight);
            consumer.count_unacked();
            if let Some(token) = matches!(turn, Turn::Idle | Turn::Full).then(|| consumer.end_drain()).flatten() {
                session.outbox.push(Event::Drained { subscription: consumer_id.subscription, token });
            }

            self.sessions.with_events.extend((first == 0 && !session.outbox.is_empty()).then_some(session.id));
            for event in &session.outbox[first..] {
                if let Event::Delivery(Delivery { message, .. }) = event
                    && let Some(body) = message.large
                {
                    *session.bodies.entry(body.stage).or_default() += 1;
                    self.state.stages.entry(body.stage).or_default().users += 1;
                }
            }
            match turn {
                Turn::Served => idle = 0,
                Turn::Idle => idle += 1,
                Turn::Full | Turn::Starved => {
                    consumer.is_in_rotation = false;
                    consumer.is_starved = matches!(turn, Turn::Starved);
                    session.starved.extend(consumer.is_starved.then_some(consumer_id.subscription));
                    tier.pop_front();
                    continue;
                }
                // It keeps its turn, unless it is somewhere of its own in the queue.
                Turn::Unavailable(Unavailable::Loading) if consumer.scan.is_none() => return Round::Loading,
                Turn::Unavailable(Unavailable::Loading) => (idle, round) = (idle + 1, Round::Loading),
                Turn::Unavailable(Unavailable::Damaged(damage)) => return Round::Damaged(consumer_id, damage),
            }
            tier.rotate_left(1);
        }
        round
    }
}
