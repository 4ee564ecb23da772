//! STOMP 1.0, 1.1 and 1.2.
//!
//! A frame's receipt waits for an operation of the engine's session, and so does every error. The engine answers in
//! order, so earlier receipts go out before an `ERROR`, and nothing after it is done.
//!
//! Bytes go through `input` to `frames`, which makes the operations. The engine's events go to `output`.

mod connect;
mod convert;
mod frames;
mod headers;
mod input;
mod message_id;
mod output;
mod subscriptions;
pub mod text;
mod upload;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use spillway_access::Visit;
use spillway_broker::{
    Broker, Code, Destination, Event, Leaving, Limits, OnRefusal, Op, Peer, Refusal, Session, SubscriptionId,
    TransactionId,
};
use spillway_message::CHUNK_SIZE;
use spillway_wire::stomp::{Decoder, Version};

use self::output::Outgoing;
use self::subscriptions::Subscription;
use self::upload::Upload;
use crate::driver::Protocol;
use crate::login::Login;
use crate::special::LastProducer;
use crate::timers::{Alarm, Timers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Connecting,
    LoggingIn,
    Open,
    /// No more frames are read. It is finished when the engine has answered all earlier ones.
    Closing,
    /// The `ERROR` has been written.
    Refused,
}

pub struct Stomp {
    decoder: Decoder,
    state: State,
}

/// Apart from the decoder, so that it can act on a frame that borrows from that.
struct State {
    session: Session,
    peer: String,
    max_message_size: u64,
    limits: Limits,
    phase: Phase,
    login: Login,
    /// What `CONNECT` asked for, until its login is answered.
    wishes: Option<Box<connect::Wishes>>,
    version: Version,
    client_id: Option<String>,
    timers: Timers,

    /// Subscriptions and transactions are numbered from one counter.
    last_number: u64,
    subscriptions: HashMap<SubscriptionId, Subscription>,
    subscription_numbers: HashMap<String, SubscriptionId>,
    transactions: HashMap<String, TransactionId>,
    /// Sets the names of its temporary queues apart from those of every other connection, past or present.
    token: u64,
    temporaries: HashSet<String>,
    last_destination: Option<(String, Arc<Destination>)>,
    upload: Option<Upload>,
    scratch: Vec<u8>,
    last_producer: LastProducer,
    /// The receipt that each unanswered operation has asked for, by rising number.
    receipts: VecDeque<(u64, CompactString)>,
    output: output::Output,
}

impl Stomp {
    pub fn new(broker: &Broker, peer: String, visit: Visit) -> Stomp {
        let state = State {
            session: broker.session(Peer { protocol: "stomp", address: peer.clone() }, OnRefusal::End),
            peer,
            max_message_size: broker.max_message_size(),
            limits: broker.limits(),
            phase: Phase::Connecting,
            version: Version::V1_2,
            client_id: None,
            timers: Timers::new(visit.deadline),
            login: Login::new(visit),
            wishes: None,
            last_number: 0,
            subscriptions: HashMap::default(),
            subscription_numbers: HashMap::default(),
            transactions: HashMap::default(),
            token: fastrand::u64(..),
            temporaries: HashSet::default(),
            last_destination: None,
            upload: None,
            scratch: Vec::new(),
            last_producer: LastProducer::default(),
            receipts: VecDeque::new(),
            output: output::Output::default(),
        };
        let mut decoder = Decoder::new(CHUNK_SIZE);
        decoder.max_headers = state.limits.stomp_headers;
        Stomp { decoder, state }
    }
}

impl State {
    /// Queues the last operation of a frame, with the frame's receipt.
    #[inline]
    fn push(&mut self, op: Op, receipt: Option<&str>) {
        let number = self.session.push(op, receipt.is_some());
        if let Some(receipt) = receipt {
            self.receipts.push_back((number, receipt.into()));
        }
    }

    fn fail(&mut self, refusal: Refusal, receipt: Option<&str>) {
        self.stop_consuming(Leaving::Unsure);
        self.push(Op::Refuse(refusal), receipt);
    }

    fn stop_consuming(&mut self, leaving: Leaving) {
        self.phase = self.phase.max(Phase::Closing);
        self.timers.on_closing();
        self.end_subscriptions(leaving);
        self.session.orphan();
    }
}

impl Protocol for Stomp {
    fn session(&mut self) -> &mut Session {
        &mut self.state.session
    }

    fn input_room(&mut self, now: Instant) -> usize {
        let state = &mut self.state;
        if state.phase >= Phase::Closing || state.phase == Phase::LoggingIn {
            return 0;
        }
        let room = state.session.room();
        state.timers.on_room(room, now);
        if state.phase == Phase::Connecting { state.limits.handshake_size } else { room as usize }
    }

    fn on_input(&mut self, input: &[u8], now: Instant) -> usize {
        self.state.timers.heard(now);
        self.take_input(input)
    }

    #[inline]
    fn poll_login(&mut self, context: &mut Context, now: Instant) -> bool {
        let state = &mut self.state;
        let verdict = if state.phase == Phase::LoggingIn { state.login.poll(context) } else { None };
        verdict.map(|verdict| state.on_login(verdict, now)).is_some()
    }

    fn unfinished(&self) -> usize {
        self.decoder.kept_bytes()
    }

    fn unread(&self) -> usize {
        self.state.output.frames.len()
    }

    fn on_held_back(&mut self, now: Instant) {
        self.state.timers.heard(now);
    }

    fn on_crowded_out(&mut self, refusal: Refusal) {
        self.state.fail(refusal, None);
    }

    fn on_end_of_input(&mut self) {
        self.state.stop_consuming(Leaving::Lost);
    }

    fn on_end_of_output(&mut self) {
        self.state.output.is_lost = true;
        self.state.output.auto_acks.leave(None, Leaving::Lost, &mut self.state.session);
        // It would not get to read the end of the input.
        if self.state.session.is_blocked() && self.state.timers.stalled_since.is_some() {
            self.state.stop_consuming(Leaving::Lost);
        }
    }

    #[inline]
    fn on_event(&mut self, event: Event) {
        let state = &mut self.state;
        match event {
            Event::Confirmed { ops, .. } => state.confirm(ops, false),
            Event::Duplicate(op) => state.confirm(op..op + 1, true),
            Event::Refused { op, refusal } => state.write_error(op, &refusal),
            Event::Delivery(delivery) => state.output.deliveries.push_back(Outgoing::Message(delivery)),
            Event::Browsed(subscription) => state.output.deliveries.push_back(Outgoing::EndOfBrowsing(subscription)),
            Event::Chunk { stage, index, bytes } => state.output.add_chunk(stage, index, &bytes),
            Event::Blocked { .. } if state.phase == Phase::Closing => state.session.orphan(),
            _ => {}
        }
    }

    fn on_stop(&mut self) {
        self.state.stop_consuming(Leaving::Unsure);
        self.state.push(Op::Interrupt(Refusal::stopping()), None);
    }

    fn deadline(&self) -> Option<Instant> {
        self.state.timers.deadline()
    }

    fn on_deadline(&mut self, now: Instant) {
        let state = &mut self.state;
        while let Some(alarm) = state.timers.take_alarm(now) {
            match alarm {
                Alarm::Beat => state.output.beat(),
                Alarm::NoHandshake => {
                    state.fail(
                        Code::TimedOut.because("no CONNECT frame and login within limits.handshake-timeout"),
                        None,
                    );
                }
                Alarm::Stalled if state.session.is_blocked() => {
                    state.push(Op::CheckDeadlock, None);
                    // Only a write can show that a client that is not being read has gone.
                    state.output.beat();
                }
                Alarm::Stalled => {}
                Alarm::Dead => {
                    state.stop_consuming(Leaving::Lost);
                    state.push(Op::Refuse(Code::TimedOut.because("the client's heart-beats have stopped")), None);
                }
            }
        }
    }

    fn has_output(&self) -> bool {
        self.state.output.is_ready()
    }

    fn write_output(&mut self, out: &mut Vec<u8>, now: Instant) {
        self.state.write_output(out);
        self.state.output.auto_acks.on_encoded(out.len());
        if !out.is_empty() {
            self.state.timers.spoke(now);
        }
    }

    fn on_written(&mut self, len: u64) {
        self.state.output.auto_acks.on_written(len, &mut self.state.session);
    }

    fn is_finished(&self) -> bool {
        let state = &self.state;
        state.phase == Phase::Refused
            || (state.phase == Phase::Closing && state.session.is_settled() && !state.output.is_streaming())
    }
}
