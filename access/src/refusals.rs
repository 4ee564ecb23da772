//! Bounds the audit lines that strangers can cause, so that they cannot fill the log's disk.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::guesses::network_of;

const MAX_LINES: usize = 20;
const WITHIN: Duration = Duration::from_secs(10);
/// Further sources count as one.
const MAX_SOURCES: usize = 100;

#[derive(Default)]
struct Refusals {
    since: Option<Instant>,
    counts: HashMap<Option<IpAddr>, usize>,
}

impl Refusals {
    /// Returns how many this source has had lately, with this one.
    fn count(&mut self, source: IpAddr, now: Instant) -> usize {
        if self.since.is_none_or(|since| now >= since + WITHIN) {
            *self = Refusals { since: Some(now), counts: HashMap::new() };
        }
        let key = Some(network_of(source));
        let key = key.filter(|_| self.counts.len() < MAX_SOURCES || self.counts.contains_key(&key));
        let count = self.counts.entry(key).or_default();
        *count += 1;
        *count
    }
}

/// Whether a refusal of somebody who has not logged in gets its line. The first that does not is noted in its place.
pub fn may_audit_refusal(source: IpAddr) -> bool {
    static REFUSALS: LazyLock<Mutex<Refusals>> = LazyLock::new(Mutex::default);
    let count = REFUSALS.lock().expect("no holder of the lock panics").count(source, Instant::now());
    if count == MAX_LINES + 1 {
        tracing::warn!(target: "audit", %source, "too many refusals: further ones are left out for up to {WITHIN:?}");
    }
    count <= MAX_LINES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_are_counted_apart_up_to_a_bound_and_then_forgotten() {
        let (mut refusals, start) = (Refusals::default(), Instant::now());
        let mut count = |host: usize, now| refusals.count([192, 0, 2, host as u8].into(), now);
        assert!((0..MAX_SOURCES).all(|host| count(host, start) == 1));
        assert_eq!([0, 200, 201, 202].map(|host| count(host, start)), [2, 1, 2, 3]);
        assert_eq!([0, 200].map(|host| count(host, start + WITHIN)), [1, 1]);
    }
}
