//! One seed's story: random traffic, operators and faults, with an audit after every restart.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use spillway_broker::{Action, Leaving, Op, Outcome, Query, QueueSpec, RoutingType, Selection, Start};
use spillway_journal::disk::Disk;
use spillway_settings::{Overrides, SettingsChange};

use crate::client::{Client, REPLAY};
use crate::machine::{Machine, context};
use crate::model::{ADDRESSES, KEYS, LAST_VALUES, Model, NextSequences};

const AMPLE: u64 = 1 << 40;

/// An operator's request that has not been answered. It tells whether it succeeded.
type Request = Pin<Box<dyn Future<Output = bool>>>;

enum Asked {
    Compact,
    Purge(&'static str),
    /// Settings carry their number as the redelivery delay, so that an audit can tell which survived.
    Settings(&'static str, u64),
}

pub struct Scenario {
    machine: Machine,
    model: Model,
    random: Rng,
    clients: Vec<Client>,
    requests: Vec<(Asked, Request)>,
    confirmed_settings: BTreeMap<&'static str, u64>,
    last_settings: u64,
    /// Every delivery's message and time.
    trace: Vec<(u64, Duration)>,
}

pub fn replacement(settings: &Value) -> SettingsChange {
    SettingsChange::Replace(Overrides::from_json(settings.as_object().unwrap()).unwrap())
}

impl Scenario {
    pub fn run(seed: u64) -> Vec<(u64, Duration)> {
        let mut scenario = Scenario {
            machine: Machine::new(seed),
            model: Model::default(),
            random: Rng::with_seed(!seed),
            clients: Vec::new(),
            requests: Vec::new(),
            confirmed_settings: BTreeMap::new(),
            last_settings: 0,
            trace: Vec::new(),
        };
        for (address, is_topic, queues) in ADDRESSES {
            for queue in queues {
                let routing_type = Some(if is_topic { RoutingType::Multicast } else { RoutingType::Anycast });
                let spec = QueueSpec {
                    address: Some(address.into()),
                    routing_type,
                    last_value_key: (address == LAST_VALUES).then(|| "key".into()),
                    ..QueueSpec::default()
                };
                scenario.machine.wait(async |broker| broker.create_queue(queue.to_string(), spec).await).unwrap();
            }
        }
        for (address, ..) in ADDRESSES {
            let limit = [-1, 1 << 30][scenario.random.usize(..2)];
            scenario.replace_settings(address, json!({"retention-bytes": limit}));
        }
        for _ in 0..6 {
            scenario.round();
        }
        scenario.drain();
        scenario.trace
    }

    fn replace_settings(&mut self, address: &str, settings: Value) {
        self.machine.wait(async |broker| broker.change_settings(address.into(), replacement(&settings)).await).unwrap();
    }

    fn round(&mut self) {
        let most = if self.random.u8(..4) == 0 { 30 } else { 700 };
        let (steps, appetite) = (self.random.usize(..most), self.random.u8(..45));
        (0..steps).for_each(|_| self.step(appetite));
        match self.random.u8(..10) {
            0 => self.quiesce(),
            1 => {
                self.machine.broker.stop();
                self.machine.step_until("a clean stop", |machine| !machine.is_running());
                self.restart(true);
            }
            _ => {
                // Short fuses end in the middle of a job.
                self.machine.disk.fail_after(Some(self.random.u64(..40)));
                for _ in 0..200 {
                    if self.machine.is_running() {
                        self.step(appetite);
                    }
                }
                let is_power_cut = self.random.u8(..3) > 0;
                self.restart(is_power_cut);
            }
        }
    }

    fn step(&mut self, appetite: u8) {
        let Scenario { machine, model, random, clients, .. } = self;
        clients.retain(|client| !client.is_refused);
        if clients.len() < 4 {
            clients.push(Client::new(&machine.broker, random));
        }
        let index = random.usize(..clients.len());
        let (client, (address, _, queues)) = (&mut clients[index], ADDRESSES[random.usize(..ADDRESSES.len())]);
        let queue = queues[random.usize(..queues.len())];
        match random.u8(..100) {
            0..40 if client.session.room() > 0 => {
                (0..random.u8(1..4)).for_each(|_| client.send(model, random, machine.now.epoch_ms))
            }
            roll @ 40..85 if roll - 40 < appetite => {
                for _ in 0..random.usize(..=client.received.len()) {
                    let outcome =
                        [Outcome::Failed, Outcome::Failed, Outcome::Rejected].get(random.usize(..40)).copied();
                    let index = if random.bool() { 0 } else { random.usize(..client.received.len()) };
                    client.settle(index, outcome.unwrap_or(Outcome::Consumed), model, random.bool());
                }
            }
            85..88 => client.subscribe(
                address,
                queue,
                random.u64(1..40),
                Some(random.u64(..2 * KEYS)).filter(|&key| key < KEYS),
            ),
            88..92 => client.toggle_transaction(random.u8(..4) > 0, model),
            92 => {
                client.session.push(
                    Op::UnsubscribeAll([Leaving::Clean, Leaving::Unsure, Leaving::Lost][random.usize(..3)]),
                    true,
                );
                clients.swap_remove(index);
            }
            93 => self.operate(address, queue),
            94 => machine.pass(Duration::from_millis(random.u64(..150))),
            95 if random.u8(..6) == 0 => machine.disk.leave_free([0, 100 << 10, AMPLE, AMPLE][random.usize(..4)]),
            96 if random.u8(..3) == 0 => {
                let time = Start::Time(machine.now.epoch_ms - random.u64(..500));
                client.replay(address, [Start::First, Start::Offset(random.u64(..50)), time][random.usize(..3)], None);
            }
            _ => {}
        }
        if self.random.u8(..3) > 0 {
            self.machine.step();
        }
        self.exchange();
    }

    fn operate(&mut self, address: &'static str, queue: &'static str) {
        let broker = self.machine.broker.clone();
        let request: (Asked, Request) = match self.random.u8(..10) {
            0 => {
                self.model.purge(queue);
                (
                    Asked::Purge(queue),
                    Box::pin(async move {
                        broker
                            .act(queue.into(), Selection::default(), Action::Purge)
                            .await
                            .is_ok_and(|swept| swept.stopped_by.is_none())
                    }),
                )
            }
            1..6 => (Asked::Compact, Box::pin(async move { broker.compact().await.is_ok() })),
            _ => {
                self.last_settings += 1;
                let settings = json!({
                    "address-full-policy": (["PAGE", "PAGE", "PAGE", "PAGE", "BLOCK", "FAIL"][self.random.usize(..6)]),
                    "max-size-bytes": ([0, 5000, 200_000, -1][self.random.usize(..4)]),
                    "page-size-bytes": ([4096, 300_000, 16 << 20][self.random.usize(..3)]),
                    "max-delivery-attempts": self.random.u8(1..4),
                    "retention-bytes": ([-1, -1, 30_000, 600_000][self.random.usize(..4)]),
                    "retention-time": ([-1, 300, 100_000][self.random.usize(..3)]),
                    "redelivery-delay": self.last_settings,
                });
                let change = replacement(&settings);
                let request = async move { broker.change_settings(address.into(), change).await.is_ok() };
                (Asked::Settings(address, self.last_settings), Box::pin(request))
            }
        };
        self.requests.push(request);
    }

    fn exchange(&mut self) {
        for client in &mut self.clients {
            let known = client.exchange(&mut self.model);
            for received in &client.received[known..] {
                self.model.on_delivery(&received.copy, &received.address, received.delivery.offset, &received.body);
                self.trace.push((received.copy.1, self.machine.now.steady));
            }
        }
        self.requests.retain_mut(|(asked, request)| {
            let std::task::Poll::Ready(is_done) = request.as_mut().poll(&mut context()) else { return true };
            match *asked {
                Asked::Settings(address, number) if is_done => _ = self.confirmed_settings.insert(address, number),
                Asked::Purge(queue) => *self.model.purges_under_way.get_mut(queue).unwrap() -= 1,
                _ => {}
            }
            false
        });
    }

    fn restart(&mut self, is_power_cut: bool) {
        self.exchange();
        self.machine.restart(is_power_cut);
        (self.clients, self.requests) = (Vec::new(), Vec::new());
        self.audit(true);
        // What the audit saw must stay, even if recovery found it unsynced.
        if self.random.u8(..3) == 0 {
            self.machine.restart(true);
            self.audit(true);
        }
        self.check_retention();
    }

    /// Rewinds a durable replay of one address, and reads it to its end, with or without a power cut in between.
    fn check_retention(&mut self) {
        let (address, ..) = ADDRESSES[self.random.usize(..ADDRESSES.len())];
        let first_offset = |machine: &mut Machine| {
            machine.wait(async |broker| broker.address(address.into()).await).unwrap().first_offset
        };
        if first_offset(&mut self.machine).is_none() {
            return;
        }
        let mut client = Client::new(&self.machine.broker, &mut self.random);
        client.replay(address, Start::Next, Some(REPLAY));
        drop(client);
        self.machine.wait(async |broker| broker.rewind(REPLAY.into(), Start::First).await).unwrap();
        let first = first_offset(&mut self.machine).unwrap();
        if self.random.bool() {
            self.machine.restart(true);
        }
        let mut client = Client::new(&self.machine.broker, &mut self.random);
        client.replay(address, Start::Next, Some(REPLAY));
        self.machine.step_until("the replay to end", |machine| {
            client.exchange(&mut self.model);
            machine.wait(async |broker| broker.queue(REPLAY.into()).await).unwrap().message_count == 0
        });
        self.model.check_replay(address, first, &client.replayed);
        self.machine.wait(async |broker| broker.delete_queue(REPLAY.into()).await).unwrap();
    }

    fn next_sequences(&mut self) -> NextSequences {
        let mut next = NextSequences::new();
        for (index, (address, ..)) in ADDRESSES.into_iter().enumerate() {
            let found = self.machine.wait(async |broker| broker.producers(address.into(), None, usize::MAX).await);
            for producer in found.unwrap().items {
                next.insert((producer.producer_id.parse().unwrap(), index), producer.next_sequence);
            }
        }
        next
    }

    /// Lets every client go, without a restart.
    fn quiesce(&mut self) {
        self.clients.clear();
        self.machine.disk.leave_free(AMPLE);
        while !self.requests.is_empty() {
            self.machine.step();
            self.exchange();
        }
        // A large transaction that has been committed may still be on its way to its queues.
        (0..1000).for_each(|_| self.machine.step());
        self.audit(false);
    }

    /// Takes every message, and returns the client that holds them.
    fn take_all(&mut self) -> Client {
        self.machine.disk.leave_free(AMPLE);
        let mut client = Client::new(&self.machine.broker, &mut self.random);
        let snapshot =
            |machine: &mut Machine| machine.wait(async |broker| broker.queues(Query::first(100)).await).unwrap().items;
        let mut subscribed = BTreeSet::new();
        self.machine.step_until("every message to be delivered", |machine| {
            // Between the look and the exchange nothing may happen, or the counts would be stale.
            let (queues, was_settled) = (snapshot(machine), client.session.is_settled());
            for queue in queues.iter().filter(|queue| subscribed.insert(queue.name.clone())) {
                client.subscribe(&queue.address, &queue.name, u64::MAX, None);
            }
            client.exchange(&mut self.model);
            let held: u64 = queues.iter().map(|queue| queue.message_count).sum();
            let is_all_out = queues.iter().all(|queue| queue.message_count == queue.delivering_count);
            was_settled && is_all_out && !client.is_reading() && client.received.len() as u64 == held
        });
        client
    }

    fn audit(&mut self, has_restarted: bool) {
        let client = self.take_all();
        let found: BTreeSet<_> = client.received.iter().map(|received| received.copy.clone()).collect();
        assert_eq!(found.len(), client.received.len(), "a message is there twice");
        let next_sequences = self.next_sequences();
        self.model.audit(&found, &next_sequences, has_restarted);
        let mut by_queue: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
        for received in &client.received {
            self.model.on_delivery(&received.copy, &received.address, received.delivery.offset, &received.body);
            // A message that has failed may have waited, or moved.
            if received.delivery.count == 1 && !received.address.starts_with("DLQ.") {
                by_queue.entry(received.delivery.queue).or_default().push(received.copy.1);
            }
        }
        by_queue.values().for_each(|delivered| self.model.check_order(delivered));

        for (&address, &confirmed) in &self.confirmed_settings {
            let delay = self
                .machine
                .wait(async |broker| broker.with_settings(|table| table.resolve(address).redelivery_delay).await);
            assert!(delay.unwrap() >= confirmed, "a confirmed change of settings was lost");
        }
    }

    /// Once everything is consumed, no count is left over and no page stays on the disk.
    fn drain(&mut self) {
        let mut client = self.take_all();
        while !client.received.is_empty() {
            client.settle(0, Outcome::Consumed, &mut self.model, true);
        }
        self.machine.step_until("the last acknowledgements", |_| {
            client.exchange(&mut self.model);
            client.session.is_settled()
        });
        let next_sequences = self.next_sequences();
        self.model.audit(&BTreeSet::new(), &next_sequences, false);
        for address in self.machine.wait(async |broker| broker.addresses(Query::first(100)).await).unwrap().items {
            assert_eq!(
                (address.message_count, address.size_bytes, address.memory_bytes, address.paged_bytes),
                (0, 0, 0, 0)
            );
        }
        ADDRESSES.into_iter().for_each(|(address, ..)| self.replace_settings(address, json!({})));
        self.machine.step_until("the last page to go", |machine| machine.disk.list("paging").unwrap().is_empty());
        self.machine.step_until("the memory to be freed", |machine| {
            machine.wait(async |broker| broker.report().await).unwrap().memory_bytes == 0
        });
    }
}
