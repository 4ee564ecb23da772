//! The handle through which other tasks reach the engine.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use serde::Deserialize;
use spillway_settings::{Overrides, RoutingType, SettingsChange, SettingsTable};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::allowance::Pool;
use crate::engine::{Command, Engine};
use crate::{
    Action, AddressReport, AlarmReport, BridgeReport, BrokerReport, Browsed, Config, ConnectionReport, ConsumerReport,
    Event, Listing, OnRefusal, Op, Peer, ProducerReport, Query, QueueReport, Refusal, Selection, Session, Snapshot,
    Start, TransactionReport,
};

const MAX_ORPHANS: usize = 256;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueueSpec {
    /// The queue's own name, if not given.
    pub address: Option<String>,
    #[serde(alias = "routing-type")]
    pub routing_type: Option<RoutingType>,
    pub filter: Option<String>,
    /// Options that are not given take the address's defaults. -1 is no limit.
    #[serde(alias = "max-consumers")]
    pub max_consumers: Option<i64>,
    pub exclusive: Option<bool>,
    #[serde(alias = "purge-on-no-consumers")]
    pub purge_on_no_consumers: Option<bool>,
    #[serde(alias = "last-value")]
    pub last_value: Option<bool>,
    #[serde(alias = "last-value-key")]
    pub last_value_key: Option<String>,
    #[serde(alias = "non-destructive")]
    pub non_destructive: Option<bool>,
    #[serde(alias = "ring-size")]
    pub ring_size: Option<i64>,
}

#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    pub inbound: Arc<Pool>,
    pub parked: Arc<Pool>,
    /// Alarms that are raised outside the engine, by kind.
    pub notices: DashMap<&'static str, AlarmReport>,
    /// What each bridge says of itself.
    pub bridges: DashMap<String, BridgeReport>,
    /// Places for sessions whose clients have left blocked sends behind.
    pub orphans: Arc<Semaphore>,
    last_session: AtomicU64,
    max_message_size: u64,
}

impl Shared {
    pub fn new(commands: mpsc::UnboundedSender<Command>, config: &Config) -> Shared {
        let pool = || Pool::new((config.global_max_size / 8).clamp(2 << 20, 32 << 20), 4 << 20);
        Shared {
            commands,
            inbound: pool(),
            parked: pool(),
            notices: DashMap::new(),
            bridges: DashMap::new(),
            orphans: Arc::new(Semaphore::new(MAX_ORPHANS)),
            last_session: AtomicU64::new(0),
            max_message_size: config.max_message_size,
        }
    }

    /// If the engine has stopped, the caller finds out when its reply channel closes.
    pub fn send(&self, command: Command) {
        _ = self.commands.send(command);
    }

    pub fn call(&self, call: impl FnOnce(&mut Engine) + Send + 'static) {
        self.send(Command::Call(Box::new(call)));
    }
}

pub(crate) type Reply<T> = oneshot::Sender<Result<T, Refusal>>;

impl Broker {
    pub fn session(&self, peer: Peer, on_refusal: OnRefusal) -> Session {
        let id = self.0.last_session.fetch_add(1, Ordering::Relaxed) + 1;
        Session::open(self.0.clone(), id, peer, on_refusal)
    }

    pub fn max_message_size(&self) -> u64 {
        self.0.max_message_size
    }

    /// Makes the engine finish what it has begun, write a checkpoint and end.
    pub fn stop(&self) {
        self.0.call(Engine::stop);
    }

    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine, Reply<T>) + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.0.call(move |engine| call(engine, reply));
        answer.await.unwrap_or_else(|_| Err(Refusal::stopping()))
    }

    /// Answers at once, so that it works while the disk does not.
    async fn peek<T: Send + 'static>(&self, look: impl FnOnce(&Engine) -> T + Send + 'static) -> Result<T, Refusal> {
        self.ask(|engine, reply| _ = reply.send(Ok(look(engine)))).await
    }

    /// Answers once everything decided so far has been applied.
    async fn read<T: Send + 'static>(
        &self,
        look: impl FnOnce(&Engine) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(|engine, reply| engine.when_settled(|engine| _ = reply.send(look(engine)))).await
    }

    /// Answers once the change is durable.
    async fn change<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Engine) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask(|engine, reply| {
            let result = decide(engine);
            engine.after_commit(|_| _ = reply.send(result));
        })
        .await
    }

    pub async fn report(&self) -> Result<BrokerReport, Refusal> {
        self.peek(Engine::report).await
    }

    pub async fn snapshot(&self) -> Result<Snapshot, Refusal> {
        self.peek(Engine::snapshot).await
    }

    pub async fn alarms(&self) -> Result<Vec<AlarmReport>, Refusal> {
        self.peek(Engine::alarm_reports).await
    }

    /// Raises the alarm of this kind, or with `None` ends it.
    pub fn set_notice(&self, kind: &'static str, detail: Option<String>) {
        let Some(detail) = detail else { return drop(self.0.notices.remove(kind)) };
        let since = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        let notice = AlarmReport {
            kind,
            severity: crate::Severity::Warning,
            address: None,
            bridge: None,
            since: Some(since),
            detail: String::new(),
        };
        self.0.notices.entry(kind).or_insert(notice).detail = detail;
    }

    pub async fn addresses(&self, query: Query) -> Result<Listing<AddressReport>, Refusal> {
        self.read(move |engine| engine.list_addresses(&query)).await
    }

    pub async fn address(&self, name: String) -> Result<AddressReport, Refusal> {
        self.read(move |engine| Ok(engine.address_report(engine.state.address_named(&name)?))).await
    }

    pub async fn queues(&self, query: Query) -> Result<Listing<QueueReport>, Refusal> {
        self.read(move |engine| engine.list_queues(&query)).await
    }

    pub async fn queue(&self, name: String) -> Result<QueueReport, Refusal> {
        self.read(move |engine| Ok(engine.queue_report(engine.state.queue_named(&name)?))).await
    }

    pub async fn producers(
        &self,
        address: String,
        after: Option<String>,
        limit: usize,
    ) -> Result<Listing<ProducerReport>, Refusal> {
        self.read(move |engine| {
            engine.list_producers(&address, after.as_deref().map_or(Bound::Unbounded, Bound::Excluded), limit)
        })
        .await
    }

    pub async fn producer(&self, address: String, id: String) -> Result<ProducerReport, Refusal> {
        self.read(move |engine| {
            let found = engine.list_producers(&address, Bound::Included(&id), 1)?.items.pop();
            found.filter(|found| found.producer_id == id).ok_or_else(|| Refusal::not_found("producer", &id))
        })
        .await
    }

    /// Ordered by name.
    pub async fn bridges(&self) -> Result<Vec<BridgeReport>, Refusal> {
        self.peek(Engine::bridge_reports).await
    }

    /// Lets a bridge say how it is.
    pub fn update_bridge(&self, name: &str, update: impl FnOnce(&mut BridgeReport)) {
        update(&mut self.0.bridges.entry(name.to_owned()).or_default());
    }

    /// Puts what its address retains from `start` on back into a queue, and returns how many messages that adds.
    pub async fn rewind(&self, queue: String, start: Start) -> Result<u64, Refusal> {
        self.ask(move |engine, reply| engine.rewind(queue, start, reply)).await
    }

    /// Returns whether it is new.
    pub async fn create_address(&self, name: String) -> Result<bool, Refusal> {
        self.change(move |engine| engine.declare_address(&name)).await
    }

    /// Deletes its queues too.
    pub async fn delete_address(&self, name: String) -> Result<(), Refusal> {
        self.change(move |engine| engine.state.address_named(&name).map(|id| engine.delete_address(id))).await
    }

    /// Returns whether it is new.
    pub async fn create_queue(&self, name: String, spec: QueueSpec) -> Result<bool, Refusal> {
        self.change(move |engine| engine.declare_queue(&name, spec)).await
    }

    pub async fn delete_queue(&self, name: String) -> Result<(), Refusal> {
        self.change(move |engine| engine.state.queue_named(&name).map(|id| engine.delete_queue(id))).await
    }

    /// The selected messages from an offset on.
    pub async fn browse(&self, queue: String, selection: Selection, from: u64) -> Result<Listing<Browsed>, Refusal> {
        self.ask(move |engine, reply| {
            engine.when_settled(move |engine| match engine.start_sweep(&queue, selection, from) {
                Ok(sweep) => engine.browse(sweep, Vec::new(), reply),
                Err(refusal) => _ = reply.send(Err(refusal)),
            });
        })
        .await
    }

    /// Returns how many messages it was done to. Dropping the future stops it.
    pub async fn act(&self, queue: String, selection: Selection, action: Action) -> Result<u64, Refusal> {
        self.ask(move |engine, reply| match engine.start_sweep(&queue, selection, 0) {
            Ok(sweep) => engine.act(sweep, action, reply),
            Err(refusal) => _ = reply.send(Err(refusal)),
        })
        .await
    }

    /// Does one [`Op::Send`]. Returns false if it was a resend.
    pub async fn send(&self, send: Op) -> Result<bool, Refusal> {
        let mut session = self.session(Peer { protocol: "http", address: "admin API".to_owned() }, OnRefusal::End);
        session.push(send, true);
        session.flush();
        loop {
            for event in std::future::poll_fn(|context| session.poll_events(context)).await {
                match event {
                    Event::Confirmed { .. } => return Ok(true),
                    Event::Duplicate(_) => return Ok(false),
                    Event::Refused { refusal, .. } => return Err(refusal),
                    _ => {}
                }
            }
        }
    }

    pub async fn connections(&self, query: Query) -> Result<Listing<ConnectionReport>, Refusal> {
        self.read(move |engine| engine.list_connections(&query)).await
    }

    pub async fn consumers(&self, query: Query) -> Result<Listing<ConsumerReport>, Refusal> {
        self.read(move |engine| engine.list_consumers(&query)).await
    }

    pub async fn transactions(&self, query: Query) -> Result<Listing<TransactionReport>, Refusal> {
        self.read(move |engine| engine.list_transactions(&query)).await
    }

    pub async fn close_connection(&self, id: String) -> Result<(), Refusal> {
        self.change(move |engine| engine.close_connection(&id)).await
    }

    pub async fn close_consumer(&self, id: String) -> Result<(), Refusal> {
        self.change(move |engine| engine.close_consumer(&id)).await
    }

    pub async fn roll_back(&self, id: String) -> Result<(), Refusal> {
        self.change(move |engine| engine.roll_back(&id)).await
    }

    pub async fn set_paused(&self, name: String, is_paused: bool) -> Result<(), Refusal> {
        self.change(move |engine| engine.set_paused(&name, is_paused)).await
    }

    pub async fn set_blocked(&self, address: String, is_blocked: bool) -> Result<(), Refusal> {
        self.change(move |engine| engine.set_blocked(&address, is_blocked)).await
    }

    /// Answers when a checkpoint begun after this call is durable.
    pub async fn compact(&self) -> Result<(), Refusal> {
        self.ask(Engine::request_checkpoint).await
    }

    pub async fn change_settings(&self, pattern: String, change: SettingsChange) -> Result<(), Refusal> {
        self.change(move |engine| engine.change_settings(pattern, change)).await
    }

    pub async fn set_file_settings(&self, settings: Vec<(String, Overrides)>) -> Result<(), Refusal> {
        self.ask(|engine, reply| {
            engine.set_file_settings(settings);
            _ = reply.send(Ok(()));
        })
        .await
    }

    pub async fn with_settings<R: Send + 'static>(
        &self,
        look: impl FnOnce(&SettingsTable) -> R + Send + 'static,
    ) -> Result<R, Refusal> {
        self.peek(|engine| look(&engine.state.settings)).await
    }
}
