//! Bounds the admin port's connections, so that those which do nothing cannot keep others out.
//!
//! A newcomer to a full port takes the place of a connection that is not at work for an operator. There always is one,
//! since a quarter of the places is never given to work.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

/// A connection has at least this long to make its request, so a burst of honest clients waits its turn.
const GRACE: Duration = Duration::from_millis(100);

pub struct Places {
    free: Arc<Semaphore>,
    free_for_work: Arc<Semaphore>,
    occupants: Mutex<Slab<Occupant>>,
}

struct Occupant {
    source: IpAddr,
    /// `None` while it is at work.
    idle_since: Option<Instant>,
    evicted: CancellationToken,
}

impl Places {
    pub fn new(count: usize) -> Arc<Places> {
        let count = count.max(4);
        let [free, free_for_work] = [count, count - count / 4].map(|count| Arc::new(Semaphore::new(count)));
        Arc::new(Places { free, free_for_work, occupants: Mutex::default() })
    }

    fn occupants(&self) -> MutexGuard<'_, Slab<Occupant>> {
        self.occupants.lock().expect("no holder of the lock panics")
    }

    pub async fn take(self: &Arc<Self>, source: IpAddr) -> Place {
        let permit = loop {
            if let Ok(permit) = self.free.clone().try_acquire_owned() {
                break permit;
            }
            let deadline = self.evict().unwrap_or_else(|| Instant::now() + GRACE);
            if let Ok(Ok(permit)) = timeout_at(deadline, self.free.clone().acquire_owned()).await {
                break permit;
            }
        };
        let evicted = CancellationToken::new();
        let occupant = Occupant { source, idle_since: Some(Instant::now()), evicted: evicted.clone() };
        Place { key: self.occupants().insert(occupant), places: self.clone(), evicted, _permit: permit }
    }

    /// Picks the longest idle of the source that has most idle connections. If it is too new, says when to try again.
    fn evict(&self) -> Option<Instant> {
        let occupants = self.occupants();
        let idle = || occupants.iter().filter_map(|(_, occupant)| Some((occupant, occupant.idle_since?)));
        let mut counts = HashMap::<IpAddr, usize>::new();
        idle().for_each(|(occupant, _)| *counts.entry(occupant.source).or_default() += 1);
        let (occupant, since) = idle().max_by_key(|&(occupant, since)| (counts[&occupant.source], Reverse(since)))?;
        if since.elapsed() < GRACE {
            return Some(since + GRACE);
        }
        occupant.evicted.cancel();
        None
    }
}

pub struct Place {
    places: Arc<Places>,
    key: usize,
    pub evicted: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

impl Place {
    /// `None` if too many are at work already.
    pub fn begin_work(self: &Arc<Self>) -> Option<Work> {
        let permit = self.places.free_for_work.clone().try_acquire_owned().ok()?;
        self.places.occupants()[self.key].idle_since = None;
        Some(Work { place: self.clone(), _permit: permit })
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.places.occupants().remove(self.key);
    }
}

/// Keeps a connection from being evicted.
pub struct Work {
    place: Arc<Place>,
    _permit: OwnedSemaphorePermit,
}

impl Drop for Work {
    fn drop(&mut self) {
        self.place.places.occupants()[self.place.key].idle_since = Some(Instant::now());
    }
}
