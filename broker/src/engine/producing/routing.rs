//! From a destination to the queues that get a message: its own address's, those of the wildcard addresses that
//! match it, and those that diverts lead to.

use std::sync::Arc;

use smallvec::SmallVec;
use spillway_message::Message;
use spillway_message::annotation::{ORIGINAL_ADDRESS, SENT_TO};
use spillway_message::value::Value;
use spillway_paging::Tally;
use spillway_settings::{RoutingType, wildcard_may_reach};

use crate::engine::Engine;
use crate::engine::connections::sessions::SessionId;
use crate::state::{AddressId, Intake, Lifetime, Onward, QueueDefinition, Record, Target};
use crate::{Code, Destination, QueueId, Refusal, TEMPORARY_PREFIX};

/// How many offsets one record sets aside for messages that are not journaled.
pub const LEASE: u64 = 1 << 20;
const MAX_DIVERT_DEPTH: usize = 8;

/// A destination that exists.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub address: AddressId,
    pub via: Via,
    /// What the sender asked for, which is what counts on wildcard addresses.
    pub asked: Option<RoutingType>,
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
    Never,
    IfAllowed,
    /// The broker has taken responsibility for the message already.
    Always,
}

/// Who sent a message, for subscriptions that want none of their own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    pub session: Option<SessionId>,
    pub client_id: Option<&'a str>,
}

/// One address that gets a message.
#[derive(Clone, Debug)]
pub struct Leg {
    pub address: AddressId,
    pub queues: SmallVec<[QueueId; 2]>,
    /// Differs from `address` where that is a wildcard.
    sent_to: AddressId,
    diverted_from: Option<AddressId>,
}

impl Leg {
    pub fn to(address: AddressId, queue: QueueId) -> Leg {
        Leg { address, queues: SmallVec::from_slice(&[queue]), sent_to: address, diverted_from: None }
    }
}

pub type Plan = SmallVec<[Leg; 1]>;

impl Engine {
    #[inline]
    pub(crate) fn resolve(&mut self, to: &Destination, create: Create) -> Result<Route, Refusal> {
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
                return Ok(Route { address: id, via, asked: to.routing });
            }
        }
        self.resolve_new(to, create)
    }

    #[cold]
    fn resolve_new(&mut self, to: &Destination, create: Create) -> Result<Route, Refusal> {
        if to.address.starts_with(TEMPORARY_PREFIX) {
            return self.resolve_temporary(to);
        }
        let address = self.state.address_names.get(&to.address).map(|id| &self.state.addresses[id]);
        let settings =
            address.map_or_else(|| self.state.settings.resolve(&to.address), |address| address.settings.clone());
        let routing = to
            .routing
            .or(address.and_then(|address| address.definition.routing))
            .unwrap_or(settings.default_address_routing_type);
        let route = |address, via| Ok(Route { address, via, asked: to.routing });
        if to.queue.is_none() && routing == RoutingType::Multicast {
            if create == Create::Never && address.is_none() {
                return Err(Refusal::not_found("address", &to.address));
            }
            return route(
                self.find_or_create_address(&to.address, Some(routing), Lifetime::AutoCreated)?,
                Via::Kind(routing),
            );
        }

        let name = to.queue.as_ref().unwrap_or(&to.address);
        if let Some(&id) = self.state.queue_names.get(name) {
            let address = self.state.queues[&id].definition.address;
            let bound_to = &self.state.addresses[&address].definition.name;
            if to.queue.is_some() && *bound_to != to.address && create != Create::Always {
                return Err(Code::Conflict.because(format!("the queue {name:?} belongs to the address {bound_to:?}")));
            }
            return route(address, Via::Queue(id));
        }
        if create == Create::Never {
            return Err(Refusal::not_found("queue", name));
        }
        if create == Create::IfAllowed && !settings.auto_create_queues {
            return Err(Code::NotFound.because(format!("there is no queue {name:?}, and auto-create-queues is off")));
        }
        let address = self.find_or_create_address(&to.address, Some(routing), Lifetime::AutoCreated)?;
        let id = self.create_queue(QueueDefinition::new(name, address, routing, Lifetime::AutoCreated, &settings))?;
        route(address, if to.queue.is_some() { Via::Queue(id) } else { Via::Kind(routing) })
    }

    /// Every queue that wants the message. It may create the targets of diverts, and changes nothing else.
    #[inline]
    pub(super) fn plan(&mut self, route: Route, message: &Message, origin: Origin) -> Plan {
        if self.config.diverts.is_empty() && self.state.wildcards.is_empty() {
            return self.plan_directly(route, message, origin);
        }
        let mut plan = Plan::new();
        self.plan_onward(route, message, origin, &mut SmallVec::new(), &mut plan);
        plan
    }

    /// Only the route's own address.
    #[inline]
    pub(crate) fn plan_directly(&self, route: Route, message: &Message, origin: Origin) -> Plan {
        let (address, queues) = (route.address, self.queues_for(route.address, route.via, message, origin));
        let mut plan = Plan::new();
        if !queues.is_empty() {
            plan.push(Leg { address, queues, sent_to: address, diverted_from: None });
        }
        plan
    }

    /// `path` holds the addresses that the message has been diverted from, so that a circle of diverts ends.
    fn plan_onward(
        &mut self,
        route: Route,
        message: &Message,
        origin: Origin,
        path: &mut SmallVec<[AddressId; 4]>,
        plan: &mut Plan,
    ) {
        let (sent_to, diverted_from) = (route.address, path.last().copied());
        let onward = self.onward_from(sent_to);
        let name = &self.state.addresses[&sent_to].definition.name;
        let may_divert = path.len() < MAX_DIVERT_DEPTH && !path.contains(&sent_to);
        let is_wanted = |&index: &usize| {
            may_divert && self.config.diverts[index].filter.as_ref().is_none_or(|filter| filter.matches(message, name))
        };
        let mut diverts: SmallVec<[usize; 4]> = onward.diverts.iter().copied().filter(is_wanted).collect();

        if diverts.iter().any(|&index| self.config.diverts[index].exclusive) {
            diverts.retain(|index| self.config.diverts[*index].exclusive);
        } else {
            let wildcard_via = route.asked.map_or(Via::BothKinds, Via::Kind);
            let wildcards =
                onward.wildcards.iter().filter(|_| !matches!(route.via, Via::Queue(_))).map(|&id| (id, wildcard_via));
            for (address, via) in std::iter::once((sent_to, route.via)).chain(wildcards) {
                let queues = self.queues_for(address, via, message, origin);
                plan.extend((!queues.is_empty()).then_some(Leg { address, queues, sent_to, diverted_from }));
            }
        }
        path.push(sent_to);
        for index in diverts {
            let divert = &self.config.diverts[index];
            let to = Destination::parse(&divert.forwarding_address);
            let to = Destination { routing: divert.routing_type.or(to.routing), ..to };
            match self.resolve_safely(&to, Create::Always) {
                Ok(target) => self.plan_onward(target, message, origin, path, plan),
                // The message stays where it was sent, rather than go nowhere.
                Err(_) if plan.iter().any(|leg| leg.address == sent_to) => {}
                Err(_) => plan.extend(self.plan_directly(route, message, origin)),
            }
        }
        path.pop();
    }

    /// Looked up once for an address, and again only after a wildcard address has come or gone.
    fn onward_from(&mut self, id: AddressId) -> Arc<Onward> {
        let (epoch, address) =
            (self.state.wildcard_epoch, self.state.addresses.get_mut(&id).expect("a route leads to an address"));
        if let Some(onward) = address.onward.as_ref().filter(|onward| onward.epoch == epoch) {
            return onward.clone();
        }
        let name = &address.definition.name;
        let is_private = name.starts_with(TEMPORARY_PREFIX);
        let wildcards = self
            .state
            .wildcards
            .matching(name)
            .into_iter()
            .filter_map(|(pattern, &other)| wildcard_may_reach(pattern, name).then_some(other))
            .filter(|&other| other != id && !is_private);
        let diverts = (0..self.config.diverts.len()).filter(|&index| self.config.diverts[index].address == *name);
        let onward = Arc::new(Onward { epoch, wildcards: wildcards.collect(), diverts: diverts.collect() });
        address.onward.insert(onward).clone()
    }

    #[inline]
    fn queues_for(&self, id: AddressId, via: Via, message: &Message, origin: Origin) -> SmallVec<[QueueId; 2]> {
        let address = &self.state.addresses[&id];
        let wants = |queue: &QueueId| {
            let queue = &self.state.queues[queue];
            let options = &queue.definition.options;
            options.filter.as_ref().is_none_or(|filter| filter.matches(message, &address.definition.name))
                && !(options.purge_on_no_consumers && queue.consumers.is_empty())
                && !options.no_local.as_ref().is_some_and(|local| local.is(origin.session, origin.client_id))
        };
        let mut queues = SmallVec::new();
        match via {
            Via::Queue(queue) => queues.extend(Some(queue).filter(wants)),
            Via::Kind(RoutingType::Anycast) => {}
            Via::Kind(RoutingType::Multicast) | Via::BothKinds => {
                queues.extend(address.multicast.iter().copied().filter(wants))
            }
        }
        if let Via::Kind(RoutingType::Anycast) | Via::BothKinds = via {
            let first =
                if address.anycast.len() > 1 { address.next_offset as usize % address.anycast.len() } else { 0 };
            queues.extend(address.anycast[first..].iter().chain(&address.anycast[..first]).copied().find(wants));
        }
        if address.retention.is_some() || !address.replays.is_empty() {
            let replays = address.replays.iter().copied().filter(|&replay| via != Via::Queue(replay));
            queues.extend(replays.filter(wants).chain(address.retention));
        }
        queues
    }

    #[inline]
    pub(super) fn is_journaled(&self, plan: &[Leg], message: &Message) -> bool {
        let is_stored = |queue: &QueueId| self.state.queues[queue].definition.is_durable();
        message.header.durable && plan.iter().any(|leg| leg.queues.iter().any(is_stored))
    }

    /// Retention and replays get every message, and so do not show that anybody wants this one.
    pub(crate) fn is_wanted(&self, plan: &[Leg]) -> bool {
        plan.iter()
            .flat_map(|leg| &leg.queues)
            .any(|queue| self.state.queues[queue].definition.intake == Intake::Routed)
    }

    /// Proposes a message that has been admitted. Addresses that get the same bytes share one record.
    #[inline]
    pub(crate) fn publish(&mut self, plan: &[Leg], message: Message) {
        if let [Leg { address, sent_to, diverted_from: None, .. }] = plan
            && address == sent_to
        {
            return self.append(plan, message);
        }
        for legs in plan.chunk_by(|a, b| (a.sent_to, a.diverted_from) == (b.sent_to, b.diverted_from)) {
            let name = |id: AddressId| Value::String(&self.state.addresses[&id].definition.name);
            let wildcard = legs.iter().find(|leg| leg.address != leg.sent_to).map(|leg| (SENT_TO, name(leg.sent_to)));
            let marks: SmallVec<[_; 2]> =
                wildcard.into_iter().chain(legs[0].diverted_from.map(|from| (ORIGINAL_ADDRESS, name(from)))).collect();
            let copy = if marks.is_empty() { message.clone() } else { message.annotated(&marks) };
            drop(marks);
            self.append(legs, copy);
        }
    }

    #[inline]
    fn append(&mut self, legs: &[Leg], mut message: Message) {
        let is_durable = self.is_journaled(legs, &message);
        let mut targets = SmallVec::new();
        for leg in legs {
            let address = self.state.addresses.get_mut(&leg.address).expect("a plan leads to addresses");
            let offset = address.next_offset;
            address.next_offset += 1;
            address.pending += Tally::of(&message);
            if address.retention.is_some() {
                // Seeking needs times that rise with offsets, which those of a transaction's sends do not.
                message.header.timestamp = message.header.timestamp.max(self.retention.arrived_at);
                (self.retention.arrived_at, self.retention.needs_tick) = (message.header.timestamp, true);
            }
            if !is_durable && offset >= address.leased_until && address.definition.lifetime.is_durable() {
                address.leased_until = offset + LEASE;
                self.commit.propose(Record::Lease { address: leg.address, until: address.leased_until }, true);
            }
            targets.push(Target { address: leg.address, offset, queues: SmallVec::from_slice(&leg.queues) });
        }
        self.commit.propose(Record::Append { targets, message }, is_durable);
    }
}
