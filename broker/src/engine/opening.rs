//! How an engine comes to be, and what one hands on to the next.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use spillway_journal::StorageError;
use spillway_journal::disk::Disk;
use spillway_paging::Store;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::addresses::{alarms, retention, topology};
use super::compaction::Compaction;
use super::connections::sessions;
use super::log::Log;
use super::producing::transactions;
use super::{Command, Engine, Now, commit, disk_space, reserve};
use crate::api::handle::Shared;
use crate::state::State;
use crate::storage::{Recovered, recover};
use crate::{Broker, Config, QueueSpec, Security};

/// All of an engine that does not come from its data folder.
pub(crate) struct Inheritance {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) config: Config,
    shared: Arc<Shared>,
    commands: UnboundedReceiver<Command>,
    security: Option<Security>,
    file_queues: Vec<(String, QueueSpec)>,
    started_at: Option<u64>,
}

impl Inheritance {
    pub fn new(disk: Arc<dyn Disk>, config: Config, is_replica: bool) -> (Broker, Inheritance) {
        let (command, commands) = unbounded_channel();
        let shared = Arc::new(Shared::new(command, &config, is_replica));
        let broker = Broker(shared.clone());
        (
            broker,
            Inheritance { disk, config, shared, commands, security: None, file_queues: Vec::new(), started_at: None },
        )
    }
}

impl Engine {
    /// Recovers what the disk holds. Blocks.
    pub fn open(disk: Arc<dyn Disk>, config: Config, now: Now) -> Result<(Broker, Engine), StorageError> {
        let Recovered { state, store, journal, replayed_bytes, replayed_records } =
            recover(&disk, &config, now.epoch_ms)?;
        let (broker, inheritance) = Inheritance::new(disk, config, false);
        let compaction = Compaction::new(replayed_bytes, replayed_records);
        let mut engine = Engine::assemble(inheritance, state, store, Log::Journal(journal), compaction, now)?;
        engine.resume()?;
        Ok((broker, engine))
    }

    pub(super) fn assemble(
        inheritance: Inheritance,
        state: State,
        store: Store,
        log: Log,
        compaction: Compaction,
        now: Now,
    ) -> io::Result<Engine> {
        let Inheritance { disk, config, shared, commands, security, file_queues, started_at } = inheritance;
        let (complete, completions) = unbounded_channel();
        let mut engine = Engine {
            state,
            store,
            now,
            security,
            file_queues,
            replication: None,
            started_at: started_at.unwrap_or(now.epoch_ms),
            reserve: reserve::Reserve::open(&*disk)?,
            disk,
            shared,
            commands,
            completions,
            complete,
            jobs: VecDeque::new(),
            running_jobs: 0,
            next_tick: None,
            is_stopping: false,
            temporaries: foldhash::HashMap::default(),
            may_have_slow_consumers: false,
            sweep_at: topology::sweep_step(&config.limits),
            table_bytes: 0,
            producer_count: 0,
            producers_swept_at: 0,
            awaiting_io: Vec::new(),
            postponed: Vec::new(),
            retention: retention::Retention::default(),
            commit: commit::Commit::new(log),
            sessions: sessions::Sessions::new(&config),
            transactions: transactions::Transactions::default(),
            compaction,
            disk_space: disk_space::DiskSpace::default(),
            alarms: alarms::Alarms::default(),
            config,
        };
        engine.alarms.now = now.epoch_ms;
        Ok(engine)
    }

    pub(crate) fn into_inheritance(self) -> Inheritance {
        let Engine { disk, config, shared, commands, security, file_queues, started_at, .. } = self;
        Inheritance { disk, config, shared, commands, security, file_queues, started_at: Some(started_at) }
    }

    /// Picks up what the last run or leader left unfinished.
    pub(super) fn resume(&mut self) -> io::Result<()> {
        for (&id, queue) in &mut self.state.queues {
            queue.counts = Default::default();
            queue.schedule(id, &mut self.state.agenda);
        }
        for id in self.state.addresses.keys().copied().collect::<Vec<_>>() {
            let address = self.state.address_mut(id);
            address.counts = Default::default();
            address.next_offset = address.next_offset.max(address.leased_until);
            self.state.find_kept(&self.store, id);
            self.note_paging(id);
        }
        self.state.next_staging_offset = self.state.next_staging_offset.max(self.state.staging_leased_until);
        self.review_all_retention();
        self.resume_producers();
        self.review_hidden_settings();
        self.state.queues.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.on_unused(id));
        self.resume_transactions();
        let messages: u64 = self.state.queue_names.values().map(|id| self.state.queues[id].backlog.len()).sum();
        let (queues, backend) = (self.state.queue_names.len(), self.commit.log.describe().0);
        tracing::info!("opened {}: {messages} messages in {queues} queues, {backend} journal", self.disk.describe(""));
        self.measure_disk()
    }
}
