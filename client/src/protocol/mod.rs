//! What the commands need from a messaging protocol. Nothing here touches a socket or a clock.

mod stomp;

use anyhow::Result;
use spillway_wire::stomp::Head;
pub use stomp::Stomp;

use crate::endpoint::Endpoint;

pub type Header = (String, String);

/// The client's side of one connection. Requests append their bytes to [`output`](Self::output).
pub trait Protocol {
    /// Answered by [`Event::Connected`], which must come before any other request.
    fn connect(&mut self, endpoint: &Endpoint, client_id: Option<&str>);
    /// Prepares what all messages to one destination share. Senders are numbered from 0.
    fn open_sender(&mut self, destination: &str, persistent: bool, headers: &[Header]);
    fn send(&mut self, message: &Outgoing);

    /// Answered by [`Event::Subscribed`].
    fn subscribe(&mut self, id: usize, subscription: &Subscription);
    /// Also deletes the durable subscription `forget`.
    fn unsubscribe(&mut self, id: usize, forget: Option<&str>);
    fn ack(&mut self, subscription: usize, tag: &str, transaction: Option<u64>);

    fn begin(&mut self, transaction: u64);
    /// Answered by [`Event::Confirmed`] with the transaction's number.
    fn commit(&mut self, transaction: u64);

    /// Tells a broker that closes quiet connections that this one is in use.
    fn keep_alive(&mut self);
    /// Answered by [`Event::Closed`].
    fn disconnect(&mut self);

    /// The next event and the bytes that it took from `input`. A refusal by the broker is an error.
    fn next_event<'a>(&'a mut self, input: &'a [u8]) -> Result<Option<(Event<'a>, usize)>>;
    /// Bytes for the broker. The caller removes those that it has written.
    fn output(&mut self) -> &mut Vec<u8>;
}

#[derive(Default)]
pub struct Outgoing<'a> {
    pub sender: usize,
    /// The body, in pieces, so that nobody has to join them first.
    pub body: &'a [&'a [u8]],
    /// The body is UTF-8 without a NUL, and JMS consumers should get it as text.
    pub text: bool,
    pub header: Option<(&'static str, &'a str)>,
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

/// The most unacknowledged bytes.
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
    HeartBeat,
    Closed,
}

pub struct Incoming<'a> {
    pub subscription: usize,
    /// Names this delivery in [`Protocol::ack`].
    pub tag: &'a str,
    pub body: &'a [u8],
    head: Head<'a>,
}

impl<'a> Incoming<'a> {
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.head.get(name)
    }

    /// Where a name repeats, the first one counts.
    pub fn headers(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.head.headers()
    }
}
