//! Moves bytes between a non-blocking socket and a protocol.

use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::endpoint::Endpoint;
use crate::input::{BATCH_BYTES, Input};
use crate::protocol::{Event, Protocol};
use crate::stream::{CONNECT_TIMEOUT, Stream};

pub struct Connection {
    pub protocol: Box<dyn Protocol>,
    stream: Stream,
    input: Input,
    /// How much of the protocol's output the socket has taken.
    written: usize,
    readable: bool,
    writable: bool,
    hung_up: bool,
    /// Counted in keep-alives, so that a pause of our own is not held against the broker.
    silent_for: Duration,
}

impl Connection {
    /// Blocks until the broker has accepted the login.
    pub fn open(endpoint: &Endpoint, client_id: Option<&str>, registry: &Registry, token: Token) -> Result<Connection> {
        let mut protocol = endpoint.protocol();
        let mut input = Input::new();
        protocol.connect(endpoint, client_id);
        let stream = handshake(endpoint, &mut *protocol, &mut input);
        let stream = stream.with_context(|| format!("cannot connect to {endpoint}"))?;
        registry.register(&mut SourceFd(&stream.socket.as_raw_fd()), token, Interest::READABLE | Interest::WRITABLE)?;
        let silent_for = Duration::ZERO;
        Ok(Connection {
            protocol,
            stream,
            input,
            written: 0,
            readable: false,
            writable: true,
            hung_up: false,
            silent_for,
        })
    }

    pub fn on_ready(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable();
        self.writable |= event.is_writable();
    }

    /// Whether `read` has more to do, which the poller will not announce again.
    pub fn is_readable(&self) -> bool {
        self.readable || self.hung_up
    }

    /// Whether another message may join the output. This bounds its size.
    pub fn has_room(&mut self) -> bool {
        self.protocol.output().len() < BATCH_BYTES && self.protocol.can_send()
    }

    pub fn keep_alive_interval(&self) -> Duration {
        self.protocol.idle_limits().keep_alive
    }

    /// Due once in each interval. Fails if the broker has stopped doing the same.
    pub fn keep_alive(&mut self) -> Result<()> {
        let limits = self.protocol.idle_limits();
        ensure!(self.silent_for < limits.silence, "the broker has been silent for {:?}", limits.silence);
        self.silent_for += limits.keep_alive;
        self.protocol.keep_alive();
        Ok(())
    }

    /// Reads at most once, so that a busy connection cannot starve others. Take all events before the next call.
    pub fn read(&mut self) -> Result<()> {
        if !self.is_readable() {
            return Ok(());
        }
        match self.input.fill(&mut self.stream) {
            Ok(0) => bail!("the broker closed the connection"),
            // A short read emptied the socket, which saves the call that would say so.
            Ok(_) => (self.readable, self.silent_for) = (self.input.is_full(), Duration::ZERO),
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) => return Err(error).context("the connection to the broker broke"),
        }
        Ok(())
    }

    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>> {
        self.input.next_event(&mut *self.protocol)
    }

    /// Writes what the socket will take. A failure is left for `read` to report, after the broker's reason.
    pub fn flush(&mut self) {
        self.protocol.flush();
        let output = self.protocol.output();
        while self.writable && (self.written < output.len() || self.stream.has_unsent()) {
            match self.stream.write(&output[self.written..]) {
                Ok(bytes) => self.written += bytes,
                Err(error) => {
                    self.writable = false;
                    self.hung_up |= error.kind() != ErrorKind::WouldBlock;
                }
            }
        }
        // Waiting for half keeps the cost of moving the rest linear.
        if self.written * 2 >= output.len() {
            output.drain(..self.written);
            self.written = 0;
        }
    }
}

fn handshake(endpoint: &Endpoint, protocol: &mut dyn Protocol, input: &mut Input) -> Result<Stream> {
    let mut stream = Stream::connect(endpoint)?;
    loop {
        // A failure is left for the read to report, after the broker's reason.
        let _ = stream.write_all(&std::mem::take(protocol.output()));
        if let Some(advice) = other_protocol(input.unread(), endpoint) {
            bail!(advice);
        }
        match input.next_event(protocol)? {
            Some(Event::Connected) => break,
            Some(_) => {}
            None => match input.fill(&mut stream) {
                Ok(0) => bail!("the connection was closed before the login was answered"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => bail!("no answer in {CONNECT_TIMEOUT:?}"),
                other => drop(other?),
            },
        }
    }
    stream.socket.set_nonblocking(true)?;
    Ok(stream)
}

/// What to do if the answer to a login is in another protocol.
fn other_protocol(answer: &[u8], endpoint: &Endpoint) -> Option<&'static str> {
    match (answer, endpoint.scheme.name) {
        ([0x15, 0x03, ..], _) => Some("this port needs TLS: use stomps:// or amqps://"),
        ([b'A', b'M', b'Q', b'P', ..], "stomp") => Some("this port serves AMQP: use amqp://"),
        ([b'E', b'R', b'R', b'O', b'R', ..], "amqp") => Some("this port serves STOMP: use stomp://"),
        ([b'H', b'T', b'T', b'P', ..], _) => Some("this port serves HTTP, as the admin port does"),
        _ => None,
    }
}
