//! Bounds how fast one source can guess at one user's password.
//!
//! Holding back a refusal is not enough, since a guesser need not wait for it. Only different passwords count, so
//! any number of clients with an outdated one cannot lock out those that have the new one.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::{Duration, Instant};

use crate::password::Fingerprint;

const MAX_GUESSES: usize = 20;
const WITHIN: Duration = Duration::from_secs(5);
/// Past this, nobody new is remembered until the others have lapsed. The cost of a login then slows a guesser.
const MAX_SOURCES: usize = 100_000;

#[derive(Default)]
pub struct Guesses {
    recent: HashMap<(IpAddr, Fingerprint), Vec<(Fingerprint, Instant)>>,
    swept_at: Option<Instant>,
}

impl Guesses {
    /// Whether this password may be tried.
    pub fn allow(&mut self, source: IpAddr, user: Fingerprint, password: Fingerprint, now: Instant) -> bool {
        if self.swept_at.is_none_or(|at| now >= at + WITHIN) {
            self.recent.retain(|_, guesses| guesses.last().is_some_and(|(_, at)| now < *at + WITHIN));
            self.recent.shrink_to_fit();
            self.swept_at = Some(now);
        }
        let key = (network_of(source), user);
        if self.recent.len() >= MAX_SOURCES && !self.recent.contains_key(&key) {
            return true;
        }
        let guesses = self.recent.entry(key).or_default();
        guesses.retain(|(known, at)| now < *at + WITHIN && *known != password);
        let is_allowed = guesses.len() < MAX_GUESSES;
        guesses.extend(is_allowed.then_some((password, now)));
        is_allowed
    }
}

/// One IPv6 host commonly has a whole /64.
pub fn network_of(source: IpAddr) -> IpAddr {
    match source.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_different_passwords_from_one_source_for_one_user_count() {
        let (mut guesses, start) = (Guesses::default(), Instant::now());
        let mut allow = |source: &str, user: &str, password: usize, now| {
            let (user, password) = (Fingerprint::of(user.as_bytes()), Fingerprint::of(&password.to_le_bytes()));
            guesses.allow(source.parse().unwrap(), user, password, now)
        };
        assert!((0..1000).all(|_| allow("2001:db8::1", "ann", 0, start)));
        assert_eq!((0..1000).filter(|&guess| allow("2001:db8::2", "ann", guess, start)).count(), MAX_GUESSES);
        assert!(allow("2001:db8::1", "ann", 0, start));
        assert!(allow("2001:db8::1", "bob", 5000, start));
        assert!(allow("192.0.2.1", "ann", 5000, start));
        assert!(allow("2001:db8::1", "ann", 5000, start + WITHIN));
    }
}
