//! The result of a run, for people and as JSON.

use std::fmt::{self, Display, Formatter};

use indicatif::HumanCount;
use serde::Serialize;

use super::meter::{Cpu, Flow, Percentiles};
use super::verify::Faults;

#[derive(Serialize)]
pub struct Report {
    pub sent: u64,
    pub confirmed: Option<Flow>,
    pub delivered: Option<Flow>,
    pub cpu_us_per_message: Cpu,
    pub faults: Faults,
    pub loss_checked: bool,
    pub leftovers: u64,
    pub surplus: u64,
    pub error: Option<String>,
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let sides = [("confirmed", "confirm", &self.confirmed), ("delivered", "end to end", &self.delivered)];
        for (name, _, flow) in sides {
            if let Some(Flow { messages, seconds, per_second, megabytes_per_second, .. }) = flow {
                let (messages, rate) = (HumanCount(*messages), HumanCount(per_second.round() as u64));
                writeln!(
                    f,
                    "{name:<11} {messages} messages, {rate}/s, {megabytes_per_second:.1} MB/s over {seconds:.2} s"
                )?;
            }
        }
        for (_, name, flow) in sides {
            if let Some(latency) = flow.as_ref().and_then(|flow| flow.latency_us.as_ref()) {
                writeln!(f, "{name:<11} {latency}")?;
            }
        }
        let Cpu { user, system } = self.cpu_us_per_message;
        writeln!(f, "client CPU  {user:.2} µs user + {system:.2} µs system a message")?;
        if self.leftovers > 0 {
            writeln!(f, "left over   {} messages from elsewhere", HumanCount(self.leftovers))?;
        }
        if self.surplus > 0 {
            writeln!(f, "surplus     at least {} more messages were waiting", HumanCount(self.surplus))?;
        }
        match (&self.delivered, self.loss_checked) {
            (None, _) => Ok(()),
            (Some(_), true) => writeln!(f, "verified    {}", self.faults),
            (Some(_), false) => writeln!(f, "verified    {} (ended early, so a loss would not show)", self.faults),
        }
    }
}

impl Display for Percentiles {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let [p50, p90, p99, p999, max] =
            [self.p50, self.p90, self.p99, self.p999, self.max].map(|micros| match micros {
                ..1e3 => format!("{micros:.0} µs"),
                1e3..1e6 => format!("{:.2} ms", micros / 1e3),
                _ => format!("{:.2} s", micros / 1e6),
            });
        write!(f, "p50 {p50}, p90 {p90}, p99 {p99}, p99.9 {p999}, max {max}")
    }
}

impl Display for Faults {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Faults { lost, duplicated, reordered, corrupted } = self;
        write!(f, "{lost} lost, {duplicated} duplicated, {reordered} reordered, {corrupted} corrupted")
    }
}
