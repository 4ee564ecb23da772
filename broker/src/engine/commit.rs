//! Group commit: proposals gather in a batch while the last one is being written.
//!
//! Invariant: batches are applied in the order in which they were proposed, each only once it and all before it
//! are durable. Whatever a client is told goes through here, so no confirm can leave before its sync.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use spillway_journal::{Batch, Journal, disk};

use super::gathering::{Asker, Gathering};
use super::log::Log;
use super::{Call, Engine, Histogram, SessionId};
use crate::Event;
use crate::state::Record;

/// A batch is closed between two operations once it has this much.
const MAX_BATCH_BYTES: usize = 512 * 1024;
const MAX_WRITES: usize = 3;
/// A batch this large is worth a write of its own while another is under way. It keeps the disk busy.
const OVERLAP_FROM: usize = 128 * 1024;
/// How long records that nobody awaits may wait for company, once the disk is idle. Counted from earlier, it would run
/// out during a slow write, and they would take the disk just ahead of the next send.
const LAZY_DELAY: Duration = Duration::from_millis(2);
const SEAL_AFTER: Duration = Duration::from_millis(50);
/// In lockstep, a small batch follows the last within the gap, and a whole cycle is no longer than this.
const LOCKSTEP_GAP: Duration = Duration::from_micros(70);
const LOCKSTEP_CYCLE: Duration = Duration::from_micros(250);
const LOCKSTEP_RECORDS: usize = 3;
/// A send that arrives during a write shows that there is no lone producer, and rules out lockstep for so long.
const CROWDED_FOR: Duration = Duration::from_millis(5);
const RETRY_PREPARATION_AFTER: Duration = Duration::from_millis(300);

#[derive(Default)]
struct Proposals {
    records: Vec<Record>,
    events: Vec<(SessionId, Event)>,
    calls: Vec<Call>,
    is_awaited: bool,
    askers: Vec<Asker>,
}

impl Proposals {
    fn is_empty(&self) -> bool {
        self.records.is_empty() && self.events.is_empty() && self.calls.is_empty()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CommitCounts {
    /// In microseconds and in bytes.
    pub syncs: Histogram,
    pub batches: Histogram,
    pub bytes: u64,
    pub records: u64,
}

pub struct Commit {
    pub log: Log,
    open: Proposals,
    open_bytes: Batch,
    /// The last open record is durable and not yet encoded, because the next may extend it.
    is_last_unencoded: bool,
    /// Durable records that grow with the open batch, and end it.
    pub trailer: Vec<Record>,
    lazy_until: Option<Duration>,
    gathering: Gathering,
    /// The open batch is awaited, and waits itself for more clients.
    held_until: Option<Duration>,
    closed: VecDeque<(Proposals, Batch)>,
    /// A batch was cut off after the last chance to start a write.
    is_newly_cut: bool,
    /// With the time at which the write began, if one was needed.
    started: VecDeque<(Proposals, Option<Duration>)>,
    spare: Proposals,
    pub last_write: Duration,
    last_sync: Duration,
    is_lockstep: bool,
    crowded_until: Duration,
    has_buffers: bool,
    /// Set while there is no space for the next journal file.
    pub prepare_again_at: Option<Duration>,
    pub counts: CommitCounts,
}

impl Commit {
    pub fn new(log: Log) -> Commit {
        Commit {
            log,
            open: Proposals::default(),
            open_bytes: Batch::default(),
            is_last_unencoded: false,
            trailer: Vec::new(),
            lazy_until: None,
            gathering: Gathering::default(),
            held_until: None,
            closed: VecDeque::new(),
            is_newly_cut: false,
            started: VecDeque::new(),
            spare: Proposals::default(),
            last_write: Duration::ZERO,
            last_sync: Duration::ZERO,
            is_lockstep: false,
            crowded_until: Duration::ZERO,
            has_buffers: false,
            prepare_again_at: None,
            counts: CommitCounts::default(),
        }
    }

    /// A record that is not durable takes the same way, in order, but is not written.
    #[inline]
    pub fn propose(&mut self, record: Record, is_durable: bool) {
        if let Record::Remove { queue, offsets, size, why } = &record
            && let Some(Record::Remove { queue: last_queue, offsets: last, size: last_size, why: last_why }) =
                self.open.records.last_mut()
            && (*last_queue, last.end, *last_size, *last_why, self.is_last_unencoded)
                == (*queue, offsets.start, *size, *why, is_durable)
        {
            last.end = offsets.end;
            return;
        }
        self.encode_last();
        self.is_last_unencoded = is_durable;
        let is_extensible = matches!(record, Record::Remove { .. });
        self.open.records.push(record);
        if !is_extensible {
            self.encode_last();
        }
    }

    #[inline]
    fn encode_last(&mut self) {
        if std::mem::take(&mut self.is_last_unencoded) {
            self.open.records.last().expect("a record to encode").encode(&mut self.open_bytes);
            self.counts.records += 1;
        }
    }

    /// Somebody is waiting for what has been proposed.
    #[inline]
    pub fn hurry(&mut self) {
        self.open.is_awaited = true;
    }

    /// A session has sent what it awaits a confirm for.
    pub fn on_request(&mut self, session: SessionId, now: Duration) {
        self.open.askers.push(self.gathering.on_request(session, now));
    }

    /// Tells a session something once everything proposed so far is durable.
    #[inline]
    pub fn tell(&mut self, session: SessionId, event: Event) {
        match (self.open.events.last_mut(), event) {
            (Some((last, Event::Confirmed { ops, weight })), Event::Confirmed { ops: next, weight: more })
                if *last == session && ops.end == next.start =>
            {
                ops.end = next.end;
                *weight += more;
            }
            (_, event) => self.open.events.push((session, event)),
        }
    }

    /// What has been proposed so far need not be atomic with what follows.
    #[inline]
    pub fn allow_cut(&mut self) {
        if self.open_bytes.len() >= MAX_BATCH_BYTES {
            self.close();
            self.is_newly_cut = true;
        }
    }

    fn close(&mut self) {
        std::mem::take(&mut self.trailer).into_iter().for_each(|record| self.propose(record, true));
        self.encode_last();
        (self.lazy_until, self.held_until) = (None, None);
        let proposals = std::mem::replace(&mut self.open, std::mem::take(&mut self.spare));
        self.closed.push_back((proposals, std::mem::replace(&mut self.open_bytes, self.log.new_batch())));
    }

    /// The disk has all the writes that it needs to stay busy.
    pub fn is_busy(&self) -> bool {
        self.closed.len() + self.log.in_flight() >= MAX_WRITES - 1
    }

    /// Nothing can be written until a journal file is ready.
    pub fn is_stuck(&self) -> bool {
        !self.closed.is_empty() && self.started.is_empty()
    }

    pub fn is_drained(&self) -> bool {
        self.open.is_empty() && self.closed.is_empty() && self.started.is_empty()
    }

    /// Everything is durable and attested, or there is no space to make it so.
    pub fn is_quiet(&self) -> bool {
        let is_unsealable = self.is_drained() && !self.log.has_room();
        (self.is_drained() && self.log.is_sealed())
            || ((self.is_stuck() || is_unsealable) && self.prepare_again_at.is_some())
    }

    /// Something was proposed after the last chance to start a write.
    pub fn has_work(&self) -> bool {
        let is_waiting = if self.open.is_awaited { self.held_until.is_some() } else { self.lazy_until.is_some() };
        self.is_newly_cut || (!self.open.is_empty() && self.closed.is_empty() && self.started.is_empty() && !is_waiting)
    }

    pub fn is_in_lockstep(&self, now: Duration) -> bool {
        self.is_lockstep && now < self.last_write + LOCKSTEP_CYCLE && now >= self.crowded_until
    }

    pub fn needs_tick(&self) -> bool {
        self.has_buffers || self.prepare_again_at.is_some()
    }

    pub fn deadline(&self) -> Option<Duration> {
        let seal = (!self.log.is_sealed() && self.log.has_room()).then(|| self.last_write + SEAL_AFTER);
        self.held_until.or(self.lazy_until).or(seal).filter(|_| self.started.is_empty() && self.closed.is_empty())
    }

    fn should_close(&mut self, now: Duration) -> bool {
        if self.open.is_empty() || !self.closed.is_empty() {
            return false;
        }
        if self.open_bytes.is_empty() && !self.is_last_unencoded && self.trailer.is_empty() {
            return self.started.is_empty();
        }
        if self.open.is_awaited && self.log.in_flight() > 0 && self.is_lockstep {
            self.crowded_until = now + CROWDED_FOR;
        }
        match self.log.in_flight() {
            0 if self.open.is_awaited => {
                self.held_until = self.gathering.holds_until(now).filter(|_| self.open_bytes.len() < OVERLAP_FROM);
                self.held_until.is_none()
            }
            0 => *self.lazy_until.get_or_insert(now + LAZY_DELAY) <= now,
            writes => writes < MAX_WRITES && self.open_bytes.len() >= OVERLAP_FROM,
        }
    }

    fn start_writes(&mut self, now: Duration, is_stopping: bool) -> io::Result<()> {
        self.is_newly_cut = false;
        let is_seal_due = is_stopping || self.last_write + SEAL_AFTER <= now;
        if is_seal_due && !self.log.is_sealed() && self.is_drained() && self.log.make_room(0) {
            self.log.submit(Batch::default())?;
            self.started.push_back((Proposals::default(), Some(now)));
        }
        loop {
            if self.should_close(now) {
                self.close();
            }
            let Some((_, bytes)) = self.closed.front() else { return Ok(()) };
            let is_written = !bytes.is_empty();
            if is_written && !(self.log.in_flight() < MAX_WRITES && self.log.make_room(bytes.len())) {
                return Ok(());
            }
            let (proposals, bytes) = self.closed.pop_front().expect("the batch just looked at");
            if is_written {
                self.counts.bytes += bytes.len() as u64;
                self.counts.batches.record(bytes.len() as u64);
                let is_prompt = now < self.last_sync + LOCKSTEP_GAP && now < self.last_write + LOCKSTEP_CYCLE;
                self.is_lockstep =
                    is_prompt && self.log.journal().is_some() && proposals.records.len() <= LOCKSTEP_RECORDS;
                (self.last_write, self.has_buffers) = (now, true);
                self.log.submit(bytes)?;
            } else {
                self.log.recycle(bytes);
            }
            self.started.push_back((proposals, is_written.then_some(now)));
        }
    }

    fn poll_committed(&mut self, context: &mut Context, now: Duration) -> io::Result<Option<Proposals>> {
        if let Some(&(ref written, Some(began))) = self.started.front() {
            let Poll::Ready(()) = self.log.poll_durable(context)? else { return Ok(None) };
            let sync = now.saturating_sub(began);
            self.last_sync = now;
            self.counts.syncs.record(sync.as_micros() as u64);
            self.gathering.on_written(&written.askers, &self.open.askers, sync, now);
        }
        Ok(self.started.pop_front().map(|(proposals, _)| proposals))
    }
}

impl Engine {
    /// Runs `call` once everything proposed so far is durable and applied.
    pub(crate) fn after_commit(&mut self, call: impl FnOnce(&mut Engine) + Send + 'static) {
        self.commit.hurry();
        self.commit.open.calls.push(Box::new(call));
    }

    /// Like [`after_commit`](Self::after_commit), for a reader, which must not wait on a disk that is full.
    pub(crate) fn when_settled(&mut self, call: impl FnOnce(&mut Engine) + Send + 'static) {
        if self.commit.is_stuck() || self.is_following() { call(self) } else { self.after_commit(call) }
    }

    pub(super) fn run_commit(&mut self, context: &mut Context) -> io::Result<()> {
        let now = self.now.steady;
        loop {
            let committed = self.commit.poll_committed(context, now)?;
            // The disk gets its next batch before this one is applied.
            let started = self.commit.started.len();
            self.commit.start_writes(now, self.is_stopping)?;
            match committed {
                Some(proposals) => self.apply(proposals),
                None if self.commit.started.len() == started => break,
                None => {}
            }
        }
        self.prepare_journal_file();
        Ok(())
    }

    fn apply(&mut self, mut proposals: Proposals) {
        for record in proposals.records.drain(..) {
            self.state.apply(&mut self.store, record, self.now.epoch_ms);
        }
        for (session, event) in proposals.events.drain(..) {
            self.sessions.tell(session, event);
        }
        for call in proposals.calls.drain(..) {
            call(self);
        }
        proposals.askers.clear();
        self.sessions.should_retry = true;
        self.commit.spare = Proposals { is_awaited: false, ..proposals };
    }

    fn prepare_journal_file(&mut self) {
        if self.commit.prepare_again_at.is_some_and(|at| at > self.now.steady || self.is_stopping) {
            return;
        }
        // The checkpoint has first call on the reserve, since it frees files for recycling.
        if self.reserve.is_spent && self.compaction.is_running() {
            return;
        }
        let Some(preparation) = self.commit.log.journal_mut().and_then(Journal::next_preparation) else { return };
        let preparation = if self.disk_space.is_full() { preparation.sparing() } else { preparation };
        self.spawn(
            |disk| preparation.run(disk),
            |engine, result| {
                let prepared = match result {
                    Err(error) if disk::is_out_of_space(&error) => None,
                    other => Some(other?),
                };
                engine.commit.prepare_again_at =
                    prepared.is_none().then(|| engine.now.steady + RETRY_PREPARATION_AFTER);
                engine.commit.log.journal_mut().expect("a journal has asked for it").on_prepared(prepared);
                engine.measure_disk()
            },
        );
    }

    /// Gives back the memory of a burst, once it is over.
    pub(super) fn tick_commit(&mut self) {
        let commit = &mut self.commit;
        if commit.has_buffers && commit.is_drained() && commit.last_write + Duration::from_secs(1) <= self.now.steady {
            commit.log.release_buffers();
            (commit.open, commit.spare, commit.open_bytes, commit.has_buffers) = Default::default();
        }
    }
}
