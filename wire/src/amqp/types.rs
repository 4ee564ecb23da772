//! The composite types of the specification. Trailing fields that nobody here uses are left out.

use spillway_message::Malformed;
use spillway_message::value::{Items, LIST, Value, write_counted};

use super::field::{Composite, Entries, Field, Symbol, Symbols, composite};

/// Values of `snd-settle-mode`. Absent is mixed.
pub const SENDS_UNSETTLED: u8 = 0;
pub const SENDS_SETTLED: u8 = 1;

/// The descriptors of the source filters that JMS needs, as code and name.
pub const SELECTOR_FILTER: (u64, &str) = (0x0000_468C_0000_0004, "apache.org:selector-filter:string");
pub const NO_LOCAL_FILTER: (u64, &str) = (0x0000_468C_0000_0003, "apache.org:no-local-filter:list");

/// A selector, as the value of an entry in a source's filter.
pub fn selector_filter(selector: &str) -> Vec<u8> {
    let mut out = vec![0];
    [Value::Unsigned(SELECTOR_FILTER.0), Value::String(selector)].into_iter().for_each(|value| value.write(&mut out));
    out
}

composite! {
    Open<'a> = 0x10 "open" {
        container_id: &'a str,
        hostname: Option<&'a str>,
        max_frame_size: Option<u32>,
        channel_max: Option<u16>,
        idle_time_out: Option<u32>,
        outgoing_locales: Symbols<'a>,
        incoming_locales: Symbols<'a>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Entries<'a>,
    }
    Begin = 0x11 "begin" {
        remote_channel: Option<u16>,
        next_outgoing_id: u32,
        incoming_window: u32,
        outgoing_window: u32,
        handle_max: Option<u32>,
    }
    Attach<'a> = 0x12 "attach" {
        name: &'a str,
        handle: u32,
        role: Role,
        snd_settle_mode: Option<u8>,
        rcv_settle_mode: Option<u8>,
        source: Option<Source<'a>>,
        /// A [`Target`] or a [`Coordinator`].
        target: Value<'a>,
        unsettled: Value<'a>,
        incomplete_unsettled: bool,
        initial_delivery_count: Option<u32>,
        max_message_size: Option<u64>,
        offered_capabilities: Symbols<'a>,
        desired_capabilities: Symbols<'a>,
        properties: Entries<'a>,
    }
    Flow = 0x13 "flow" {
        next_incoming_id: Option<u32>,
        incoming_window: u32,
        next_outgoing_id: u32,
        outgoing_window: u32,
        handle: Option<u32>,
        delivery_count: Option<u32>,
        link_credit: Option<u32>,
        available: Option<u32>,
        drain: bool,
        echo: bool,
    }
    Transfer<'a> = 0x14 "transfer" {
        handle: u32,
        delivery_id: Option<u32>,
        delivery_tag: Option<&'a [u8]>,
        message_format: Option<u32>,
        settled: bool,
        more: bool,
        rcv_settle_mode: Option<u8>,
        state: Option<State<'a>>,
        resume: bool,
        aborted: bool,
    }
    Disposition<'a> = 0x15 "disposition" {
        role: Role,
        first: u32,
        last: Option<u32>,
        settled: bool,
        state: Option<State<'a>>,
    }
    Detach<'a> = 0x16 "detach" {
        handle: u32,
        closed: bool,
        error: Option<Error<'a>>,
    }
    End<'a> = 0x17 "end" {
        error: Option<Error<'a>>,
    }
    Close<'a> = 0x18 "close" {
        error: Option<Error<'a>>,
    }
    Error<'a> = 0x1d "error" {
        condition: Symbol<'a>,
        description: Option<&'a str>,
        info: Entries<'a>,
    }

    Received = 0x23 "received" {
        section_number: u32,
        section_offset: u64,
    }
    Accepted = 0x24 "accepted" {}
    Rejected<'a> = 0x25 "rejected" {
        error: Option<Error<'a>>,
    }
    Released = 0x26 "released" {}
    Modified = 0x27 "modified" {
        delivery_failed: bool,
        undeliverable_here: bool,
    }
    Source<'a> = 0x28 "source" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Entries<'a>,
        distribution_mode: Option<Symbol<'a>>,
        filter: Entries<'a>,
        default_outcome: Option<Outcome<'a>>,
        outcomes: Symbols<'a>,
        capabilities: Symbols<'a>,
    }
    Target<'a> = 0x29 "target" {
        address: Option<&'a str>,
        durable: Option<u32>,
        expiry_policy: Option<Symbol<'a>>,
        timeout: Option<u32>,
        dynamic: bool,
        dynamic_node_properties: Entries<'a>,
        capabilities: Symbols<'a>,
    }

    Coordinator<'a> = 0x30 "coordinator" {
        capabilities: Symbols<'a>,
    }
    Declare<'a> = 0x31 "declare" {
        global_id: Value<'a>,
    }
    Discharge<'a> = 0x32 "discharge" {
        txn_id: &'a [u8],
        /// Absent is false, but Artemis cannot read it unless it is stated.
        fail: Option<bool>,
    }
    Declared<'a> = 0x33 "declared" {
        txn_id: &'a [u8],
    }
    TransactionalState<'a> = 0x34 "transactional-state" {
        txn_id: &'a [u8],
        outcome: Option<Outcome<'a>>,
    }

    SaslMechanisms<'a> = 0x40 "sasl-mechanisms" {
        mechanisms: Symbols<'a>,
    }
    SaslInit<'a> = 0x41 "sasl-init" {
        mechanism: Symbol<'a>,
        initial_response: Option<&'a [u8]>,
        hostname: Option<&'a str>,
    }
    SaslChallenge<'a> = 0x42 "sasl-challenge" {
        challenge: &'a [u8],
    }
    SaslResponse<'a> = 0x43 "sasl-response" {
        response: &'a [u8],
    }
    SaslOutcome = 0x44 "sasl-outcome" {
        /// 0 is success, and 1 a refused login.
        code: u8,
    }

    /// The first section of a message.
    MessageHeader = 0x70 "header" {
        durable: bool,
        priority: Option<u8>,
        ttl: Option<u32>,
        first_acquirer: bool,
        delivery_count: Option<u32>,
    }
}

/// One of several composite types.
macro_rules! choice {
    ($($(#[$meta:meta])* $name:ident { $($variant:ident($type:ty),)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub enum $name<'a> { $($variant($type),)* }

        impl<'a> $name<'a> {
            #[inline]
            pub(super) fn from_parts(descriptor: Value, fields: Items<'a>) -> Result<Self, Malformed> {
                $(if <$type>::is_described_by(descriptor) {
                    return <$type>::from_fields(fields).map($name::$variant);
                })*
                Err(Malformed)
            }
        }

        impl<'a> Field<'a> for $name<'a> {
            #[inline]
            fn read(value: Value<'a>) -> Result<Self, Malformed> {
                let Some((descriptor, Value::List(fields))) = value.described() else { return Err(Malformed) };
                Self::from_parts(descriptor, fields)
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                match self { $($name::$variant(value) => value.write(out),)* }
            }
        }
    )*};
}

choice! {
    /// The busiest come first. The largest are boxed, since every frame is moved at the size of the largest.
    Performative {
        Transfer(Transfer<'a>),
        Disposition(Disposition<'a>),
        Flow(Flow),
        Attach(Box<Attach<'a>>),
        Detach(Detach<'a>),
        Begin(Begin),
        End(End<'a>),
        Open(Box<Open<'a>>),
        Close(Close<'a>),
        SaslMechanisms(SaslMechanisms<'a>),
        SaslInit(SaslInit<'a>),
        SaslChallenge(SaslChallenge<'a>),
        SaslResponse(SaslResponse<'a>),
        SaslOutcome(SaslOutcome),
    }
    #[derive(Copy)]
    Outcome {
        Accepted(Accepted),
        Rejected(Rejected<'a>),
        Released(Released),
        Modified(Modified),
    }
    #[derive(Copy)]
    State {
        Accepted(Accepted),
        Transactional(TransactionalState<'a>),
        Rejected(Rejected<'a>),
        Released(Released),
        Modified(Modified),
        Declared(Declared<'a>),
        Received(Received),
    }
}

impl<'a> State<'a> {
    /// Its verdict on the message, if it has one.
    #[inline]
    pub fn outcome(self) -> Option<Outcome<'a>> {
        match self {
            State::Accepted(accepted) => Some(Outcome::Accepted(accepted)),
            State::Rejected(rejected) => Some(Outcome::Rejected(rejected)),
            State::Released(released) => Some(Outcome::Released(released)),
            State::Modified(modified) => Some(Outcome::Modified(modified)),
            State::Transactional(state) => state.outcome,
            State::Declared(_) | State::Received(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Sender,
    Receiver,
}

impl<'a> Field<'a> for Role {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        let Value::Bool(is_receiver) = value else { return Err(Malformed) };
        Ok(if is_receiver { Role::Receiver } else { Role::Sender })
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        Value::Bool(*self == Role::Receiver).write(out);
    }
}

impl<'a> From<Outcome<'a>> for State<'a> {
    #[inline]
    fn from(outcome: Outcome<'a>) -> State<'a> {
        match outcome {
            Outcome::Accepted(accepted) => State::Accepted(accepted),
            Outcome::Rejected(rejected) => State::Rejected(rejected),
            Outcome::Released(released) => State::Released(released),
            Outcome::Modified(modified) => State::Modified(modified),
        }
    }
}
