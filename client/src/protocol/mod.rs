//! What the commands need from a messaging protocol. Nothing here touches a socket or a clock.

mod amqp;
mod stomp;

use std::borrow::Cow;
use std::time::Duration;

pub use amqp::Amqp;
use anyhow::Result;
use spillway_wire::stomp::Head;
pub use stomp::Stomp;

use crate::endpoint::Endpoint;

pub type Header = (String, String);

const SEQUENCE: &str = "producer-sequence";

/// Well inside the minute after which Artemis closes a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(20);

/// The client's side of one connection. Requests are in [`output`](Self::output) after a
/// [`flush`](Self::flush), unless they must wait for the broker.
pub trait Protocol {
    /// Answered by [`Event::Connected`], which must come before any other request.
    fn connect(&mut self, endpoint: &Endpoint, client_id: Option<&str>);
    /// Prepares what all messages to one destination share. Senders are numbered from 0.
    fn open_sender(&mut self, destination: &str, persistent: bool, headers: &[Header]) -> Result<()>;
    /// False while the broker holds back an earlier request. Nothing may be sent then.
    fn can_send(&self) -> bool {
        true
    }
    fn send(&mut self, message: &Outgoing);

    /// Answered by [`Event::Subscribed`]. The ids count up from 0.
    fn subscribe(&mut self, id: usize, subscription: &Subscription);
    /// Also deletes the durable subscription `forget`.
    fn unsubscribe(&mut self, id: usize, forget: Option<&str>);
    fn ack(&mut self, subscription: usize, tag: &Tag, transaction: Option<u64>);

    /// One transaction is open at a time.
    fn begin(&mut self, transaction: u64);
    /// Answered by [`Event::Confirmed`] with the transaction's number.
    fn commit(&mut self, transaction: u64);

    /// Known once connected.
    fn idle_limits(&self) -> IdleLimits;
    /// Tells a broker that closes quiet connections that this one is in use.
    fn keep_alive(&mut self);
    /// Answered by [`Event::Closed`].
    fn disconnect(&mut self);

    /// The next event and the bytes that it took from `input`. A refusal by the broker is an error.
    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>>;
    /// Writes what was kept back so that one frame can say it all. Call it after a batch of events or requests.
    fn flush(&mut self) {}
    /// Bytes for the broker. The caller removes those that it has written.
    fn output(&mut self) -> &mut Vec<u8>;
}

#[derive(Clone, Copy)]
pub struct IdleLimits {
    /// How often [`Protocol::keep_alive`] is due.
    pub keep_alive: Duration,
    /// A broker that is silent for this long is gone.
    pub silence: Duration,
}

#[derive(Default)]
pub struct Outgoing<'a> {
    pub sender: usize,
    /// The body, in pieces, so that nobody has to join them first.
    pub body: [&'a [u8]; 2],
    /// The body is UTF-8 without a NUL, and JMS consumers should get it as text.
    pub text: bool,
    pub header: Option<(&'static str, &'a str)>,
    /// For a sender that has a `producer-id`.
    pub sequence: Option<u64>,
    pub transaction: Option<u64>,
    /// Asks for an [`Event::Confirmed`] with this number.
    pub confirm: Option<u64>,
}

pub struct Subscription<'a> {
    pub destination: &'a str,
    pub ack: AckMode,
    /// The most unacknowledged messages.
    pub prefetch: u64,
    pub window: Window,
    pub selector: Option<&'a str>,
    pub durable: Option<&'a str>,
    pub browse: bool,
    pub headers: &'a [Header],
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum AckMode {
    /// None: a message is done once the broker has sent it
    Auto,
    /// One acknowledgement covers all earlier messages
    Client,
    /// One acknowledgement for each message
    ClientIndividual,
}

/// The most unacknowledged bytes, for a STOMP broker that cannot count messages.
#[derive(Clone, Copy)]
pub enum Window {
    BrokerDefault,
    /// A broker sends one message even if it is larger.
    Bytes(u64),
    Unlimited,
}

pub enum Event<'a> {
    Connected,
    Subscribed,
    Confirmed(u64),
    Message(Incoming<'a>),
    EndOfBrowse,
    /// A heart-beat, or a frame that concerns only the protocol.
    Nothing,
    Closed,
}

/// Names a delivery in [`Protocol::ack`]. Each protocol uses one of the fields.
#[derive(Default)]
pub struct Tag {
    text: String,
    number: u32,
}

impl Tag {
    /// What [`Incoming::bare`] was given.
    pub fn text(&self) -> &str {
        &self.text
    }
}

pub struct Incoming<'a> {
    pub subscription: usize,
    pub body: &'a [u8],
    envelope: Envelope<'a>,
}

enum Envelope<'a> {
    Stomp { tag: &'a str, head: Head<'a> },
    Amqp { delivery_id: u32, message: amqp::Encoded<'a> },
    Bare { tag: &'a str },
}

impl<'a> Incoming<'a> {
    /// A message without headers, for a protocol outside this crate.
    pub fn bare(subscription: usize, body: &'a [u8], tag: &'a str) -> Incoming<'a> {
        Incoming { subscription, body, envelope: Envelope::Bare { tag } }
    }

    /// Reuses the memory of `target`.
    #[inline]
    pub fn copy_tag(&self, target: &mut Tag) {
        match self.envelope {
            Envelope::Stomp { tag, .. } | Envelope::Bare { tag } => tag.clone_into(&mut target.text),
            Envelope::Amqp { delivery_id, .. } => target.number = delivery_id,
        }
    }

    /// A header that means nothing to the protocol.
    pub fn property(&self, name: &str) -> Option<&'a str> {
        match &self.envelope {
            Envelope::Stomp { head, .. } => head.get(name),
            Envelope::Amqp { message, .. } => message.property(name),
            Envelope::Bare { .. } => None,
        }
    }

    /// All of them, under STOMP's names. Where a name repeats, the first one counts.
    pub fn headers(&self) -> Vec<(&'a str, Cow<'a, str>)> {
        match &self.envelope {
            Envelope::Stomp { head, .. } => head.headers().map(|(name, value)| (name, value.into())).collect(),
            Envelope::Amqp { message, .. } => message.headers(),
            Envelope::Bare { .. } => Vec::new(),
        }
    }
}
