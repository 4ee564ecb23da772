//! The connection itself: protocol headers, `open` and `close`.

use std::time::Duration;

use spillway_broker::{Code, Leaving, Op};
use spillway_message::value::{LIST, MAP, Value, write_compound};
use spillway_wire::amqp::{
    AMQP_HEADER, Close, Entries, Frame, MIN_MAX_FRAME_SIZE, Open, Performative, SASL_HEADER, Symbols, write_frame,
};

use super::answers::Answer;
use super::fault::{Fault, with_error};
use super::{Amqp, Phase};

/// A frame is encoded whole, however large a one the client takes.
const MAX_WRITTEN_FRAME_SIZE: u32 = 512 * 1024;
const MAX_ID_BYTES: usize = 1024;
const MIN_IDLE_TIMEOUT_MS: u32 = 20;
const SOLE_CONNECTION: &str = "sole-connection-for-container";
/// It knows what a bridge sends again by the annotation that says where that comes from.
pub const DETECTS_RESENDS: &str = "spillway:forwarded";
const CAPABILITIES: &[&str] = &["ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", SOLE_CONNECTION, DETECTS_RESENDS];

/// Empty without any nodes. A client keeps the scheme and options of its own URL.
fn failover_list(nodes: &[String]) -> Vec<u8> {
    let maps = nodes.iter().filter_map(|node| {
        let (host, port) = node.rsplit_once(':')?;
        let (host, port, mut map) = (Value::String(host), Value::Signed(port.parse().ok()?), Vec::new());
        let entries = [("network-host", host), ("hostname", host), ("port", port)];
        write_compound(&mut map, MAP, entries.into_iter().flat_map(|(key, value)| [Value::Symbol(key), value]));
        Some(map)
    });
    let (maps, mut list) = (Vec::from_iter(maps), Vec::new());
    if !maps.is_empty() {
        write_compound(&mut list, LIST, maps.iter().map(|map| Value::Encoded(map)));
    }
    list
}

impl Amqp {
    /// Acts on the next header or frame. Returns its length, or 0 if it is not whole.
    #[inline]
    pub(super) fn take_input(&mut self, input: &[u8]) -> Result<usize, Fault> {
        let (key, limit) = match self.phase {
            Phase::Frames => ("amqp-frame-size", self.limits.amqp_frame_size),
            Phase::FirstHeader | Phase::HeaderAfterSasl => return Ok(self.take_header(input)),
            Phase::LoggingIn { .. } => return Ok(0),
            // More than the specification allows before `open`, since clients do send more.
            _ => ("handshake-size", self.limits.handshake_size),
        };
        let frame = Frame::read(input, limit as u32).map_err(|error| Fault::of_frame(error, key))?;
        let Some(Frame { channel, performative, payload, len }) = frame else { return Ok(0) };
        match (self.phase, performative) {
            (_, None) => {}
            (Phase::Frames, Some(Performative::Close(close))) => {
                self.close(if close.error.is_some() { Leaving::Unsure } else { Leaving::Clean }, None);
            }
            (Phase::Frames, Some(performative)) => self.on_frame(channel, &performative, payload)?,
            (Phase::Sasl | Phase::SaslResponse, Some(performative)) => self.on_sasl(performative),
            (_, Some(Performative::Open(open))) => self.on_open(&open)?,
            _ => return Err(Fault::violation("amqp:illegal-state", "the first frame must be open")),
        }
        Ok(len)
    }

    fn take_header(&mut self, input: &[u8]) -> usize {
        let start = &input[..input.len().min(AMQP_HEADER.len())];
        let is_first = self.phase == Phase::FirstHeader;
        let (header, phase) = match () {
            () if AMQP_HEADER.starts_with(start) => (AMQP_HEADER, Phase::Open),
            () if is_first && SASL_HEADER.starts_with(start) => (SASL_HEADER, Phase::Sasl),
            () => (if is_first { SASL_HEADER } else { AMQP_HEADER }, Phase::Ended),
        };
        if start.len() < header.len() && phase != Phase::Ended {
            return 0;
        }
        self.output.extend_from_slice(header);
        self.phase = phase;
        match phase {
            Phase::Sasl => self.offer_mechanisms(),
            Phase::Open if is_first => self.start_login(None, false),
            _ => {}
        }
        start.len()
    }

    pub(super) fn adopt_frame_limit(&mut self, open: &Open) {
        self.frame_limit = open.max_frame_size.unwrap_or(u32::MAX).clamp(MIN_MAX_FRAME_SIZE, MAX_WRITTEN_FRAME_SIZE);
    }

    fn on_open(&mut self, open: &Open) -> Result<(), Fault> {
        self.adopt_frame_limit(open);
        self.obstacle.take().map_or(Ok(()), Err)?;
        let transactional_id =
            ["transactional-id", "transactional_id"].iter().find_map(|name| open.properties.get(name).to_text());
        let silence = open.idle_time_out.filter(|&ms| ms > 0);
        let problem = if open.max_frame_size.is_some_and(|size| size < MIN_MAX_FRAME_SIZE) {
            format!("max-frame-size must be at least {MIN_MAX_FRAME_SIZE}")
        } else if open.container_id.len().max(transactional_id.as_ref().map_or(0, |id| id.len())) > MAX_ID_BYTES {
            format!("container-id or transactional-id is longer than the limit of {MAX_ID_BYTES} bytes")
        } else if silence.is_some_and(|ms| ms < MIN_IDLE_TIMEOUT_MS) {
            format!("idle-time-out must be at least {MIN_IDLE_TIMEOUT_MS} ms")
        } else {
            // A client that asks for no heart-beats may well be unable to send any while it works.
            self.idle_timeout = self.idle_timeout.filter(|_| silence.is_some());
            self.timers.on_open(silence.map(|ms| Duration::from_millis(ms.into())), self.idle_timeout);
            (self.phase, self.container_id) = (Phase::Frames, open.container_id.to_owned());
            // First, since the older connection may have the same client id.
            transactional_id.map(|id| self.session.push(Op::Fence { transactional_id: id.into_owned() }, true));
            let is_sole = open.desired_capabilities.contains(SOLE_CONNECTION);
            self.request(0, Op::Identify { client_id: self.container_id.clone(), is_sole }, Answer::Open);
            return Ok(());
        };
        Err(Code::Invalid.because(problem).into())
    }

    pub(super) fn write_open(&mut self, is_refused: bool) {
        let mut properties =
            vec![("product", Value::String("Spillway")), ("version", Value::String(env!("CARGO_PKG_VERSION")))];
        properties.extend(is_refused.then_some(("amqp:connection-establishment-failed", Value::Bool(true))));
        let nodes = self.login.as_ref().map(|login| failover_list(&login.visit.alternatives())).unwrap_or_default();
        properties.extend((!nodes.is_empty()).then_some(("failover-server-list", Value::Encoded(&nodes))));
        let open = Open {
            container_id: "spillway",
            max_frame_size: Some(self.limits.amqp_frame_size as u32),
            // Half, as the specification advises, so that a late heart-beat does no harm.
            idle_time_out: self.idle_timeout.map(|timeout| (timeout / 2).as_millis().try_into().unwrap_or(u32::MAX)),
            offered_capabilities: Symbols::Given(CAPABILITIES),
            properties: Entries::Given(&properties),
            ..Open::default()
        };
        write_frame(&mut self.output, 0, &open);
        self.is_open_sent = true;
    }

    /// Answers what came before, and then closes. Sends that are blocked do not hold that up.
    pub(super) fn close(&mut self, leaving: Leaving, fault: Option<Fault>) {
        self.bridge.iter_mut().zip(&fault).for_each(|(bridge, fault)| bridge.fail(&fault.refusal.message));
        self.stop_consuming(leaving);
        self.request(0, Op::Barrier, Answer::Close(fault.map(Box::new)));
    }

    pub(super) fn stop_consuming(&mut self, leaving: Leaving) {
        if self.phase < Phase::Closing {
            let leaving = self.leaving_as_bridge(leaving);
            self.is_mute |= self.phase < Phase::Open;
            (self.phase, self.next_spill) = (Phase::Closing, None);
            self.timers.on_closing();
            self.auto_acks.leave(None, leaving, &mut self.session);
            self.session.push(Op::UnsubscribeAll(leaving), true);
            self.links.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.leave_link(id, leaving));
            self.session.orphan();
        }
    }

    pub(super) fn write_close(&mut self, fault: Option<&Fault>) {
        if let Some(Fault { refusal, .. }) =
            fault.filter(|fault| !matches!(fault.refusal.code, Code::Stopping | Code::Busy | Code::NoQuorum))
        {
            match &mut self.bridge {
                Some(bridge) => bridge.fail(&refusal.message),
                None => tracing::info!("closing the AMQP connection from {}: {:?}", self.peer, refusal.message),
            }
        }
        if std::mem::replace(&mut self.is_mute, true) || self.phase < Phase::Open {
            return;
        }
        if !self.is_open_sent {
            self.write_open(true);
        }
        with_error(fault, |error| write_frame(&mut self.output, 0, &Close { error }));
    }
}
