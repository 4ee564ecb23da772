//! Temporary destinations. Anyone who knows the name may send to one; only its owner consumes, and it goes with that.

use spillway_settings::{Permission, RoutingType};

use crate::engine::Engine;
use crate::engine::connections::sessions::Session;
use crate::engine::producing::routing::{Route, Via};
use crate::state::{Lifetime, QueueDefinition};
use crate::{Code, Destination, Refusal, TEMPORARY_PREFIX, check_count};

/// What follows the prefix and the owner's token.
fn local_name(name: &str) -> &str {
    name.strip_prefix(TEMPORARY_PREFIX).and_then(|rest| rest.split_once('.')).map_or(name, |(_, local)| local)
}

impl Engine {
    pub(crate) fn create_temporary(
        &mut self,
        session: &mut Session,
        name: &str,
        routing: RoutingType,
    ) -> Result<(), Refusal> {
        self.permit(session, Permission::Create, name)?;
        if self.state.address_names.contains_key(name) {
            return Err(Code::Conflict.because("a temporary destination of this name exists"));
        }
        check_count("temporary-destinations", session.temporaries.len(), self.config.limits.temporary_destinations)?;
        let address = self.find_or_create_address(name, Some(routing), Lifetime::Temporary)?;
        self.state.address_mut(address).owner = Some(session.id);
        session.temporaries.insert(name.to_owned());
        self.temporaries.entry(local_name(name).to_owned()).or_default().insert(address);
        if routing == RoutingType::Anycast {
            let settings = &self.state.addresses[&address].settings;
            self.create_queue(QueueDefinition::new(name, address, routing, Lifetime::Temporary, settings))?;
        }
        Ok(())
    }

    pub(crate) fn delete_temporary(&mut self, session: &mut Session, name: &str) {
        let Some(id) = self.state.address_named(name).ok().filter(|_| session.temporaries.remove(name)) else { return };
        let queues = self.state.addresses[&id].bound_queues();
        let own: Vec<_> =
            queues.filter_map(|queue| session.consumers_by_queue.get(&queue)).flatten().copied().collect();
        for subscription in own {
            self.cancel(session, subscription, Code::NotFound.because("the temporary destination was deleted"));
        }
        self.delete_address(id);
    }

    pub(super) fn forget_temporary(&mut self, name: &str, id: u64) {
        if let Some(namesakes) = self.temporaries.get_mut(local_name(name)) {
            namesakes.remove(&id);
            if namesakes.is_empty() {
                self.temporaries.remove(local_name(name));
            }
        }
    }

    /// Never creates one. A name without a token stands for the only one of that name, if there is just one.
    pub(crate) fn resolve_temporary(&self, to: &Destination) -> Result<Route, Refusal> {
        let local = local_name(&to.address);
        let has_no_token = to.address.len() == TEMPORARY_PREFIX.len() + 1 + local.len();
        let only = self
            .temporaries
            .get(local)
            .filter(|namesakes| has_no_token && namesakes.len() == 1)
            .and_then(|namesakes| namesakes.first());
        let &address = (self.state.address_names.get(&to.address).or(only))
            .ok_or_else(|| Code::NotFound.because(format!("the temporary destination {local:?} is gone")))?;
        let is_queue = !self.state.addresses[&address].anycast.is_empty();
        Ok(Route {
            address,
            via: Via::Kind(if is_queue { RoutingType::Anycast } else { RoutingType::Multicast }),
            asked: to.routing,
        })
    }
}
