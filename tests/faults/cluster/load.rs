//! Clients that use any node, and retry as docs/guarantees.md says.
//!
//! Idempotent producers fill `plain`, `paged` and `input`. A worker moves each message of `input` to both `left` and
//! `right`, in transactions. At each node, a prober sends non-durable messages and listens to those of all three.

use std::convert::identity;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread::{Scope, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::connection::{Connection, Role};
use super::history::{PROBES, Recorder};

pub const QUEUES: [&str; 5] = ["plain", "paged", "input", "left", "right"];
const PRODUCERS: [(&str, &str); 3] = [("to-plain", "plain"), ("to-paged", "paged"), ("to-input", "input")];
const CONSUMERS: [(&str, &str); 4] =
    [("from-plain", "plain"), ("from-paged", "paged"), ("from-left", "left"), ("from-right", "right")];
const PROBERS: [&str; 3] = ["prober-0", "prober-1", "prober-2"];
pub const WORKER: &str = "worker";

/// Each client acts once in this time, which keeps the load modest.
const BEAT: Duration = Duration::from_millis(20);
/// Unconfirmed operations of one client.
const WINDOW: usize = 32;
/// So many messages stay in `paged` until the end.
const BACKLOG: usize = 60;
/// A transaction beyond 1 MiB is staged.
const LARGE_TRANSACTION: usize = 1_200_000;

pub fn clients() -> impl Iterator<Item = &'static str> {
    PRODUCERS.into_iter().chain(CONSUMERS).map(|(name, _)| name).chain(PROBERS).chain([WORKER])
}

#[derive(Default)]
pub struct Load {
    /// Nothing more is produced, and all is acknowledged.
    is_draining: AtomicBool,
    is_hushed: AtomicBool,
    is_over: AtomicBool,
    finished_producers: AtomicUsize,
    probes: AtomicU64,
    pub large_transactions: AtomicU64,
}

/// Ends the clients, also when the test fails.
pub struct Running<'a>(&'a Load);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

impl Load {
    pub fn start<'a>(&'a self, scope: &'a Scope<'a, '_>, recorder: &'a Recorder, random: &mut Rng) -> Running<'a> {
        let mut client = |name, source, nodes| Client {
            load: self,
            recorder,
            role: Role { name, source },
            nodes,
            random: random.fork(),
        };
        for (name, queue) in PRODUCERS {
            let client = client(name, None, 0..3);
            scope.spawn(move || client.produce(queue));
        }
        for (name, queue) in CONSUMERS {
            let client = client(name, Some(queue), 0..3);
            scope.spawn(move || client.consume(if queue == "paged" { BACKLOG } else { 3 }));
        }
        for (node, name) in PROBERS.into_iter().enumerate() {
            let client = client(name, Some(PROBES), node..node + 1);
            scope.spawn(|| client.probe());
        }
        let worker = client(WORKER, Some("input"), 0..3);
        scope.spawn(|| worker.work());
        Running(self)
    }

    /// Only the probers go on meanwhile.
    pub fn hush(&self, is_hushed: bool) {
        self.is_hushed.store(is_hushed, Relaxed);
    }

    pub fn drain(&self) {
        self.is_draining.store(true, Relaxed);
    }

    /// Every number that was ever sent has been confirmed.
    pub fn has_produced_all(&self) -> bool {
        self.finished_producers.load(Relaxed) == PRODUCERS.len()
    }
}

struct Client<'a> {
    load: &'a Load,
    recorder: &'a Recorder,
    role: Role,
    nodes: std::ops::Range<usize>,
    random: Rng,
}

impl<'a> Client<'a> {
    /// Has `session` use one connection after another.
    fn connect_again_and_again(mut self, mut session: impl FnMut(&mut Session<'a>) -> io::Result<()>) {
        let is_prober = self.role.source == Some(PROBES);
        while !self.load.is_over.load(Relaxed) {
            // A prober outwaits a pause, to be there when an old leader wakes.
            let patience = if is_prober { 8000 } else { self.random.u64(1000..4000) };
            let node = self.random.usize(self.nodes.clone());
            match Connection::open(self.recorder, self.role, node, Duration::from_millis(patience)) {
                Ok(connection) => {
                    let end = Instant::now() + Duration::from_millis(self.random.u64(patience..2 * patience));
                    _ = session(&mut Session {
                        connection,
                        load: self.load,
                        is_prober,
                        end,
                        random: self.random.fork(),
                    });
                }
                Err(_) => sleep(BEAT),
            }
        }
    }

    /// Resends from the first number that was not confirmed.
    fn produce(self, queue: &'static str) {
        let (name, mut first_unconfirmed, mut first_unsent) = (self.role.name, 0, 0);
        let mut has_finished = false;
        self.connect_again_and_again(|session| {
            let mut next = first_unconfirmed;
            let outcome = session.each_beat(|Session { connection, load, .. }| {
                let end = if load.is_draining.load(Relaxed) { first_unsent } else { first_unsent + 2 };
                if next == end && connection.unanswered() == 0 && !std::mem::replace(&mut has_finished, true) {
                    load.finished_producers.fetch_add(1, Relaxed);
                }
                while next < end && connection.unanswered() < WINDOW {
                    let number = next;
                    (next, first_unsent) = (next + 1, first_unsent.max(next + 1));
                    // Now and then a body is large enough to be streamed.
                    let size = if number % 400 == 399 { 300_000 } else { 50 + number as usize * 37 % 3000 };
                    connection.submit(&[(queue, number)], size, &[], |send| {
                        send.with("producer-id", name).with("producer-sequence", number)
                    })?;
                }
                Ok(())
            });
            first_unconfirmed = session.connection.last_confirmed.map_or(first_unconfirmed, |last| last + 1);
            outcome
        });
    }

    /// Holds back the newest messages and a few others, which every later leader must therefore deliver again.
    fn consume(self, held_back: usize) {
        self.connect_again_and_again(|session| {
            let mut passed_over = 0;
            session.each_beat(|Session { connection, load, random, .. }| {
                let is_draining = load.is_draining.load(Relaxed);
                let kept = if is_draining { 0 } else { passed_over + held_back };
                for _ in (kept..connection.held.len()).take(WINDOW.saturating_sub(connection.unanswered())) {
                    if !is_draining && random.u8(..50) == 0 {
                        passed_over += 1;
                    } else {
                        let held = connection.held.remove(if is_draining { 0 } else { passed_over }).unwrap();
                        connection.submit(&[], 0, &[held], identity)?;
                    }
                }
                Ok(())
            })
        });
    }

    /// Resends nothing from memory.
    fn work(self) {
        let mut transactions = 0;
        self.connect_again_and_again(|session| {
            session.each_beat(|Session { connection, load, .. }| {
                if connection.held.is_empty() {
                    return Ok(());
                }
                let inputs = Vec::from_iter(connection.held.drain(..connection.held.len().min(50)));
                let outputs =
                    Vec::from_iter(inputs.iter().flat_map(|input| ["left", "right"].map(|to| (to, input.message.1))));
                let is_large = transactions % 15 == 0;
                transactions += 1;
                connection.submit(
                    &outputs,
                    if is_large { LARGE_TRANSACTION / outputs.len() } else { 100 },
                    &inputs,
                    identity,
                )?;
                connection.settle().map(|()| _ = load.large_transactions.fetch_add(is_large.into(), Relaxed))
            })
        });
    }

    /// It does not wait for answers, so a node that wakes finds sends from after its successor's first confirm.
    fn probe(self) {
        self.connect_again_and_again(|session| {
            session.each_beat(|Session { connection, load, .. }| {
                let probe = (PROBES, load.probes.fetch_add(1, Relaxed));
                connection.submit(&[probe], 32, &[], |send| send.with("persistent", "false"))?;
                connection.listen(BEAT)
            })
        });
    }
}

struct Session<'a> {
    connection: Connection<'a>,
    load: &'a Load,
    is_prober: bool,
    /// When the client moves on, so that it does not stay with one node.
    end: Instant,
    random: Rng,
}

impl Session<'_> {
    fn each_beat(&mut self, mut act: impl FnMut(&mut Self) -> io::Result<()>) -> io::Result<()> {
        while !self.load.is_over.load(Relaxed) {
            // Even leaving would be durable work, since it counts a delivery.
            if self.is_prober || !self.load.is_hushed.load(Relaxed) {
                if Instant::now() > self.end {
                    break;
                }
                act(self)?;
            }
            self.connection.listen(BEAT)?;
        }
        self.connection.settle()
    }
}
