//! The one task that decides and applies, so that there is one order and no locks.
//!
//! It does no blocking I/O and reads no clock: time comes in through [`Engine::poll`], and blocking work goes
//! out as [`Job`]s. A simulation can therefore run it exactly as the broker does.
//!
//! The subfolders decide. The files beside this one make their decisions durable, and look after the disk.

mod addresses;
mod backup;
mod commit;
mod compaction;
mod connections;
mod consuming;
mod disk_space;
mod following;
mod gathering;
mod housekeeping;
mod log;
mod opening;
mod operating;
mod producing;
mod reserve;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

pub use backup::PendingBackup;
pub(crate) use connections::lines::Waiter;
pub(crate) use connections::requests::Request;
pub(crate) use connections::sessions::SessionId;
pub(crate) use consuming::consumers::ConsumerId;
pub(crate) use opening::Inheritance;
pub(crate) use producing::transactions::unwrap_send;
use spillway_journal::Damage;
use spillway_journal::disk::Disk;
use spillway_paging::{Event as StoreEvent, Store};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::api::handle::Shared;
use crate::state::{AddressId, STAGING, State};
use crate::{Config, Histogram, QueueSpec, Security};

/// How often housekeeping runs while there is any.
const TICK: Duration = Duration::from_millis(100);

/// About what an address or a queue takes without its messages.
const BOOKKEEPING: u64 = 1500;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall clock, for times that messages carry.
    pub epoch_ms: u64,
    /// Since any fixed moment. Never steps.
    pub steady: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}. Nothing more can be confirmed, so the broker stops; what it confirmed before is on disk")]
pub struct Failure(io::Error);

impl Failure {
    /// Only a replica stops for that.
    pub fn damage(&self) -> Option<&Damage> {
        self.0.get_ref()?.downcast_ref()
    }
}

// Not `#[from]`, which would make the cause a source too, and have it printed twice.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure(error)
    }
}

pub(crate) type Call = Box<dyn FnOnce(&mut Engine) + Send>;
type Completion = Box<dyn FnOnce(&mut Engine) -> io::Result<()> + Send>;

pub(crate) enum Command {
    Requests { session: SessionId, requests: Vec<Request>, taken: u64 },
    Call(Call),
}

/// Blocking work, to be run on any thread and in any order. It reports back by itself.
pub struct Job(Box<dyn FnOnce() + Send>);

impl Job {
    pub fn run(self) {
        (self.0)();
    }
}

pub struct Engine {
    pub(crate) state: State,
    store: Store,
    config: Config,
    /// `None` until there have been users.
    security: Option<Security>,
    /// Those that the configuration declares.
    file_queues: Vec<(String, QueueSpec)>,
    replication: Option<following::Replication>,
    now: Now,
    started_at: u64,
    disk: Arc<dyn Disk>,
    shared: Arc<Shared>,
    commands: UnboundedReceiver<Command>,
    completions: UnboundedReceiver<Completion>,
    complete: UnboundedSender<Completion>,
    jobs: VecDeque<Job>,
    running_jobs: usize,
    next_tick: Option<Duration>,
    is_stopping: bool,
    /// Temporary addresses by the name that their owners know.
    temporaries: foldhash::HashMap<String, BTreeSet<AddressId>>,
    may_have_slow_consumers: bool,
    /// Unused addresses are deleted once there are this many addresses.
    sweep_at: usize,
    /// As of the last tick.
    table_bytes: u64,
    producer_count: u64,
    producers_swept_at: u64,
    /// What goes on once a job has ended, and what at the next poll.
    awaiting_io: Vec<Call>,
    postponed: Vec<Call>,

    commit: commit::Commit,
    sessions: connections::sessions::Sessions,
    transactions: producing::transactions::Transactions,
    compaction: compaction::Compaction,
    disk_space: disk_space::DiskSpace,
    reserve: reserve::Reserve,
    alarms: addresses::alarms::Alarms,
    retention: addresses::retention::Retention,
}

impl Engine {
    /// Does all that can be done now. Ready once the engine has stopped.
    pub fn poll(&mut self, context: &mut Context, now: Now) -> Poll<Result<(), Failure>> {
        (self.now, self.retention.arrived_at, self.alarms.now) = (now, now.epoch_ms, now.epoch_ms);
        while let Poll::Ready(Some(completion)) = self.completions.poll_recv(context) {
            self.running_jobs -= 1;
            completion(self)?;
            self.postponed.append(&mut self.awaiting_io);
            self.sessions.should_retry = true;
        }
        if let Some(outcome) = self.halt()? {
            return outcome.map(Ok);
        }
        self.take_steps(context)?;
        if self.is_tick_due() {
            self.tick()?;
        }
        // A recovered transaction is published before any client can see a part of it.
        // On a full disk that may need consumers to make room first.
        while (!self.transactions.is_recovering || self.disk_space.is_full())
            && let Poll::Ready(Some(command)) = self.commands.poll_recv(context)
        {
            match command {
                Command::Requests { session, requests, taken } => self.on_requests(session, requests, taken),
                Command::Call(call) => call(self),
            }
        }
        if self.is_following() {
            self.follow()
        } else {
            self.advance(context)?
        }
        self.measure_disk_if_due(context.waker())?;
        self.run_store();
        self.run_compaction();
        self.ration_log();
        self.run_store();
        self.send_events();
        if self.next_tick.is_none() && self.needs_tick() {
            self.next_tick = Some(now.steady + TICK);
        }
        if self.is_stopping && self.commit.is_quiet() && self.compaction.is_final() && self.running_jobs == 0 {
            return Poll::Ready(Ok(()));
        }
        Poll::Pending
    }

    /// Applies what is durable, does what follows from that, and starts the next write.
    fn advance(&mut self, context: &mut Context) -> io::Result<()> {
        self.run_commit(context)?;
        self.on_store_events();
        std::mem::take(&mut self.postponed).into_iter().for_each(|call| call(self));
        self.end_redelivery_delays();
        self.fire_timers();
        self.resume_senders();
        self.run_publications();
        self.drop_unused_stages();
        self.run_commit(context)?;
        self.run_dispatch();
        self.run_chunk_reads();
        self.run_departures();
        Ok(())
    }

    /// There is more to do without waiting, so poll again soon.
    pub fn has_work(&self) -> bool {
        let agenda = &self.state.agenda;
        if self.is_halted() || self.is_following() {
            return false;
        }
        !(agenda.runnable.is_empty() && agenda.relieved.is_empty())
            || self.store.has_events()
            || !self.postponed.is_empty()
            || self.store.next_timer().is_some_and(|due| due <= self.now.epoch_ms)
            || self.commit.has_work()
            || self.transactions.has_work
            || (self.sessions.should_retry && self.sessions.has_waiters())
    }

    /// A lone producer is sending as fast as it is confirmed, and its next step is due in microseconds.
    /// Staying awake for it saves two wake-ups a message, which is a fifth of its wait on a fast disk.
    pub fn is_in_lockstep(&self) -> bool {
        self.commit.is_in_lockstep(self.now.steady)
    }

    /// When to poll at the latest, on the steady clock.
    pub fn deadline(&self) -> Option<Duration> {
        if self.is_halted() {
            return Some(self.now.steady + TICK / 10);
        }
        if self.is_following() {
            return self.next_tick;
        }
        // Capped, so that a step of the wall clock is noticed.
        let wait = |due: u64| Duration::from_millis(due.saturating_sub(self.now.epoch_ms).min(60_000));
        let redelivery = self.state.agenda.timers.first().map(|&(due, _)| due);
        let chores = self.chores_due().filter(|_| self.next_tick.is_none());
        let due = [redelivery, self.store.next_timer(), chores].into_iter().flatten().min();
        let timer = due.map(|due| self.now.steady + wait(due));
        [self.next_tick, self.commit.deadline(), timer].into_iter().flatten().min()
    }

    /// Runs `call` once the read or write that it waits for may have ended.
    pub(crate) fn after_io(&mut self, call: impl FnOnce(&mut Engine) + Send + 'static) {
        self.awaiting_io.push(Box::new(call));
    }

    /// Runs `call` once sockets have had their turn.
    fn later(&mut self, call: impl FnOnce(&mut Engine) + Send + 'static) {
        self.postponed.push(Box::new(call));
    }

    /// Random to all but a simulation, which gives the seed.
    fn new_incarnation(&mut self) -> u64 {
        self.config.seed = xxhash_rust::xxh3::xxh3_64_with_seed(&self.state.last_id.to_le_bytes(), self.config.seed);
        self.config.seed
    }

    pub fn take_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    /// Runs `work` off the engine's thread, and then `finish` on it. An error from `finish` stops the broker.
    fn spawn<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&dyn Disk) -> T + Send + 'static,
        finish: impl FnOnce(&mut Engine, T) -> io::Result<()> + Send + 'static,
    ) {
        let (disk, complete) = (self.disk.clone(), self.complete.clone());
        self.running_jobs += 1;
        self.jobs.push_back(Job(Box::new(move || {
            let result = work(&*disk);
            _ = complete.send(Box::new(|engine| finish(engine, result)));
        })));
    }

    fn run_store(&mut self) {
        // Capped, so that very many addresses still leave room to gather blocks of a useful size.
        let bookkeeping =
            (self.state.addresses.len() + self.state.queues.len()) as u64 * BOOKKEEPING + self.table_bytes;
        self.store.set_other_memory(self.memory_in_transit() + bookkeeping.min(self.config.global_max_size / 3));
        while let Some(task) = self.store.next_task(&self.state) {
            self.spawn(|disk| task.run(disk), |engine, done| engine.store.complete(done, &engine.state));
        }
    }

    fn memory_in_transit(&self) -> u64 {
        self.shared.inbound.used()
            + self.shared.parked.used()
            + self.sessions.outbound.used()
            + self.transactions.memory
    }

    fn on_store_events(&mut self) {
        while let Some(event) = self.store.next_event() {
            match event {
                StoreEvent::Evicted(STAGING) => self.sessions.should_retry = true,
                StoreEvent::Evicted(address) => {
                    self.sessions.should_retry = true;
                    self.note_paging(address);
                }
                StoreEvent::Readable(log) => {
                    self.postponed.append(&mut self.awaiting_io);
                    for &id in self.state.addresses.get(&log).into_iter().flat_map(|address| &address.holders) {
                        let queue = self.state.queues.get_mut(&id).expect("a holder exists");
                        queue.make_runnable(id, &mut self.state.agenda);
                    }
                }
            }
        }
    }

    pub(crate) fn stop(&mut self) {
        self.is_stopping = true;
        self.close_all_sessions();
    }
}
