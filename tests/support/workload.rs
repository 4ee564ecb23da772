//! Load that pages and compacts, with a ledger of what a crash must not undo.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::thread;

use super::{Broker, Client, Folder, Frame, assert_mentions, number, numbered, numbers, run, wait_until};

/// Unconfirmed messages of one producer.
const WINDOW: u64 = 40;
/// A round rarely gets near this. It keeps a failing test from filling the disk.
const MOST_SENDS_A_ROUND: u64 = 50_000;

/// What the clients of one queue know for certain.
#[derive(Default)]
struct Ledger {
    sent: u64,
    /// Confirmed to the producer or shown to the consumer; either promises that the message is on disk.
    stored: BTreeSet<u64>,
    /// An ACK went out and the message has not been seen since, so the broker need not have it.
    ack_sent: BTreeSet<u64>,
    ack_confirmed: BTreeSet<u64>,
}

/// One producer and one consumer on a queue of their own.
struct Stream {
    queue: &'static str,
    /// Above 1, the size of each transaction.
    batch: u64,
    /// The consumer stops after this many in a round, which leaves a backlog.
    appetite: usize,
    ledger: Mutex<Ledger>,
}

impl Stream {
    fn new(queue: &'static str, batch: u64, appetite: usize) -> Stream {
        Stream { queue, batch, appetite, ledger: Mutex::default() }
    }

    /// Runs until the broker dies.
    fn produce(&self, mut client: Client) -> io::Result<()> {
        for in_flight in (self.batch..MOST_SENDS_A_ROUND).step_by(self.batch as usize) {
            let first = {
                let mut ledger = self.ledger.lock().unwrap();
                ledger.sent += self.batch;
                ledger.sent - self.batch
            };
            self.frames(first).iter().try_for_each(|frame| client.try_write(frame))?;
            if in_flight >= WINDOW {
                let confirmed = receipt_number(&read(&mut client)?);
                self.ledger.lock().unwrap().stored.extend(confirmed..confirmed + self.batch);
            }
        }
        Ok(())
    }

    fn frames(&self, first: u64) -> Vec<Frame> {
        // Now and then a body is large enough to be streamed, and to outgrow a journal file.
        let size = |number: u64| if number % 500 == 499 { 300_000 } else { 50 + number as usize * 37 % 2000 };
        let send = |number| Frame::send(self.queue, numbered(number, size(number)));
        if self.batch == 1 {
            return vec![send(first).with("receipt", first)];
        }
        let mut frames = vec![Frame::transaction("BEGIN", "t")];
        frames.extend((first..first + self.batch).map(|number| send(number).with("transaction", "t")));
        frames.push(Frame::transaction("COMMIT", "t").with("receipt", first));
        frames
    }

    /// Runs until the broker dies. It leaves some messages unacknowledged, so that the queue has holes.
    fn consume(&self, mut client: Client, mut random: fastrand::Rng) -> io::Result<()> {
        client.try_write(&Frame::subscribe(self.queue, "client-individual"))?;
        let (mut next, mut taken) = (0, 0);
        loop {
            let frame = read(&mut client)?;
            if frame.command != "MESSAGE" {
                self.ledger.lock().unwrap().ack_confirmed.insert(receipt_number(&frame));
                continue;
            }
            let number = number(&frame);
            self.check_delivery(number, next);
            next = number + 1;
            taken += 1;
            if taken <= self.appetite && random.u8(..50) != 0 {
                self.ledger.lock().unwrap().ack_sent.insert(number);
                client.try_write(&client.answer("ACK", &frame).with("receipt", number))?;
            }
        }
    }

    /// `next` is the lowest number that this connection may still be given.
    fn check_delivery(&self, number: u64, next: u64) {
        let queue = self.queue;
        assert!(number >= next, "{queue}: {number} came again or out of order, after {}", next - 1);
        self.check_nothing_owed(next, number);
        let mut ledger = self.ledger.lock().unwrap();
        assert!(number < ledger.sent, "{queue}: {number} was never sent");
        assert!(!ledger.ack_confirmed.contains(&number), "{queue}: {number} came back after its ACK was confirmed");
        ledger.ack_sent.remove(&number);
        let first = number - number % self.batch;
        ledger.stored.extend(first..first + self.batch);
        drop(ledger);
        // Checked again now that the whole of its transaction is known to be stored.
        self.check_nothing_owed(first.max(next), number);
    }

    fn check_nothing_owed(&self, from: u64, below: u64) {
        let ledger = self.ledger.lock().unwrap();
        let lost = Vec::from_iter(ledger.stored.range(from..below).filter(|number| !ledger.ack_sent.contains(number)));
        assert!(lost.is_empty(), "{}: lost or passed over {lost:?}", self.queue);
    }

    fn check_what_is_left(&self, broker: &Broker) {
        let mut next = 0;
        for number in numbers(&broker.drain(self.queue)) {
            self.check_delivery(number, next);
            next = number + 1;
        }
        self.check_nothing_owed(next, u64::MAX);
    }

    /// Confirmed sends and confirmed acknowledgements.
    fn progress(&self) -> [usize; 2] {
        let ledger = self.ledger.lock().unwrap();
        [ledger.stored.len(), ledger.ack_confirmed.len()]
    }
}

/// A broker whose disk has failed may still say that it is stopping.
fn read(client: &mut Client) -> io::Result<Frame> {
    let frame = client.try_read()?;
    if frame.get("error-code") == Some("stopping") { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(frame) }
}

fn receipt_number(frame: &Frame) -> u64 {
    assert_eq!(frame.command, "RECEIPT", "{frame:?}");
    frame.header("receipt-id").parse().unwrap()
}

pub struct Workload([Stream; 3]);

impl Workload {
    pub fn new() -> Workload {
        Workload([
            Stream::new("plain", 1, usize::MAX),
            Stream::new("paged.backlog", 1, 200),
            Stream::new("paged.tx", 5, 1000),
        ])
    }

    pub fn config(journal_type: &str) -> String {
        format!(
            "journal = {{ type = '{journal_type}', file-size = '256KiB', compact-min-files = 3 }}
             address-settings.'#' = {{ max-delivery-attempts = -1, page-size-bytes = '128KiB' }}
             address-settings.'paged.*'.max-size-bytes = '32KiB'"
        )
    }

    /// Loads the broker until `crash` has ended it.
    pub fn run(&self, broker: &mut Broker, random: &mut fastrand::Rng, crash: impl FnOnce(&mut Broker)) {
        thread::scope(|scope| {
            for stream in &self.0 {
                let (producer, consumer, random) = (broker.connect(), broker.connect(), random.fork());
                scope.spawn(move || stream.produce(producer));
                scope.spawn(move || stream.consume(consumer, random));
            }
            // The clients end only with the broker, so it must die even if a wait fails.
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| crash(broker))) {
                broker.kill_if_running();
                resume_unwind(panic);
            }
        });
    }

    /// Proves that this load does exercise what it is meant to.
    pub fn wait_for_paging_and_compaction(&self, broker: &Broker) {
        wait_until("acknowledgements", || self.0.iter().all(|stream| stream.progress()[1] > 0));
        broker.wait_for_address("paged.backlog", "paging", true);
        wait_until("a compaction", || broker.get("/broker").number("journal/compaction_count") > 0);
    }

    pub fn wait_for_confirms(&self, count: usize) {
        let goal = self.0[0].progress()[0] + count;
        wait_until("confirms", || self.0[0].progress()[0] >= goal);
    }

    pub fn check_what_is_left(&self, broker: &Broker) {
        self.0.iter().for_each(|stream| stream.check_what_is_left(broker));
    }
}

/// The journal type `io-uring`, or `auto` where the system refuses that.
pub fn io_uring_or_fallback() -> &'static str {
    if Broker::start("").get("/broker").field("journal/backend") == "io-uring" {
        return "io-uring";
    }
    // `auto` may fall back only where asking for io_uring by name fails, and says why.
    let refusal = run(&mut Folder::new("journal.type = 'io-uring'").serve(), "").failure();
    assert_mentions(&refusal, &["uring"]);
    // Written past the test runner's capture, so that it shows although the test passes.
    _ = writeln!(io::stderr(), "\nio_uring is NOT TESTED here; running journal.type = \"auto\" instead:\n{refusal}");
    "auto"
}

pub fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}
