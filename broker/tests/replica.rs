//! A replica's part in snapshots, at moments that a test of real nodes cannot hit.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use spillway_broker::replica::{self, PendingBackup, Ration, Reign, Replica, Room, SharedLog, Step};
use spillway_broker::{Broker, Destination, Event, Failure, OnRefusal, Op, Peer, offline};
use spillway_journal::Usage;
use spillway_journal::disk::{Disk, SimDisk};
use spillway_message::{BodyKind, Header, Message, SectionsWriter};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::timeout;

struct NoLog;

impl SharedLog for NoLog {
    fn backend(&self) -> &'static str {
        "no"
    }

    fn usage(&self) -> Usage {
        Usage { files: 1, filled_bytes: 0, bytes: 0 }
    }

    fn on_checkpoint(&self, _: &[u8]) {}

    fn room(&self, _: &Waker) -> Room {
        Room::Enough
    }

    fn ration(&self, _: Ration) {}
}

struct Proposals(mpsc::UnboundedSender<Bytes>);

impl Reign for Proposals {
    fn propose(&self, records: Bytes) {
        _ = self.0.send(records);
    }

    fn holds(&self) -> bool {
        true
    }
}

struct Node {
    disk: Arc<dyn Disk>,
    broker: Broker,
    steps: mpsc::Sender<Step>,
    running: JoinHandle<Result<Replica, Failure>>,
}

impl Node {
    fn new() -> Node {
        let disk: Arc<dyn Disk> = Arc::new(SimDisk::new(0));
        replica::convert(&disk, &offline::config()).unwrap();
        let (broker, replica) = Replica::new(disk.clone(), offline::config());
        Node::run(disk, broker, replica)
    }

    fn run(disk: Arc<dyn Disk>, broker: Broker, replica: Replica) -> Node {
        let (steps, receiver) = mpsc::channel(1);
        let (_, running) = replica.open(Arc::new(NoLog), receiver).unwrap();
        Node { disk, broker, steps, running: tokio::spawn(running.run()) }
    }

    async fn replace_engine(self) -> Node {
        drop(self.steps);
        Node::run(self.disk, self.broker, self.running.await.unwrap().unwrap())
    }

    async fn give(&self, records: Bytes) {
        self.steps.send(Step::Entry { mark: Bytes::new(), records: Some(records) }).await.unwrap();
    }

    async fn lead(&self) -> mpsc::UnboundedReceiver<Bytes> {
        let (proposals, receiver) = mpsc::unbounded_channel();
        self.steps.send(Step::Lead(Box::new(Proposals(proposals)))).await.unwrap();
        // Until it has taken that, it would turn clients away.
        _ = self.steps.reserve().await;
        receiver
    }

    /// Leads, and commits all that it proposes until `work` is done. Returns those entries.
    async fn commit(&self, work: impl Future<Output = ()>) -> Vec<Bytes> {
        let (mut proposals, mut entries, mut work) = (self.lead().await, Vec::new(), std::pin::pin!(work));
        loop {
            tokio::select! {
                () = &mut work => return entries,
                Some(records) = proposals.recv() => {
                    entries.push(records.clone());
                    self.give(records).await;
                }
            }
        }
    }

    async fn back_up(&self) -> PendingBackup {
        let (reply, pending) = oneshot::channel();
        self.steps.send(Step::BackUp(reply)).await.unwrap();
        pending.await.unwrap()
    }
}

/// Of a size that is staged, and published in rounds.
async fn send_transaction(broker: &Broker) {
    const SIZE: usize = 200_000;
    let mut session = broker.session(Peer { protocol: "none", address: "test".into() }, OnRefusal::End);
    let mut sections = Vec::new();
    SectionsWriter(&mut sections).start_body(BodyKind::Bytes, SIZE);
    sections.resize(sections.len() + SIZE, 1);
    for _ in 0..8 {
        let (to, message) = (Arc::new(Destination::parse("q")), Message::new(Header::durable_at(1), sections.clone()));
        session.push(Op::Send { to, message, upload: None, transaction: Some(1), stamp: None }, false);
    }
    let commit = session.push(Op::Commit(1), true);
    session.flush();
    let is_done = |event: &Event| matches!(event, Event::Confirmed { ops, .. } if ops.contains(&commit));
    while !std::future::poll_fn(|context| session.poll_events(context)).await.iter().any(is_done) {}
}

#[tokio::test]
async fn a_new_leader_gives_a_snapshot_before_anything_of_its_own_is_committed() {
    let old = Node::new();
    let (entries, mut recoveries) = (old.commit(send_transaction(&old.broker)).await, 0);
    for end in 0..entries.len() {
        let new = Node::new();
        for records in &entries[..end] {
            new.give(records.clone()).await;
        }
        let mut proposals = new.lead().await;
        let backup = timeout(Duration::from_secs(30), async { new.back_up().await.ready().await }).await;
        backup.unwrap().unwrap().write_to(std::io::sink()).unwrap();
        recoveries += usize::from(proposals.try_recv().is_ok_and(|records| records.len() > 100_000));
    }
    assert!(recoveries > 0, "no leader had a transaction to publish");
}

#[tokio::test]
async fn the_end_of_a_former_engines_backup_frees_no_pages_of_a_later_one() {
    let node = Node::new();
    node.commit(send_transaction(&node.broker)).await;
    let former = node.back_up().await;
    let (is_held, former) = (former.is_held(), former.ready().await.unwrap());
    assert!(is_held());

    let node = node.replace_engine().await;
    assert!(!is_held());
    let _later = node.back_up().await.ready().await.unwrap();
    let held = replica::page_bytes(&*node.disk).unwrap();
    drop(former);
    node.commit(async { node.broker.delete_queue("q".into()).await.unwrap() }).await;
    node.broker.compact().await.unwrap();
    // An engine ends only after its jobs.
    drop(node.steps);
    node.running.await.unwrap().unwrap();
    assert!(held > 0 && replica::page_bytes(&*node.disk).unwrap() == held);
}
