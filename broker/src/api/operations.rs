//! What an operator can ask of a running broker.

use std::ops::Bound;
use std::sync::atomic::Ordering;

use spillway_settings::{Overrides, SettingsChange, SettingsTable};

use crate::engine::Engine;
use crate::{
    Action, AddressReport, AlarmReport, BridgeReport, Broker, BrokerReport, Browsed, ConnectionReport, ConsumerReport,
    Event, Listing, OnRefusal, Op, Peer, ProducerReport, Query, QueueReport, QueueSpec, Refusal, Security, Selection,
    Snapshot, Start, Swept, TransactionReport, offline,
};

impl Broker {
    /// Answers at once, so that it works while the disk does not.
    async fn peek<T: Send + 'static>(&self, look: impl FnOnce(&Engine) -> T + Send + 'static) -> Result<T, Refusal> {
        self.ask_in_any_role(|engine, reply| _ = reply.send(Ok(look(engine)))).await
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
                Ok(sweep) => engine.browse(sweep, Default::default(), reply),
                Err(refusal) => _ = reply.send(Err(refusal)),
            });
        })
        .await
    }

    /// Dropping the future stops it.
    pub async fn act(&self, queue: String, selection: Selection, action: Action) -> Result<Swept, Refusal> {
        self.ask(move |engine, reply| {
            // What a consumer has just given back is among the messages.
            engine.when_settled(move |engine| match engine.start_sweep(&queue, selection, 0) {
                Ok(sweep) => engine.act(sweep, action, reply),
                Err(refusal) => _ = reply.send(Err(refusal)),
            });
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
        self.ask_in_any_role(Engine::request_checkpoint).await
    }

    pub async fn change_settings(&self, pattern: String, change: SettingsChange) -> Result<(), Refusal> {
        self.change(move |engine| engine.change_settings(pattern, change)).await
    }

    pub async fn declare_queues(&self, queues: Vec<(String, QueueSpec)>) -> Result<(), Refusal> {
        self.ask_in_any_role(|engine, reply| {
            let result = engine.declare_queues(queues);
            engine.when_settled(|_| _ = reply.send(result));
        })
        .await
    }

    /// Replaces the settings that came from the file, and declares its queues: all of that, or nothing.
    pub async fn reload(
        &self,
        settings: Vec<(String, Overrides)>,
        queues: Vec<(String, QueueSpec)>,
    ) -> Result<(), Refusal> {
        self.ask_in_any_role(|engine, reply| {
            let result = engine.reload(settings, queues);
            // New settings may be the remedy for a disk that takes no writes.
            engine.when_settled(|_| _ = reply.send(result));
        })
        .await
    }

    /// Once there have been users, a broker without any lets nobody in.
    pub async fn set_security(&self, security: Security) -> Result<(), Refusal> {
        self.ask_in_any_role(|engine, reply| {
            engine.set_security(security);
            _ = reply.send(Ok(()));
        })
        .await
    }

    /// Counts a reload. A failure is an alarm until the next reload succeeds.
    pub fn note_reload(&self, failure: Option<String>) {
        (if failure.is_some() { &self.0.failed_reloads } else { &self.0.reloads }).fetch_add(1, Ordering::Relaxed);
        self.0.set_notice("reload-failed", failure, offline::now());
    }

    pub async fn with_settings<R: Send + 'static>(
        &self,
        look: impl FnOnce(&SettingsTable) -> R + Send + 'static,
    ) -> Result<R, Refusal> {
        self.peek(|engine| look(&engine.state.settings)).await
    }
}
