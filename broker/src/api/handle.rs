//! The handle through which other tasks reach the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dashmap::DashMap;
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::allowance::Pool;
use crate::engine::{Command, Engine};
use crate::{AlarmReport, BridgeReport, Config, Limits, OnRefusal, Peer, Refusal, Session, Severity};

const MAX_ORPHANS: usize = 256;

#[derive(Clone)]
pub struct Broker(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    commands: mpsc::UnboundedSender<Command>,
    pub inbound: Arc<Pool>,
    pub parked: Arc<Pool>,
    /// Alarms about the configuration, by kind.
    pub notices: DashMap<&'static str, AlarmReport>,
    pub reloads: AtomicU64,
    pub failed_reloads: AtomicU64,
    /// What each bridge says of itself.
    pub bridges: DashMap<String, BridgeReport>,
    /// Places for sessions whose clients have left blocked sends behind.
    pub orphans: Arc<Semaphore>,
    pub operations: AtomicU64,
    is_replica: bool,
    last_session: AtomicU64,
    max_message_size: u64,
    limits: Limits,
}

impl Shared {
    pub fn new(commands: mpsc::UnboundedSender<Command>, config: &Config, is_replica: bool) -> Shared {
        let pool = || Pool::new((config.global_max_size / 8).clamp(2 << 20, 32 << 20), 4 << 20);
        Shared {
            commands,
            inbound: pool(),
            parked: pool(),
            notices: DashMap::new(),
            reloads: AtomicU64::new(0),
            failed_reloads: AtomicU64::new(0),
            bridges: DashMap::new(),
            orphans: Arc::new(Semaphore::new(MAX_ORPHANS)),
            operations: AtomicU64::new(0),
            is_replica,
            last_session: AtomicU64::new(0),
            max_message_size: config.max_message_size,
            limits: config.limits,
        }
    }

    /// Raises the alarm of this kind, or with `None` ends it. Returns whether that is news.
    pub fn set_notice(&self, kind: &'static str, detail: Option<String>, now: u64) -> bool {
        let Some(detail) = detail else { return self.notices.remove(kind).is_some() };
        let (severity, since) = (Severity::Warning, Some(now));
        let blank = AlarmReport { kind, severity, address: None, bridge: None, since, detail: String::new() };
        let mut notice = self.notices.entry(kind).or_insert(blank);
        std::mem::replace(&mut notice.detail, detail) != notice.detail
    }

    /// Why the engine has dropped a session or a question.
    pub fn ended(&self) -> Refusal {
        if self.is_replica { Refusal::deposed() } else { Refusal::stopping() }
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

    pub fn limits(&self) -> Limits {
        self.0.limits
    }

    /// How many operations clients have asked for since the start.
    pub fn operations(&self) -> u64 {
        self.0.operations.load(Ordering::Relaxed)
    }

    /// Makes the engine finish what it has begun, write a checkpoint and end.
    pub fn stop(&self) {
        self.0.call(Engine::stop);
    }

    /// Refused by a follower, which decides nothing.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine, Reply<T>) + Send + 'static,
    ) -> Result<T, Refusal> {
        self.ask_in_any_role(|engine, reply| match engine.is_following() {
            true => _ = reply.send(Err(Refusal::no_quorum())),
            false => call(engine, reply),
        })
        .await
    }

    pub(crate) async fn ask_in_any_role<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Engine, Reply<T>) + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.0.call(move |engine| call(engine, reply));
        answer.await.unwrap_or_else(|_| Err(self.0.ended()))
    }
}
