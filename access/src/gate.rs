//! The users and certificates of the moment, and the limits on connections.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::sleep_until;

use crate::forwarding::{Forwarding, Port, Route, Tunnel, Visitor};
use crate::guesses::Guesses;
use crate::origins::Origin;
use crate::password::{Fingerprint, PasswordHash, Verifier};
use crate::tls::ServerTls;
use crate::visit::Visit;

/// Every refused password is answered after this long, so that its timing does not say whether the user exists.
const REFUSAL_DELAY: Duration = Duration::from_secs(1);
/// So many connections past the limit are told why they are refused, and have so long to ask. Others are just closed.
const OVERFLOW: usize = 16;
const OVERFLOW_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub connections_per_user: usize,
    pub handshake_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { connections: 100_000, connections_per_user: 50_000, handshake_timeout: Duration::from_secs(30) }
    }
}

#[derive(Clone, Debug, Default)]
pub struct UserSpec {
    pub name: String,
    /// Without one, only a client certificate logs the user in.
    pub password_hash: Option<PasswordHash>,
    pub roles: Vec<String>,
}

pub struct User {
    pub name: String,
    pub roles: Vec<String>,
    verifier: Option<Arc<Verifier>>,
}

impl User {
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }

    /// And has had it ever since: a password that was taken away and given back is another.
    pub fn has_password_of(&self, other: &User) -> bool {
        self.verifier.as_ref().map(Arc::as_ptr) == other.verifier.as_ref().map(Arc::as_ptr)
    }
}

/// Not `Debug`, so that it cannot end up in a log.
pub struct Password {
    pub user: String,
    pub password: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("this broker needs a user and password, or the client certificate of a user")]
    NoLogin,
    #[error("the user or password is wrong")]
    WrongLogin,
    #[error("too many wrong passwords for this user have come from this address; try again in a few seconds")]
    TooManyGuesses,
    #[error("this port needs TLS")]
    NeedsTls,
    #[error("the cluster has no leader that this node can reach")]
    NoQuorum,
    #[error("the broker has its limit of {0} connections (limits.connections, or the limit on open files)")]
    Crowded(usize),
    #[error("this user has its limit of {0} connections (limits.connections-per-user)")]
    UserCrowded(usize),
}

pub struct Gate {
    limits: Limits,
    places: Arc<Semaphore>,
    overflow: Arc<Semaphore>,
    state: Mutex<State>,
    forwarding: OnceLock<Arc<dyn Forwarding>>,
}

#[derive(Default)]
struct State {
    /// `None` lets anybody in. It never comes back, so removing the last user cannot open the broker.
    users: Option<HashMap<String, Arc<User>>>,
    tls: Option<ServerTls>,
    origins: Vec<Origin>,
    guesses: Guesses,
    seats: HashMap<String, usize>,
}

impl Gate {
    pub fn new(limits: Limits) -> Arc<Gate> {
        let (places, overflow) = (Arc::new(Semaphore::new(limits.connections)), Arc::new(Semaphore::new(OVERFLOW)));
        Arc::new(Gate { limits, places, overflow, state: Mutex::default(), forwarding: OnceLock::new() })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the lock panics")
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The web pages that may connect, besides the console.
    pub fn set_origins(&self, origins: &[Origin]) {
        self.state().origins = origins.to_vec();
    }

    pub(crate) fn lists_origin(&self, is_it: impl Fn(&Origin) -> bool) -> bool {
        self.state().origins.iter().any(is_it)
    }

    pub fn has_users(&self) -> bool {
        self.state().users.is_some()
    }

    pub fn user(&self, name: &str) -> Option<Arc<User>> {
        self.state().users.as_ref()?.get(name).cloned()
    }

    pub fn set_users(&self, specs: &[UserSpec]) {
        let users = specs.iter().cloned().map(|UserSpec { name, password_hash, roles }| {
            // An unchanged hash keeps its verdicts.
            let known = self.user(&name).and_then(|user| user.verifier.clone());
            let verifier = password_hash
                .map(|hash| known.filter(|known| known.hash == hash).unwrap_or_else(|| Arc::new(Verifier::new(hash))));
            (name.clone(), Arc::new(User { name, roles, verifier }))
        });
        let users = HashMap::from_iter(users);
        if self.has_users() || !users.is_empty() {
            self.state().users = Some(users);
        }
    }

    /// Connections that are open keep what they agreed on.
    pub fn set_tls(&self, tls: ServerTls) {
        self.state().tls = Some(tls);
    }

    /// Makes this the gate of a cluster's node.
    pub fn forward_with(&self, forwarding: Arc<dyn Forwarding>) {
        self.forwarding.get_or_init(|| forwarding);
    }

    /// The next client that another node passes on. A lone broker waits for ever.
    pub async fn forwarded(&self, port: Port) -> (Tunnel, Visitor) {
        let Some(forwarding) = self.forwarding.get() else { return std::future::pending().await };
        forwarding.accept(port).await
    }

    /// Where a client belongs.
    pub async fn route(&self, port: Port, visitor: Visitor) -> Route {
        let Some(forwarding) = self.forwarding.get() else { return Route::Here };
        forwarding.route(port, visitor).await
    }

    /// Begins the visit of a messaging client. `None` says to close its socket at once.
    pub fn admit(self: &Arc<Self>, source: IpAddr) -> Option<Visit> {
        let mut visit = self.visit(source);
        visit.place = self.places.clone().try_acquire_owned().ok();
        if visit.place.is_none() {
            visit.place = Some(self.overflow.clone().try_acquire_owned().ok()?);
            visit.obstacle = Some(Denied::Crowded(self.limits.connections));
            visit.deadline = Instant::now() + OVERFLOW_PATIENCE;
        }
        Some(visit)
    }

    /// A visit that does not count as a messaging connection.
    pub fn visit(self: &Arc<Self>, source: IpAddr) -> Visit {
        Visit::new(self.clone(), source)
    }

    pub(crate) fn tls(&self) -> Option<ServerTls> {
        self.state().tls.clone()
    }

    pub(crate) fn advertised(&self) -> Vec<String> {
        self.forwarding.get().map_or(Vec::new(), |forwarding| forwarding.advertised())
    }

    pub(crate) async fn check(
        &self,
        source: IpAddr,
        Password { user, password }: Password,
    ) -> Result<Arc<User>, Denied> {
        let began = Instant::now();
        let (name, guess) = (Fingerprint::of(user.as_bytes()), Fingerprint::of(&password));
        let is_allowed = self.state().guesses.allow(source, name, guess, began);
        if is_allowed
            && let Some(user) = self.user(&user)
            && let Some(verifier) = &user.verifier
            && verifier.accepts(password).await
            // The file may have changed meanwhile.
            && let Some(current) = self.user(&user.name).filter(|current| current.has_password_of(&user))
        {
            return Ok(current);
        }
        sleep_until((began + REFUSAL_DELAY).into()).await;
        Err(if is_allowed { Denied::WrongLogin } else { Denied::TooManyGuesses })
    }

    pub(crate) fn seat(self: Arc<Self>, user: Option<Arc<User>>) -> Result<Seat, Denied> {
        if let Some(user) = &user {
            let mut state = self.state();
            let taken = state.seats.entry(user.name.clone()).or_default();
            if *taken >= self.limits.connections_per_user {
                return Err(Denied::UserCrowded(self.limits.connections_per_user));
            }
            *taken += 1;
        }
        Ok(Seat { gate: self, user: user.map(|user| user.name.clone()) })
    }
}

/// Counts against its user's limit until it is dropped.
pub struct Seat {
    gate: Arc<Gate>,
    pub user: Option<String>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut state = self.gate.state();
        if let Some(user) = &self.user
            && let Some(taken) = state.seats.get_mut(user)
        {
            *taken -= 1;
            if *taken == 0 {
                state.seats.remove(user);
            }
        }
    }
}
