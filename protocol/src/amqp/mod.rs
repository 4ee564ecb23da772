//! AMQP 1.0, as JMS clients use it.
//!
//! The whole connection is one session of the engine. Every answer, even to a frame that the engine has no part
//! in, waits for an operation of that session. So answers leave in the order of the frames, but for those to sends
//! that are blocked, and this side can use the same channels and handles as the client.
//!
//! A frame goes from `connection` through `channels` to its link: a transfer to `inbound`, and a disposition to
//! `settling`. The engine's events go to `answers`, and its deliveries to `outbound`.

mod answers;
mod attach;
mod bridge;
mod channels;
mod connection;
mod consumer;
mod convert;
mod fault;
mod inbound;
mod links;
mod outbound;
mod partial;
mod sasl;
mod settling;
mod transactions;
mod unsettled;

use std::collections::VecDeque;
use std::task::Context;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use spillway_access::Visit;
use spillway_broker::{Broker, Code, Event, Leaving, Limits, OnRefusal, Op, Peer, Refusal, Session, TransactionId};
use spillway_wire::amqp::{EMPTY_FRAME, MIN_MAX_FRAME_SIZE};

use self::answers::Answers;
use self::bridge::Bridge;
use self::channels::Channel;
use self::fault::Fault;
use self::links::Link;
use self::outbound::Outgoing;
use self::transactions::Transaction;
use crate::delivering::AutoAcks;
use crate::driver::Protocol;
use crate::login::Login;
use crate::special::LastProducer;
use crate::timers::{Alarm, Timers, epoch_ms};

/// Channels, links, transactions and uploads are numbered from one counter, since the client reuses its numbers.
/// A link's id is also that of its subscription.
type ChannelId = u64;
type LinkId = u64;

/// What the connection expects next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    FirstHeader,
    Sasl,
    /// A `PLAIN` that came without its response.
    SaslResponse,
    /// The gate has yet to answer. A client that skips SASL is here too, as one without a password.
    LoggingIn {
        has_sasl: bool,
    },
    HeaderAfterSasl,
    Open,
    Frames,
    /// Nothing more is read. It is finished when the engine has answered everything.
    Closing,
    Ended,
}

pub struct Amqp {
    session: Session,
    peer: String,
    phase: Phase,
    /// A bridge has none.
    login: Option<Login>,
    /// Why `open` will be refused. SASL has no way to say it.
    obstacle: Option<Refusal>,
    timers: Timers,
    idle_timeout: Option<Duration>,
    max_message_size: u64,
    limits: Limits,
    container_id: String,
    /// The largest frame that the client takes.
    frame_limit: u32,
    is_open_sent: bool,
    /// This side has closed, or cannot be heard any more.
    is_mute: bool,
    /// The wall clock, read once for each batch of input or deliveries.
    epoch_ms: u64,

    last_id: u64,
    channels: HashMap<ChannelId, Channel>,
    channel_ids: HashMap<u16, ChannelId>,
    links: HashMap<LinkId, Link>,
    transactions: HashMap<TransactionId, Transaction>,
    answers: Answers,
    /// Sets the names of its temporary destinations apart from those of every other connection, past or present.
    token: u64,
    /// What messages that have not arrived whole take in memory.
    partial_bytes: usize,
    /// When to have the bodies of blocked sends staged, so that it can read again.
    next_spill: Option<Instant>,
    last_producer: LastProducer,
    /// Only if this side has dialled.
    bridge: Option<Box<Bridge>>,

    /// Encoded frames. Transfers join them only when the socket has room.
    output: Vec<u8>,
    /// The channels that can write transfers.
    ready: VecDeque<ChannelId>,
    auto_acks: AutoAcks,
    scratch: Vec<u8>,
}

impl Amqp {
    pub fn new(broker: &Broker, idle_timeout: Option<Duration>, peer: String, visit: Visit) -> Amqp {
        let amqp = Amqp::without_login(broker, OnRefusal::GoOn, idle_timeout, peer, visit.deadline);
        Amqp { login: Some(Login::new(visit)), ..amqp }
    }

    fn without_login(
        broker: &Broker,
        on_refusal: OnRefusal,
        idle_timeout: Option<Duration>,
        peer: String,
        handshake_by: Instant,
    ) -> Amqp {
        Amqp {
            session: broker.session(Peer { protocol: "amqp", address: peer.clone() }, on_refusal),
            peer,
            phase: Phase::FirstHeader,
            login: None,
            obstacle: None,
            timers: Timers::new(handshake_by),
            idle_timeout,
            max_message_size: broker.max_message_size(),
            limits: broker.limits(),
            container_id: String::new(),
            frame_limit: MIN_MAX_FRAME_SIZE,
            is_open_sent: false,
            is_mute: false,
            epoch_ms: 0,
            last_id: 0,
            channels: HashMap::default(),
            channel_ids: HashMap::default(),
            links: HashMap::default(),
            transactions: HashMap::default(),
            answers: Answers::default(),
            token: fastrand::u64(..),
            partial_bytes: 0,
            next_spill: None,
            last_producer: LastProducer::default(),
            bridge: None,
            output: Vec::new(),
            ready: VecDeque::new(),
            auto_acks: AutoAcks::default(),
            scratch: Vec::new(),
        }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn beat(&mut self) {
        if self.is_open_sent && !self.is_mute && self.output.is_empty() {
            self.output.extend_from_slice(EMPTY_FRAME);
        }
    }
}

impl Protocol for Amqp {
    fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    fn input_room(&mut self, now: Instant) -> usize {
        if self.phase >= Phase::Closing || matches!(self.phase, Phase::LoggingIn { .. }) {
            return 0;
        }
        let room = self.session.room();
        self.timers.on_room(room, now);
        // Blocked links must not keep the frames of the others from being read.
        self.next_spill = (room == 0 && self.session.is_blocked()).then(|| self.next_spill.unwrap_or(now));
        if self.phase < Phase::Frames { self.limits.handshake_size } else { room as usize }
    }

    fn on_input(&mut self, input: &[u8], now: Instant) -> usize {
        self.timers.heard(now);
        self.epoch_ms = epoch_ms();
        let mut used = 0;
        while self.phase < Phase::Closing {
            let rest = &input[used..];
            match if self.bridge.is_some() { self.take_targets_input(rest) } else { self.take_input(rest) } {
                Ok(0) => return used,
                Ok(len) => used += len,
                Err(fault) => self.close(Leaving::Unsure, Some(fault)),
            }
        }
        input.len()
    }

    #[inline]
    fn poll_login(&mut self, context: &mut Context, _: Instant) -> bool {
        let (Phase::LoggingIn { has_sasl }, Some(login)) = (self.phase, &mut self.login) else { return false };
        login.poll(context).map(|verdict| self.on_login(verdict, has_sasl)).is_some()
    }

    fn unfinished(&self) -> usize {
        self.partial_bytes
    }

    fn unread(&self) -> usize {
        self.output.len() + self.answers.bytes
    }

    fn on_held_back(&mut self, now: Instant) {
        self.timers.heard(now);
    }

    fn on_crowded_out(&mut self, refusal: Refusal) {
        self.close(Leaving::Unsure, Some(refusal.into()));
    }

    fn on_end_of_input(&mut self) {
        self.bridge.iter_mut().for_each(|bridge| bridge.fail("the connection was lost"));
        self.stop_consuming(Leaving::Lost);
    }

    fn on_end_of_output(&mut self) {
        self.is_mute = true;
        self.auto_acks.leave(None, Leaving::Lost, &mut self.session);
        // It would not get to read the end of the input.
        if self.session.is_blocked() && self.timers.stalled_since.is_some() {
            self.stop_consuming(Leaving::Lost);
        }
    }

    #[inline]
    fn on_event(&mut self, event: Event) {
        match event {
            Event::Delivery(delivery) => self.enqueue(Outgoing::Message(delivery)),
            Event::Confirmed { ops, .. } => self.answer(ops, None),
            Event::Drained { subscription, token } => self.enqueue(Outgoing::Drained { link: subscription, token }),
            Event::Chunk { stage, index, bytes } => self.add_chunk(stage, index, &bytes),
            Event::Declined { op, refusal, .. } => self.answer(op..op + 1, Some(&refusal)),
            Event::Resumed { subscription, topic, selector } => self.on_resumed(subscription, topic, selector),
            Event::Cancelled { subscription, refusal } if refusal.code == Code::NotFound => {
                self.fail_link(subscription, Fault::new("amqp:resource-deleted", refusal));
            }
            Event::Cancelled { subscription, refusal } => self.fail_link(subscription, refusal.into()),
            Event::Blocked { .. } if self.phase >= Phase::Closing => self.session.orphan(),
            Event::Blocked { op, .. } => self.answers.link_from(op).into_iter().for_each(|link| self.replenish(link)),
            Event::Located { origin, floor } => self.on_located(origin, floor),
            Event::Unblocked(_) | Event::Browsed(_) | Event::Duplicate(_) => {}
            Event::Refused { refusal, .. } => {
                self.write_close(Some(&Fault::of_connection(refusal)));
                self.phase = Phase::Ended;
            }
        }
    }

    fn on_stop(&mut self) {
        self.stop_consuming(Leaving::Unsure);
        self.session.push(Op::Interrupt(Refusal::stopping()), true);
    }

    fn deadline(&self) -> Option<Instant> {
        self.timers.deadline().into_iter().chain(self.next_spill).min()
    }

    fn on_deadline(&mut self, now: Instant) {
        if let Some(since) = self.timers.stalled_since.filter(|_| self.next_spill.is_some_and(|due| due <= now)) {
            self.session.push(Op::Spill, true);
            // Ever more seldom while it brings no room.
            self.next_spill = Some(now + (now - since).max(Duration::from_millis(2)));
        }
        let timed_out = |what| Some(Code::TimedOut.because(what).into());
        while let Some(alarm) = self.timers.take_alarm(now) {
            match alarm {
                Alarm::Beat => self.beat(),
                Alarm::NoHandshake => {
                    self.close(Leaving::Clean, timed_out("no open frame within limits.handshake-timeout".to_owned()));
                }
                Alarm::Dead => {
                    self.close(Leaving::Lost, timed_out("the other side was silent past the idle time-out".into()))
                }
                Alarm::Stalled if self.is_mute => self.stop_consuming(Leaving::Lost),
                Alarm::Stalled if self.session.is_blocked() => {
                    self.session.push(Op::CheckDeadlock, true);
                    // Only a write can show that a client that is not being read has gone.
                    self.beat();
                }
                Alarm::Stalled => {}
            }
        }
    }

    fn has_output(&self) -> bool {
        !(self.output.is_empty() && self.ready.is_empty())
    }

    fn write_output(&mut self, out: &mut Vec<u8>, now: Instant) {
        // The driver's large buffer stands in for ours meanwhile, so that transfers are copied only once.
        out.append(&mut self.output);
        std::mem::swap(out, &mut self.output);
        self.write_transfers();
        std::mem::swap(out, &mut self.output);
        self.auto_acks.on_encoded(out.len());
        self.output.shrink_to(4096);
        self.scratch.clear();
        self.scratch.shrink_to(4096);
        if !out.is_empty() {
            self.timers.spoke(now);
        }
    }

    fn on_written(&mut self, len: u64) {
        self.auto_acks.on_written(len, &mut self.session);
    }

    fn is_finished(&self) -> bool {
        self.phase == Phase::Ended || (self.phase == Phase::Closing && self.session.is_settled())
    }
}
