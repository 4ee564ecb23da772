//! Moves bytes between a socket and a protocol, and events between that and the engine.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::BufMut;
use spillway_broker::{Event, Refusal, Session};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::io::poll_read_buf;
use tokio_util::sync::CancellationToken;

use crate::buffers::{Buffers, OWN};
use crate::intake::Intake;
use crate::outlet::Outlet;

/// The most that one system call writes, and reads. A burst that is read whole takes fewer syncs and wake-ups.
pub const WRITE_SIZE: usize = 256 * 1024;
const READ_SIZE: usize = 384 * 1024;
/// How long a closing connection waits for its client. Closing with unread input could lose the last frame.
const LINGER: Duration = Duration::from_secs(5);

/// The state machine of one connection. After any `on_*` call it may have output, operations and a new deadline.
pub trait Protocol {
    fn session(&mut self) -> &mut Session;
    /// How many more bytes it takes for now.
    fn input_room(&mut self, now: Instant) -> usize;
    /// Returns how many bytes it used. It gets the rest again, with more.
    fn on_input(&mut self, input: &[u8], now: Instant) -> usize;
    /// Returns whether a login has just been answered. The input that it left may then be given again.
    fn poll_login(&mut self, context: &mut Context, now: Instant) -> bool;
    /// The bytes that it keeps of messages that have not arrived whole.
    fn unfinished(&self) -> usize;
    /// The bytes of answers that it has yet to write.
    fn unread(&self) -> usize;
    /// The client is not being read, so its silence is no fault.
    fn on_held_back(&mut self, now: Instant);
    /// Its unfinished input is dropped, and the connection must end.
    fn on_crowded_out(&mut self, refusal: Refusal);
    fn on_end_of_input(&mut self);
    /// Whatever is written from now on is lost.
    fn on_end_of_output(&mut self);
    fn on_event(&mut self, event: Event);
    /// The broker is stopping.
    fn on_stop(&mut self);
    fn deadline(&self) -> Option<Instant>;
    fn on_deadline(&mut self, now: Instant);
    fn has_output(&self) -> bool;
    /// Appends about [`WRITE_SIZE`] at most.
    fn write_output(&mut self, out: &mut Vec<u8>, now: Instant);
    /// The socket has taken so many more bytes of the output.
    fn on_written(&mut self, len: u64);
    /// Nothing more will happen once the output has been written.
    fn is_finished(&self) -> bool;
}

thread_local! {
    /// Connections borrow large buffers only while they have bytes to move, so an idle one costs little.
    static SPARE_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub fn borrow_buffer() -> Vec<u8> {
    SPARE_BUFFER.take()
}

pub fn give_back(mut buffer: Vec<u8>) {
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
    intake: Intake,
    outlet: Outlet,
    can_read: bool,
    give_up_at: Option<Instant>,
}

pub async fn drive<S: AsyncRead + AsyncWrite + Unpin, P: Protocol>(
    stream: S,
    protocol: P,
    buffers: &Buffers,
    stop: CancellationToken,
) {
    let mut connection = Connection {
        stream,
        protocol,
        input: Vec::new(),
        intake: Intake::new(&buffers.shares),
        outlet: Outlet::new(buffers),
        can_read: true,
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
                let Some(deadline) = connection.deadline(now) else {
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

    let Connection { mut stream, protocol, input, intake, outlet, .. } = connection;
    drop((protocol, input, intake, outlet));
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    _ = tokio::time::timeout(if stop.is_cancelled() { LINGER / 50 } else { LINGER }, linger).await;
}

impl<S: AsyncRead + AsyncWrite + Unpin, P: Protocol> Connection<S, P> {
    fn deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [self.protocol.deadline(), self.intake.deadline(), self.outlet.deadline(now)];
        self.give_up_at.or(deadlines.into_iter().flatten().min())
    }

    fn held(&self) -> usize {
        self.input.len() + self.protocol.unfinished()
    }

    /// A client that reads no answers may still finish the frame for which it has a share.
    fn wanted(&mut self, now: Instant) -> usize {
        let room = if self.can_read { self.protocol.input_room(now).min(READ_SIZE) } else { 0 };
        match self.outlet.is_backed_up() {
            false => room,
            true if self.intake.has_share() && self.held() >= OWN => room.min(OWN),
            true => 0,
        }
    }

    fn poll(&mut self, context: &mut Context, now: Instant) -> Poll<()> {
        while !self.protocol.is_finished()
            && let Poll::Ready(events) = self.protocol.session().poll_events(context)
        {
            events.into_iter().for_each(|event| self.protocol.on_event(event));
        }
        self.intake.release_if_done(self.held(), self.protocol.session());
        let was_held_back = self.intake.is_waiting() || self.outlet.is_backed_up();
        let mut is_drained = self.read(context, now);
        while self.protocol.poll_login(context, now) {
            let used = self.protocol.on_input(&self.input, now);
            self.input.drain(..used);
            is_drained = self.read(context, now);
        }
        let is_full = self.wanted(now) == 0;
        if was_held_back {
            self.protocol.on_held_back(now);
        }
        if self.protocol.deadline().is_some_and(|deadline| deadline <= now) {
            self.protocol.on_deadline(now);
        }
        let sent = self.outlet.total;
        self.outlet.write(&mut self.stream, &mut self.protocol, context, now);
        // Output that has gone, or can be dropped, makes room for input, and the socket will not say so again.
        if is_full && self.wanted(now) > 0 {
            context.waker().wake_by_ref();
        }
        self.protocol.session().flush();
        if let Err(refusal) = self.intake.review(self.held(), self.protocol.session(), is_drained, now) {
            self.stop_reading();
            self.protocol.on_crowded_out(refusal);
            context.waker().wake_by_ref();
        }

        if !self.protocol.is_finished() {
            return Poll::Pending;
        }
        self.stop_reading();
        // A slow reader gets all that was written for it.
        self.give_up_at.take_if(|_| self.outlet.total > sent);
        let is_written = self.outlet.is_idle() && !self.protocol.has_output();
        if is_written || *self.give_up_at.get_or_insert(now + LINGER) <= now { Poll::Ready(()) } else { Poll::Pending }
    }

    fn stop_reading(&mut self) {
        (self.can_read, self.input) = (false, Vec::new());
        self.intake.leave();
    }

    /// Returns whether it stopped because the client had sent no more.
    fn read(&mut self, context: &mut Context, now: Instant) -> bool {
        // TLS gives a record at a time, and the room shrinks only once the engine is told.
        let mut taken = 0;
        loop {
            let wanted = self.wanted(now);
            let room = self.intake.grant(wanted, self.held(), context, now).saturating_sub(taken);
            if room == 0 {
                break;
            }
            // A long beginning stays where it is, so that a frame is not copied again for each piece of it.
            let mut buffer = if self.input.len() > OWN { std::mem::take(&mut self.input) } else { borrow_buffer() };
            buffer.reserve(self.input.len() + room);
            buffer.append(&mut self.input);
            let result = poll_read_buf(Pin::new(&mut self.stream), context, &mut (&mut buffer).limit(room));
            let used = if matches!(result, Poll::Ready(Ok(1..))) { self.protocol.on_input(&buffer, now) } else { 0 };
            if buffer.len() - used > OWN {
                buffer.drain(..used);
                self.input = buffer;
            } else {
                self.input = buffer[used..].to_vec();
                give_back(buffer);
            }
            match result {
                Poll::Pending => return true,
                Poll::Ready(Ok(read @ 1..)) => {
                    self.intake.on_read(read, now);
                    taken += read;
                }
                Poll::Ready(_) => {
                    self.stop_reading();
                    self.protocol.on_end_of_input();
                }
            }
        }
        // There is likely more, but the engine should start on this first.
        if taken > 0 {
            context.waker().wake_by_ref();
        }
        false
    }
}
