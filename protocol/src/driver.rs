//! Moves bytes between a socket and a protocol, and events between that and the engine.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::BufMut;
use spillway_broker::{Event, Session};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::poll_read_buf;
use tokio_util::sync::CancellationToken;

/// The most that one system call moves.
pub const IO_SIZE: usize = 256 * 1024;
/// A client that leaves this much of answers unread is not read from either.
pub const MAX_UNREAD_FRAMES: usize = 16 << 20;
/// How long a closing connection waits for its client. Closing with unread input could lose the last frame.
const LINGER: Duration = Duration::from_secs(5);

pub trait Protocol {
    fn session(&mut self) -> &mut Session;
    /// How many more bytes it takes for now.
    fn input_room(&mut self, now: Instant) -> usize;
    /// Returns how many bytes it used. It gets the rest again, with more.
    fn on_input(&mut self, input: &[u8], now: Instant) -> usize;
    /// Returns whether a login has just been answered. The input that it left may then be given again.
    fn poll_login(&mut self, context: &mut Context, now: Instant) -> bool;
    fn on_end_of_input(&mut self);
    /// Whatever is written from now on is lost.
    fn on_end_of_output(&mut self);
    fn on_event(&mut self, event: Event);
    fn on_stop(&mut self);
    fn deadline(&self) -> Option<Instant>;
    fn on_deadline(&mut self, now: Instant);
    fn has_output(&self) -> bool;
    /// Appends about [`IO_SIZE`] at most. It is called again only when all of that has been written.
    fn write_output(&mut self, out: &mut Vec<u8>, now: Instant);
    /// Nothing more will happen once the output has been written.
    fn is_finished(&self) -> bool;
}

thread_local! {
    /// Connections borrow large buffers only while they have bytes to move, so an idle one costs little.
    static SPARE_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

fn give_back(mut buffer: Vec<u8>) {
    buffer.clear();
    SPARE_BUFFER.with_borrow_mut(|spare| {
        if buffer.capacity() > spare.capacity() {
            *spare = buffer;
        }
    });
}

struct Connection<S, P> {
    stream: S,
    protocol: P,
    /// The start of a frame that is not whole yet.
    input: Vec<u8>,
    output: Vec<u8>,
    written: usize,
    can_read: bool,
    can_write: bool,
    give_up_at: Option<Instant>,
}

pub async fn drive<S: AsyncRead + AsyncWrite + Unpin, P: Protocol>(stream: S, protocol: P, stop: CancellationToken) {
    let mut connection = Connection {
        stream,
        protocol,
        input: Vec::new(),
        output: Vec::new(),
        written: 0,
        can_read: true,
        can_write: true,
        give_up_at: None,
    };
    let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
    let run = async |connection: &mut Connection<S, P>, mut timer: Pin<&mut tokio::time::Sleep>| {
        poll_fn(|context| {
            loop {
                let now = Instant::now();
                if connection.poll(context, now).is_ready() {
                    return Poll::Ready(());
                }
                let Some(deadline) = connection.give_up_at.or(connection.protocol.deadline()) else {
                    return Poll::Pending;
                };
                // Waking early is cheaper than moving the timer for every frame.
                if timer.is_elapsed() || deadline < timer.deadline().into_std() {
                    timer.as_mut().reset(deadline.into());
                }
                ready!(timer.as_mut().poll(context));
            }
        })
        .await;
    };
    if stop.run_until_cancelled(run(&mut connection, timer.as_mut())).await.is_none() {
        connection.protocol.on_stop();
        run(&mut connection, timer.as_mut()).await;
    }

    let Connection { mut stream, protocol, .. } = connection;
    drop(protocol);
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = tokio::time::timeout(if stop.is_cancelled() { LINGER / 50 } else { LINGER }, linger).await;
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Connection<S, P> {
    fn poll(&mut self, context: &mut Context, now: Instant) -> Poll<()> {
        while !self.protocol.is_finished()
            && let Poll::Ready(events) = self.protocol.session().poll_events(context)
        {
            events.into_iter().for_each(|event| self.protocol.on_event(event));
        }
        self.read(context, now);
        while self.protocol.poll_login(context, now) {
            let used = self.protocol.on_input(&self.input, now);
            self.input.drain(..used);
            self.read(context, now);
        }
        let is_full = self.can_read && self.protocol.input_room(now) == 0;
        if self.protocol.deadline().is_some_and(|deadline| deadline <= now) {
            self.protocol.on_deadline(now);
        }
        self.write(context, now);
        // Output that has gone, or can be dropped, makes room for input, and the socket will not say so again.
        if is_full && self.protocol.input_room(now) > 0 {
            context.waker().wake_by_ref();
        }
        self.protocol.session().flush();

        if !self.protocol.is_finished() {
            return Poll::Pending;
        }
        let is_written = self.output.is_empty() && !self.protocol.has_output();
        if is_written || *self.give_up_at.get_or_insert(now + LINGER) <= now { Poll::Ready(()) } else { Poll::Pending }
    }

    fn read(&mut self, context: &mut Context, now: Instant) {
        // TLS gives a record at a time, and the room shrinks only once the engine is told.
        let mut taken = 0;
        while self.can_read
            && let room @ 1.. = self.protocol.input_room(now).min(IO_SIZE).saturating_sub(taken)
        {
            // A long beginning stays where it is, so that a frame is not copied again for each piece of it.
            let mut buffer =
                if self.input.len() > IO_SIZE / 16 { std::mem::take(&mut self.input) } else { SPARE_BUFFER.take() };
            buffer.reserve(self.input.len() + room);
            buffer.append(&mut self.input);
            let result = poll_read_buf(Pin::new(&mut self.stream), context, &mut (&mut buffer).limit(room));
            let used = if matches!(result, Poll::Ready(Ok(1..))) { self.protocol.on_input(&buffer, now) } else { 0 };
            if buffer.len() - used > IO_SIZE / 16 {
                buffer.drain(..used);
                self.input = buffer;
            } else {
                self.input.extend_from_slice(&buffer[used..]);
                give_back(buffer);
            }
            match result {
                Poll::Pending => return,
                // There is likely more, but the engine should start on this first.
                Poll::Ready(Ok(read)) if read == room => return context.waker().wake_by_ref(),
                Poll::Ready(Ok(read @ 1..)) => taken += read,
                Poll::Ready(_) => {
                    self.can_read = false;
                    self.protocol.on_end_of_input();
                }
            }
        }
        if taken > 0 {
            context.waker().wake_by_ref();
        }
    }

    fn write(&mut self, context: &mut Context, now: Instant) {
        loop {
            if self.output.is_empty() {
                if !self.protocol.has_output() {
                    return;
                }
                self.output = SPARE_BUFFER.take();
                self.protocol.write_output(&mut self.output, now);
            }
            if self.can_write {
                let Poll::Ready(result) = self.poll_send(context) else { return };
                if result.is_err() {
                    // What the client sent before it went is still read and done.
                    self.can_write = false;
                    self.protocol.on_end_of_output();
                }
            }
            self.written = 0;
            give_back(std::mem::take(&mut self.output));
        }
    }

    fn poll_send(&mut self, context: &mut Context) -> Poll<io::Result<()>> {
        while self.written < self.output.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.output[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.written += written,
            }
        }
        // Free on a bare socket, but a layer over one may hold bytes back.
        Pin::new(&mut self.stream).poll_flush(context)
    }
}
