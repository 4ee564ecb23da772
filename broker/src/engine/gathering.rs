//! Holds a write back for the clients that the last one has answered, where syncs are slow.
//!
//! Clients that await each confirm otherwise fall into two groups. One is on its way back while the other's write starts,
//! so each waits for two syncs. They are waited for only if all of them came back promptly last time.

use std::time::Duration;

use super::SessionId;

/// A faster sync is over before a timer could end the wait.
const SLOW_SYNC: Duration = Duration::from_micros(800);
const MAX_PATIENCE: Duration = Duration::from_millis(5);
/// Answering more takes about as long as a sync, which two groups then put to better use.
const MAX_CLIENTS: usize = 48;

/// A session that awaits a batch.
#[derive(Clone, Copy)]
pub struct Asker {
    session: SessionId,
    was_prompt: bool,
}

#[derive(Default)]
pub struct Gathering {
    /// Those that have not asked again.
    answered: foldhash::HashSet<SessionId>,
    are_expected: bool,
    until: Duration,
}

impl Gathering {
    pub fn on_request(&mut self, session: SessionId, now: Duration) -> Asker {
        Asker { session, was_prompt: self.answered.remove(&session) && now < self.until }
    }

    /// `waiting` are those of the next batch, who have no need to come back.
    pub fn on_written(&mut self, answered: &[Asker], waiting: &[Asker], sync: Duration, now: Duration) {
        self.answered.clear();
        if sync >= SLOW_SYNC && answered.len() + waiting.len() <= MAX_CLIENTS {
            self.answered.extend(answered.iter().map(|asker| asker.session));
            let prompt = answered.iter().filter(|asker| asker.was_prompt).count();
            (self.are_expected, self.until) = (prompt == self.answered.len(), now + (sync / 2).min(MAX_PATIENCE));
            waiting.iter().for_each(|asker| _ = self.answered.remove(&asker.session));
        }
    }

    /// Until when the next write should wait, if at all.
    pub fn holds_until(&self, now: Duration) -> Option<Duration> {
        (self.are_expected && !self.answered.is_empty() && now < self.until).then_some(self.until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Session 1 is answered by two writes, and comes back between them after `turnaround`. Times are microseconds.
    fn after_two_writes(sync: u64, turnaround: u64) -> (Gathering, Duration) {
        let (mut gathering, [sync, turnaround]) = (Gathering::default(), [sync, turnaround].map(Duration::from_micros));
        let first = gathering.on_request(1, Duration::ZERO);
        gathering.on_written(&[first], &[], sync, sync);
        let (second, now) = (gathering.on_request(1, sync + turnaround), 2 * sync + turnaround);
        gathering.on_written(&[second], &[], sync, now);
        (gathering, now)
    }

    #[test]
    fn a_prompt_client_is_waited_for_until_it_comes_or_half_a_sync_has_passed() {
        let (mut gathering, now) = after_two_writes(2000, 100);
        let until = now + Duration::from_millis(1);
        gathering.on_request(2, now);
        assert_eq!((gathering.holds_until(now), gathering.holds_until(until)), (Some(until), None));
        gathering.on_request(1, now);
        assert_eq!(gathering.holds_until(now), None);
    }

    #[test]
    fn nobody_waits_for_a_slow_client_or_on_a_fast_disk() {
        for (gathering, now) in [after_two_writes(2000, 1500), after_two_writes(200, 10)] {
            assert_eq!(gathering.holds_until(now), None);
        }
    }
}
