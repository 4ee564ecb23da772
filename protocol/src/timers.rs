//! What a connection does when time passes: heart-beats both ways, a late handshake, a long stall.

use std::time::{Duration, Instant, SystemTime};

/// How long a blocked connection may be unable to read before the engine is asked whether it waits for itself.
const STALL: Duration = Duration::from_secs(60);

pub fn epoch_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// The client needs to hear something.
    Beat,
    NoHandshake,
    /// The connection has been unable to read for another while.
    Stalled,
    /// The client has been silent for too long.
    Dead,
}

pub struct Timers {
    handshake_by: Option<Instant>,
    /// The longest that either side may be silent.
    our_silence: Option<Duration>,
    their_silence: Option<Duration>,
    heard_at: Instant,
    spoke_at: Instant,
    /// Since when it has been unable to read.
    pub stalled_since: Option<Instant>,
}

impl Timers {
    pub fn new(handshake_by: Instant) -> Timers {
        Timers {
            handshake_by: Some(handshake_by),
            our_silence: None,
            their_silence: None,
            heard_at: handshake_by,
            spoke_at: handshake_by,
            stalled_since: None,
        }
    }

    pub fn on_open(&mut self, our_silence: Option<Duration>, their_silence: Option<Duration>) {
        self.spoke_at = self.heard_at;
        (self.handshake_by, self.our_silence, self.their_silence) = (None, our_silence, their_silence);
    }

    /// Nothing more is expected of the client.
    pub fn on_closing(&mut self) {
        (self.handshake_by, self.their_silence, self.stalled_since) = (None, None, None);
    }

    pub fn heard(&mut self, now: Instant) {
        self.heard_at = now;
    }

    pub fn spoke(&mut self, now: Instant) {
        self.spoke_at = now;
    }

    /// Notes how much the connection can read now.
    pub fn on_room(&mut self, room: u64, now: Instant) {
        if room == 0 {
            self.stalled_since.get_or_insert(now);
        } else if self.stalled_since.take().is_some() {
            // The silence was ours.
            self.heard(now);
        }
    }

    fn next(&self) -> Option<(Instant, Alarm)> {
        let of_client = match (self.handshake_by, self.stalled_since) {
            (Some(by), _) => Some((by, Alarm::NoHandshake)),
            (None, Some(since)) => Some((since + STALL, Alarm::Stalled)),
            (None, None) => self.their_silence.map(|silence| (self.heard_at + silence, Alarm::Dead)),
        };
        // Well within the interval, since strict clients allow little more than that.
        let beat = self.our_silence.map(|silence| (self.spoke_at + silence / 2, Alarm::Beat));
        of_client.into_iter().chain(beat).min_by_key(|(due, _)| *due)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next().map(|(due, _)| due)
    }

    pub fn take_alarm(&mut self, now: Instant) -> Option<Alarm> {
        let (_, alarm) = self.next().filter(|(due, _)| *due <= now)?;
        match alarm {
            Alarm::Beat => self.spoke(now),
            Alarm::Stalled => self.stalled_since = Some(now),
            Alarm::NoHandshake | Alarm::Dead => self.on_closing(),
        }
        Some(alarm)
    }
}
