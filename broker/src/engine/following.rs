//! A replica's engine before it leads, and at its end.
//!
//! A follower does what recovery does, without end: it applies entries, pages and checkpoints, and decides nothing.
//! Taking the lead is then the same as the end of a recovery.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use smallvec::SmallVec;
use spillway_journal::StorageError;
use spillway_paging::LogId;
use tokio::sync::mpsc::Receiver;

use super::compaction::Compaction;
use super::log::{Log, Quorum};
use super::{Engine, Inheritance, Now};
use crate::replica::{self, SharedLog, Step};
use crate::state::{Record, STAGING, State};
use crate::storage::records_of;

/// Bytes applied before other tasks get the thread.
const SLICE: usize = 1 << 20;

pub struct Replication {
    steps: Receiver<Step>,
    /// No more is applied until these have written their pages.
    congested: SmallVec<[LogId; 2]>,
    is_halted: bool,
}

impl Engine {
    pub(crate) fn open_replica(
        inheritance: Inheritance,
        shared: Arc<dyn SharedLog>,
        steps: Receiver<Step>,
        now: Now,
    ) -> Result<(Option<Vec<u8>>, Engine), StorageError> {
        let (disk, (mut state, mut store)) = (&*inheritance.disk, State::new(&inheritance.config));
        let mark = replica::restore_checkpoint(disk, &mut state, &mut store, now.epoch_ms)?;

        let quorum = Quorum::new(shared, mark.clone().map(Into::into), inheritance.config.journal_file_size);
        let mut engine = Engine::assemble(inheritance, state, store, Log::Quorum(quorum), Compaction::new(0, 0), now)?;
        engine.replication = Some(Replication { steps, congested: SmallVec::new(), is_halted: false });
        engine.measure_disk()?;
        Ok((mark, engine))
    }

    pub(crate) fn is_following(&self) -> bool {
        matches!(&self.commit.log, Log::Quorum(quorum) if quorum.reign.is_none())
    }

    pub(super) fn is_halted(&self) -> bool {
        self.replication.as_ref().is_some_and(|replication| replication.is_halted)
    }

    /// What `poll` must return if the replica may do nothing now: it has ended, or is unsure whether it still leads.
    pub(super) fn halt(&mut self) -> io::Result<Option<Poll<()>>> {
        let (Some(replication), Log::Quorum(quorum)) = (&mut self.replication, &self.commit.log) else {
            return Ok(None);
        };
        // Its peers have what it lacks, so a consumer had better go to them.
        self.store.first_damage().cloned().map_or(Ok(()), |damage| Err(io::Error::other(damage)))?;
        let is_unsure = quorum.reign.as_ref().is_some_and(|reign| !reign.holds());
        let has_ended = replication.steps.is_closed() && (is_unsure || replication.steps.is_empty());
        replication.is_halted = is_unsure || has_ended;
        if has_ended {
            self.sessions.by_id.clear();
        }
        // Its successor must not find a write of this one's under way.
        let is_over = has_ended && self.running_jobs == 0;
        Ok(replication.is_halted.then_some(if is_over { Poll::Ready(()) } else { Poll::Pending }))
    }

    pub(super) fn take_steps(&mut self, context: &mut Context) -> io::Result<()> {
        let mut applied = 0;
        while let (Some(replication), Log::Quorum(quorum)) = (&mut self.replication, &mut self.commit.log) {
            replication.congested.retain(|log| self.store.has_log(*log) && self.store.is_congested(*log));
            let is_behind = quorum.reign.is_none() && self.compaction.is_behind;
            if (is_behind || !replication.congested.is_empty()) && !replication.steps.is_closed() {
                break;
            }
            match if applied < SLICE { replication.steps.poll_recv(context) } else { Poll::Pending } {
                Poll::Ready(Some(Step::Entry { mark, records })) => {
                    quorum.on_entry(mark, records.as_ref());
                    if let Some(records) = records.filter(|_| quorum.reign.is_none()) {
                        applied += records.len();
                        self.apply_entry(&records)?;
                    }
                }
                Poll::Ready(Some(Step::Lead(reign))) => {
                    quorum.reign = Some(reign);
                    self.take_lead()?;
                }
                Poll::Ready(Some(Step::BackUp(reply))) => _ = reply.send(self.begin_backup()),
                ended => {
                    if ended.is_ready() || applied >= SLICE {
                        context.waker().wake_by_ref();
                    }
                    break;
                }
            }
        }
        Ok(())
    }

    fn apply_entry(&mut self, records: &[u8]) -> io::Result<()> {
        let congested = &mut self.replication.as_mut().expect("a replica is given entries").congested;
        for record in records_of(records) {
            let record =
                record.map_err(|_| io::Error::other("the leader has sent a record that this version cannot read"))?;
            let mut note = |log| congested.extend((congested.last() != Some(&log)).then_some(log));
            match &record {
                Record::Append { targets, .. } => targets.iter().for_each(|target| note(target.address)),
                Record::Stage { .. } => note(STAGING),
                _ => {}
            }
            self.state.apply(&mut self.store, record, self.now.epoch_ms);
            self.commit.counts.records += 1;
        }
        self.commit.counts.bytes += records.len() as u64;
        self.commit.last_write = self.now.steady;
        Ok(())
    }

    /// Keeps what only a leader acts on from piling up.
    pub(super) fn follow(&mut self) {
        self.on_store_events();
        self.end_redelivery_delays();
        self.resume_senders();
        let State { agenda, queues, .. } = &mut self.state;
        agenda.unused_stages.clear();
        if agenda.departing.len() > 2 * queues.len() {
            agenda.departing.retain(|id| queues.contains_key(id));
        }
    }

    fn take_lead(&mut self) -> io::Result<()> {
        self.resume()?;
        if let Err(refusal) = self.declare_queues(self.file_queues.clone()) {
            tracing::error!("{refusal}");
        }
        Ok(())
    }
}
