//! A blocking STOMP client. `write` and `read` move single frames, so a test may pipeline as it likes.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{Frame, PATIENCE};

pub struct Client {
    socket: BufReader<TcpStream>,
    version: &'static str,
    /// Messages that arrived while a receipt was awaited.
    inbox: VecDeque<Frame>,
    receipts_asked: u64,
}

impl Client {
    /// A socket on which nothing has been said yet.
    pub fn open(address: &str) -> Client {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        let socket = BufReader::with_capacity(64 << 10, socket);
        Client { socket, version: "1.2", inbox: VecDeque::new(), receipts_asked: 0 }
    }

    /// Returns the CONNECTED frame.
    #[track_caller]
    pub fn handshake(&mut self, version: &'static str, headers: &[(&str, &str)]) -> Frame {
        self.version = version;
        let connect = match version {
            "1.0" => Frame::new("CONNECT"),
            _ => Frame::new("CONNECT").with("accept-version", version).with("host", "localhost"),
        };
        self.write(&headers.iter().fold(connect, |frame, (name, value)| frame.with(name, value)));
        self.expect("CONNECTED")
    }

    pub fn try_write(&mut self, frame: &Frame) -> io::Result<()> {
        self.try_write_raw(&frame.encode(self.version))
    }

    pub fn try_write_raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.get_mut().write_all(bytes)
    }

    #[track_caller]
    pub fn write(&mut self, frame: &Frame) {
        self.try_write(frame).unwrap();
    }

    #[track_caller]
    pub fn write_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write_raw(bytes.as_ref()).unwrap();
    }

    pub fn try_read(&mut self) -> io::Result<Frame> {
        Frame::read(&mut self.socket, self.version)
    }

    #[track_caller]
    pub fn read(&mut self) -> Frame {
        self.try_read().expect("no frame came")
    }

    /// The very next frame on the socket, which must be of this kind.
    #[track_caller]
    pub fn expect(&mut self, command: &str) -> Frame {
        let frame = self.read();
        assert_eq!(frame.command, command, "{frame:?}");
        frame
    }

    /// Whether a frame has begun to arrive.
    pub fn has_input(&self) -> bool {
        self.socket.buffer().iter().any(|&byte| byte != b'\n')
    }

    /// Waits for one heart-beat, with no frame before it.
    #[track_caller]
    pub fn expect_heart_beat(&mut self) {
        assert_eq!(self.socket.fill_buf().expect("no heart-beat came").first(), Some(&b'\n'));
        self.socket.consume(1);
    }

    /// Checks that not one byte arrives for a while. Only for promises about time: otherwise use a later event.
    #[track_caller]
    pub fn assert_silent_for(&mut self, time: Duration) {
        self.socket.get_ref().set_read_timeout(Some(time)).unwrap();
        let arrived = self.socket.fill_buf().map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        assert_eq!(arrived.map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
        assert!(self.inbox.is_empty(), "{:?}", self.inbox);
        self.socket.get_ref().set_read_timeout(Some(PATIENCE)).unwrap();
    }

    #[track_caller]
    pub fn expect_close(&mut self) {
        let next = self.try_read().map_err(|error| error.kind());
        assert!(matches!(next, Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset)), "not closed: {next:?}");
    }

    /// The ERROR that ends this connection.
    #[track_caller]
    pub fn expect_error(&mut self) -> Frame {
        let error = self.next_reply();
        assert_eq!(error.command, "ERROR", "{error:?}");
        assert!(!error.header("message").is_empty() && !error.header("error-code").is_empty(), "{error:?}");
        assert!(matches!(error.header("retriable"), "true" | "false"), "{error:?}");
        self.expect_close();
        error
    }

    /// Writes a frame that asks for a receipt, and returns the receipt's id without waiting.
    #[track_caller]
    pub fn submit(&mut self, frame: Frame) -> String {
        self.receipts_asked += 1;
        let id = format!("r{}", self.receipts_asked);
        self.write(&frame.with("receipt", &id));
        id
    }

    /// The next receipt must be this one.
    #[track_caller]
    pub fn expect_receipt(&mut self, id: &str) {
        let reply = self.next_reply();
        assert_eq!((reply.command.as_str(), reply.get("receipt-id")), ("RECEIPT", Some(id)), "{reply:?}");
    }

    /// Writes a frame and waits for its receipt.
    #[track_caller]
    pub fn request(&mut self, frame: Frame) {
        let id = self.submit(frame);
        self.expect_receipt(&id);
    }

    /// Pipelines the frames, and waits for a receipt for each, in order.
    #[track_caller]
    pub fn request_all(&mut self, frames: impl IntoIterator<Item = Frame>) {
        let mut unconfirmed = VecDeque::new();
        for frame in frames {
            if unconfirmed.len() == 256 {
                let oldest: String = unconfirmed.pop_front().unwrap();
                self.expect_receipt(&oldest);
            }
            unconfirmed.push_back(self.submit(frame));
        }
        for id in unconfirmed {
            self.expect_receipt(&id);
        }
    }

    /// Writes a frame that must be refused, and returns the ERROR.
    #[track_caller]
    pub fn refused(&mut self, frame: Frame) -> Frame {
        let id = self.submit(frame);
        let error = self.expect_error();
        error.assert_has(&[("receipt-id", &id)]);
        error
    }

    #[track_caller]
    pub fn send(&mut self, destination: &str, body: impl Into<Vec<u8>>) {
        self.request(Frame::send(destination, body));
    }

    #[track_caller]
    pub fn subscribe(&mut self, destination: &str, ack: &str) {
        self.request(Frame::subscribe(destination, ack));
    }

    #[track_caller]
    pub fn message(&mut self) -> Frame {
        match self.inbox.pop_front() {
            Some(message) => message,
            None => self.expect("MESSAGE"),
        }
    }

    pub fn messages(&mut self, count: usize) -> Vec<Frame> {
        (0..count).map(|_| self.message()).collect()
    }

    /// Receives and acknowledges messages one by one, and waits until the last acknowledgement is confirmed.
    #[track_caller]
    pub fn consume(&mut self, count: usize) -> Vec<Frame> {
        let mut messages = Vec::new();
        for left in (0..count).rev() {
            let message = self.message();
            let ack = self.answer("ACK", &message);
            if left == 0 {
                self.request(ack)
            } else {
                self.write(&ack)
            }
            messages.push(message);
        }
        messages
    }

    /// An ACK or NACK of the message, in the form that this connection's version wants.
    #[track_caller]
    pub fn answer(&self, command: &str, message: &Frame) -> Frame {
        let frame = Frame::new(command);
        match self.version {
            "1.0" => frame.with("message-id", message.header("message-id")),
            "1.1" => frame
                .with("message-id", message.header("message-id"))
                .with("subscription", message.header("subscription")),
            _ => frame.with("id", message.header("ack")),
        }
    }

    #[track_caller]
    pub fn ack(&mut self, message: &Frame) {
        self.request(self.answer("ACK", message));
    }

    #[track_caller]
    pub fn nack(&mut self, message: &Frame) {
        self.request(self.answer("NACK", message));
    }

    /// Proves an absence without a sleep: a message sent now is the next one that this subscriber gets.
    #[track_caller]
    pub fn assert_nothing_more_from(&mut self, destination: &str) {
        self.send(destination, "the end");
        let next = self.message();
        assert!(next.body == b"the end", "one message too many: {next:?}");
        if next.get("ack").is_some() {
            self.ack(&next);
        }
    }

    #[track_caller]
    pub fn disconnect(mut self) {
        self.request(Frame::new("DISCONNECT"));
        self.expect_close();
    }

    /// The next frame that is not a MESSAGE.
    #[track_caller]
    pub fn next_reply(&mut self) -> Frame {
        loop {
            match self.read() {
                message if message.command == "MESSAGE" => self.inbox.push_back(message),
                reply => return reply,
            }
        }
    }
}
