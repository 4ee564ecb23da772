//! A consume-transform-produce pipeline under kills, lost connections and zombies, alone and behind a bridge.
//!
//! `PIPELINE_MESSAGES` sets the size, and `PIPELINE_SEED` the seed that picks the moments.

use std::io;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Instant;

use fastrand::Rng;

use crate::support::{
    Broker, Client, Frame, Proxy, number, numbered, numbers, sequenced, transacted, variable, wait_until,
};

const CONFIG: &str = "journal = { file-size = '1MiB', compact-min-files = 3 }
    address-settings.'#' = { max-delivery-attempts = -1, max-size-bytes = '256KiB', page-size-bytes = '1MiB' }
    queues = { in = {}, out = {} }\n";
const BATCH: u64 = 250;

/// Whoever restarts it holds the lock, so that nobody calls a port that it has given up.
type Node = RwLock<Broker>;

#[derive(Debug, Default)]
struct Pipeline {
    total: u64,
    confirmed: AtomicU64,
    is_over: AtomicBool,
    producer_losses: AtomicU64,
    worker_losses: AtomicU64,
    zombies: AtomicU64,
}

/// Ends the clients' loops, also if the test fails.
struct Finish<'a>(&'a Pipeline);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

fn encode(frames: impl Iterator<Item = Frame>) -> Vec<u8> {
    frames.flat_map(|frame| frame.encode("1.2")).collect()
}

impl Pipeline {
    fn produce(&self, node: &Node, mut random: Rng) {
        let mut next = 0;
        while next < self.total && !self.is_over.load(SeqCst) {
            let broker = node.read().unwrap();
            // One that has lost its connection resends, and one that has lost its memory asks.
            if random.bool() {
                let found = broker.next_sequence("in", "p");
                assert!(found >= next, "{next} sends were confirmed, and the broker knows of {found}");
                next = found;
            }
            let client = broker.connect();
            drop(broker);
            _ = self.send_from(&mut next, client, &mut random);
            self.confirmed.store(next, SeqCst);
        }
    }

    fn send_from(&self, next: &mut u64, mut client: Client, random: &mut Rng) -> io::Result<()> {
        while *next < self.total {
            let end = self.total.min(*next + BATCH);
            let last = sequenced("in", end - 1..end, 100).map(|frame| frame.with("receipt", end));
            let bytes = encode(sequenced("in", *next..end - 1, 100).chain(last));
            if random.u8(..15) == 0 {
                self.producer_losses.fetch_add(1, SeqCst);
                return client.try_write_raw(&bytes[..random.usize(..=2 * bytes.len()).min(bytes.len())]);
            }
            client.try_write_raw(&bytes)?;
            let reply = client.try_read()?;
            assert_eq!(reply.command, "RECEIPT", "{reply:?}");
            *next = end;
            self.confirmed.store(end, SeqCst);
        }
        Ok(())
    }

    fn work(&self, node: &Node, id: &str, mut random: Rng) {
        let mut zombie: Option<Client> = None;
        while !self.is_over.load(SeqCst) {
            let client = node.read().unwrap().connect_with("1.2", &[("transactional-id", id)]);
            if let Some(mut zombie) = zombie.take() {
                _ = zombie.try_write(&Frame::transaction("COMMIT", "t").with("receipt", "late"));
                while let Ok(frame) = zombie.try_read() {
                    assert_ne!(frame.command, "RECEIPT", "a zombie has committed");
                    self.zombies.fetch_add(u64::from(frame.get("error-code") == Some("fenced")), SeqCst);
                }
            }
            zombie = self.transform(client, &mut random).ok().flatten();
        }
    }

    /// Returns the connection, if it has stalled in the middle of a transaction.
    fn transform(&self, mut client: Client, random: &mut Rng) -> io::Result<Option<Client>> {
        client.try_write(&Frame::subscribe("in", "client-individual").with("prefetch-count", BATCH))?;
        loop {
            let mut frames = Vec::new();
            while frames.is_empty() || (frames.len() < 200 && client.has_input()) {
                let message = client.try_read()?;
                if self.is_over.load(SeqCst) {
                    return Ok(None);
                }
                assert_eq!(message.command, "MESSAGE", "{message:?}");
                frames.extend([Frame::send("out", numbered(number(&message), 64)), client.answer("ACK", &message)]);
            }
            client.try_write_raw(&encode(transacted(frames)))?;
            let fate = random.u8(..60);
            if fate == 0 {
                return Ok(Some(client));
            }
            if fate != 1 {
                client.try_write(&Frame::transaction("COMMIT", "t"))?;
            }
            if fate < 3 {
                self.worker_losses.fetch_add(1, SeqCst);
                return Ok(None);
            }
        }
    }

    /// The producer sends to `first` and the workers use `last`. `strike` is called at random points of the way.
    fn run(first: &Node, last: &Node, mut strike: impl FnMut(u64)) {
        let pipeline = &Pipeline { total: variable("PIPELINE_MESSAGES", 20_000), ..Pipeline::default() };
        let (mut random, began) = (Rng::with_seed(variable("PIPELINE_SEED", 1)), Instant::now());
        let strikes = 8 + pipeline.total / 20_000;
        let count = |node: &Node, queue| node.read().unwrap().queue(queue).number("message_count");
        thread::scope(|scope| {
            let finish = Finish(pipeline);
            let workers = ["a", "b"].map(|id| {
                let random = random.fork();
                (id, scope.spawn(move || pipeline.work(last, id, random)))
            });
            let producers_random = random.fork();
            scope.spawn(move || pipeline.produce(first, producers_random));
            let step = 2 * pipeline.total / strikes;
            for round in 0..strikes {
                strike(round);
                let goal = round * step + random.u64(step / 2..=step);
                wait_until("progress", || pipeline.confirmed.load(SeqCst) + count(last, "out") >= goal);
            }
            wait_until("the last send", || pipeline.confirmed.load(SeqCst) == pipeline.total);
            wait_until("the last commit", || count(first, "in") + count(last, "in") == 0);
            drop(finish);
            // The workers are waiting for more, and only the end of their connections wakes them.
            for (id, worker) in workers {
                wait_until("a worker to end", || {
                    last.read().unwrap().connect_with("1.2", &[("transactional-id", id)]);
                    worker.is_finished()
                });
            }
        });
        let (time, last) = (began.elapsed(), last.read().unwrap());
        assert_eq!(last.queue("out").number("message_count"), pipeline.total);
        let (mut reader, mut seen) = (last.subscriber("out", &[]), vec![false; pipeline.total as usize]);
        for left in (1..=seen.len()).rev().step_by(1000) {
            for number in numbers(&reader.consume(left.min(1000))) {
                assert!(!std::mem::replace(&mut seen[number as usize], true), "{number} is there twice");
            }
        }
        println!("{strikes} strikes in {time:.1?}: {pipeline:?}");
    }
}

#[test]
fn a_pipeline_puts_out_each_message_exactly_once() {
    let node = RwLock::new(Broker::start(CONFIG));
    Pipeline::run(&node, &node, |_| node.write().unwrap().kill_and_restart());
}

#[test]
fn a_pipeline_behind_a_bridge_puts_out_each_message_exactly_once() {
    let link = Proxy::new();
    let edge =
        RwLock::new(Broker::start(&format!("{CONFIG}bridges.b = {{ queue = 'in', url = 'amqp://{}' }}", link.address)));
    let hub = RwLock::new(Broker::start(CONFIG));
    Pipeline::run(&edge, &hub, |round| {
        let arrived = || hub.read().unwrap().queue("in").number("added_count");
        if round == 0 {
            edge.read().unwrap().wait_for_address("in", "paging", true);
        } else if round % 2 == 0 {
            // The hub gets messages that the edge will send again, unless none are on their way.
            let (before, mut looks) = (arrived(), 0..10);
            link.lose_answers();
            wait_until("more to arrive", || arrived() > before || looks.next().is_none());
        }
        link.lead_nowhere();
        if let Some(node) = [None, Some(&edge), Some(&hub)][round as usize % 3] {
            node.write().unwrap().kill_and_restart();
        }
        link.cut();
        link.lead_to(&hub.read().unwrap().amqp);
    });
}
