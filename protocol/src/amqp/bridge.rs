//! A bridge's connection: this side dials, and the target is a consumer of the local queue like any other.
//!
//! Whatever goes wrong ends the connection. The next one sends again all that was not accepted, and the marks on
//! the messages let the target drop those that it has.

use std::sync::Arc;
use std::time::{Duration, Instant};

use spillway_broker::{BridgeState, Broker, Code, Destination, Leaving, OnRefusal, Op, RoutingType, Subscribe};
use spillway_message::value::Value;
use spillway_wire::amqp::{
    AMQP_HEADER, Attach, Begin, Close, Detach, Disposition, End, Error, Frame, Open, Performative, Role, SASL_HEADER,
    SENDS_UNSETTLED, SaslInit, Source, State, Symbol, Symbols, Target, encode, write_frame,
};

use super::channels::WINDOW;
use super::connection::DETECTS_RESENDS;
use super::consumer::Consumer;
use super::convert::Marks;
use super::fault::Fault;
use super::links::{Kind, Link};
use super::{Amqp, LinkId, Phase};
use crate::bridge::BridgeSpec;

/// A link that is cut shows only as silence.
const HEART_BEAT_MS: u32 = 5000;
const PATIENCE: Duration = Duration::from_secs(20);
const MAX_UNSETTLED: u64 = 8192;
/// The conditions of a message that the target can never take.
const HOPELESS: [&str; 4] =
    ["amqp:link:message-size-exceeded", "amqp:decode-error", "amqp:invalid-field", "amqp:not-implemented"];

pub struct Bridge {
    spec: Arc<BridgeSpec>,
    broker: Broker,
    state: BridgeState,
    detects_resends: bool,
    link: LinkId,
}

impl Bridge {
    fn set_state(&mut self, state: BridgeState) {
        if std::mem::replace(&mut self.state, state) != state {
            self.broker.update_bridge(&self.spec.name, |report| (report.state, report.failing_since) = (state, None));
        }
    }

    /// Only the first reason counts.
    pub fn fail(&mut self, reason: &str) {
        if std::mem::replace(&mut self.state, BridgeState::Retrying) != BridgeState::Retrying {
            self.spec.report_failure(&self.broker, reason);
        }
    }

    pub fn count(&self, forwarded: u64, dead_lettered: u64) {
        self.broker.update_bridge(&self.spec.name, |report| {
            report.forwarded_count += forwarded;
            report.dead_lettered_count += dead_lettered;
        });
    }
}

fn trouble(what: &str, error: Option<Error>) -> Fault {
    let why =
        error.map(|error| format!(": {} ({})", error.description.unwrap_or("no reason given"), error.condition.0));
    let text = format!("the target {what}{}", why.unwrap_or_default());
    Fault::new("amqp:connection:forced", Code::Conflict.because(&text[..text.floor_char_boundary(1000)]))
}

impl Amqp {
    pub fn dial(broker: &Broker, spec: Arc<BridgeSpec>, now: Instant) -> Amqp {
        let mut amqp =
            Amqp::without_login(broker, OnRefusal::End, None, format!("bridge {}", spec.name), now + PATIENCE);
        let state = BridgeState::Connecting;
        amqp.bridge = Some(Box::new(Bridge { spec, broker: broker.clone(), state, detects_resends: false, link: 0 }));
        amqp.output.extend_from_slice(SASL_HEADER);
        amqp
    }

    fn bridge_mut(&mut self) -> &mut Bridge {
        self.bridge.as_mut().expect("a connection that this side has dialled")
    }

    /// As [`take_input`](Self::take_input).
    pub(super) fn take_targets_input(&mut self, input: &[u8]) -> Result<usize, Fault> {
        if let Phase::FirstHeader | Phase::HeaderAfterSasl = self.phase {
            let (header, next) =
                if self.phase == Phase::FirstHeader { (SASL_HEADER, Phase::Sasl) } else { (AMQP_HEADER, Phase::Open) };
            let Some(start) = input.first_chunk() else { return Ok(0) };
            self.phase = Some(next)
                .filter(|_| start == header)
                .ok_or_else(|| trouble("does not speak AMQP 1.0 with SASL", None))?;
            return Ok(header.len());
        }
        let Some(Frame { channel, performative, payload, len }) =
            Frame::read(input, self.limits.amqp_frame_size as u32)?
        else {
            return Ok(0);
        };
        match (self.phase, performative) {
            (_, None) => {}
            (Phase::Sasl, Some(Performative::SaslMechanisms(offer))) => self.log_in(offer.mechanisms),
            (Phase::Sasl, Some(Performative::SaslOutcome(outcome))) if outcome.code == 0 => self.open_target(),
            (Phase::Sasl, _) => return Err(trouble("refused the login", None)),
            (Phase::Open, Some(Performative::Open(open))) => self.on_targets_open(&open),
            (_, Some(Performative::Close(Close { error }) | Performative::End(End { error }))) => {
                return Err(trouble("closed the connection", error));
            }
            (_, Some(Performative::Detach(Detach { error, .. }))) => return Err(trouble("closed the link", error)),
            (Phase::Frames, Some(Performative::Begin(begin))) if self.channels.is_empty() => {
                self.add_channel(channel, 0, &begin);
            }
            (Phase::Frames, Some(Performative::Attach(attach))) if self.links.is_empty() => {
                self.on_targets_attach(channel, &attach)?;
            }
            (Phase::Frames, Some(Performative::Disposition(disposition))) => {
                self.on_targets_disposition(channel, disposition)?
            }
            (Phase::Frames, Some(performative @ Performative::Flow(flow))) => {
                if let Some(credit) = flow.link_credit {
                    self.bridge_mut().set_state(if credit == 0 {
                        BridgeState::Blocked
                    } else {
                        BridgeState::Connected
                    });
                }
                self.on_frame(channel, &performative, payload)?;
            }
            _ => return Err(trouble("sent a frame out of turn", None)),
        }
        Ok(len)
    }

    fn log_in(&mut self, offered: Symbols) {
        let login = self.bridge_mut().spec.login.as_ref().map(|(user, password)| format!("\0{user}\0{password}"));
        // A port that needs TLS asks for no password, and says why after an anonymous login.
        let login = login.filter(|_| offered.contains("PLAIN"));
        let mechanism = Symbol(match login {
            Some(_) => "PLAIN",
            None if offered.contains("EXTERNAL") => "EXTERNAL",
            None => "ANONYMOUS",
        });
        let initial_response = Some(login.as_deref().unwrap_or_default().as_bytes());
        write_frame(&mut self.output, 0, &SaslInit { mechanism, initial_response, hostname: None });
    }

    fn open_target(&mut self) {
        let container_id = format!("spillway-bridge-{:x}", self.token);
        let open = Open {
            container_id: &container_id,
            max_frame_size: Some(self.limits.amqp_frame_size as u32),
            idle_time_out: Some(HEART_BEAT_MS),
            ..Open::default()
        };
        self.output.extend_from_slice(AMQP_HEADER);
        write_frame(&mut self.output, 0, &open);
        (self.phase, self.is_open_sent) = (Phase::HeaderAfterSasl, true);
    }

    fn on_targets_open(&mut self, open: &Open) {
        self.adopt_frame_limit(open);
        let silence = open.idle_time_out.filter(|&ms| ms > 0).map(|ms| Duration::from_millis(ms.max(100).into()));
        self.timers.on_open(silence, Some(PATIENCE));
        self.phase = Phase::Frames;
        let bridge = self.bridge_mut();
        bridge.detects_resends = open.offered_capabilities.contains(DETECTS_RESENDS);
        let (spec, to) = (bridge.spec.clone(), Destination::parse(&bridge.spec.address));
        // Other brokers may take a new address of no kind for a topic, which keeps nothing.
        let capabilities = Symbols::Given(match to.routing {
            Some(RoutingType::Multicast) => &["topic"],
            None if bridge.detects_resends => &[],
            _ => &["queue"],
        });
        let address = to.queue.map_or(to.address.clone(), |queue| format!("{}::{queue}", to.address));
        let target = encode(&Target { address: Some(&address), capabilities, ..Target::default() });
        let attach = Attach {
            name: &spec.name,
            role: Role::Sender,
            snd_settle_mode: Some(SENDS_UNSETTLED),
            source: Some(Source { address: Some(&spec.queue), ..Source::default() }),
            target: Value::Encoded(&target),
            initial_delivery_count: Some(0),
            ..Attach::default()
        };
        write_frame(
            &mut self.output,
            0,
            &Begin { incoming_window: WINDOW, outgoing_window: WINDOW, ..Begin::default() },
        );
        write_frame(&mut self.output, 0, &attach);
    }

    fn on_targets_attach(&mut self, number: u16, attach: &Attach) -> Result<(), Fault> {
        let &channel = self.channel_ids.get(&number).ok_or_else(|| trouble("sent a frame out of turn", None))?;
        // A refusal: the detach that follows says why.
        if attach.target == Value::Null {
            return Ok(());
        }
        let id = self.new_id();
        self.links.insert(id, Link::new(channel, 0, Kind::Consumer(Consumer::new(attach))));
        self.channel_mut(channel).handles.insert(attach.handle, id);
        let bridge = self.bridge_mut();
        bridge.link = id;
        bridge.set_state(BridgeState::Connected);
        let from = Some(Destination::queue(&bridge.spec.queue));
        let subscribe = Subscribe { id, from, prefetch: MAX_UNSETTLED, limit: 0, ..Subscribe::default() };
        self.session.push(Op::Subscribe(Box::new(subscribe)), true);
        // Its answer comes before the first delivery.
        self.session.push(Op::Locate(id), false);
        Ok(())
    }

    pub(super) fn on_located(&mut self, origin: u64, floor: u64) {
        let &mut Bridge { link, detects_resends, .. } = self.bridge_mut();
        if let Some(Link { kind: Kind::Consumer(consumer), .. }) = self.links.get_mut(&link) {
            consumer.marks =
                if detects_resends { Marks::Origin { origin, floor } } else { Marks::DuplicateId { origin } };
        }
    }

    fn on_targets_disposition(&mut self, channel: u16, disposition: Disposition) -> Result<(), Fault> {
        let count = u64::from(disposition.last.unwrap_or(disposition.first).wrapping_sub(disposition.first)) + 1;
        match disposition.state {
            Some(State::Accepted(_)) => self.bridge_mut().count(count, 0),
            Some(State::Rejected(rejected))
                if rejected.error.is_some_and(|error| HOPELESS.contains(&error.condition.0)) =>
            {
                self.bridge_mut().count(0, count);
            }
            Some(State::Rejected(rejected)) => return Err(trouble("refused a message", rejected.error)),
            None | Some(State::Received(_)) if !disposition.settled => return Ok(()),
            _ => return Err(trouble("did not take a message", None)),
        }
        self.on_frame(channel, &Performative::Disposition(disposition), &[])?;
        let link = self.bridge_mut().link;
        self.session.push(Op::Locate(link), false);
        Ok(())
    }

    /// A bridge is never to blame for a message, so its failures use up no attempts.
    pub(super) fn leaving_as_bridge(&self, leaving: Leaving) -> Leaving {
        if self.bridge.is_some() { Leaving::Clean } else { leaving }
    }
}
