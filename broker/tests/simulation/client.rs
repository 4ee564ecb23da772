//! A connection that speaks to the engine directly, and tells the model all that it learns.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Poll;

use fastrand::Rng;
use spillway_broker::{
    Broker, Code, DUPLICATE_ID, Delivery, Destination, Event, NamedSubscription, OnRefusal, Op, Outcome, Peer,
    RoutingType, Selector, Sequenced, Session, Settle, Stamp, Start, Subscribe,
};
use spillway_message::value::Value;
use spillway_message::{BodyKind, Header, Message, Properties, Sections, SectionsWriter, annotation};

use crate::machine::context;
use crate::model::{ADDRESSES, Copy, Effect, KEYS, Model, Sent, body};

const CHUNK: usize = 20_000;
pub const REPLAY: &str = "replay";

pub struct Received {
    pub copy: Copy,
    pub address: String,
    pub body: Vec<u8>,
    pub delivery: Delivery,
}

pub struct Client {
    pub session: Session,
    /// Tells this connection's sends from every other's.
    producer: u64,
    /// If it is idempotent: the next number for each address, and what a rollback goes back to.
    sequences: Option<[[u64; ADDRESSES.len()]; 2]>,
    /// The address, queue and selected key of each subscription.
    subscriptions: Vec<(String, String, Option<u64>)>,
    /// Deliveries whose bodies are still being read, in order, and then those that are whole.
    arriving: VecDeque<Received>,
    pub received: Vec<Received>,
    /// The offset and number of each message that a replay has brought.
    pub replayed: Vec<(u64, u64)>,
    effects: BTreeMap<u64, u64>,
    transaction: Option<(u64, Effect)>,
    last_transaction: u64,
    pub is_refused: bool,
}

impl Client {
    pub fn new(broker: &Broker, random: &mut Rng) -> Client {
        Client {
            session: broker.session(Peer { protocol: "none", address: "simulation".into() }, OnRefusal::End),
            producer: random.u64(..),
            sequences: random.bool().then(Default::default),
            subscriptions: Vec::new(),
            arriving: VecDeque::new(),
            received: Vec::new(),
            replayed: Vec::new(),
            effects: BTreeMap::new(),
            transaction: None,
            last_transaction: 0,
            is_refused: false,
        }
    }

    /// With a key, it selects only the messages that have it.
    pub fn subscribe(&mut self, address: &str, queue: &str, prefetch: u64, key: Option<u64>) {
        let subscribe = Subscribe {
            id: self.subscriptions.len() as u64,
            from: Some(Destination { address: address.into(), routing: None, queue: Some(queue.into()) }),
            selector: key.and_then(|key| Selector::parse(&format!("key = {key}")).unwrap()),
            priority: (prefetch % 5 / 4) as i32,
            prefetch,
            ..Subscribe::default()
        };
        self.session.push(Op::Subscribe(Box::new(subscribe)), true);
        self.subscriptions.push((address.into(), queue.into(), key));
    }

    /// With a name, it is durable. Its messages belong to no queue of the model.
    pub fn replay(&mut self, address: &str, start: Start, name: Option<&str>) {
        let subscribe = Subscribe {
            id: self.subscriptions.len() as u64,
            from: Some(Destination::parse(address)),
            named: name.map(|name| NamedSubscription { queue: name.into(), is_durable: true, is_shared: true }),
            start: Some(start),
            ..Subscribe::default()
        };
        self.session.push(Op::Subscribe(Box::new(subscribe)), true);
        self.subscriptions.push((address.into(), REPLAY.into(), None));
    }

    pub fn send(&mut self, model: &mut Model, random: &mut Rng, now: u64) {
        if let Some(number) = model.stored_with_id(random.usize(..8)).filter(|_| random.u8(..20) == 0) {
            return self.transmit(number, Effect::default(), model);
        }
        let len = match random.u8(..20) {
            0 => random.usize(CHUNK..5 * CHUNK),
            1..=5 => random.usize(2000..CHUNK),
            _ => random.usize(16..500),
        };
        let (number, address) = (model.sent.len() as u64, random.usize(..ADDRESSES.len()));
        let mut rarely = |value: fn(&mut Rng) -> u64| if random.u8(..10) == 0 { value(random) } else { 0 };
        let time = |delay: u64| if delay == 0 { 0 } else { now + delay };
        let header = Header {
            durable: rarely(|_| 1) == 0,
            grouped: rarely(|_| 1) == 1,
            has_duplicate_id: rarely(|_| 1) == 1,
            priority: (4 + rarely(|random| random.u64(..10)) as u8) % 10,
            deliver_at: time(rarely(|random| random.u64(..500))),
            expires: time(rarely(|random| random.u64(..500))),
            ..Header::durable_at(now)
        };
        let sequence = self.sequences.as_mut().map(|[next, _]| {
            next[address] += 1;
            next[address] - 1
        });
        model.sent.push(Sent { producer: self.producer, address, header, len, sequence, order: 0 });
        let adds = ADDRESSES[address].2.iter().map(|queue| (queue.to_string(), number)).collect();
        self.transmit(number, Effect { adds, removes: Vec::new() }, model);
    }

    fn transmit(&mut self, number: u64, effect: Effect, model: &mut Model) {
        let Sent { producer, address, header, len, sequence, .. } = model.sent[number as usize];
        let (producer, checksum) = (producer.to_string().into(), number as u32);
        let stamp = sequence.map(|sequence| Stamp::Sequenced(Sequenced { producer, epoch: 0, sequence, checksum }));
        let (address, is_topic, _) = ADDRESSES[address];
        let routing = Some(if is_topic { RoutingType::Multicast } else { RoutingType::Anycast });
        let to = Arc::new(Destination { address: address.into(), routing, queue: None });

        let (mut sections, body, group) = (Vec::new(), body(number, len), (number % KEYS).to_string());
        let mut writer = SectionsWriter(&mut sections);
        writer.properties(&Properties { group_id: header.grouped.then_some(&group), ..Properties::default() });
        writer.application_properties(&[
            ("key", Value::Unsigned(number % KEYS)),
            (DUPLICATE_ID, Value::Unsigned(number)),
        ]);
        writer.start_body(BodyKind::Bytes, len);
        if len > CHUNK {
            for chunk in body.chunks(CHUNK) {
                self.session.push(
                    Op::Chunk { upload: 0, to: to.clone(), bytes: chunk.to_vec().into(), is_durable: header.durable },
                    false,
                );
            }
        } else {
            sections.extend_from_slice(&body);
        }
        let transaction = self.transaction.as_ref().map(|(id, _)| *id);
        let op = Op::Send {
            to,
            message: Message::new(header, sections),
            upload: (len > CHUNK).then_some(0),
            transaction,
            stamp: stamp.map(Box::new),
        };
        self.push(op, effect, model, true);
    }

    pub fn settle(&mut self, index: usize, outcome: Outcome, model: &mut Model, is_awaited: bool) {
        let Received { copy, delivery, .. } = self.received.remove(index);
        let transaction = self.transaction.as_ref().map(|(id, _)| *id);
        let op = Op::Settle(Settle {
            queue: delivery.queue,
            offsets: delivery.offset..delivery.offset + 1,
            subscription: None,
            outcome,
            transaction,
            is_final: false,
        });
        let removes = if outcome == Outcome::Consumed { vec![copy] } else { Vec::new() };
        self.push(op, Effect { adds: Vec::new(), removes }, model, is_awaited);
    }

    fn push(&mut self, op: Op, effect: Effect, model: &mut Model, is_awaited: bool) {
        let number = self.session.push(op, is_awaited);
        match &mut self.transaction {
            Some((_, whole)) => {
                whole.adds.extend(effect.adds);
                whole.removes.extend(effect.removes);
            }
            None => _ = self.effects.insert(number, model.begin(effect)),
        }
    }

    /// Begins a transaction, or ends the open one.
    pub fn toggle_transaction(&mut self, should_commit: bool, model: &mut Model) {
        match self.transaction.take() {
            Some((id, effect)) if should_commit => self.push(Op::Commit(id), effect, model, true),
            Some((id, _)) => {
                self.session.push(Op::Abort(id), true);
                self.sequences = self.sequences.map(|[_, before]| [before; 2]);
            }
            None => {
                self.sequences = self.sequences.map(|[next, _]| [next; 2]);
                self.last_transaction += 1;
                self.transaction = Some((self.last_transaction, Effect::default()));
            }
        }
    }

    pub fn is_reading(&self) -> bool {
        !self.arriving.is_empty()
    }

    /// Sends what is queued, takes what has come, and returns where in `received` the new messages start.
    pub fn exchange(&mut self, model: &mut Model) -> usize {
        let known = self.received.len();
        while !self.is_refused
            && let Poll::Ready(events) = self.session.poll_events(&mut context())
        {
            events.into_iter().for_each(|event| self.on_event(event, model));
        }
        let is_whole = |received: &mut Received| {
            received.delivery.message.large.is_none_or(|body| body.len == received.body.len() as u64)
        };
        while let Some(mut received) = self.arriving.pop_front_if(is_whole) {
            if let Some(body) = received.delivery.message.large {
                self.session.push(Op::ReleaseBody(body.stage), false);
            }
            received.copy.1 = u64::from_le_bytes(*received.body.first_chunk().unwrap());
            let (_, _, key) = self.subscriptions[received.delivery.subscription as usize];
            assert!(
                key.is_none_or(|key| key == received.copy.1 % KEYS),
                "the selector let {:?} through",
                received.copy
            );
            self.session.taken(&received.delivery);
            if received.copy.0 != REPLAY {
                self.received.push(received);
                continue;
            }
            let Delivery { queue, offset, subscription, .. } = received.delivery;
            model.on_sight(received.copy.1, &received.address, offset, &received.body);
            self.replayed.push((offset, received.copy.1));
            let (offsets, subscription, outcome) = (offset..offset + 1, Some(subscription), Outcome::Consumed);
            let settle = Settle { queue, offsets, subscription, outcome, transaction: None, is_final: false };
            self.session.push(Op::Settle(settle), false);
        }
        self.session.flush();
        known
    }

    fn on_event(&mut self, event: Event, model: &mut Model) {
        match event {
            Event::Confirmed { ops, .. } => {
                self.effects.extract_if(ops, |_, _| true).for_each(|(_, effect)| model.confirm(effect))
            }
            Event::Refused { op, refusal } => {
                let is_disk_failure = refusal.message.contains("the simulated disk has failed");
                let is_expected = matches!(refusal.code, Code::AddressFull | Code::OffsetOutOfRange | Code::Stopping);
                assert!(is_disk_failure || is_expected, "{refusal}");
                op.and_then(|op| self.effects.remove(&op)).into_iter().for_each(|effect| model.refuse(effect));
                self.is_refused = true;
            }
            Event::Delivery(delivery) => {
                let (address, queue, _) = self.subscriptions[delivery.subscription as usize].clone();
                let sections = Sections::of(&delivery.message);
                let origin = sections.annotations.get(annotation::ORIGINAL_QUEUE).as_str().map_or(queue, str::to_owned);
                if let Some(body) = delivery.message.large {
                    (0..body.len.div_ceil(CHUNK as u64))
                        .for_each(|index| _ = self.session.push(Op::ReadChunk { stage: body.stage, index }, false));
                }
                self.arriving.push_back(Received {
                    copy: (origin, 0),
                    address,
                    body: sections.body.to_vec(),
                    delivery,
                });
            }
            Event::Chunk { stage, bytes, .. } => {
                let is_short = |received: &&mut Received| {
                    received.delivery.message.large.is_some_and(|body| body.len > received.body.len() as u64)
                };
                let received = self.arriving.iter_mut().find(is_short).unwrap();
                assert_eq!(received.delivery.message.large.unwrap().stage, stage);
                received.body.extend_from_slice(&bytes);
            }
            _ => {}
        }
    }
}
