//! Gives committed entries to the engine, and replaces the engine whenever it has stopped leading.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use spillway_broker::replica::{PendingBackup, Reign, Replica, Step};
use spillway_journal::StorageError;
use spillway_journal::disk::Disk;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinHandle;

use crate::Error;
use crate::log::Log;
use crate::types::{Entry, LogId, Mark, Proposal, records_of};

/// Entries that the engine has been given and has not looked at.
const STEPS_AHEAD: usize = 8;

type Rework = Box<dyn FnOnce(&dyn Disk) -> Result<(), StorageError> + Send>;

enum Order {
    Apply(Vec<Entry>),
    Lead(LogId, Box<dyn Reign>),
    BackUp(oneshot::Sender<PendingBackup>),
    /// Ends a leading engine, and is answered before its successor has started.
    Depose,
    /// Changes the checkpoint while no engine runs.
    Rework(Rework),
}

/// Orders are carried out one by one. They fail only if the node is stopping.
#[derive(Clone)]
pub struct Feeder {
    orders: mpsc::Sender<(Order, oneshot::Sender<()>)>,
    /// The last entry that has been ordered applied.
    applied: watch::Receiver<Mark>,
    /// The next index that the running engine needs.
    fed: watch::Receiver<u64>,
}

impl Feeder {
    /// `engines` is the runtime of the clients' connections.
    pub fn new(
        replica: Replica,
        disk: Arc<dyn Disk>,
        log: Log,
        engines: Handle,
    ) -> (Feeder, impl Future<Output = Error>) {
        let ((orders, receiver), mark) = (mpsc::channel(1), log.checkpointed().borrow().clone());
        let (fed, applied) = (watch::Sender::new(mark.next_index()), watch::Sender::new(mark));
        let feeder = Feeder { orders, applied: applied.subscribe(), fed: fed.subscribe() };
        let task = Task { orders: receiver, applied, fed, disk, log, engines };
        (feeder, async { task.run(replica).await.map_or_else(|error| error, |never| match never {}) })
    }

    async fn order(&self, order: Order) -> io::Result<()> {
        let (reply, done) = oneshot::channel();
        _ = self.orders.send((order, reply)).await;
        done.await.map_err(|_| io::Error::other("the engine has failed"))
    }

    pub async fn apply(&self, entries: Vec<Entry>) -> io::Result<()> {
        self.order(Order::Apply(entries)).await
    }

    /// `start` is the entry that began the reign. If another leader's has followed it, the reign is dropped.
    pub async fn lead(&self, start: LogId, reign: impl Reign + 'static) -> io::Result<()> {
        self.order(Order::Lead(start, Box::new(reign))).await
    }

    pub async fn back_up(&self) -> io::Result<PendingBackup> {
        let (reply, pending) = oneshot::channel();
        self.order(Order::BackUp(reply)).await?;
        pending.await.map_err(|_| io::Error::other("the engine has been replaced"))
    }

    pub async fn depose(&self) -> io::Result<()> {
        self.order(Order::Depose).await
    }

    pub async fn rework(
        &self,
        work: impl FnOnce(&dyn Disk) -> Result<(), StorageError> + Send + 'static,
    ) -> io::Result<()> {
        self.order(Order::Rework(Box::new(work))).await
    }

    pub fn applied(&self) -> Mark {
        self.applied.borrow().clone()
    }

    pub fn fed(&self) -> watch::Receiver<u64> {
        self.fed.clone()
    }
}

struct Task {
    orders: mpsc::Receiver<(Order, oneshot::Sender<()>)>,
    applied: watch::Sender<Mark>,
    fed: watch::Sender<u64>,
    disk: Arc<dyn Disk>,
    log: Log,
    engines: Handle,
}

struct Engine {
    steps: mpsc::Sender<Step>,
    running: JoinHandle<Result<Replica, spillway_broker::Failure>>,
    mark: Mark,
    /// The entry that began its reign.
    reign: Option<LogId>,
}

impl Engine {
    async fn end(self) -> Result<Replica, Error> {
        drop(self.steps);
        Ok(self.running.await.map_err(io::Error::from)??)
    }
}

impl Task {
    async fn run(mut self, replica: Replica) -> Result<std::convert::Infallible, Error> {
        let mut engine = self.start(replica).await?;
        loop {
            let order = tokio::select! {
                Some(order) = self.orders.recv() => Some(order),
                () = engine.steps.closed() => None,
            };
            let Some((order, reply)) = order else {
                engine = self.start(engine.end().await?).await?;
                continue;
            };
            match order {
                Order::Apply(mut entries) => {
                    self.log.load(&mut entries).await?;
                    self.applied.send_modify(|mark| entries.iter().for_each(|entry| _ = mark.advance(entry)));
                    if !self.feed(&mut engine, entries).await {
                        engine = self.start(engine.end().await?).await?;
                    }
                }
                Order::Lead(start, reign) if engine.mark.last.is_some_and(|last| last.leader_id == start.leader_id) => {
                    engine.reign = Some(start);
                    _ = engine.steps.send(Step::Lead(reign)).await;
                    // Until the engine has taken it, it would turn clients away.
                    _ = engine.steps.reserve_many(STEPS_AHEAD).await;
                }
                Order::BackUp(reply) => _ = engine.steps.send(Step::BackUp(reply)).await,
                Order::Depose if engine.reign.is_some() => {
                    let replica = engine.end().await?;
                    _ = reply.send(());
                    engine = self.start(replica).await?;
                    continue;
                }
                Order::Lead(..) | Order::Depose => {}
                Order::Rework(work) => {
                    let (replica, disk) = (engine.end().await?, self.disk.clone());
                    tokio::task::spawn_blocking(move || work(&*disk)).await.map_err(io::Error::from)??;
                    // The new checkpoint is ahead of all that has been applied.
                    self.applied.send_replace(Mark::default());
                    engine = self.start(replica).await?;
                }
            }
            _ = reply.send(());
        }
    }

    /// Opens the checkpoint, and brings the engine as far as the last one was.
    async fn start(&mut self, replica: Replica) -> Result<Engine, Error> {
        let ((steps, receiver), log) = (mpsc::channel(STEPS_AHEAD), Arc::new(self.log.clone()));
        let opening = tokio::task::spawn_blocking(|| replica.open(log, receiver));
        let (mark, running) = opening.await.map_err(io::Error::from)??;
        let mark = Mark::decode(mark.as_deref())?;
        self.log.checkpointed().send_replace(mark.clone());
        self.fed.send_replace(mark.next_index());
        if self.applied.borrow().last < mark.last {
            self.applied.send_replace(mark.clone());
        }
        let mut engine = Engine { steps, running: self.engines.spawn(running.run()), mark, reign: None };
        let end = self.applied.borrow().next_index();
        while engine.mark.next_index() < end {
            let mut entries = self.log.portion(engine.mark.next_index()..end);
            if entries.first().is_none_or(|first| first.log_id.index != engine.mark.next_index()) {
                return Err(io::Error::other("the log lacks entries that follow the checkpoint").into());
            }
            self.log.load(&mut entries).await?;
            if !self.feed(&mut engine, entries).await {
                // Only a failure ends an engine that follows, and the caller finds it.
                break;
            }
        }
        Ok(engine)
    }

    /// Returns false if the engine has ended, or must.
    async fn feed(&mut self, engine: &mut Engine, entries: Vec<Entry>) -> bool {
        for entry in entries {
            let counts = engine.mark.advance(&entry);
            let is_foreign =
                |start: LogId| start.leader_id != entry.log_id.leader_id || (Proposal::of(&entry).is_some() && !counts);
            if engine.reign.is_some_and(is_foreign) {
                return false;
            }
            let (mark, records) = (Bytes::from(engine.mark.encode()), records_of(&entry).filter(|_| counts).cloned());
            if engine.steps.send(Step::Entry { mark, records }).await.is_err() {
                return false;
            }
        }
        self.fed.send_replace(engine.mark.next_index());
        true
    }
}
