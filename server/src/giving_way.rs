//! Lets work gather while the machine is short of cores.
//!
//! A client that writes message by message wakes the broker for each, and both pay for it. Where they compete for cores,
//! a worker that naps before it waits gets more done. A client that awaits each answer would only lose by that, and the
//! two look alike. So naps are tried, and kept only while they raise the rate.

use std::ops::RangeInclusive;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use spillway_broker::Broker;

const NAP: Duration = Duration::from_micros(600);
/// Rates are compared over periods of this length.
const PERIOD: Duration = Duration::from_millis(25);
/// A trickle wakes the workers at least so often in a second, each time for so many operations. With fewer, the work is
/// of a kind that the rate does not show, such as a follower's.
const TRICKLE_WAKES: f64 = 5000.0;
const TRICKLE_OPERATIONS: RangeInclusive<f64> = 0.125..=8.0;
/// After a lull, what was learnt of the last traffic says nothing of the next.
const QUIET_WAKES: f64 = 100.0;
const WORTHWHILE_GAIN: f64 = 1.1;
/// After so many periods of naps, the rate without them is measured again.
const MAX_NAPPING_PERIODS: u32 = 80;
/// The pause after a trial that failed doubles up to so many periods.
const MAX_PAUSE: u32 = 256;

pub struct GivingWay {
    broker: OnceLock<Broker>,
    cores: usize,
    state: Mutex<(Period, Trials)>,
}

struct Period {
    start: Instant,
    operations_before: u64,
    wakes: u32,
}

/// What a period saw, in a second.
#[derive(Clone, Copy)]
struct Rates {
    operations: f64,
    wakes: f64,
}

#[derive(Default)]
struct Trials {
    /// While it naps: the rate that naps must beat, their own, and for how many periods they have gone on.
    napping: Option<(f64, f64, u32)>,
    pause: u32,
    paused_for: u32,
}

impl GivingWay {
    pub fn new(cores: usize) -> GivingWay {
        let period = Period { start: Instant::now(), operations_before: 0, wakes: 0 };
        GivingWay { broker: OnceLock::new(), cores, state: Mutex::new((period, Trials::default())) }
    }

    pub fn watch(&self, broker: Broker) {
        _ = self.broker.set(broker);
    }

    /// Called by a worker that has nothing to do.
    pub fn before_waiting(&self) {
        let (Some(broker), Ok(mut state)) = (self.broker.get(), self.state.try_lock()) else { return };
        let ((period, trials), now) = (&mut *state, Instant::now());
        period.wakes += 1;
        if now >= period.start + PERIOD {
            let (seconds, operations) = ((now - period.start).as_secs_f64(), broker.operations());
            let rates = Rates {
                operations: (operations - period.operations_before) as f64 / seconds,
                wakes: f64::from(period.wakes) / seconds,
            };
            trials.review(rates, || runnable_threads().is_some_and(|threads| threads > self.cores));
            *period = Period { start: now, operations_before: operations, wakes: 0 };
        }
        let should_nap = trials.napping.is_some();
        drop(state);
        if should_nap {
            std::thread::sleep(NAP);
        }
    }
}

impl Trials {
    fn review(&mut self, rates: Rates, is_short_of_cores: impl FnOnce() -> bool) {
        match self.napping.take() {
            _ if rates.wakes < QUIET_WAKES => self.pause = 0,
            Some((_, _, MAX_NAPPING_PERIODS)) => self.pause = 0,
            Some((to_beat, own, periods)) => {
                // Smoothed, so that one pause of a client's does not end them.
                let own = if periods == 0 { rates.operations } else { (3.0 * own + rates.operations) / 4.0 };
                if own >= to_beat {
                    self.napping = Some((to_beat, own, periods + 1));
                } else {
                    let pause = if periods > 4 { 0 } else { (2 * self.pause).clamp(1, MAX_PAUSE) };
                    (self.pause, self.paused_for) = (pause, 0);
                }
            }
            None if self.paused_for < self.pause => self.paused_for += 1,
            None => {
                let is_trickle =
                    rates.wakes >= TRICKLE_WAKES && TRICKLE_OPERATIONS.contains(&(rates.operations / rates.wakes));
                self.napping =
                    (is_trickle && is_short_of_cores()).then_some((WORTHWHILE_GAIN * rates.operations, 0.0, 0));
            }
        }
    }
}

/// On the whole machine, at this instant. Only Linux says.
fn runnable_threads() -> Option<usize> {
    let load = std::fs::read_to_string("/proc/loadavg").ok()?;
    load.split(' ').nth(3)?.split_once('/')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of periods with naps, for a trickle of 30,000 operations a second.
    fn share_of_naps(rate_with_naps: f64, is_short_of_cores: bool) -> f64 {
        let mut trials = Trials::default();
        let napped = (0..10_000).filter(|_| {
            let is_napping = trials.napping.is_some();
            let (operations, wakes) = if is_napping { (rate_with_naps, 1500.0) } else { (30_000.0, 20_000.0) };
            trials.review(Rates { operations, wakes }, || is_short_of_cores);
            is_napping
        });
        napped.count() as f64 / 10_000.0
    }

    #[test]
    fn naps_stay_while_they_raise_the_rate() {
        assert!(share_of_naps(60_000.0, true) > 0.95);
    }

    #[test]
    fn naps_that_gain_nothing_are_rarely_tried() {
        assert!(share_of_naps(30_000.0, true) < 0.005);
        assert!(share_of_naps(10_000.0, true) < 0.005);
    }

    #[test]
    fn a_follower_that_only_passes_bytes_on_has_no_rate_to_judge_them_by() {
        let mut trials = Trials::default();
        trials.review(Rates { operations: 0.0, wakes: 20_000.0 }, || true);
        assert!(trials.napping.is_none());
    }

    #[test]
    fn with_a_core_to_spare_there_are_none() {
        assert_eq!(share_of_naps(60_000.0, false), 0.0);
    }
}
