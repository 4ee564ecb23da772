//! Drives every connection of a run from one thread.

use std::io::ErrorKind;
use std::time::{Duration, Instant};
use std::{mem, thread};

use anyhow::Result;
use mio::{Events, Poll, Token};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::PerfArgs;
use super::consumer::Consumer;
use super::producer::Producer;
use super::shared::Shared;
use crate::connection::Connection;
use crate::endpoint::Endpoint;

enum Role {
    Producer(Producer),
    Consumer(Consumer),
}

struct Client {
    connection: Connection,
    role: Role,
    queued: bool,
    closed: bool,
}

pub struct Clients {
    /// The producers come first.
    all: Vec<Client>,
    /// Those with work to do. The others cost nothing, however many there are.
    ready: Vec<usize>,
    serving: Vec<usize>,
    poll: Poll,
    events: Events,
    polled_at: Instant,
}

impl Clients {
    pub fn connect(endpoint: &Endpoint, args: &PerfArgs) -> Result<Clients> {
        tune_process();
        let poll = Poll::new()?;
        let connect = |index: usize| {
            let consumer = index.checked_sub(args.producers);
            let client_id = consumer.filter(|_| args.durable).map(|consumer| format!("spillway-perf-{consumer}"));
            let mut connection = Connection::open(endpoint, client_id.as_deref(), poll.registry(), Token(index))?;
            let role = match consumer {
                None => Role::Producer(Producer::new(index, args, &mut *connection.protocol)?),
                Some(consumer) => Role::Consumer(Consumer::new(consumer, args, &mut *connection.protocol)),
            };
            Ok(Client { connection, role, queued: true, closed: false })
        };
        let all: Vec<_> = (0..args.producers + args.consumers).map(connect).collect::<Result<_>>()?;
        let (ready, events) = ((0..all.len()).collect(), Events::with_capacity(all.len()));
        Ok(Clients { all, ready, serving: Vec::new(), poll, events, polled_at: Instant::now() })
    }

    pub fn producers(&self) -> impl Iterator<Item = &Producer> {
        self.all.iter().map_while(|client| match &client.role {
            Role::Producer(producer) => Some(producer),
            Role::Consumer(_) => None,
        })
    }

    pub fn wake(&mut self, index: usize) {
        if !mem::replace(&mut self.all[index].queued, true) {
            self.ready.push(index);
        }
    }

    pub fn wake_all(&mut self) {
        (0..self.all.len()).for_each(|index| self.wake(index));
    }

    pub fn keep_alive_interval(&self) -> Duration {
        self.all.iter().map(|client| client.connection.keep_alive_interval()).min().unwrap_or(Duration::MAX)
    }

    pub fn keep_alive(&mut self) -> Result<()> {
        self.wake_all();
        self.all.iter_mut().try_for_each(|client| client.connection.keep_alive())
    }

    pub fn disconnect(&mut self) {
        for Client { connection, role, .. } in &mut self.all {
            if let Role::Consumer(consumer) = role {
                consumer.finish(&mut *connection.protocol);
            }
            connection.protocol.disconnect();
        }
        self.wake_all();
    }

    /// Waits up to `patience` for a socket, then gives each ready client one turn.
    pub fn serve(&mut self, patience: Duration, shared: &mut Shared) -> Result<()> {
        self.wait(patience, shared.args)?;
        mem::swap(&mut self.ready, &mut self.serving);
        for index in self.serving.drain(..) {
            let client = &mut self.all[index];
            client.queued = !client.closed && client.turn(shared)?;
            if client.queued {
                self.ready.push(index);
            }
        }
        Ok(())
    }

    fn wait(&mut self, mut patience: Duration, args: &PerfArgs) -> Result<()> {
        if !self.ready.is_empty() {
            patience = Duration::ZERO;
        } else if !args.poll_interval.is_zero() {
            let pause = args.poll_interval.saturating_sub(self.polled_at.elapsed());
            thread::sleep(pause);
            patience = patience.saturating_sub(pause);
            self.polled_at = Instant::now();
        }
        if args.rate.is_some() && !patience.is_zero() {
            // The poller rounds up to milliseconds, which would show as latency, so wait on the poller itself.
            // If this fails, the poll below only comes early.
            let poller = PollFd::new(self.poll.registry(), PollFlags::IN);
            let _ = rustix::event::poll(&mut [poller], Some(&mem::take(&mut patience).try_into()?));
        }
        match self.poll.poll(&mut self.events, Some(patience)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            other => other?,
        }
        for event in &self.events {
            let client = &mut self.all[event.token().0];
            client.connection.on_ready(event);
            if !mem::replace(&mut client.queued, true) {
                self.ready.push(event.token().0);
            }
        }
        Ok(())
    }
}

impl Client {
    /// Returns whether it has more to do at once.
    fn turn(&mut self, shared: &mut Shared) -> Result<bool> {
        let closed_before = shared.closed;
        self.connection.read()?;
        let wants_room = match &mut self.role {
            Role::Producer(producer) => producer.advance(&mut self.connection, shared)?,
            Role::Consumer(consumer) => consumer.advance(&mut self.connection, shared).map(|()| false)?,
        };
        self.closed = shared.closed > closed_before;
        self.connection.flush();
        Ok(self.connection.is_readable() || (wants_room && self.connection.has_room()))
    }
}

/// Asks for every file descriptor on offer and for punctual timers. A run can do without either.
fn tune_process() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    let _ = setrlimit(Resource::Nofile, files);
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}
