//! Moves messages for an operator: to a target, or each back to where it came from.
//!
//! A message's copy and its removal are in one batch, so after any crash it is in exactly one of the two places.

use spillway_message::annotation::{ORIGINAL_ADDRESS, ORIGINAL_QUEUE};
use spillway_message::value::Value;
use spillway_message::{Message, Sections};
use spillway_paging::{OffsetSet, Tally};

use super::sweeps::{Pause, Reach, Sweep};
use crate::engine::Engine;
use crate::engine::producing::admission::Obstacle;
use crate::engine::producing::routing::{Create, Leg, Origin, Plan, Route, Via};
use crate::state::{AddressId, Record, Removal};
use crate::{Code, Destination, QueueId, Refusal, RoutingType};

/// A round is one batch, and long names or many subscriptions make the copies far larger than their block.
const ROUND_BYTES: usize = 1 << 20;

impl Engine {
    /// Without a target, each message goes back to its origin. One that no queue would take stays.
    pub(super) fn transfer_round(&mut self, sweep: &mut Sweep, to: Option<&Destination>) -> Result<(), Pause> {
        let route = to.map(|to| self.route_for_move(sweep.queue, to)).transpose()?;
        let (selected, mut end) = self.next_selected(sweep, Reach::Undelivered)?;
        let source = &self.state.queues[&sweep.queue].definition;
        let (queue_name, is_stored) = (source.name.clone(), source.is_durable());
        let address_name = self.state.addresses[&sweep.address].definition.name.clone();
        let origin = [(ORIGINAL_ADDRESS, Value::String(&address_name)), (ORIGINAL_QUEUE, Value::String(&queue_name))];

        let (mut moved, mut bytes, mut result) = (Vec::new(), 0, Ok(()));
        for (offset, message) in selected {
            if moved.len() as u64 == sweep.room() || bytes >= ROUND_BYTES {
                end = offset;
                break;
            }
            let plan = match route {
                Some(route) => self.plan_directly(route, &message, Origin::default()),
                None => Plan::from_iter(self.way_back(&message).filter(|leg| leg.queues[0] != sweep.queue)),
            };
            if !self.is_wanted(&plan) {
                continue;
            }
            if let Err(pause) = self.admit_moved(sweep.address, &plan, &message) {
                (end, result) = (offset, Err(pause));
                break;
            }
            // The first origin stays, so that a retry leads back to where the message failed.
            let has_origin = Sections::of(&message).annotations.get(ORIGINAL_QUEUE) != Value::Null;
            let mut copy = message.annotated(if has_origin { &[] } else { &origin });
            copy.header.has_duplicate_id = false;
            if copy.header.deliver_at <= self.now.epoch_ms {
                // It would otherwise wait for a timer, and be overtaken.
                copy.header.deliver_at = 0;
            }
            bytes += copy.sections.len() + size_of_val(&plan[0].queues[..]);
            self.publish(&plan, copy);
            moved.push((offset, message.size(), is_stored && message.header.durable));
        }

        let offsets: OffsetSet = moved.iter().map(|&(offset, ..)| offset).collect();
        let queue = self.state.queue_mut(sweep.queue);
        queue.backlog.claim(&offsets);
        queue.leaving.insert_all(&offsets);
        // After all the copies, so that neighbours share a record.
        for (offset, size, is_durable) in moved {
            let removal = Record::Remove { queue: sweep.queue, offsets: offset..offset + 1, size, why: Removal::Moved };
            self.commit.propose(removal, is_durable);
        }
        (sweep.count, sweep.next) = (sweep.count + offsets.len(), end);
        result
    }

    fn route_for_move(&mut self, source: QueueId, to: &Destination) -> Result<Route, Refusal> {
        let of_target = |refusal: Refusal| refusal.code.because(format!("target: {refusal}"));
        let route = self.resolve(to, Create::IfAllowed).map_err(of_target)?;
        let address = &self.state.addresses[&route.address];
        let queues = match &route.via {
            Via::Queue(queue) => [std::slice::from_ref(queue), &[]],
            Via::Kind(RoutingType::Anycast) => [&address.anycast[..], &[]],
            Via::Kind(RoutingType::Multicast) => [&address.multicast[..], &[]],
            Via::BothKinds => [&address.anycast[..], &address.multicast[..]],
        };
        let name = &address.definition.name;
        if queues.iter().any(|queues| queues.contains(&source)) || address.replays.contains(&source) {
            Err(Code::Conflict.because(format!("target: {name:?} leads to the queue itself")))
        } else if queues.iter().all(|queues| queues.is_empty()) {
            Err(Code::Conflict.because(format!("target: the topic {name:?} has no subscription")))
        } else {
            Ok(route)
        }
    }

    /// Only its own queue, since the other queues of its address have had it. A plain queue that is gone is made again.
    fn way_back(&mut self, message: &Message) -> Option<Leg> {
        let annotations = Sections::of(message).annotations;
        let (address, name) = (annotations.get(ORIGINAL_ADDRESS).as_str()?, annotations.get(ORIGINAL_QUEUE).as_str()?);
        if name == address && !self.state.queue_names.contains_key(name) {
            self.resolve(&Destination::queue(name), Create::IfAllowed).ok()?;
        }
        let queue = self.state.queue_named(name).ok()?;
        Some(Leg::to(self.state.queues[&queue].definition.address, queue))
    }

    /// A move never drops, and does not keep an operator waiting for consumers.
    fn admit_moved(&self, source: AddressId, plan: &Plan, message: &Message) -> Result<(), Pause> {
        self.check_last_values(plan, message)?;
        let target = plan[0].address;
        // Within one address, what arrives takes the place of what leaves. The disk gets no space back until later.
        let obstacle = if target == source {
            self.disk_obstacle(target, false)
        } else {
            self.obstacle(target, Tally::default(), false)
        };
        let Some(obstacle) = obstacle else { return Ok(()) };
        let name = &self.state.addresses[&target].definition.name;
        Err(Pause::Refused(match obstacle {
            Obstacle::Congested if !self.store.is_out_of_space() => return Err(Pause::Io),
            Obstacle::Congested | Obstacle::DiskFull => Code::DiskFull.because("the disk has reached min-disk-free"),
            Obstacle::Full(full) => Code::AddressFull.because(format!("the address {name:?} is full: {full}")),
            Obstacle::BlockedByHand => {
                Code::AddressFull.because(format!("an operator has blocked the address {name:?}"))
            }
        }))
    }
}
