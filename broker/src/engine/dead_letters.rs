//! Moves doomed messages to their dead-letter address. The copy and the removal are in one batch, so the move
//! is atomic. While the target is full the message stays where it is.

use spillway_message::annotation::{ORIGINAL_ADDRESS, ORIGINAL_QUEUE};
use spillway_message::value::Value;
use spillway_paging::Tally;

use super::Engine;
use super::routing::Create;
use crate::state::{Record, Removal};
use crate::{Destination, QueueId};

const ROUND_MESSAGES: usize = 1024;
const ROUND_BYTES: u64 = 1 << 20;

impl Engine {
    /// Queues that have to wait stay on the agenda, and are looked at again whenever the engine runs.
    pub(super) fn run_dead_letters(&mut self) {
        for id in std::mem::take(&mut self.state.agenda.moving) {
            let Some(queue) =
                self.state.queues.get(&id).filter(|queue| !queue.is_deleted && !queue.backlog.doomed.is_empty())
            else {
                continue;
            };
            if queue.leaving.is_empty() && !self.is_stopping {
                self.dead_letter_round(id);
            }
            self.state.agenda.moving.insert(id);
        }
    }

    fn dead_letter_round(&mut self, id: QueueId) {
        let queue = &self.state.queues[&id];
        let (origin, address) = (queue.definition.clone(), &self.state.addresses[&queue.definition.address]);
        let origin_address = address.definition.name.clone();
        let target = address.settings.dead_letter_address.clone().unwrap_or_else(|| format!("DLQ.{origin_address}"));
        let mut offsets = [0; ROUND_MESSAGES];
        let offsets = queue.backlog.doomed.fill_from(0, &mut offsets);

        // A topic without subscribers would drop them, so they then get a queue of that name.
        let route = match self.resolve(&Destination::parse(&target), Create::Always) {
            Ok(route) if !self.reaches_a_queue(route) => {
                self.resolve(&Destination::queue(&Destination::parse(&target).address), Create::Always)
            }
            other => other,
        };
        let route = match route {
            Ok(route) => route,
            Err(_) if std::mem::replace(&mut self.state.queue_mut(id).has_warned, true) => return,
            Err(refusal) => return tracing::error!("queue {:?} keeps its dead letters: {refusal}", origin.name),
        };
        let mut bytes = 0;
        for &offset in offsets {
            if bytes >= ROUND_BYTES || self.obstacle(route.address, Tally::default(), true).is_some() {
                break;
            }
            let Some(message) = self.store.read(origin.address, offset).ok().and_then(|view| view.get(offset)) else {
                break;
            };
            let (size, is_durable) = (message.size(), message.header.durable && origin.is_durable());
            let mut copy = message.annotated(&[
                (ORIGINAL_ADDRESS, Value::String(&origin_address)),
                (ORIGINAL_QUEUE, Value::String(&origin.name)),
            ]);
            (copy.header.expires, copy.header.deliver_at) = (0, 0);
            bytes += copy.sections.len() as u64;
            self.publish(route, copy);
            self.commit.propose(
                Record::Remove { queue: id, offsets: offset..offset + 1, size, why: Removal::DeadLettered },
                is_durable,
            );
            self.commit.hurry();
            self.commit.allow_cut();
            self.state.queue_mut(id).leaving.insert(offset);
        }
    }
}
