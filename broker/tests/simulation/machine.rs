//! One broker on one simulated disk, with a clock and a job pool that the seed controls.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use spillway_broker::{Broker, Config, Engine, Job, Now};
use spillway_journal::disk::SimDisk;
use spillway_settings::Overrides;

pub fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

pub struct Machine {
    pub disk: SimDisk,
    pub broker: Broker,
    /// `None` once it has stopped or failed.
    engine: Option<Engine>,
    jobs: Vec<Job>,
    pub now: Now,
    config: Config,
    random: Rng,
}

impl Machine {
    pub fn new(seed: u64) -> Machine {
        let mut random = Rng::with_seed(seed);
        // The journal's salts come from here.
        fastrand::seed(seed);
        let expiry = serde_json::json!({ "expiry-address": "DLQ.expired" });
        let config = Config {
            global_max_size: [64 << 10, 256 << 10, 16 << 20][random.usize(..3)],
            max_message_size: 1 << 20,
            min_disk_free: [0, 256 << 10][random.usize(..2)],
            journal_file_size: [64 << 10, 256 << 10][random.usize(..2)],
            compact_min_files: random.u64(2..8),
            compact_percentage: 100,
            // Expired messages move, so that the model can still account for each.
            address_settings: vec![("#".into(), Overrides::from_json(expiry.as_object().unwrap()).unwrap())],
            transaction_timeout: u64::MAX,
            max_transaction_size: u64::MAX,
            max_producers: u64::MAX,
            producer_expiry: u64::MAX / 2,
            limits: Default::default(),
            seed: 0,
            diverts: Vec::new(),
        };
        let (disk, now) = (SimDisk::new(seed), Now { epoch_ms: 1_000_000, steady: Duration::ZERO });
        let (broker, engine) = boot(&disk, &config, now, &mut random);
        Machine { disk, broker, engine: Some(engine), jobs: Vec::new(), now, config, random }
    }

    pub fn is_running(&self) -> bool {
        self.engine.is_some()
    }

    /// A kill keeps what was written and not synced, so a later power cut can still take it.
    pub fn restart(&mut self, is_power_cut: bool) {
        (self.engine, self.jobs) = (None, Vec::new());
        if is_power_cut {
            self.disk.cut_power();
        }
        let (broker, engine) = boot(&self.disk, &self.config, self.now, &mut self.random);
        (self.broker, self.engine) = (broker, Some(engine));
    }

    pub fn pass(&mut self, time: Duration) {
        self.now.steady += time;
        self.now.epoch_ms = 1_000_000 + self.now.steady.as_millis() as u64;
    }

    /// Polls the engine, and runs some of its jobs in any order.
    pub fn step(&mut self) {
        let Some(engine) = &mut self.engine else { return };
        match engine.poll(&mut context(), self.now) {
            Poll::Pending => self.jobs.extend(std::iter::from_fn(|| engine.take_job())),
            Poll::Ready(result) => {
                assert!(result.is_ok() || self.disk.has_failed(), "the engine failed on a sound disk: {result:?}");
                self.engine = None;
            }
        }
        while !self.jobs.is_empty() && self.random.u8(..3) == 0 {
            self.jobs.swap_remove(self.random.usize(..self.jobs.len())).run();
        }
        let time = Duration::from_micros(self.random.u64(..2000));
        self.pass(time);
    }

    pub fn step_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Machine) -> bool) {
        for _ in 0..100_000 {
            if is_done(self) {
                return;
            }
            self.step();
        }
        panic!("waited in vain for {what}");
    }

    pub fn wait<T>(&mut self, ask: impl AsyncFnOnce(Broker) -> T) -> T {
        let (mut answer, mut future) = (None, pin!(ask(self.broker.clone())));
        self.step_until("an answer", |_| {
            if let Poll::Ready(ready) = future.as_mut().poll(&mut context()) {
                answer = Some(ready);
            }
            answer.is_some()
        });
        answer.unwrap()
    }
}

/// Recovers, crashing now and then while it does. A power cut that comes later can still undo what it did not sync.
fn boot(disk: &SimDisk, config: &Config, now: Now, random: &mut Rng) -> (Broker, Engine) {
    loop {
        disk.fail_after((random.u8(..3) == 0).then(|| random.u64(..25)));
        match Engine::open(Arc::new(disk.clone()), config.clone(), now) {
            Ok(opened) if !disk.has_failed() => {
                disk.fail_after(None);
                return opened;
            }
            Err(error) if !disk.has_failed() => panic!("recovery failed: {error}"),
            _ if random.bool() => disk.cut_power(),
            _ => {}
        }
    }
}
