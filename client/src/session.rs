//! A lone connection with its own poller, for the commands that need only one.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token, Waker};

use crate::connection::Connection;
use crate::endpoint::Endpoint;
use crate::protocol::Event;

const SOCKET: Token = Token(0);
const WAKER: Token = Token(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);
/// Bounds the delay when a signal lands just before the poll, and so does not interrupt it.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub struct Session {
    pub connection: Connection,
    poll: Poll,
    events: Events,
    kept_alive: Instant,
}

impl Session {
    pub fn open(endpoint: &Endpoint, client_id: Option<&str>) -> Result<Session> {
        let poll = Poll::new()?;
        let connection = Connection::open(endpoint, client_id, poll.registry(), SOCKET)?;
        Ok(Session { connection, poll, events: Events::with_capacity(2), kept_alive: Instant::now() })
    }

    /// Lets another thread end the wait in `exchange`.
    pub fn waker(&self) -> io::Result<Waker> {
        Waker::new(self.poll.registry(), WAKER)
    }

    /// Writes, waits up to `patience` for anything to happen, and reads.
    pub fn exchange(&mut self, patience: Duration) -> Result<()> {
        let interval = self.connection.keep_alive_interval();
        if self.kept_alive.elapsed() >= interval {
            self.connection.keep_alive()?;
            self.kept_alive = Instant::now();
        }
        let patience = patience.min(LONGEST_WAIT).min(interval.saturating_sub(self.kept_alive.elapsed()));
        let was_full = !self.connection.has_room();
        self.connection.flush();
        let busy = self.connection.is_readable() || (was_full && self.connection.has_room());
        match self.poll.poll(&mut self.events, Some(if busy { Duration::ZERO } else { patience })) {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            other => other?,
        }
        for event in self.events.iter().filter(|event| event.token() == SOCKET) {
            self.connection.on_ready(event);
        }
        self.connection.read()
    }

    /// Returns once the broker has handled everything that was sent.
    pub fn close(mut self) -> Result<()> {
        self.connection.protocol.disconnect();
        let started = Instant::now();
        loop {
            while let Some(event) = self.connection.next_event()? {
                if matches!(event, Event::Closed) {
                    return Ok(());
                }
            }
            ensure!(started.elapsed() < CLOSE_TIMEOUT, "the broker did not answer the disconnect in {CLOSE_TIMEOUT:?}");
            self.exchange(CLOSE_TIMEOUT)?;
        }
    }
}
