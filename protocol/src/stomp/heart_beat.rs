//! When to send a heart-beat, and when to give up on the client's.

use std::time::{Duration, Instant};

use spillway_broker::{Code, Refusal};

const MIN_INTERVAL_MS: u32 = 100;
const MIN_PATIENCE: Duration = Duration::from_secs(1);

pub struct HeartBeat {
    /// The agreed intervals in milliseconds. 0 is none.
    pub outgoing: u32,
    pub incoming: u32,
    heard_at: Instant,
    spoke_at: Instant,
}

impl HeartBeat {
    pub fn new(now: Instant) -> HeartBeat {
        HeartBeat { outgoing: 0, incoming: 0, heard_at: now, spoke_at: now }
    }

    pub fn negotiate(&mut self, header: &str) -> Result<(), Refusal> {
        let interval =
            |text: &str| text.trim().parse::<u32>().ok().map(|ms| if ms == 0 { 0 } else { ms.max(MIN_INTERVAL_MS) });
        let agreed = header.split_once(',').and_then(|(sends, wants)| Some((interval(sends)?, interval(wants)?)));
        (self.incoming, self.outgoing) = agreed.ok_or_else(|| {
            Code::Invalid.because(format!("heart-beat must be two numbers of milliseconds, not {header:?}"))
        })?;
        Ok(())
    }

    pub fn heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    pub fn spoke(&mut self, now: Instant) {
        self.spoke_at = now;
    }

    /// Well within the interval, since strict clients allow little more than that.
    pub fn next_beat(&self) -> Option<Instant> {
        (self.outgoing > 0).then(|| self.spoke_at + Duration::from_millis(self.outgoing.into()) / 2)
    }

    pub fn take_beat(&mut self, now: Instant) -> bool {
        let is_due = self.next_beat().is_some_and(|due| due <= now);
        if is_due {
            self.spoke(now);
        }
        is_due
    }

    pub fn dead_at(&self) -> Option<Instant> {
        (self.incoming > 0).then(|| self.heard_at + (2 * Duration::from_millis(self.incoming.into())).max(MIN_PATIENCE))
    }
}
