//! Takes a run through its phases, and ends it if it stalls.

use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{HumanCount, ProgressBar};

use super::PerfArgs;
use super::clients::Clients;
use super::meter::Cpu;
use super::producer::Producer;
use super::report::Report;
use super::shared::{Phase, Shared, nanos};
use super::verify::Faults;
use crate::endpoint::Endpoint;
use crate::interrupt::Interrupt;

const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(250);
/// A drain with no count takes this much silence to mean that the queue is empty.
const EMPTY_AFTER: Duration = Duration::from_secs(2);

/// Times are nanoseconds on the run's clock.
pub struct Run<'a> {
    shared: Shared<'a>,
    clients: Clients,
    interrupt: Interrupt,
    warm_at: Option<u64>,
    stop_at: u64,
    /// The first message of a paced run whose producer has not been woken for it.
    next_due: u64,
    cpu_at_start: Cpu,
    /// A sum of the counters that show progress, and when it last changed.
    progress: (u64, u64),
}

impl<'a> Run<'a> {
    pub fn connect(endpoint: &Endpoint, args: &'a PerfArgs) -> Result<Run<'a>> {
        Ok(Run {
            clients: Clients::connect(endpoint, args)?,
            shared: Shared::new(args),
            interrupt: Interrupt::watch()?,
            warm_at: None,
            stop_at: u64::MAX,
            next_due: 0,
            cpu_at_start: Cpu::used(),
            progress: (0, 0),
        })
    }

    pub fn drive(&mut self, display: &ProgressBar) -> Result<()> {
        let args = self.shared.args;
        let (mut shown_at, mut shown_counts, mut kept_alive_at) = (0, [0; 2], 0);
        let keep_alive = self.clients.keep_alive_interval();
        let tick = TICK.min(keep_alive / 4);
        while self.shared.closed < args.producers + args.consumers {
            let now = self.shared.now();
            self.watch_progress(now)?;
            self.advance_phase(now);
            if now - shown_at >= nanos(TICK) {
                let counts = [self.shared.confirmed.total, self.shared.delivered.total];
                let [confirmed, delivered] = [0, 1].map(|side| {
                    let rate = (counts[side] - shown_counts[side]) as f64 * 1e9 / (now - shown_at) as f64;
                    format!("{} ({}/s)", HumanCount(counts[side]), HumanCount(rate as u64))
                });
                display.set_message(format!("{}s  confirmed {confirmed}  delivered {delivered}", now / 1_000_000_000));
                (shown_at, shown_counts) = (now, counts);
            }
            if now - kept_alive_at >= nanos(keep_alive) && self.shared.phase != Phase::Closing {
                self.clients.keep_alive()?;
                kept_alive_at = now;
            }
            let deadline = self.wake_due_producers(now).min(self.stop_at).min(self.warm_at.unwrap_or(u64::MAX));
            self.clients.serve(Duration::from_nanos(deadline.saturating_sub(now)).min(tick), &mut self.shared)?;
        }
        Ok(())
    }

    fn advance_phase(&mut self, now: u64) {
        let args = self.shared.args;
        if self.shared.phase == Phase::Subscribing
            && (args.producers == 0 || self.shared.subscribed >= args.subscriptions())
        {
            let default = (args.producers > 0 && args.count.is_none()).then_some(DEFAULT_DURATION);
            let length = args.duration.or(default).map_or(u64::MAX, |time| nanos(time.saturating_add(args.warmup)));
            self.stop_at = now.saturating_add(length);
            self.warm_at = (!args.warmup.is_zero()).then(|| now.saturating_add(nanos(args.warmup)));
            self.shared.started_at = now;
            self.shared.phase = Phase::Running;
            self.restart_meters(now);
            self.clients.wake_all();
        }
        if self.shared.phase == Phase::Running {
            if now >= self.stop_at || self.interrupt.raised() || self.has_done_its_work(now) {
                (self.stop_at, self.warm_at) = (u64::MAX, None);
                self.shared.phase = Phase::Settling;
                self.clients.wake_all();
            } else if self.warm_at.take_if(|warm_at| now >= *warm_at).is_some() {
                self.restart_meters(now);
            }
        }
        if self.shared.phase == Phase::Settling
            && (args.producers == 0 || self.shared.unconfirmed() + self.shared.undelivered() == 0)
        {
            self.shared.phase = Phase::Closing;
            self.progress.1 = now;
            self.clients.disconnect();
        }
    }

    fn has_done_its_work(&self, now: u64) -> bool {
        match (self.shared.args.producers, self.shared.args.count) {
            (0, Some(_)) => self.shared.undelivered() == 0,
            (0, None) => self.shared.args.duration.is_none() && now - self.progress.1 >= nanos(EMPTY_AFTER),
            (_, count) => count == Some(self.shared.sent),
        }
    }

    fn restart_meters(&mut self, now: u64) {
        self.shared.confirmed.restart(now);
        self.shared.delivered.restart(now);
        self.cpu_at_start = Cpu::used();
    }

    /// Returns when the next message is due.
    fn wake_due_producers(&mut self, now: u64) -> u64 {
        let args = self.shared.args;
        let Some(rate) = args.rate.filter(|_| self.shared.phase == Phase::Running) else { return u64::MAX };
        // One round wakes every producer, so older messages need no look.
        let overdue = ((now - self.shared.started_at) as f64 * rate.get() as f64 / 1e9) as u64;
        self.next_due = self.next_due.max(overdue.saturating_sub(args.producers as u64));
        loop {
            match self.shared.due_at(self.next_due) {
                Some(due_at) if due_at <= now => self.clients.wake((self.next_due % args.producers as u64) as usize),
                later => return later.unwrap_or(u64::MAX),
            }
            self.next_due += 1;
        }
    }

    fn watch_progress(&mut self, now: u64) -> Result<()> {
        let shared = &self.shared;
        let steps = (shared.subscribed + shared.closed) as u64 + shared.verifier.leftovers;
        let count = shared.sent + shared.confirmed.total + shared.delivered.total + steps;
        if count != self.progress.0 {
            self.progress = (count, now);
        }
        let args = shared.args;
        if now - self.progress.1 <= nanos(args.timeout) {
            return Ok(());
        }
        let outstanding = match shared.phase {
            Phase::Subscribing => format!("{} subscriptions unanswered", args.subscriptions() - shared.subscribed),
            Phase::Closing => format!("{} disconnects unanswered", args.producers + args.consumers - shared.closed),
            Phase::Running if self.is_idle_by_design() => return Ok(()),
            _ => format!("{} sends unconfirmed, {} deliveries missing", shared.unconfirmed(), shared.undelivered()),
        };
        bail!("no progress for {:?}: {outstanding}", args.timeout)
    }

    /// A slow pace, or a drain with no count, leaves the broker owing nothing.
    fn is_idle_by_design(&self) -> bool {
        let uncommitted: u64 = self.clients.producers().map(Producer::uncommitted).sum();
        self.shared.unconfirmed() == uncommitted && (uncommitted > 0 || self.shared.undelivered() == 0)
    }

    /// `None` where what is missing may merely be on its way.
    fn lost(&self) -> Option<u64> {
        let Shared { args, verifier, .. } = &self.shared;
        let silent = self.shared.now() - self.progress.1 > nanos(args.timeout);
        if self.shared.phase != Phase::Closing && !(silent && self.shared.unconfirmed() == 0) {
            return None;
        }
        if args.producers == 0 {
            // Competing consumers that stop early hand back what they held, which looks like gaps.
            let competing = !args.gives_copies() && args.consumers > args.queues.get();
            let shortfall = if silent { self.shared.undelivered() } else { 0 };
            let lost = verifier.gaps().max(shortfall);
            return (lost == 0 || !competing || self.shared.surplus == 0).then_some(lost);
        }
        let lanes = self.clients.producers().flat_map(|producer| &producer.lanes);
        let missing = lanes.flat_map(|lane| {
            args.audiences_of(lane.id as usize).map(|audience| verifier.missing(audience, lane.id, lane.sent))
        });
        (args.consumers > 0).then(|| missing.sum())
    }

    pub fn report(&self, outcome: &Result<()>) -> Report {
        let Shared { args, confirmed, delivered, verifier, .. } = &self.shared;
        let lost = self.lost();
        Report {
            sent: self.shared.sent,
            confirmed: (args.producers > 0).then(|| confirmed.flow()),
            delivered: (args.consumers > 0).then(|| delivered.flow()),
            cpu_us_per_message: self.cpu_at_start.per_message_since(confirmed.measured.max(delivered.measured)),
            faults: Faults { lost: lost.unwrap_or(0), ..verifier.faults },
            loss_checked: lost.is_some(),
            leftovers: verifier.leftovers,
            surplus: self.shared.surplus,
            error: outcome.as_ref().err().map(|error| format!("{error:#}")),
        }
    }
}
