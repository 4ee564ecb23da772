//! A STOMP connection that records all that it does, and gives up on a node that does not answer.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use super::history::{Delivery, Id, Message, Operation, Outcome, PROBES, Recorder};
use super::nodes::stomp_address;
use crate::support::{Frame, number, numbered, transacted};

#[derive(Clone, Copy)]
pub struct Role {
    pub name: &'static str,
    /// What it subscribes to.
    pub source: Option<&'static str>,
}

/// A delivery that can be acknowledged.
pub struct Held {
    pub message: Message,
    ack: String,
}

pub struct Connection<'a> {
    recorder: &'a Recorder,
    role: Role,
    node: usize,
    id: Id,
    socket: BufReader<TcpStream>,
    patience: Duration,
    unanswered: VecDeque<(Id, Instant)>,
    pub held: VecDeque<Held>,
    /// The highest number of a send that has been confirmed.
    pub last_confirmed: Option<u64>,
}

impl<'a> Connection<'a> {
    pub fn open(recorder: &'a Recorder, role: Role, node: usize, patience: Duration) -> io::Result<Connection<'a>> {
        let id = recorder.begin(Operation { client: role.name, node, ..Operation::default() });
        let socket = TcpStream::connect_timeout(&stomp_address(node).parse().unwrap(), patience);
        let socket = socket.inspect_err(|_| recorder.end(id, Outcome::Refused))?;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(patience))?;
        socket.set_read_timeout(Some(patience))?;
        let (socket, unanswered, held) = (BufReader::new(socket), VecDeque::new(), VecDeque::new());
        let mut connection =
            Connection { recorder, role, node, id, socket, patience, unanswered, held, last_confirmed: None };
        connection.greet().map(|()| connection)
    }

    fn greet(&mut self) -> io::Result<()> {
        let mut connect = Frame::new("CONNECT").with("accept-version", "1.2");
        if self.role.source.is_some_and(|source| source != PROBES) {
            // What its last connection still holds comes back first, so the order holds.
            connect = connect.with("transactional-id", self.role.name);
        }
        self.socket.get_mut().write_all(&connect.encode("1.2"))?;
        let answer = Frame::read(&mut self.socket, "1.2")?;
        if answer.command != "CONNECTED" {
            self.recorder.end(self.id, Outcome::Refused);
            return Err(self.failure(&answer));
        }
        let Some(source) = self.role.source else {
            self.recorder.end(self.id, Outcome::Confirmed);
            return Ok(());
        };
        self.write(
            self.id,
            vec![Frame::subscribe(source, if source == PROBES { "auto" } else { "client-individual" })],
        )?;
        self.settle()
    }

    /// One operation, as a transaction if it has several parts. `finish` adds headers to each send.
    pub fn submit(
        &mut self,
        sends: &[Message],
        size: usize,
        acks: &[Held],
        finish: impl Fn(Frame) -> Frame,
    ) -> io::Result<()> {
        let id = self.recorder.begin(Operation {
            client: self.role.name,
            node: self.node,
            connection: self.id,
            sends: sends.to_vec(),
            acks: acks.iter().map(|held| held.message).collect(),
            ..Operation::default()
        });
        let sends =
            sends.iter().map(|&(to, number)| finish(Frame::send(to, numbered(number, size)).with("origin", id)));
        let mut frames = Vec::from_iter(acks.iter().map(|held| Frame::new("ACK").with("id", &held.ack)).chain(sends));
        if frames.len() > 1 {
            frames = transacted(frames.into_iter().chain([Frame::new("COMMIT")])).collect();
        }
        self.write(id, frames)
    }

    fn write(&mut self, id: Id, mut frames: Vec<Frame>) -> io::Result<()> {
        let last = frames.pop().unwrap().with("receipt", id);
        self.unanswered.push_back((id, Instant::now()));
        frames.iter().chain([&last]).try_for_each(|frame| self.socket.get_mut().write_all(&frame.encode("1.2")))
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered.len()
    }

    /// Waits for every answer.
    pub fn settle(&mut self) -> io::Result<()> {
        while !self.unanswered.is_empty() {
            self.listen(Duration::from_millis(5))?;
        }
        Ok(())
    }

    /// Takes what comes within this time.
    pub fn listen(&mut self, time: Duration) -> io::Result<()> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()).filter(|left| !left.is_zero()) {
            self.socket.get_ref().set_read_timeout(Some(left))?;
            match self.socket.fill_buf() {
                Ok([b'\n', ..]) => self.socket.consume(1),
                Ok(_) => self.read()?,
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        let is_overdue = self.unanswered.front().is_some_and(|(_, since)| since.elapsed() > self.patience);
        if is_overdue { Err(ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    fn read(&mut self) -> io::Result<()> {
        self.socket.get_ref().set_read_timeout(Some(self.patience))?;
        let frame = Frame::read(&mut self.socket, "1.2")?;
        let answered = frame.get("receipt-id").map(|id| id.parse::<Id>().unwrap());
        match (frame.command.as_str(), answered) {
            ("MESSAGE", _) => self.take_delivery(&frame),
            ("RECEIPT", Some(id)) => {
                assert_eq!(self.unanswered.pop_front().map(|(oldest, _)| oldest), Some(id), "a receipt out of turn");
                self.recorder.end(id, Outcome::Confirmed);
                let sent = self.recorder.history().operations[id].sends.last().map(|&(_, number)| number);
                self.last_confirmed = self.last_confirmed.max(sent);
            }
            _ => {
                // An error that names an operation says that it was not done.
                answered.into_iter().for_each(|id| self.recorder.end(id, Outcome::Refused));
                return Err(self.failure(&frame));
            }
        }
        Ok(())
    }

    fn take_delivery(&mut self, frame: &Frame) {
        let message = (self.role.source.unwrap(), number(frame));
        let (offset, origin) = (frame.header("offset").parse().unwrap(), frame.header("origin").parse().unwrap());
        let delivery = Delivery { connection: self.id, message, offset, origin, at: self.recorder.now() };
        self.recorder.history().deliveries.push(delivery);
        self.held.extend(frame.get("ack").map(|ack| Held { message, ack: ack.to_owned() }));
    }

    /// A connect that was given up may still arrive, from a node that was paused, and fence its successor.
    fn failure(&self, error: &Frame) -> io::Error {
        let is_passing = error.get("retriable") == Some("true") || error.get("error-code") == Some("fenced");
        assert!(is_passing, "{} at node {}, connection {}: {error:?}", self.role.name, self.node, self.id);
        ErrorKind::ConnectionAborted.into()
    }
}
