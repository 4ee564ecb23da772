//! What the producers and consumers of one run have in common.

use std::time::{Duration, Instant};

use super::PerfArgs;
use super::meter::Meter;
use super::stamp::Payloads;
use super::verify::Verifier;

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// Producers wait, or a topic would lose their first messages.
    Subscribing,
    Running,
    /// Nothing more is sent, and what is under way arrives.
    Settling,
    Closing,
}

pub struct Shared<'a> {
    pub args: &'a PerfArgs,
    pub run: u32,
    pub phase: Phase,
    origin: Instant,
    /// When `Running` began.
    pub started_at: u64,
    pub payloads: Payloads,
    pub verifier: Verifier,
    pub sent: u64,
    /// The deliveries that the messages sent so far must lead to.
    pub expected: u64,
    pub confirmed: Meter,
    pub delivered: Meter,
    /// Messages that came after a drain had ended, and were left with the broker.
    pub surplus: u64,
    pub subscribed: usize,
    pub closed: usize,
}

impl Shared<'_> {
    pub fn new(args: &PerfArgs) -> Shared<'_> {
        let run = fastrand::u32(..);
        Shared {
            args,
            run,
            phase: Phase::Subscribing,
            payloads: Payloads::new(args.size),
            origin: Instant::now(),
            started_at: 0,
            verifier: Verifier::new((args.producers > 0).then_some(run)),
            sent: 0,
            expected: 0,
            confirmed: Meter::new(),
            delivered: Meter::new(),
            surplus: 0,
            subscribed: 0,
            closed: 0,
        }
    }

    /// Nanoseconds on the run's clock. Read once for a batch, never for a message.
    pub fn now(&self) -> u64 {
        nanos(self.origin.elapsed())
    }

    /// When a paced run should send its message number `index`. Producers take the numbers in turn.
    #[inline]
    pub fn due_at(&self, index: u64) -> Option<u64> {
        self.args.rate.map(|rate| self.started_at + (index as f64 * 1e9 / rate.get() as f64) as u64)
    }

    pub fn unconfirmed(&self) -> u64 {
        self.sent - self.confirmed.total
    }

    pub fn undelivered(&self) -> u64 {
        let arrived = self.delivered.total + self.verifier.faults.corrupted;
        self.args.drain_target().unwrap_or(self.expected).saturating_sub(arrived)
    }
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
