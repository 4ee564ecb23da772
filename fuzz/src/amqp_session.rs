//! AMQP frames that are mostly valid: the client counts its deliveries, and names what the broker has given it.

use spillway_message::value::{self, LIST, MAP, Value, write_compound};
use spillway_message::{BodyKind, SectionsWriter, annotation};
use spillway_protocol::fuzzing::Amqp;
use spillway_wire::amqp::*;

use crate::choices::Choices;
use crate::machine::Machine;
use crate::session::{self, Client, SELECTORS};

const ADDRESSES: &[&str] = &["a", "a", "b", "a::b", "#", "DLQ.a"];
const CAPABILITIES: &[&[&str]] =
    &[&[], &["queue"], &["topic"], &["topic", "shared"], &["topic", "shared", "global"], &["temporary-topic"]];
const ANNOTATIONS: &[&str] = &[
    annotation::DELIVERY_DELAY,
    annotation::DELIVERY_TIME,
    annotation::TO_KIND,
    annotation::REPLY_TO_KIND,
    annotation::ORIGINAL_QUEUE,
];
const PROPERTIES: &[&str] =
    &["k", "_AMQ_DUPL_ID", "producer-id", "producer-epoch", "producer-sequence", "AMQ_SCHEDULED_DELAY"];
/// Each handle keeps its role, so that most frames fit their link.
const SENDERS: &[u32] = &[0, 1];
const RECEIVERS: &[u32] = &[2, 3];
const COORDINATOR: u32 = 4;

pub fn run(input: &[u8]) {
    session::run::<AmqpClient>(input);
}

#[derive(Default)]
struct AmqpClient {
    channel: u16,
    channels: [Channel; 2],
    transactions: Vec<Vec<u8>>,
    /// The last address that the broker made up.
    temporary: String,
}

#[derive(Default)]
struct Channel {
    next_delivery: u32,
    frames_sent: u32,
    frames_heard: u32,
    last_heard: u32,
    /// For each handle, the deliveries that it has been sent, and the rest of a message that it has begun.
    received: [u32; 5],
    unsent: [Vec<u8>; 5],
}

fn any_value<'a>(choices: &mut Choices<'a>) -> Value<'a> {
    match choices.below(8) {
        0 => Value::Null,
        1 | 2 => Value::String(choices.text(&["1", "2", "a", "b"])),
        3 | 4 => Value::Unsigned(choices.pick(&[1, 0, 2, 3, 1000, u64::MAX])),
        5 => Value::Signed(choices.pick(&[1, -1, i64::MAX, i64::MIN])),
        6 => Value::Timestamp(choices.pick(&[1, -1, i64::MAX])),
        _ => Value::read(&mut choices.bytes()).unwrap_or_default(),
    }
}

fn any_message(choices: &mut Choices) -> Vec<u8> {
    let (priority, ttl) = (Some(choices.near(4) as u8), choices.one_in(8).then(|| choices.near(500)));
    let mut out = encode(&MessageHeader { durable: !choices.one_in(4), priority, ttl, ..Default::default() });
    let parts = choices.byte();
    for (bit, code, names) in
        [(1, 0x71, &[annotation::FORWARDED][..]), (2, 0x72, ANNOTATIONS), (4, 0x73, &[]), (8, 0x74, PROPERTIES)]
    {
        if parts & bit == 0 {
            continue;
        }
        out.extend([0, 0x53, code]);
        if names.is_empty() {
            write_compound(&mut out, LIST, (0..choices.below(14)).map(|_| any_value(choices)));
        } else {
            let key = if code == 0x74 { Value::String } else { Value::Symbol };
            let entries = (0..choices.below(5)).flat_map(|_| [key(choices.text(names)), any_value(choices)]);
            write_compound(&mut out, MAP, entries);
        }
    }
    if parts >= 240 {
        out.extend_from_slice(choices.bytes());
    }
    let len = choices.body_len();
    SectionsWriter(&mut out).start_body(BodyKind::Bytes, len);
    out.resize(out.len() + len, b'x');
    out
}

fn any_outcome(choices: &mut Choices) -> Outcome<'static> {
    match choices.below(4) {
        0 => Outcome::Accepted(Accepted {}),
        1 => Outcome::Released(Released {}),
        2 => Outcome::Rejected(Rejected { error: None }),
        _ => Outcome::Modified(Modified { delivery_failed: choices.one_in(2), undeliverable_here: choices.one_in(2) }),
    }
}

impl AmqpClient {
    fn channel(&mut self) -> &mut Channel {
        &mut self.channels[usize::from(self.channel)]
    }

    fn transaction(&self, choices: &mut Choices) -> Vec<u8> {
        self.transactions.iter().rev().nth(choices.pick(&[0, 0, 0, 1])).cloned().unwrap_or_default()
    }

    fn begin(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        *self.channel() = Channel::default();
        let (incoming_window, handle_max) = (choices.near(1000), Some(choices.near(100)));
        write_frame(
            out,
            self.channel,
            &Begin { incoming_window, outgoing_window: 1000, handle_max, ..Default::default() },
        );
    }

    fn attach(&mut self, handle: u32, choices: &mut Choices, out: &mut Vec<u8>) {
        let (oddities, capabilities) = (choices.byte(), Symbols::Given(choices.pick(CAPABILITIES)));
        let (dynamic, is_anonymous) = (oddities % 8 == 7, oddities % 8 == 6);
        let address = if oddities % 8 == 5 { &self.temporary } else { choices.text(ADDRESSES) };
        let address = (!dynamic && !is_anonymous).then_some(address);
        let is_receiver = RECEIVERS.contains(&handle);
        let selector = selector_filter(if oddities & 8 == 0 { "" } else { choices.text(SELECTORS) });
        let other = (oddities & 16 != 0).then(|| (choices.text(&["no-local", "from-offset"]), any_value(choices)));
        let filter = Vec::from_iter(other.into_iter().chain([("jms-selector", Value::Encoded(&selector))]));
        let source = (is_receiver && !is_anonymous).then(|| Source {
            address,
            dynamic,
            capabilities,
            durable: choices.pick(&[None, Some(2)]),
            expiry_policy: choices.pick(&[None, Some(Symbol("never"))]),
            distribution_mode: choices.one_in(8).then_some(Symbol("copy")),
            filter: Entries::Given(&filter),
            default_outcome: Some(any_outcome(choices)),
            ..Default::default()
        });
        let target = match handle {
            COORDINATOR => encode(&Coordinator::default()),
            _ => encode(&Target { address, dynamic, capabilities, ..Default::default() }),
        };
        let property = (oddities & 32 != 0).then(|| (choices.text(&["priority", "from-offset"]), any_value(choices)));
        let attach = Attach {
            name: choices.text(&[["0", "1", "2", "2|2", "4"][handle as usize]]),
            handle,
            role: if is_receiver { Role::Receiver } else { Role::Sender },
            snd_settle_mode: (oddities & 64 != 0).then(|| choices.byte() % 3),
            rcv_settle_mode: (oddities & 128 != 0).then_some(1),
            source,
            target: Value::Encoded(&target),
            initial_delivery_count: Some(choices.near(0)),
            properties: Entries::Given(property.as_slice()),
            ..Default::default()
        };
        write_frame(out, self.channel, &attach);
        self.channel().received[handle as usize] = 0;
        if is_receiver {
            self.flow(handle, choices, out);
        }
    }

    fn flow(&mut self, handle: u32, choices: &mut Choices, out: &mut Vec<u8>) {
        let (channel, flags) = (self.channel(), choices.byte());
        let flow = Flow {
            next_incoming_id: Some(choices.near(channel.frames_heard)),
            incoming_window: choices.near(1000),
            next_outgoing_id: channel.frames_sent,
            outgoing_window: 1000,
            handle: (flags % 8 != 7).then_some(handle),
            delivery_count: Some(choices.near(channel.received[handle as usize])),
            link_credit: Some(choices.near(10)),
            available: None,
            drain: flags & 24 == 24,
            echo: flags & 96 == 96,
        };
        write_frame(out, self.channel, &flow);
    }

    /// Sends a new message or the first half of one, or else the rest of one that was begun.
    fn transfer(&mut self, handle: u32, message: Vec<u8>, choices: &mut Choices, out: &mut Vec<u8>) {
        let (flags, txn_id, number) = (choices.byte(), &self.transaction(choices), self.channel);
        let channel = self.channel();
        let rest = std::mem::take(&mut channel.unsent[handle as usize]);
        let is_new = rest.is_empty();
        let (mut bytes, more) = (if is_new { message } else { rest }, flags & 6 == 6);
        if more {
            channel.unsent[handle as usize] = bytes.split_off(bytes.len() / 2);
        }
        channel.next_delivery += u32::from(is_new);
        let is_transacted = flags & 1 == 1 && !txn_id.is_empty();
        let transfer = Transfer {
            handle,
            delivery_id: Some(choices.near(channel.next_delivery.wrapping_sub(1))),
            delivery_tag: Some(b"t"),
            message_format: Some(0),
            settled: flags & 24 == 24,
            more,
            state: is_transacted.then_some(State::Transactional(TransactionalState { txn_id, outcome: None })),
            aborted: flags >= 240,
            ..Default::default()
        };
        let pieces = &mut [&bytes[..]];
        channel.frames_sent += 1;
        while !write_transfer(out, number, 60_000, &transfer, pieces) {
            channel.frames_sent += 1;
        }
    }

    fn control<'a>(&mut self, request: &impl Composite<'a>, choices: &mut Choices, out: &mut Vec<u8>) {
        self.transfer(COORDINATOR, [&[0, 0x53, 0x77], &encode(request)[..]].concat(), choices, out);
    }

    fn settle(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let (flags, outcome, txn_id) = (choices.byte(), any_outcome(choices), &self.transaction(choices));
        let state = match flags % 8 {
            0..4 => Some(outcome.into()),
            4..7 => Some(State::Transactional(TransactionalState { txn_id, outcome: Some(outcome) })),
            _ => None,
        };
        let first = choices.near(self.channel().last_heard.saturating_sub(u32::from(flags >> 6)));
        let last = (flags & 8 != 0).then(|| choices.near(first.wrapping_add(2)));
        let role = if choices.one_in(16) { Role::Sender } else { Role::Receiver };
        write_frame(out, self.channel, &Disposition { role, first, last, settled: flags & 16 == 0, state });
    }
}

impl Client for AmqpClient {
    type Server = Amqp;

    fn accept(machine: &Machine) -> Amqp {
        Amqp::new(&machine.broker, Some(std::time::Duration::from_secs(60)), "fuzz".into(), machine.visit())
    }

    fn greet(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        let flags = choices.byte();
        if flags & 1 != 0 {
            out.extend_from_slice(SASL_HEADER);
            let mechanism = Symbol(choices.text(&["ANONYMOUS", "PLAIN", "EXTERNAL"]));
            let response = choices.text(&["\0user\0password"]).as_bytes();
            let initial_response = (flags & 2 == 0).then_some(response);
            write_frame(out, 0, &SaslInit { mechanism, initial_response, hostname: None });
            if initial_response.is_none() {
                write_frame(out, 0, &SaslResponse { response });
            }
        }
        out.extend_from_slice(AMQP_HEADER);
        let property = (flags & 4 != 0).then(|| ("transactional-id", any_value(choices)));
        let open = Open {
            container_id: choices.text(&["1", "2"]),
            max_frame_size: (flags & 8 != 0).then(|| choices.near(512)),
            idle_time_out: (flags & 16 != 0).then(|| choices.near(1000)),
            desired_capabilities: Symbols::Given(if flags & 32 != 0 {
                &["sole-connection-for-container"]
            } else {
                &[]
            }),
            properties: Entries::Given(property.as_slice()),
            ..Default::default()
        };
        write_frame(out, 0, &open);
        self.begin(choices, out);
        // Most conversations start with a link of each kind, so that few choices lead to a delivery.
        if flags < 192 {
            [0, 2, COORDINATOR].into_iter().for_each(|handle| self.attach(handle, &mut Choices(&[]), out));
        }
    }

    fn speak(&mut self, choices: &mut Choices, out: &mut Vec<u8>) {
        match choices.below(32) {
            0..9 => self.transfer(SENDERS[usize::from(choices.one_in(4))], any_message(choices), choices, out),
            9..14 => self.settle(choices, out),
            14..17 => self.flow(choices.pick(&[2, 2, 2, 3, 3, 0, COORDINATOR]), choices, out),
            17..20 => self.control(&Declare::default(), choices, out),
            20..23 => {
                let (txn_id, fail) = (&self.transaction(choices), Some(choices.one_in(3)));
                self.control(&Discharge { txn_id, fail }, choices, out);
            }
            23..26 => self.attach(choices.pick(&[3, 1, 2, 0, COORDINATOR]), choices, out),
            26..28 => {
                let detach = Detach { handle: choices.below(5) as u32, closed: choices.one_in(2), error: None };
                write_frame(out, self.channel, &detach);
            }
            28 => write_frame(out, self.channel, &End::default()),
            29 => {
                self.channel = choices.pick(&[1, 0]);
                self.begin(choices, out);
            }
            30 => {
                self.channel ^= 1;
                out.extend_from_slice(EMPTY_FRAME);
            }
            _ => write_frame(out, 0, &Close::default()),
        }
    }

    fn hear(&mut self, output: &[u8]) -> usize {
        if output.starts_with(b"AMQP") {
            return AMQP_HEADER.len();
        }
        let Some(frame) = Frame::read(output, u32::MAX).expect("the broker's frames are well formed") else { return 0 };
        if frame.performative.is_some() {
            value::check(&mut &output[8..frame.len]).expect("the broker's performatives are well formed");
        }
        let channel = &mut self.channels[usize::from(frame.channel % 2)];
        match frame.performative {
            Some(Performative::Transfer(transfer)) => {
                channel.frames_heard += 1;
                channel.last_heard = transfer.delivery_id.unwrap_or(channel.last_heard);
                channel.received[transfer.handle as usize % 5] += u32::from(!transfer.more);
            }
            Some(Performative::Disposition(Disposition { state: Some(State::Declared(declared)), .. })) => {
                self.transactions.push(declared.txn_id.to_vec());
            }
            Some(Performative::Attach(attach)) => {
                if let Some(Source { dynamic: true, address: Some(address), .. }) = attach.source {
                    self.temporary = address.to_owned();
                }
            }
            _ => {}
        }
        frame.len
    }
}
