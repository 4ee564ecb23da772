//! The task that owns the journal. Changes gather while a batch is written, and are reported durable in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use spillway_broker::replica::{Ration, Room};
use spillway_journal::{Batch, Journal, Position, Prepared, disk};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Shared;
use super::format::{Change, Head};
use super::index::Place;
use crate::types::{LogId, records_of};

const MAX_BATCH_BYTES: usize = 512 * 1024;
const MAX_WRITES: usize = 3;
/// A batch this large is worth a write of its own while another is under way.
const OVERLAP_FROM: usize = 128 * 1024;
const SEAL_AFTER: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(300);
/// About as many as the journal fills between two checkpoints.
const RECYCLED_FILES: usize = 10;

pub type Done = Box<dyn FnOnce() + Send>;

pub enum Task {
    Write(Vec<Change>, Done),
    /// Done once a later batch attests the last one.
    Seal(Done),
}

#[derive(Default)]
struct Contents {
    /// With places as if the batch began its file.
    entries: Vec<(LogId, Place)>,
    waiting: Vec<Done>,
}

enum Finished {
    Preparing(io::Result<Prepared>),
    Saving(io::Result<Position>),
    Removing(io::Result<()>),
}

pub struct Writer {
    shared: Arc<Shared>,
    tasks: UnboundedReceiver<Task>,
    journal: Journal,
    head: Head,
    open: (Batch, Contents),
    started: VecDeque<(Position, Contents)>,
    sealing: Vec<Done>,
    last_write: Instant,
    jobs: JoinSet<Finished>,
    is_head_stale: bool,
    is_saving_head: bool,
    /// Set while there is no space.
    retry_at: Option<Instant>,
    /// The last preparation has found no space.
    lacks_file: bool,
}

impl Writer {
    pub(super) fn new(shared: Arc<Shared>, tasks: UnboundedReceiver<Task>, journal: Journal, head: Head) -> Writer {
        Writer {
            shared,
            tasks,
            journal,
            head,
            open: Default::default(),
            started: VecDeque::new(),
            sealing: Vec::new(),
            last_write: Instant::now(),
            jobs: JoinSet::new(),
            is_head_stale: false,
            is_saving_head: false,
            retry_at: None,
            lacks_file: false,
        }
    }

    /// An error means that the disk has failed. Nothing more is reported durable.
    pub async fn run(mut self) -> io::Result<()> {
        let mut rations = self.shared.ration.subscribe();
        loop {
            while self.open.0.len() < MAX_BATCH_BYTES
                && let Ok(task) = self.tasks.try_recv()
            {
                self.take(task);
            }
            let has_started = self.start_write()?;
            self.start_jobs();
            if has_started {
                continue;
            }
            self.report_room();
            let is_unsealed = self.started.is_empty() && !self.journal.is_sealed() && self.journal.has_room();
            let due = is_unsealed.then(|| self.last_write + SEAL_AFTER).into_iter().chain(self.retry_at).min();
            tokio::select! {
                biased;
                durable = poll_fn(|context| self.journal.poll_durable(context)) => durable.map(|()| self.on_durable())?,
                Some(finished) = self.jobs.join_next() => self.on_finished(finished?)?,
                Ok(()) = rations.changed() => self.retry_at = None,
                task = self.tasks.recv(), if self.open.0.len() < MAX_BATCH_BYTES => match task {
                    Some(task) => self.take(task),
                    None => return Ok(()),
                },
                () = async { sleep_until(due.expect("the condition of this branch")).await }, if due.is_some() => {
                    self.retry_at.take_if(|at| *at <= Instant::now());
                }
            }
        }
    }

    fn take(&mut self, task: Task) {
        let (batch, contents) = &mut self.open;
        let (changes, done) = match task {
            Task::Write(changes, done) => (changes, done),
            Task::Seal(done) => return self.sealing.push(done),
        };
        for change in &changes {
            let within = change.encode(batch);
            if let Change::Append(entry) = change {
                let records = records_of(entry).map_or(&[][..], |records| records);
                contents
                    .entries
                    .push((entry.log_id, Place::new(Position { offset: 0, ..Position::START }, within, records)));
            }
            // The head does not wait for the record, which may need the very room that the purge makes.
            self.is_head_stale |= matches!(change, Change::Purge(_));
        }
        contents.waiting.push(done);
    }

    fn start_write(&mut self) -> io::Result<bool> {
        let (len, writes) = (self.open.0.len(), self.started.len());
        let is_due = match self.open.1.waiting.is_empty() {
            false => writes == 0 || (writes < MAX_WRITES && len >= OVERLAP_FROM),
            true if writes > 0 => false,
            true if self.journal.is_sealed() => {
                self.sealing.drain(..).for_each(|done| done());
                false
            }
            true => !self.sealing.is_empty() || self.last_write + SEAL_AFTER <= Instant::now(),
        };
        if !is_due || !self.journal.make_room(len) {
            return Ok(false);
        }
        let (batch, contents) = std::mem::replace(&mut self.open, (self.journal.new_batch(), Contents::default()));
        self.started.push_back((self.journal.next(), contents));
        self.last_write = Instant::now();
        self.journal.submit(batch).map(|()| true)
    }

    fn on_durable(&mut self) {
        let (batch, contents) = self.started.pop_front().expect("a durable batch was started");
        let mut index = self.shared.index();
        for (id, place) in contents.entries {
            index.on_durable(id, Place { batch, at: batch.offset + place.at, ..place });
        }
        drop(index);
        contents.waiting.into_iter().for_each(|done| done());
    }

    fn start_jobs(&mut self) {
        let disk = || self.shared.disk.clone();
        if self.retry_at.is_some() {
            return;
        }
        let ration = *self.shared.ration.borrow();
        if ration != Ration::Nothing
            && let Some(preparation) = self.journal.next_preparation()
        {
            let (disk, is_short) = (disk(), self.lacks_file || ration == Ration::Sparing);
            let preparation = if is_short { preparation.sparing() } else { preparation };
            self.jobs.spawn_blocking(move || Finished::Preparing(preparation.run(&*disk)));
        }
        if !self.is_saving_head && std::mem::take(&mut self.is_head_stale) {
            let (disk, index) = (disk(), self.shared.index());
            let from = index.first_batch().unwrap_or(self.journal.durable());
            let head = Head { vote: index.vote, purged: index.purged, from, ..self.head.clone() };
            self.jobs.spawn_blocking(move || Finished::Saving(head.save(&*disk).map(|()| from)));
            self.is_saving_head = true;
        }
    }

    fn on_finished(&mut self, finished: Finished) -> io::Result<()> {
        match finished {
            Finished::Preparing(prepared) => {
                let prepared = self.unless_out_of_space(prepared)?;
                self.lacks_file = prepared.is_none();
                self.journal.on_prepared(prepared);
            }
            Finished::Saving(saved) => {
                self.is_saving_head = false;
                match self.unless_out_of_space(saved)? {
                    Some(from) => self.journal.release_before(from),
                    None => self.is_head_stale = true,
                }
                let kept = if *self.shared.ration.borrow() == Ration::Ample { RECYCLED_FILES } else { 2 };
                let (disk, surplus) = (self.shared.disk.clone(), self.journal.take_surplus(kept));
                self.jobs
                    .spawn_blocking(move || Finished::Removing(surplus.iter().try_for_each(|name| disk.remove(name))));
            }
            Finished::Removing(removed) => removed?,
        }
        self.shared.space().0 = self.journal.usage();
        Ok(())
    }

    /// For when no write could be started.
    fn report_room(&self) {
        let room = match self.lacks_file {
            false => Room::Enough,
            true if self.started.is_empty() && !self.open.1.waiting.is_empty() => Room::Exhausted,
            true => Room::Short,
        };
        if std::mem::replace(&mut self.shared.space().1, room) != room {
            self.shared.engine.wake();
        }
    }

    fn unless_out_of_space<T>(&mut self, result: io::Result<T>) -> io::Result<Option<T>> {
        match result {
            Err(error) if disk::is_out_of_space(&error) => {
                self.retry_at = Some(Instant::now() + RETRY_AFTER);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
