//! The one place that decides what a user may do, whatever the protocol.
//!
//! It goes by the address that a destination turns out to be, not by how the client spelled it.

use spillway_settings::{Permission, RoutingType, is_pattern};

use super::sessions::Session;
use crate::engine::Engine;
use crate::engine::addresses::topology::check_name;
use crate::engine::producing::routing::{Create, Route, Via};
use crate::state::{AddressId, Lifetime};
use crate::{Code, Destination, Limits, QueueId, Refusal, Security, TEMPORARY_PREFIX};

const MAX_REMEMBERED: usize = 4096;

#[derive(Default)]
pub enum Caller {
    /// A bridge or the admin API, or a client that has not yet said who it is and can do nothing else.
    #[default]
    Trusted,
    /// A client of a broker without users.
    Anonymous,
    User(Box<User>),
}

pub struct User {
    name: String,
    roles: Vec<String>,
    /// Holds at least the addresses that its open transactions have sent to.
    may_send_to: foldhash::HashSet<AddressId>,
}

impl Session {
    pub fn user(&self) -> Option<&str> {
        if let Caller::User(user) = &self.caller { Some(&user.name) } else { None }
    }
}

impl Engine {
    pub(super) fn log_in(&mut self, session: &mut Session, name: Option<&str>) -> Result<(), Refusal> {
        session.caller = match (&self.security, name) {
            (None, _) => Caller::Anonymous,
            (Some(_), None) => return Err(Code::NotAllowed.because("the broker has users now, so log in as one")),
            (Some(security), Some(name)) => {
                let removed = || Code::NotAllowed.because(format!("the user {name:?} has been removed"));
                let roles = security.roles_of_users.get(name).ok_or_else(removed)?.clone();
                Caller::User(Box::new(User { name: name.to_owned(), roles, may_send_to: Default::default() }))
            }
        };
        Ok(())
    }

    /// Clients choose the names of queues on their own addresses freely. So that none can catch the messages of a
    /// name that it has no permission on, such a queue is found only together with its address.
    #[inline]
    pub(crate) fn resolve_safely(&mut self, to: &Destination, create: Create) -> Result<Route, Refusal> {
        let route = self.resolve(to, create)?;
        if let (Via::Queue(id), Some(_)) = (route.via, &self.security) {
            let queue = &self.state.queues[&id].definition;
            let (name, address) = (&queue.name, &self.state.addresses[&route.address].definition.name);
            let is_a_clients = queue.lifetime != Lifetime::Declared || queue.owner.is_some();
            if is_a_clients && *address != to.address {
                let problem = format!("a client has made the queue {name:?} on another address, {address:?}");
                return Err(Code::NotAllowed.because(format!("{problem}; if that one is meant, use {address}::{name}")));
            }
        }
        Ok(route)
    }

    /// Finds or creates what a client sends to.
    #[inline]
    pub(crate) fn resolve_to_send(&mut self, session: &mut Session, to: &Destination) -> Result<Route, Refusal> {
        let Caller::User(user) = &session.caller else { return self.resolve(to, Create::IfAllowed) };
        match self.resolve_safely(to, Create::Never) {
            Ok(route) if user.may_send_to.contains(&route.address) => Ok(route),
            _ => self.resolve_first_send(session, to),
        }
    }

    fn resolve_first_send(&mut self, session: &mut Session, to: &Destination) -> Result<Route, Refusal> {
        let route = self.resolve_for(session, to, Permission::Send)?;
        if let Caller::User(user) = &mut session.caller {
            if user.may_send_to.len() >= MAX_REMEMBERED && session.transactions.is_empty() {
                user.may_send_to.clear();
            }
            user.may_send_to.insert(route.address);
        }
        Ok(route)
    }

    /// Nothing is created, and no refusal says what exists, before the permission has been checked.
    pub(crate) fn resolve_for(
        &mut self,
        session: &Session,
        to: &Destination,
        permission: Permission,
    ) -> Result<Route, Refusal> {
        if session.user().is_none() {
            return self.resolve(to, Create::IfAllowed);
        }
        if let Ok(route) = self.resolve_safely(to, Create::Never) {
            return self.permit_on(session, permission, route.address).map(|()| route);
        }
        self.permit(session, permission, &to.address)?;
        // The address of a wildcard is only a part of its subscription.
        let is_wildcard = is_pattern(&to.address) && to.routing == Some(RoutingType::Multicast) && to.queue.is_none();
        let is_subscribing = is_wildcard && permission != Permission::Send;
        if !is_subscribing && !to.address.starts_with(TEMPORARY_PREFIX) {
            self.permit(session, Permission::Create, &to.address)?;
        }
        to.queue.iter().try_for_each(|name| self.permit_queue_name(session, name))?;
        self.resolve_safely(to, Create::IfAllowed)
    }

    /// All addresses share the names of queues, so a new one must not take a name that is meant for other users.
    pub(crate) fn permit_queue_name(&self, session: &Session, name: &str) -> Result<(), Refusal> {
        let Some(security) = self.security.as_ref().filter(|_| !self.state.queue_names.contains_key(name)) else {
            return Ok(());
        };
        check_name("a queue", name, Limits::MAX_NAME_LENGTH)?;
        if self.state.address_names.contains_key(name) || security.permissions.is_reserved(name) {
            return self.permit(session, Permission::Create, name);
        }
        Ok(())
    }

    pub(crate) fn permit_on(&self, session: &Session, permission: Permission, id: AddressId) -> Result<(), Refusal> {
        match self.state.addresses.get(&id) {
            // Whoever may make a temporary destination may use it.
            Some(address) if address.owner != Some(session.id) => {
                self.permit(session, permission, &address.definition.name)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn permit(&self, session: &Session, permission: Permission, address: &str) -> Result<(), Refusal> {
        let (Caller::User(user), Some(security)) = (&session.caller, &self.security) else { return Ok(()) };
        // Matching takes time in proportion to the name.
        check_name("an address", address, Limits::MAX_NAME_LENGTH)?;
        if security.permissions.allow(&user.roles, permission, address) {
            return Ok(());
        }
        // The whole name of another's temporary destination is not for everyone to learn.
        let shown = if address.starts_with(TEMPORARY_PREFIX) { "$temp.#" } else { address };
        let scope = if is_pattern(address) { "every address that matches " } else { "" };
        Err(Code::NotAllowed
            .because(format!("the user {:?} lacks the permission {permission} on {scope}{shown:?}", user.name)))
    }

    /// A subscription that a user has made is that user's alone.
    pub(crate) fn permit_queue(&self, session: &Session, permission: Permission, id: QueueId) -> Result<(), Refusal> {
        let queue = &self.state.queues[&id].definition;
        self.permit_on(session, permission, queue.address)?;
        match session.user().zip(queue.owner.as_deref()) {
            Some((user, owner)) if user != owner => {
                Err(Code::NotAllowed.because(format!("the subscription {:?} belongs to another user", queue.name)))
            }
            _ => Ok(()),
        }
    }

    /// Takes effect on the connections that are open, and leaves alone those that lose nothing.
    pub(crate) fn set_security(&mut self, security: Security) {
        if self.security.is_none() && security.roles_of_users.is_empty() {
            return;
        }
        self.security = Some(security);
        for id in self.sessions.by_id.keys().copied().collect::<Vec<_>>() {
            self.with_session(id, |engine, session| {
                if let Err(refusal) = engine.review(session) {
                    engine.refuse(session, None, refusal);
                }
            });
        }
    }

    fn review(&mut self, session: &mut Session) -> Result<(), Refusal> {
        let (name, sent_to) = match &mut session.caller {
            Caller::Trusted => return Ok(()),
            Caller::Anonymous => (None, Default::default()),
            Caller::User(user) => (Some(user.name.clone()), std::mem::take(&mut user.may_send_to)),
        };
        self.log_in(session, name.as_deref())?;
        for address in sent_to {
            match (self.permit_on(session, Permission::Send, address), &mut session.caller) {
                (Ok(()), Caller::User(user)) => _ = user.may_send_to.insert(address),
                (Ok(()), _) => {}
                (Err(refusal), _) => self.spoil_sends_to(session, address, &refusal),
            }
        }
        let lost = session.consumers.iter().filter_map(|(&id, consumer)| {
            let permission = if consumer.is_browser() { Permission::Browse } else { Permission::Consume };
            self.permit_on(session, permission, consumer.address).err().map(|refusal| (id, refusal))
        });
        for (id, refusal) in lost.collect::<Vec<_>>() {
            self.cancel(session, id, refusal);
        }
        Ok(())
    }
}
