//! A blocking AMQP client that moves single frames. What it writes leaves in one piece when it next reads.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use spillway_message::value::{LIST, MAP, Value, write_compound};
pub use spillway_wire::amqp::*;

use super::{Broker, PATIENCE};

pub const ACCEPTED: State = State::Accepted(Accepted {});
/// A window that no test uses up.
pub const WIDE: u32 = 1 << 30;

/// The next frame, which must be of this kind. Flows are passed over unless one is wanted.
macro_rules! next {
    ($peer:ident, $kind:ident) => {
        loop {
            match $peer.read().performative {
                Some(Performative::$kind(wanted)) => break wanted,
                other if matches!(other, Some(Performative::Flow(_))) => {}
                other => panic!("{other:?} came instead of {}", stringify!($kind)),
            }
        }
    };
}
pub(crate) use next;

pub struct Peer {
    socket: BufReader<TcpStream>,
    pub output: Vec<u8>,
    /// Where frames go.
    pub channel: u16,
    /// A larger frame from the broker fails the test.
    pub frame_limit: u32,
    next_delivery: u32,
}

impl Broker {
    /// An open connection with a session on channel 0.
    #[track_caller]
    pub fn peer(&self) -> Peer {
        let mut peer = Peer::open(self, Open { container_id: "test", ..Open::default() });
        peer.begin(0, WIDE);
        peer
    }
}

impl Peer {
    /// A socket on which nothing has been said yet.
    pub fn connect(address: &str) -> Peer {
        Peer::over(TcpStream::connect(address).unwrap())
    }

    pub fn over(socket: TcpStream) -> Peer {
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Peer { socket: BufReader::new(socket), output: Vec::new(), channel: 0, frame_limit: u32::MAX, next_delivery: 0 }
    }

    #[track_caller]
    pub fn open(broker: &Broker, open: Open) -> Peer {
        let mut peer = Peer::connect(&broker.amqp);
        peer.frame_limit = open.max_frame_size.unwrap_or(u32::MAX);
        peer.write_raw(AMQP_HEADER).write(&open);
        assert_eq!(&peer.read_header(), AMQP_HEADER);
        next!(peer, Open);
        peer
    }

    pub fn write_raw(&mut self, bytes: &[u8]) -> &mut Peer {
        self.output.extend_from_slice(bytes);
        self
    }

    pub fn write<'a>(&mut self, performative: &impl Composite<'a>) -> &mut Peer {
        write_frame(&mut self.output, self.channel, performative);
        self
    }

    /// One frame, whatever its size.
    pub fn write_transfer(&mut self, transfer: Transfer, payload: &[u8]) -> &mut Peer {
        write_transfer(&mut self.output, self.channel, u32::MAX, &transfer, &mut [payload]);
        self
    }

    /// The first frame of a new delivery.
    pub fn delivery(&mut self, handle: u32) -> Transfer<'static> {
        self.next_delivery += 1;
        let (delivery_id, delivery_tag) = (Some(self.next_delivery - 1), Some(&b"tag"[..]));
        Transfer { handle, delivery_id, delivery_tag, message_format: Some(0), ..Transfer::default() }
    }

    /// Writes a message in as many frames as it takes.
    pub fn write_message(&mut self, transfer: Transfer, message: &[u8]) -> &mut Peer {
        let mut rest = [message];
        while !write_transfer(&mut self.output, self.channel, 100_000, &transfer, &mut rest) {}
        self
    }

    pub fn submit(&mut self, handle: u32, state: Option<State>, message: &[u8]) -> &mut Peer {
        let transfer = Transfer { state, ..self.delivery(handle) };
        self.write_message(transfer, message)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.socket.get_mut().write_all(&std::mem::take(&mut self.output))
    }

    /// Repeats some frames, and reads nothing, until the broker stops reading. Returns how many bytes it took.
    pub fn flood(&mut self, write: impl Fn(&mut Peer)) -> usize {
        self.socket.get_ref().set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut taken = 0;
        loop {
            write(self);
            taken += self.output.len();
            if self.flush().is_err() || taken > 200 << 20 {
                return taken;
            }
        }
    }

    #[track_caller]
    pub fn read_header(&mut self) -> [u8; 8] {
        let mut header = [0; 8];
        self.flush().and_then(|()| self.socket.read_exact(&mut header)).expect("no header came");
        header
    }

    pub fn try_read_bytes(&mut self) -> io::Result<Vec<u8>> {
        let mut size = [0; 4];
        self.flush().and_then(|()| self.socket.read_exact(&mut size))?;
        assert!(u32::from_be_bytes(size) <= self.frame_limit, "a frame of {} bytes came", u32::from_be_bytes(size));
        let mut bytes = size.to_vec();
        bytes.resize(u32::from_be_bytes(size) as usize, 0);
        self.socket.read_exact(&mut bytes[4..]).map(|()| bytes)
    }

    /// The bytes are leaked, so that a test may keep the frame while it goes on.
    #[track_caller]
    pub fn read(&mut self) -> Frame<'static> {
        Frame::read(self.try_read_bytes().expect("no frame came").leak(), u32::MAX).unwrap().unwrap()
    }

    /// All that comes until the broker closes the socket.
    #[track_caller]
    pub fn read_to_end(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.flush().and_then(|()| self.socket.read_to_end(&mut rest)).expect("the socket stayed open");
        rest
    }

    /// As [`read_to_end`](Self::read_to_end), after ending this side's input to the broker.
    #[track_caller]
    pub fn hang_up(&mut self) -> Vec<u8> {
        self.flush().and_then(|()| self.socket.get_ref().shutdown(std::net::Shutdown::Write)).unwrap();
        self.read_to_end()
    }

    /// Later frames go to this channel.
    #[track_caller]
    pub fn begin(&mut self, channel: u16, window: u32) {
        self.channel = channel;
        self.write_begin(window);
        assert_eq!(next!(self, Begin).remote_channel, Some(channel));
    }

    pub fn write_begin(&mut self, window: u32) -> &mut Peer {
        self.write(&Begin { incoming_window: window, outgoing_window: WIDE, ..Begin::default() })
    }

    pub fn write_sender(&mut self, handle: u32, target: &[u8]) -> &mut Peer {
        let (name, target) = (&format!("link-{handle}"), Value::Encoded(target));
        self.write(&Attach { name, handle, target, initial_delivery_count: Some(0), ..Attach::default() })
    }

    pub fn write_receiver(&mut self, handle: u32, source: Source) -> &mut Peer {
        let name = &format!("link-{handle}");
        self.write(&Attach { name, handle, role: Role::Receiver, source: Some(source), ..Attach::default() })
    }

    /// Returns its credit.
    #[track_caller]
    pub fn sender(&mut self, handle: u32, target: &[u8]) -> u32 {
        self.write_sender(handle, target);
        assert_ne!(next!(self, Attach).target, Value::Null);
        next!(self, Flow).link_credit.unwrap()
    }

    #[track_caller]
    pub fn receiver(&mut self, handle: u32, source: Source, credit: u32) {
        self.write_receiver(handle, source).write(&flow(handle, credit));
        assert!(next!(self, Attach).source.is_some());
    }

    /// The state in the next disposition.
    #[track_caller]
    pub fn outcome(&mut self) -> State<'static> {
        next!(self, Disposition).state.unwrap()
    }

    #[track_caller]
    pub fn send(&mut self, handle: u32, state: Option<State>, message: &[u8]) -> State<'static> {
        self.submit(handle, state, message).outcome()
    }

    /// The first transfer of the next delivery, and its whole message.
    #[track_caller]
    pub fn receive(&mut self) -> (Transfer<'static>, Vec<u8>) {
        let (mut first, mut message) = (None, Vec::new());
        loop {
            let frame = self.read();
            match frame.performative {
                Some(Performative::Transfer(transfer)) => {
                    message.extend_from_slice(frame.payload);
                    let first = *first.get_or_insert(transfer);
                    if !transfer.more {
                        return (first, message);
                    }
                }
                Some(Performative::Flow(_)) => {}
                other => panic!("{other:?} came instead of a transfer"),
            }
        }
    }

    pub fn settle(&mut self, first: u32, settled: bool, state: State) -> &mut Peer {
        self.write(&Disposition { role: Role::Receiver, first, last: None, settled, state: Some(state) })
    }

    /// Checks that the connection lives, and that nothing but flows was on its way.
    #[track_caller]
    pub fn assert_quiet(&mut self) {
        let channel = self.channel;
        self.channel = 999;
        self.write_begin(0).write(&End::default()).channel = channel;
        next!(self, Begin);
        assert_eq!(next!(self, End).error, None);
    }
}

pub fn source(address: &str) -> Source<'_> {
    Source { address: Some(address), ..Source::default() }
}

pub fn target(address: &str) -> Vec<u8> {
    encode(&Target { address: Some(address), ..Target::default() })
}

pub fn coordinator() -> Vec<u8> {
    encode(&Coordinator::default())
}

/// Credit counted from the link's start, in a wide window.
pub fn flow(handle: u32, credit: u32) -> Flow {
    let link = Flow { handle: Some(handle), link_credit: Some(credit), ..Flow::default() };
    Flow { incoming_window: WIDE, outgoing_window: WIDE, ..link }
}

pub fn detach(handle: u32) -> Detach<'static> {
    Detach { handle, closed: true, error: None }
}

pub fn section(code: u8, value: Value) -> Vec<u8> {
    let mut bytes = vec![0, 0x53, code];
    value.write(&mut bytes);
    bytes
}

pub fn data(body: &[u8]) -> Vec<u8> {
    section(0x75, Value::Binary(body))
}

/// The properties of a message for a link without an address.
pub fn addressed(to: &str) -> Vec<u8> {
    let mut bytes = vec![0, 0x53, 0x73];
    write_compound(&mut bytes, LIST, [Value::Null, Value::Null, Value::String(to)]);
    bytes
}

pub fn application_properties(entries: &[(&str, Value)]) -> Vec<u8> {
    let mut bytes = vec![0, 0x53, 0x74];
    write_compound(&mut bytes, MAP, entries.iter().flat_map(|&(name, value)| [Value::String(name), value]));
    bytes
}

/// A message for a coordinator.
pub fn control<'a>(request: &impl Composite<'a>) -> Vec<u8> {
    section(0x77, Value::Encoded(&encode(request)))
}

pub fn within<'a>(txn_id: &'a [u8], outcome: Option<Outcome<'a>>) -> State<'a> {
    State::Transactional(TransactionalState { txn_id, outcome })
}

#[track_caller]
pub fn condition(error: Option<Error<'_>>) -> &str {
    error.expect("an error").condition.0
}

#[track_caller]
pub fn rejection(state: State<'_>) -> Error<'_> {
    let Some(Outcome::Rejected(Rejected { error: Some(error) })) = state.outcome() else { panic!("{state:?}") };
    error
}
