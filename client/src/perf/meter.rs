//! Counts messages, and times them.

use std::time::Duration;

use hdrhistogram::Histogram;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde::Serialize;

const LONGEST_LATENCY: Duration = Duration::from_secs(24 * 3600);

/// Times are nanoseconds on the run's clock.
pub struct Meter {
    /// Includes the warm-up, unlike the rest.
    pub total: u64,
    pub measured: u64,
    bytes: u64,
    since: u64,
    latest: u64,
    latency: Histogram<u64>,
}

#[derive(Serialize)]
pub struct Flow {
    pub messages: u64,
    pub seconds: f64,
    pub per_second: f64,
    pub megabytes_per_second: f64,
    pub latency_us: Option<Percentiles>,
}

#[derive(Serialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Meter {
    pub fn new() -> Meter {
        let latency = Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3).expect("the bounds are valid");
        Meter { total: 0, measured: 0, bytes: 0, since: 0, latest: 0, latency }
    }

    #[inline]
    pub fn record(&mut self, now: u64, bytes: usize, sent_at: Option<u64>) {
        self.total += 1;
        self.measured += 1;
        self.bytes += bytes as u64;
        self.latest = now;
        if let Some(sent_at) = sent_at {
            self.latency.saturating_record(now.saturating_sub(sent_at));
        }
    }

    pub fn restart(&mut self, now: u64) {
        (self.measured, self.bytes, self.since, self.latest) = (0, 0, now, now);
        self.latency.reset();
    }

    pub fn flow(&self) -> Flow {
        let seconds = (self.latest - self.since) as f64 / 1e9;
        let rate = |amount: u64| if seconds > 0.0 { amount as f64 / seconds } else { 0.0 };
        let at = |quantile| self.latency.value_at_quantile(quantile) as f64 / 1e3;
        let percentiles = Percentiles { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: at(1.0) };
        Flow {
            messages: self.total,
            seconds,
            per_second: rate(self.measured),
            megabytes_per_second: rate(self.bytes) / 1e6,
            latency_us: (!self.latency.is_empty()).then_some(percentiles),
        }
    }
}

/// Microseconds of this process's processor time.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Cpu {
    pub user: f64,
    pub system: f64,
}

impl Cpu {
    pub fn used() -> Cpu {
        getrusage(UsageWho::RUSAGE_SELF).map_or(Cpu::default(), |usage| Cpu {
            user: usage.user_time().num_microseconds() as f64,
            system: usage.system_time().num_microseconds() as f64,
        })
    }

    pub fn per_message_since(self, messages: u64) -> Cpu {
        let (now, messages) = (Cpu::used(), messages.max(1) as f64);
        Cpu { user: (now.user - self.user) / messages, system: (now.system - self.system) / messages }
    }
}
