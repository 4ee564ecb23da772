//! A real engine on a simulated disk, with a clock that moves only when it is told to.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use serde_json::json;
use spillway_access::{Gate, Limits, Visit};
use spillway_broker::offline::{self, Contents, fuzzing};
use spillway_broker::{Broker, Config, Engine, Now};
use spillway_journal::disk::{Disk, SimDisk};
use spillway_settings::Overrides;

use crate::choices::Choices;

pub fn context() -> Context<'static> {
    Context::from_waker(Waker::noop())
}

/// The settings apply to the address `a`, so they never hold up the clean client.
pub fn config(choices: &mut Choices) -> Config {
    let settings = match choices.below(12) {
        1 => json!({ "max-size-bytes": 0, "page-size-bytes": 4096 }),
        2 => json!({ "max-size-messages": 2, "address-full-policy": "BLOCK" }),
        3 => json!({ "max-size-messages": 2, "address-full-policy": "FAIL" }),
        4 => json!({ "max-size-messages": 2, "address-full-policy": "DROP" }),
        5 => json!({ "max-delivery-attempts": 2, "redelivery-delay": 500 }),
        6 => json!({ "expiry-delay": 1000, "expiry-address": "b", "max-delivery-attempts": 1 }),
        7 => json!({ "retention-time": 60_000, "max-size-bytes": 0 }),
        8 => json!({ "default-last-value-key": "k", "default-non-destructive": true }),
        9 => json!({ "default-ring-size": 2, "default-exclusive-queue": true }),
        10 => json!({ "auto-delete-queues": true, "default-purge-on-no-consumers": true }),
        11 => json!({ "default-last-value-key": "k", "default-max-consumers": 1, "retention-bytes": 100 }),
        _ => json!({}),
    };
    Config {
        global_max_size: choices.pick(&[16 << 20, 64 << 10]),
        max_message_size: 560 << 10,
        journal_file_size: 64 << 10,
        compact_min_files: 2,
        compact_percentage: 100,
        address_settings: vec![("a".into(), Overrides::from_json(settings.as_object().unwrap()).unwrap())],
        transaction_timeout: 300_000,
        max_transaction_size: 2 << 20,
        max_producers: 3,
        producer_expiry: 600_000,
        ..offline::config()
    }
}

pub struct Machine {
    disk: SimDisk,
    config: Config,
    pub broker: Broker,
    engine: Option<Engine>,
    gate: Arc<Gate>,
    /// The protocols stamp messages by the real clock, so this one starts there.
    origin: (Instant, SystemTime),
    elapsed: Duration,
}

impl Machine {
    pub fn open(disk: SimDisk, config: Config) -> Machine {
        // Salts and the names of temporary queues come from here.
        fastrand::seed(0);
        let (origin, elapsed) = ((Instant::now(), SystemTime::now()), Duration::ZERO);
        let (broker, engine) = boot(&disk, &config, clock(origin.1, elapsed));
        Machine { disk, config, broker, engine: Some(engine), gate: Gate::new(Limits::default()), origin, elapsed }
    }

    pub fn now(&self) -> Instant {
        self.origin.0 + self.elapsed
    }

    pub fn pass(&mut self, time: Duration) {
        self.elapsed += time;
    }

    pub fn visit(&self) -> Visit {
        let mut visit = self.gate.visit([127, 0, 0, 1].into());
        visit.deadline = self.now() + self.gate.limits().handshake_timeout;
        visit
    }

    /// Polls the engine, and runs its jobs.
    pub fn step(&mut self) {
        self.pass(Duration::from_millis(1));
        let Some(engine) = &mut self.engine else { return };
        match engine.poll(&mut context(), clock(self.origin.1, self.elapsed)) {
            Poll::Pending => std::iter::from_fn(|| engine.take_job()).for_each(|job| job.run()),
            Poll::Ready(result) => {
                result.expect("the engine does not fail on a sound disk");
                self.engine = None;
            }
        }
    }

    pub fn step_until(&mut self, what: &str, mut is_done: impl FnMut(&mut Machine) -> bool) {
        for _ in 0..10_000 {
            if is_done(self) {
                return;
            }
            self.step();
        }
        panic!("waited in vain for {what}");
    }

    pub fn wait<T>(&mut self, ask: impl AsyncFnOnce(Broker) -> T) -> T {
        let (mut answer, mut future) = (Poll::Pending, pin!(ask(self.broker.clone())));
        self.step_until("an answer", |_| {
            answer = future.as_mut().poll(&mut context());
            answer.is_ready()
        });
        let Poll::Ready(answer) = answer else { unreachable!() };
        answer
    }

    /// Stops cleanly or loses power, and recovers. In between, `data verify` may have to find the folder sound.
    pub fn restart(&mut self, is_clean: bool, should_verify: bool) {
        if is_clean {
            self.broker.stop();
            self.step_until("the stop", |machine| machine.engine.is_none());
        }
        self.engine = None;
        self.disk.cut_power();
        if should_verify {
            let contents = Contents::load(Arc::new(self.disk.clone())).expect("the folder can be read");
            let mut lines = Vec::new();
            contents.export(&mut lines, &|_, _| {}).expect("the folder can be exported");
            fuzzing::import(&empty_folder(), &lines[..]).expect("an export can be imported");
        }
        let (broker, engine) = boot(&self.disk, &self.config, clock(self.origin.1, self.elapsed));
        (self.broker, self.engine) = (broker, Some(engine));
    }
}

pub fn empty_folder() -> SimDisk {
    let disk = SimDisk::new(0);
    disk.create_folder(spillway_paging::FOLDER).unwrap();
    disk
}

fn clock(origin: SystemTime, steady: Duration) -> Now {
    Now { epoch_ms: (origin + steady).duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as u64, steady }
}

fn boot(disk: &SimDisk, config: &Config, now: Now) -> (Broker, Engine) {
    Engine::open(Arc::new(disk.clone()), config.clone(), now).expect("the engine recovers")
}
