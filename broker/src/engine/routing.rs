//! From a destination to the queues that get a message.

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};
use spillway_message::Message;
use spillway_paging::Tally;
use spillway_settings::RoutingType;

use super::Engine;
use super::sessions::{Session, Setback};
use crate::state::{AddressId, Lifetime, QueueDefinition, Record, Target};
use crate::{Code, Destination, QueueId, Refusal, TransactionId};

/// How many offsets one record sets aside for messages that are not journaled.
const LEASE: u64 = 1 << 20;

/// A destination that exists.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub address: AddressId,
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Kind(RoutingType),
    /// The sender named no routing type, and the address has queues of both.
    BothKinds,
    Queue(QueueId),
}

/// Whether a queue that does not exist is created.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Create {
    IfAllowed,
    /// The broker has taken responsibility for the message already.
    Always,
}

impl Engine {
    #[inline]
    pub(super) fn resolve(&mut self, to: &Destination, create: Create) -> Result<Route, Refusal> {
        if to.queue.is_none()
            && let Some(&id) = self.state.address_names.get(&to.address)
        {
            let address = &self.state.addresses[&id];
            let via = match (to.routing, address.anycast.is_empty(), address.multicast.is_empty()) {
                (None, false, false) => Some(Via::BothKinds),
                (None | Some(RoutingType::Anycast), false, _) => Some(Via::Kind(RoutingType::Anycast)),
                (Some(RoutingType::Multicast), ..) | (None, true, false) => Some(Via::Kind(RoutingType::Multicast)),
                _ => None,
            };
            if let Some(via) = via {
                return Ok(Route { address: id, via });
            }
        }
        self.resolve_new(to, create)
    }

    #[cold]
    fn resolve_new(&mut self, to: &Destination, create: Create) -> Result<Route, Refusal> {
        let address = self.state.address_names.get(&to.address).map(|id| &self.state.addresses[id]);
        let settings =
            address.map_or_else(|| self.state.settings.resolve(&to.address), |address| address.settings.clone());
        let routing = to
            .routing
            .or(address.and_then(|address| address.definition.routing))
            .unwrap_or(settings.default_address_routing_type);
        if to.queue.is_none() && routing == RoutingType::Multicast {
            return Ok(Route {
                address: self.find_or_create_address(&to.address, Some(routing))?,
                via: Via::Kind(routing),
            });
        }

        let name = to.queue.as_ref().unwrap_or(&to.address);
        if let Some(&id) = self.state.queue_names.get(name) {
            let address = self.state.queues[&id].definition.address;
            let bound_to = &self.state.addresses[&address].definition.name;
            if to.queue.is_some() && *bound_to != to.address && create == Create::IfAllowed {
                return Err(Code::Conflict.because(format!("the queue {name:?} belongs to the address {bound_to:?}")));
            }
            return Ok(Route { address, via: Via::Queue(id) });
        }
        if create == Create::IfAllowed && !settings.auto_create_queues {
            return Err(Code::NotFound.because(format!("there is no queue {name:?}, and auto-create-queues is off")));
        }
        let address = self.find_or_create_address(&to.address, Some(routing))?;
        let id = self.create_queue(QueueDefinition {
            name: name.clone(),
            address,
            routing,
            lifetime: Lifetime::AutoCreated,
        })?;
        Ok(Route { address, via: Via::Queue(id) })
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        session: &mut Session,
        to: &Arc<Destination>,
        message: &mut Message,
        ends_upload: bool,
        transaction: Option<TransactionId>,
    ) -> Result<(), Setback> {
        let route = self.resolve(to, Create::IfAllowed)?;
        if ends_upload {
            message.large = session.upload.map(|upload| upload.body());
        }
        if let Some(transaction) = transaction {
            self.send_in_transaction(session, transaction, to, route, message)?;
        } else {
            match self.obstacle(route.address, Tally::default(), false).filter(|_| self.reaches_a_queue(route)) {
                None => self.publish(route, std::mem::take(message)),
                Some(obstacle) => self.turn_away(route.address, obstacle, 1, true)?,
            }
        }
        if ends_upload {
            self.end_upload(session);
        }
        Ok(())
    }

    pub(super) fn reaches_a_queue(&self, route: Route) -> bool {
        route.via != Via::Kind(RoutingType::Multicast) || !self.state.addresses[&route.address].multicast.is_empty()
    }

    /// Proposes a message that has been admitted.
    #[inline]
    pub(super) fn publish(&mut self, route: Route, message: Message) {
        let address = self.state.addresses.get_mut(&route.address).expect("a route leads to an address");
        let offset = address.next_offset;
        let in_turn = || address.anycast[offset as usize % address.anycast.len()];
        let queues: SmallVec<[QueueId; 2]> = match route.via {
            Via::Queue(queue) => smallvec![queue],
            Via::Kind(RoutingType::Anycast) => smallvec![in_turn()],
            Via::Kind(RoutingType::Multicast) => SmallVec::from_slice(&address.multicast),
            Via::BothKinds => address.multicast.iter().copied().chain([in_turn()]).collect(),
        };
        if queues.is_empty() {
            address.counts.unrouted += 1;
            return;
        }
        address.next_offset += 1;
        address.pending += Tally::of(&message);
        let is_durable =
            message.header.durable && queues.iter().any(|queue| self.state.queues[queue].definition.is_durable());
        if !is_durable && offset >= address.leased_until {
            address.leased_until = offset + LEASE;
            self.commit.propose(Record::Lease { address: route.address, until: address.leased_until }, true);
        }
        let targets = smallvec![Target { address: route.address, offset, queues }];
        self.commit.propose(Record::Append { targets, message }, is_durable);
    }
}
