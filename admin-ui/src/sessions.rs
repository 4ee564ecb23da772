//! The console's logins, each known by a random token in a cookie. They end with the process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, header};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use ring::rand::{SecureRandom, SystemRandom};
use spillway_access::{Gate, User};

const LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);
const MAX_IDLE: Duration = Duration::from_secs(60 * 60);
const MAX_PER_USER: usize = 32;

/// The digest of a token, so that the time of a lookup gives nothing away.
type Key = Vec<u8>;

pub struct Sessions {
    /// Random, since a browser shares cookies among all the brokers of a host.
    cookie_name: String,
    open: Mutex<HashMap<Key, Session>>,
}

struct Session {
    /// As at the login.
    user: Arc<User>,
    began: Instant,
    used: Instant,
}

impl Session {
    /// Its user as of now, unless it has ended.
    fn user(&self, gate: &Gate, now: Instant) -> Option<Arc<User>> {
        let is_fresh = now < self.began + LIFETIME && now < self.used + MAX_IDLE;
        gate.user(&self.user.name).filter(|user| is_fresh && user.has_password_of(&self.user))
    }
}

impl Sessions {
    pub fn new() -> Sessions {
        Sessions { cookie_name: format!("spillway-{}", random_text::<6>()), open: Mutex::default() }
    }

    fn open(&self) -> MutexGuard<'_, HashMap<Key, Session>> {
        self.open.lock().expect("no holder of the lock panics")
    }

    /// Returns the value for `Set-Cookie`.
    pub fn begin(&self, user: Arc<User>, gate: &Gate, is_secure: bool, now: Instant) -> String {
        let mut open = self.open();
        open.retain(|_, session| session.user(gate, now).is_some());
        let own = || open.iter().filter(|(_, session)| session.user.name == user.name);
        if own().count() >= MAX_PER_USER
            && let Some(stalest) = own().min_by_key(|(_, session)| session.used).map(|(key, _)| key.clone())
        {
            open.remove(&stalest);
        }
        let token = random_text::<32>();
        open.insert(key_of(token.as_bytes()), Session { user, began: now, used: now });
        self.cookie(&token, LIFETIME, is_secure)
    }

    pub fn user(&self, request: &HeaderMap, gate: &Gate, now: Instant) -> Option<Arc<User>> {
        let (key, mut open) = (self.key_in(request)?, self.open());
        let session = open.get_mut(&key)?;
        session.user(gate, now).inspect(|_| session.used = now)
    }

    /// Returns the value for `Set-Cookie`.
    pub fn end(&self, request: &HeaderMap, is_secure: bool) -> String {
        if let Some(key) = self.key_in(request) {
            self.open().remove(&key);
        }
        self.cookie("", Duration::ZERO, is_secure)
    }

    fn cookie(&self, token: &str, age: Duration, is_secure: bool) -> String {
        let secure = if is_secure { "; Secure" } else { "" };
        format!("{}={token}; Max-Age={}; Path=/; HttpOnly; SameSite=Strict{secure}", self.cookie_name, age.as_secs())
    }

    /// By bytes, since the cookies of other programs on the host need not be text.
    fn key_in(&self, request: &HeaderMap) -> Option<Key> {
        let lines = request.get_all(header::COOKIE).into_iter();
        let mut cookies = lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b';')).map(<[u8]>::trim_ascii);
        cookies.find_map(|cookie| cookie.strip_prefix(self.cookie_name.as_bytes())?.strip_prefix(b"=")).map(key_of)
    }
}

fn key_of(token: &[u8]) -> Key {
    digest(&SHA256, token).as_ref().into()
}

fn random_text<const BYTES: usize>() -> String {
    let mut bytes = [0; BYTES];
    SystemRandom::new().fill(&mut bytes).expect("the system has randomness");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

#[cfg(test)]
mod tests {
    use spillway_access::{Limits, UserSpec};

    use super::*;

    #[test]
    fn a_session_ends_when_it_is_left_alone_and_at_last_even_in_use() {
        let (gate, sessions, start) = (Gate::new(Limits::default()), Sessions::new(), Instant::now());
        gate.set_users(&[UserSpec { name: "ann".into(), ..UserSpec::default() }]);
        let [idle, used] = [(); 2].map(|()| {
            let cookie = sessions.begin(gate.user("ann").unwrap(), &gate, false, start);
            HeaderMap::from_iter([(header::COOKIE, cookie.parse().unwrap())])
        });
        assert!(sessions.user(&idle, &gate, start + MAX_IDLE).is_none());
        let mut times = (0..100).map(|step| MAX_IDLE / 2 * step);
        assert_eq!(times.find(|&time| sessions.user(&used, &gate, start + time).is_none()), Some(LIFETIME));
    }
}
