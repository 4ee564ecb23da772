//! Random and mostly well-formed AMQP. The broker must live, keep to the protocol, and be left with nothing.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value as Json, json};
use spillway_message::value::{LIST, MAP, Value, write_compound};

use crate::support::amqp::*;
use crate::support::{Broker, variable, wait_for};

const CONFIG: &str = "
max-message-size = '700KiB'
limits.transaction-size = '2MiB'
queues.looked = { non-destructive = true }
[address-settings]
'#' = { max-delivery-attempts = 3 }
block = { address-full-policy = 'BLOCK', max-size-messages = 3 }
fail = { address-full-policy = 'FAIL', max-size-messages = 3 }
paged = { max-size-bytes = 0 }";
const ADDRESSES: [&str; 12] =
    ["q", "q", "block", "block", "fail", "paged", "looked", "/topic/t", "/topic/#", "t::c0.a", "/topic/block", ""];
/// Its `end` shows that the broker has answered a burst.
const SYNC_CHANNEL: u16 = 99;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Producer,
    Coordinator,
    Consumer,
}

struct Link {
    kind: Use,
    has_credit: bool,
    received: u32,
    /// The rest of a message that it has begun.
    unsent: Vec<u8>,
}

#[derive(Default)]
struct Session {
    links: BTreeMap<u32, Link>,
    frames: u32,
    last_delivery: u32,
}

struct Client {
    peer: Peer,
    sessions: BTreeMap<u16, Session>,
    transactions: Vec<Vec<u8>>,
    /// The channels and handles that the broker has open, by its own frames.
    open: BTreeMap<u16, Vec<u32>>,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn one_in(random: &mut Rng, count: u32) -> bool {
    random.u32(..count) == 0
}

fn address<'a>(random: &mut Rng, temporaries: &'a [String]) -> &'a str {
    let temporary = random.choice(temporaries.iter().rev().take(3)).filter(|_| one_in(random, 5));
    temporary.map_or(pick(random, &ADDRESSES), String::as_str)
}

fn outcome(random: &mut Rng) -> Outcome<'static> {
    match random.u8(..8) {
        0 => Outcome::Rejected(Rejected::default()),
        1 => Outcome::Released(Released {}),
        2 | 3 => Outcome::Modified(Modified { delivery_failed: random.bool(), undeliverable_here: random.bool() }),
        _ => Outcome::Accepted(Accepted {}),
    }
}

fn message(random: &mut Rng, to: &str) -> Vec<u8> {
    let ttl = one_in(random, 10).then(|| pick(random, &[0, 1, u32::MAX]));
    let priority = one_in(random, 4).then(|| random.u8(..12));
    let mut bytes = encode(&MessageHeader { durable: one_in(random, 4), priority, ttl, ..MessageHeader::default() });
    let extreme =
        pick(random, &[Value::Unsigned(u64::MAX), Value::Signed(i64::MAX), Value::Signed(-1), Value::Unsigned(2)]);
    if one_in(random, 10) {
        bytes.extend([0, 0x53, 0x72]);
        let key = pick(random, &["x-opt-delivery-time", "x-opt-delivery-delay", "x-opt-jms-dest"]);
        write_compound(&mut bytes, MAP, [Value::Symbol(key), extreme]);
    }
    let mut properties = [Value::Null; 11];
    properties[2] = Value::String(to);
    properties[8] = if one_in(random, 10) { extreme } else { Value::Null };
    properties[10] = pick(random, &[Value::Null, Value::Null, Value::String("g"), Value::String("h")]);
    bytes.extend([0, 0x53, 0x73]);
    write_compound(&mut bytes, LIST, properties);
    if one_in(random, 10) {
        bytes.extend([0, 0x53, 0x74]);
        write_compound(
            &mut bytes,
            MAP,
            [Value::String(pick(random, &["_AMQ_DUPL_ID", "AMQ_SCHEDULED_DELAY"])), extreme],
        );
    }
    let size = if one_in(random, 25) { random.usize(250_000..750_000) } else { random.usize(..1500) };
    bytes.extend(data(&vec![b'x'; size]));
    bytes
}

impl Client {
    fn new(broker: &Broker, random: &mut Rng) -> Client {
        let (container_id, max_frame_size) = (pick(random, &["c0", "c1"]), one_in(random, 4).then_some(512));
        let peer = Peer::open(broker, Open { container_id, max_frame_size, ..Open::default() });
        Client { peer, sessions: BTreeMap::new(), transactions: Vec::new(), open: BTreeMap::new() }
    }

    fn transaction(&self, random: &mut Rng) -> Option<Vec<u8>> {
        if one_in(random, 100) { Some(vec![0; 8]) } else { random.choice(&self.transactions).cloned() }
    }

    fn write_frame(&mut self, random: &mut Rng, temporaries: &[String]) {
        let (channel, handle, is_careless) = (random.u16(..2), random.u32(..5), one_in(random, 60));
        let transaction = self.transaction(random);
        let peer = &mut self.peer;
        peer.channel = channel;
        let Some(session) = self.sessions.get_mut(&channel) else {
            self.sessions.insert(channel, Session::default());
            peer.write_begin(pick(random, &[0, 1, WIDE, u32::MAX]));
            return;
        };
        if one_in(random, 150) {
            self.sessions.remove(&channel);
            peer.write(&End { error: one_in(random, 3).then(Error::default) });
            return;
        }
        let handle_used = if is_careless && one_in(random, 4) { random.u32(..6) } else { handle };
        let Some(link) = session.links.get_mut(&handle) else {
            let kind = attach(peer, random, handle_used, temporaries);
            session.links.insert(handle, Link { kind, has_credit: false, received: 0, unsent: Vec::new() });
            return;
        };
        let kind =
            if is_careless { pick(random, &[Use::Producer, Use::Coordinator, Use::Consumer]) } else { link.kind };
        match kind {
            _ if one_in(random, 15) => {
                session.links.remove(&handle);
                peer.write(&Detach { handle, closed: random.bool(), error: one_in(random, 5).then(Error::default) });
            }
            Use::Consumer if random.bool() => {
                peer.write(&Flow {
                    next_incoming_id: Some(if is_careless { random.u32(..) } else { session.frames }),
                    incoming_window: pick(random, &[0, 1, 5, WIDE, WIDE, u32::MAX]),
                    delivery_count: Some(if is_careless { random.u32(..) } else { link.received }),
                    drain: one_in(random, 3),
                    echo: one_in(random, 5),
                    ..flow(handle_used, pick(random, &[0, 1, 3, 20, u32::MAX]))
                });
            }
            Use::Consumer => {
                let first =
                    if is_careless { random.u32(..) } else { session.last_delivery.saturating_sub(random.u32(..8)) };
                let (last, outcome) = (random.bool().then(|| first.wrapping_add(random.u32(..8))), outcome(random));
                let within = transaction.as_ref().filter(|_| random.bool()).map(|id| within(id, Some(outcome)));
                let state = within.or(Some(outcome.into())).filter(|_| !one_in(random, 10));
                peer.write(&Disposition { role: Role::Receiver, first, last, settled: random.bool(), state });
            }
            _ if !link.has_credit && !is_careless => {}
            Use::Coordinator => {
                let request = match transaction.filter(|_| random.bool()) {
                    Some(id) => {
                        self.transactions.retain(|other| *other != id || is_careless);
                        control(&Discharge { txn_id: &id, fail: Some(one_in(random, 3)) })
                    }
                    None => control(&Declare::default()),
                };
                peer.submit(handle_used, None, &request);
            }
            Use::Producer => {
                if link.unsent.is_empty() {
                    let to = address(random, temporaries);
                    link.unsent = message(random, to);
                }
                if is_careless {
                    let index = random.usize(..link.unsent.len().min(60));
                    link.unsent[index] = random.u8(..);
                }
                let len = if one_in(random, 4) { random.usize(..link.unsent.len()) } else { link.unsent.len() };
                let aborted = one_in(random, 30);
                let state = transaction.as_ref().filter(|_| random.bool()).map(|id| within(id, None));
                let (more, settled) = (len < link.unsent.len(), one_in(random, 5));
                let transfer = Transfer { more, settled, state, ..peer.delivery(handle_used) };
                peer.write_message(Transfer { more: more || aborted, ..transfer }, &link.unsent[..len]);
                link.unsent.drain(..len);
                if aborted {
                    link.unsent.clear();
                    peer.write_transfer(Transfer { aborted, ..transfer }, &[]);
                }
            }
        }
    }

    /// Reads the answers to all that it has written. Returns whether the connection is still open.
    fn catch_up(&mut self, temporaries: &mut Vec<String>) -> bool {
        self.peer.channel = SYNC_CHANNEL;
        self.peer.write_begin(0).write(&End::default());
        loop {
            let bytes = self.peer.try_read_bytes().expect("the broker hung, or hung up without a close");
            let Frame { channel, performative, .. } = Frame::read(&bytes, u32::MAX).unwrap().unwrap();
            let performative = performative.unwrap();
            self.check_order(channel, &performative);
            match performative {
                Performative::Close(_) => return false,
                Performative::End(_) if channel == SYNC_CHANNEL => return true,
                Performative::Attach(attach) => {
                    let target = Target::of(attach.target).unwrap().and_then(|target| target.address);
                    let names = target.into_iter().chain(attach.source.and_then(|source| source.address));
                    temporaries.extend(names.filter(|name| name.starts_with("$temp.")).map(String::from));
                }
                Performative::Disposition(Disposition { state: Some(State::Declared(declared)), .. }) => {
                    self.transactions.push(declared.txn_id.to_vec());
                    self.transactions.drain(..self.transactions.len().saturating_sub(2));
                }
                performative => self.note(channel, performative),
            }
        }
    }

    /// Follows the broker loosely: a frame may be about an earlier user of its channel or handle.
    fn note(&mut self, channel: u16, performative: Performative) {
        let Some(session) = self.sessions.get_mut(&channel) else { return };
        self.peer.channel = channel;
        match performative {
            Performative::End(End { error: Some(_) }) => {
                self.sessions.remove(&channel);
                self.transactions.clear();
                self.peer.write(&End::default());
            }
            Performative::Detach(Detach { handle, error: Some(_), .. }) if session.links.remove(&handle).is_some() => {
                self.peer.write(&detach(handle));
            }
            Performative::Flow(Flow { handle: Some(handle), link_credit, delivery_count, .. }) => {
                session.links.entry(handle).and_modify(|link| {
                    (link.has_credit, link.received) = (link_credit > Some(0), delivery_count.unwrap());
                });
            }
            Performative::Transfer(Transfer { handle, delivery_id, more, .. }) => {
                (session.frames, session.last_delivery) = (session.frames + 1, delivery_id.unwrap());
                session
                    .links
                    .entry(handle)
                    .and_modify(|link| link.received = link.received.wrapping_add((!more).into()));
            }
            _ => {}
        }
    }

    /// The broker uses a channel or a handle only between its own frames that open and close it.
    fn check_order(&mut self, channel: u16, performative: &Performative) {
        let is_in_order = match (performative, self.open.get_mut(&channel)) {
            (Performative::Close(_), _) => true,
            (Performative::Begin(_), _) => self.open.insert(channel, Vec::new()).is_none(),
            (_, None) => false,
            (Performative::End(_), _) => self.open.remove(&channel).is_some(),
            (Performative::Attach(attach), Some(handles)) => {
                handles.push(attach.handle);
                handles.iter().filter(|&&handle| handle == attach.handle).count() == 1
            }
            (Performative::Detach(detach), Some(handles)) => {
                handles.extract_if(.., |handle| *handle == detach.handle).count() == 1
            }
            (Performative::Transfer(transfer), Some(handles)) => handles.contains(&transfer.handle),
            (Performative::Flow(flow), Some(handles)) => flow.handle.is_none_or(|handle| handles.contains(&handle)),
            _ => true,
        };
        assert!(is_in_order, "out of order on channel {channel}: {performative:?}");
    }
}

fn attach(peer: &mut Peer, random: &mut Rng, handle: u32, temporaries: &[String]) -> Use {
    let kind = pick(random, &[Use::Producer, Use::Producer, Use::Consumer, Use::Consumer, Use::Coordinator]);
    let (address, dynamic) = (Some(address(random, temporaries)), one_in(random, 10));
    let capabilities: [&[&str]; 6] = [&[], &[], &["queue"], &["topic"], &["topic", "shared"], &["shared", "global"]];
    let capabilities = Symbols::Given(pick(random, &capabilities));
    let target = match kind {
        Use::Coordinator => coordinator(),
        _ => encode(&Target { address, dynamic, capabilities, ..Target::default() }),
    };
    let selector = selector_filter(pick(random, &["JMSPriority > 4", "JMSXGroupID = 'g'", "not valid"]));
    let filter = [("selector", Value::Encoded(&selector))];
    let source = Source {
        address,
        dynamic,
        capabilities,
        durable: one_in(random, 4).then_some(2),
        distribution_mode: one_in(random, 5).then_some(Symbol("copy")),
        filter: Entries::Given(&filter[..one_in(random, 5).into()]),
        default_outcome: random.bool().then(|| outcome(random)),
        ..Source::default()
    };
    peer.write(&Attach {
        name: pick(random, &["a", "a|2", "b"]),
        handle,
        role: if kind == Use::Consumer { Role::Receiver } else { Role::Sender },
        snd_settle_mode: Some(random.u8(..3)),
        source: Some(source).filter(|_| !one_in(random, 15)),
        target: Value::Encoded(&target),
        initial_delivery_count: Some(pick(random, &[0, u32::MAX])),
        ..Attach::default()
    });
    kind
}

fn run(broker: &Broker, random: &mut Rng) {
    let (mut clients, mut temporaries) = ([(); 3].map(|()| Client::new(broker, random)), Vec::new());
    for _ in 0..400 {
        let client = &mut clients[random.usize(..3)];
        (0..random.u8(1..16)).for_each(|_| client.write_frame(random, &temporaries));
        let is_open = match random.u8(..100) {
            0 => {
                client.peer.output.truncate(random.usize(..=client.peer.output.len()));
                _ = client.peer.flush();
                false
            }
            1 => {
                client.peer.write(&Close::default());
                client.catch_up(&mut temporaries)
            }
            2 => {
                let queue = pick(random, &["q", "block", "paged", "c0.a"]);
                _ = client.peer.flush();
                broker.api("DELETE", &format!("/queues/{queue}"), Json::Null);
                true
            }
            3..25 => client.peer.flush().is_ok(),
            _ => client.catch_up(&mut temporaries),
        };
        if !is_open {
            *client = Client::new(broker, random);
        }
    }
}

fn assert_nothing_is_left(broker: &Broker) {
    // The blocked sends of clients that have gone are still to be done.
    broker.patch_settings("block", json!({"address-full-policy": "PAGE"}));
    wait_for(|| {
        for queue in broker.names("/queues?limit=1000") {
            // A garbled `to` may name any queue.
            let escaped: String = queue.bytes().map(|byte| format!("%{byte:02x}")).collect();
            broker.api("POST", &format!("/queues/{escaped}/purge"), Json::Null);
        }
        let (report, addresses) = (broker.get("/broker"), broker.get("/addresses?limit=1000").field("items"));
        let is_used =
            |address: &&Json| address["size_bytes"] != 0 || address["name"].as_str().unwrap().starts_with("$temp.");
        let used = Vec::from_iter(addresses.as_array().unwrap().iter().filter(is_used));
        let is_clear = report.number("memory_bytes") + report.number("connection_count") == 0 && used.is_empty();
        is_clear.then_some(()).ok_or_else(|| format!("{used:?} in {}", report.text))
    });
    broker.patch_settings("block", json!({"address-full-policy": null}));
}

#[test]
fn random_frames_leave_the_broker_alive_and_empty() {
    let (mut broker, first) = (Broker::start(CONFIG), variable("AMQP_SEED", 1));
    for seed in first..first + variable("AMQP_SEEDS", 6) {
        println!("seed {seed}");
        run(&broker, &mut Rng::with_seed(seed));
        assert_nothing_is_left(&broker);
    }
    assert!(!broker.log().contains("panicked"));
    broker.stop_and_restart();
    assert_nothing_is_left(&broker);
}
