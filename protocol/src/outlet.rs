//! Writes a protocol's output to its socket. What a full socket leaves waits in memory for a moment, if there is
//! room, and then in the spool. Deliveries pause until the client has read that.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use spillway_broker::Allowance;
use tokio::io::AsyncWrite;

use crate::buffers::Buffers;
use crate::driver::{Protocol, borrow_buffer, give_back};
use crate::spool::Shelf;

/// How long a socket may be full before its connection gives up its part of the shared memory.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Outlet {
    /// Comes before `buffer`.
    shelf: Shelf,
    buffer: Vec<u8>,
    written: usize,
    is_broken: bool,
    /// While the socket is full: from when on output goes to the shelf.
    shelve_at: Option<Instant>,
    /// After a failure of the spool.
    retry_at: Option<Instant>,
    in_memory: Allowance,
    unread: Allowance,
    shelved_answers: usize,
    /// How many bytes the socket has taken.
    pub total: u64,
}

impl Outlet {
    pub fn new(buffers: &Buffers) -> Outlet {
        Outlet {
            shelf: Shelf::new(&buffers.spool),
            buffer: Vec::new(),
            written: 0,
            is_broken: false,
            shelve_at: None,
            retry_at: None,
            in_memory: Allowance::new(&buffers.unwritten),
            unread: Allowance::new(&buffers.unread),
            shelved_answers: 0,
            total: 0,
        }
    }

    /// The socket has taken everything.
    pub fn is_idle(&self) -> bool {
        self.shelve_at.is_none()
    }

    /// The client has left so many answers unread that it should not be read from either.
    pub fn is_backed_up(&self) -> bool {
        self.unread.room() == 0
    }

    pub fn deadline(&self, now: Instant) -> Option<Instant> {
        self.shelve_at.filter(|&at| at > now)
    }

    pub fn write(
        &mut self,
        stream: &mut (impl AsyncWrite + Unpin),
        protocol: &mut impl Protocol,
        context: &mut Context,
        now: Instant,
    ) {
        loop {
            // A layer over a full socket may still hold bytes.
            if self.buffer.is_empty() && self.is_idle() {
                if !protocol.has_output() {
                    break;
                }
                self.fill(protocol, now);
            }
            if !self.is_broken {
                let (before, sent) = (self.total, self.poll_send(Pin::new(stream), context));
                protocol.on_written(self.total - before);
                let Poll::Ready(result) = sent else {
                    self.on_full(protocol, now);
                    break;
                };
                if result.is_err() {
                    // What the client sent before it went is still read and done.
                    self.is_broken = true;
                    self.shelf.clear();
                    protocol.on_end_of_output();
                }
            }
            self.empty();
            if self.shelve_at.take().is_some() {
                self.shelved_answers = 0;
                self.in_memory.set(0);
                protocol.session().set_paused(false);
            }
        }
        self.unread.set((protocol.unread() + self.shelved_answers) as u64);
    }

    fn fill(&mut self, protocol: &mut impl Protocol, now: Instant) {
        self.buffer = borrow_buffer();
        protocol.write_output(&mut self.buffer, now);
    }

    fn empty(&mut self) {
        self.written = 0;
        give_back(std::mem::take(&mut self.buffer));
    }

    fn poll_send<S: AsyncWrite>(&mut self, mut stream: Pin<&mut S>, context: &mut Context) -> Poll<io::Result<()>> {
        while !self.shelf.is_empty() {
            // The file is read only for a socket that may take something.
            ready!(stream.as_mut().poll_flush(context))?;
            ready!(stream.as_mut().poll_write(context, &[]))?;
            let mut piece = borrow_buffer();
            let sent = match self.shelf.peek(&mut piece) {
                Ok(()) => poll_write(stream.as_mut(), context, &piece),
                // The client must not wait for the rest of a frame that will never come.
                Err(error) => stream.as_mut().poll_shutdown(context).map(|_| Err(error)),
            };
            give_back(piece);
            let len = ready!(sent)?;
            self.shelf.advance(len);
            self.total += len as u64;
        }
        while self.written < self.buffer.len() {
            let len = ready!(poll_write(stream.as_mut(), context, &self.buffer[self.written..]))?;
            (self.written, self.total) = (self.written + len, self.total + len as u64);
        }
        // Free on a bare socket, but a layer over one may hold bytes back.
        stream.poll_flush(context)
    }

    fn on_full(&mut self, protocol: &mut impl Protocol, now: Instant) {
        self.in_memory.set((self.buffer.capacity() + protocol.unread()) as u64);
        let shelve_at = self.shelve_at.get_or_insert(now + PATIENCE);
        if now < *shelve_at && self.in_memory.room() > 0 {
            return;
        }
        *shelve_at = now;
        protocol.session().set_paused(true);
        if self.retry_at.is_none_or(|at| at <= now) {
            let answers = protocol.unread();
            self.retry_at = self.shelve(protocol, now).is_err().then(|| now + PATIENCE);
            self.shelved_answers += answers.saturating_sub(protocol.unread());
            self.in_memory.set((self.buffer.capacity() + protocol.unread()) as u64);
        }
    }

    fn shelve(&mut self, protocol: &mut impl Protocol, now: Instant) -> io::Result<()> {
        loop {
            self.shelf.push(&self.buffer[self.written..])?;
            self.empty();
            if !protocol.has_output() {
                return Ok(());
            }
            self.fill(protocol, now);
        }
    }
}

fn poll_write<S: AsyncWrite>(stream: Pin<&mut S>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
    let len = ready!(stream.poll_write(context, bytes))?;
    Poll::Ready(if len == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(len) })
}
