//! The handle through which other tasks reach the engine.

use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use serde::Deserialize;
use spillway_settings::{Overrides, RoutingType, SettingsChange, SettingsTable};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::allowance::Pool;
use crate::engine::{Command, Engine, SessionId};
use crate::{
    AddressReport, BridgeReport, BrokerReport, Config, Listing, OnRefusal, ProducerReport, QueueReport, Refusal,
    Session, Snapshot, Start,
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
    /// The peer of each open session.
    pub connections: DashMap<SessionId, String>,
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
            connections: DashMap::new(),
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
    pub fn session(&self, peer: String, on_refusal: OnRefusal) -> Session {
        let id = self.0.last_session.fetch_add(1, Ordering::Relaxed) + 1;
        self.0.connections.insert(id, peer);
        Session::open(self.0.clone(), id, on_refusal)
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

    pub async fn addresses(&self, after: Option<String>, limit: usize) -> Result<Listing<AddressReport>, Refusal> {
        self.read(move |engine| Ok(engine.list_addresses(after.as_deref(), limit))).await
    }

    pub async fn address(&self, name: String) -> Result<AddressReport, Refusal> {
        self.read(move |engine| Ok(engine.address_report(engine.state.address_named(&name)?))).await
    }

    pub async fn queues(&self, after: Option<String>, limit: usize) -> Result<Listing<QueueReport>, Refusal> {
        self.read(move |engine| Ok(engine.list_queues(after.as_deref(), limit))).await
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

    /// Removes every message that is not being delivered, and returns how many.
    pub async fn purge(&self, name: String) -> Result<u64, Refusal> {
        self.change(move |engine| engine.state.queue_named(&name).map(|id| engine.purge(id))).await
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
