//! The engine as openraft's state machine. A snapshot is the newest checkpoint with its pages.

use std::io;

use futures_util::{Stream, StreamExt};
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use spillway_broker::{Broker, replica};
use spillway_journal::disk::BLOCK;

use crate::feeder::Feeder;
use crate::log::Log;
use crate::types::{LogId, Types, len_of};

/// The most that is loaded at once, unless one entry has more.
const PORTION: usize = 1 << 20;

/// Says where a snapshot's files are. They are opened only when they are sent or installed.
pub enum Files {
    /// Those of this broker.
    Own(Broker),
    /// In the folder for incoming ones.
    Received,
}

type Snapshot = SnapshotOf<Types, Files>;

#[derive(Clone)]
pub struct Machine {
    pub broker: Broker,
    pub feeder: Feeder,
    pub log: Log,
}

pub struct Builder {
    machine: Machine,
    /// It must hold all that has been applied. Otherwise the engine's last checkpoint will do.
    is_forced: bool,
}

impl Machine {
    fn newest(&self) -> Snapshot {
        Snapshot { meta: self.log.checkpointed().borrow().meta(), snapshot: Files::Own(self.broker.clone()) }
    }
}

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let wanted = self.machine.feeder.applied().last.filter(|_| self.is_forced);
        while self.machine.newest().meta.last_log_id < wanted {
            self.machine.broker.compact().await.map_err(io::Error::other)?;
        }
        Ok(self.machine.newest())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let mark = self.feeder.applied();
        Ok((mark.last, mark.membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut entries = entries.fuse();
        loop {
            let (mut portion, mut responders, mut len) = (Vec::new(), Vec::new(), 0);
            while len < PORTION
                && let Some((entry, responder)) = entries.next().await.transpose()?
            {
                len += len_of(&entry).max(BLOCK);
                portion.push(entry);
                responders.extend(responder);
            }
            if portion.is_empty() {
                return Ok(());
            }
            self.feeder.apply(portion).await?;
            responders.into_iter().for_each(|responder| responder.send(()));
        }
    }

    async fn try_create_snapshot_builder(&mut self, is_forced: bool) -> Option<Builder> {
        Some(Builder { machine: self.clone(), is_forced })
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder { machine: self.clone(), is_forced: true }
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, files: Files) -> io::Result<()> {
        let mut archive = Vec::new();
        if let Files::Own(broker) = &files {
            // Another broker of this process, as in the storage suite. Between nodes it is streamed.
            broker.backup().await.map_err(io::Error::other)?.write_to(&mut archive).map_err(io::Error::other)?;
        }
        let install = move |disk: &dyn spillway_journal::disk::Disk| {
            if !archive.is_empty() {
                replica::receive_snapshot(disk, &archive[..]).map_err(io::Error::other)?;
            }
            Ok(replica::install_snapshot(disk)?)
        };
        self.feeder.rework(install).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.newest()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
