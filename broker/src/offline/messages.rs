//! Reads every live message of a folder, each log in order, and accounts for those that are not there.

use std::collections::BTreeMap;

use spillway_journal::{Damage, StorageError};
use spillway_message::{Message, StageId};
use spillway_paging::{Liveness, LogId, OffsetSet};

use super::batches::{Step, read_records};
use super::contents::{Block, Source};
use super::lines::{Base64, Bodies, Line, definitions};
use super::{Contents, Error, Progress};
use crate::state::{Intake, Record, STAGING};

const PROGRESS_EVERY: u64 = 256;
const RUNS_SHOWN: usize = 20;

#[derive(Default)]
pub struct Findings {
    /// The intact ones. A message counts once, however many queues hold it.
    pub messages: u64,
    pub damage: Vec<Damage>,
    /// What is known to be lost, in words.
    pub losses: Vec<String>,
}

impl Findings {
    pub fn is_sound(&self) -> bool {
        self.damage.is_empty() && self.losses.is_empty()
    }

    pub(super) fn require_sound(self) -> Result<u64, Error> {
        match (self.damage.into_iter().next(), self.losses.into_iter().next()) {
            (Some(damage), _) => Err(damage.into()),
            (_, Some(loss)) => Err(Error::Invalid(format!("{loss}. Run `spillway data repair` to salvage the rest"))),
            _ => Ok(self.messages),
        }
    }
}

/// How far the reading of one log has come.
struct Cursor<'a> {
    blocks: &'a [Block],
    /// Live, and not given out yet.
    wanted: OffsetSet,
    next: u64,
}

struct Reader<'a> {
    contents: &'a Contents,
    cursors: BTreeMap<LogId, Cursor<'a>>,
    stage_of: BTreeMap<u64, StageId>,
    bodies: Bodies,
    findings: Findings,
    sink: &'a mut dyn FnMut(Line) -> Result<(), Error>,
    progress: Progress<'a>,
    done: u64,
    total: u64,
}

impl Contents {
    /// Reads every live byte.
    pub fn verify(&self, progress: Progress) -> Result<Findings, Error> {
        self.read(progress, &mut |_| Ok(()))
    }

    /// Gives `sink` all that is intact, in every line but the last.
    pub(super) fn read(
        &self,
        progress: Progress,
        sink: &mut dyn FnMut(Line) -> Result<(), Error>,
    ) -> Result<Findings, Error> {
        definitions(&self.state).try_for_each(&mut *sink)?;
        let cursor = |log| {
            let blocks = self.blocks.get(&log).map_or(&[][..], Vec::as_slice);
            (log, Cursor { blocks, wanted: self.state.live_in(log, 0..u64::MAX), next: 0 })
        };
        let cursors: BTreeMap<_, _> = self.state.addresses.keys().copied().chain([STAGING]).map(cursor).collect();
        let runs =
            self.state.stages.iter().flat_map(|(&id, stage)| stage.entries.runs().map(move |run| (run.start, id)));
        let mut reader = Reader {
            contents: self,
            total: cursors.values().map(|cursor| cursor.wanted.len()).sum(),
            cursors,
            stage_of: runs.collect(),
            bodies: Bodies::default(),
            findings: Findings { damage: self.damage.clone(), ..Findings::default() },
            sink,
            progress,
            done: 0,
        };
        // Bodies come first, so that a message can be left out if its body is not whole.
        reader.read_logs(|log| log == STAGING)?;
        reader.read_logs(|log| log != STAGING)?;
        reader.list_losses();
        Ok(reader.findings)
    }
}

impl Reader<'_> {
    fn read_logs(&mut self, is_due: impl Fn(LogId) -> bool) -> Result<(), Error> {
        let due = self.cursors.iter().filter(|(log, cursor)| is_due(**log) && !cursor.wanted.is_empty());
        let logs: Vec<LogId> = due.map(|(&log, _)| log).collect();
        if logs.is_empty() {
            return Ok(());
        }
        read_records(&*self.contents.batches, &*self.contents.disk, |step| match step {
            Step::Record(Record::Stage { offset, message, .. }) if is_due(STAGING) => {
                self.on_journaled(STAGING, offset, message)
            }
            Step::Record(Record::Append { targets, message }) => (targets.iter())
                .filter(|target| is_due(target.address))
                .try_for_each(|target| self.on_journaled(target.address, target.offset, message.clone())),
            _ => Ok(()),
        })?;
        logs.into_iter().try_for_each(|log| self.read_blocks(log, u64::MAX))
    }

    fn on_journaled(&mut self, log: LogId, offset: u64, message: Message) -> Result<(), Error> {
        if !self.cursors.contains_key(&log) {
            return Ok(());
        }
        self.read_blocks(log, offset)?;
        self.give(log, offset, message)
    }

    /// Reads the blocks that start below an offset. One with nothing live may rightly be gone.
    fn read_blocks(&mut self, log: LogId, below: u64) -> Result<(), Error> {
        loop {
            let cursor = self.cursors.get_mut(&log).expect("a log being read");
            let Some((block, rest)) = cursor.blocks.split_first().filter(|(block, _)| block.offsets.start < below)
            else {
                return Ok(());
            };
            cursor.blocks = rest;
            if cursor.wanted.count_in(block.offsets.clone()) == 0 {
                continue;
            }
            let entries = match &block.source {
                Source::Page(place) => place.read(&*self.contents.disk, log),
                Source::Checkpoint(entries) => Ok(entries.clone()),
            };
            match entries {
                Ok(entries) => entries.into_iter().try_for_each(|(offset, message)| self.give(log, offset, message))?,
                Err(StorageError::Damage(damage)) if self.findings.damage.last() == Some(&damage) => {}
                Err(StorageError::Damage(damage)) => self.findings.damage.push(damage),
                Err(other) => return Err(other.into()),
            }
        }
    }

    fn give(&mut self, log: LogId, offset: u64, message: Message) -> Result<(), Error> {
        let (state, cursor) = (&self.contents.state, self.cursors.get_mut(&log).expect("a log being read"));
        if offset < cursor.next || !cursor.wanted.contains(offset) {
            return Ok(());
        }
        let line = if log == STAGING {
            let (_, &stage) = self.stage_of.range(..=offset).next_back().expect("a live entry has a stage");
            let committed = state.stages[&stage].is_committed;
            if committed && !self.bodies.is_whole_send(&message) {
                return Ok(());
            }
            self.bodies.add(stage, &message);
            Line::Staged {
                stage,
                offset,
                committed,
                timestamp: message.header.timestamp,
                bytes: Base64(message.sections),
            }
        } else {
            if !self.bodies.is_whole(&message) {
                return Ok(());
            }
            self.findings.messages += 1;
            let holders = state.addresses[&log].holders.iter().copied();
            let queues = holders.filter(|id| state.queues[id].backlog.holds(offset)).collect();
            let Message { header, sections, large } = message;
            Line::Message { address: log, offset, queues, header, large, sections: Base64(sections) }
        };
        cursor.wanted.remove(offset);
        cursor.next = offset + 1;
        self.done += 1;
        if self.done.is_multiple_of(PROGRESS_EVERY) {
            (self.progress)(self.done, self.total);
        }
        (self.sink)(line)
    }

    fn list_losses(&mut self) {
        let (state, losses) = (&self.contents.state, &mut self.findings.losses);
        for queue in state.queues.values() {
            let lost = queue.backlog.among(&self.cursors[&queue.definition.address].wanted);
            if !lost.is_empty() {
                let (holder, name) = match queue.definition.intake {
                    Intake::Retention => ("retention of", &state.addresses[&queue.definition.address].definition.name),
                    _ => ("queue", &queue.definition.name),
                };
                let count = lost.len();
                losses.push(format!("the {holder} {name:?} has lost {count} messages, at offsets {}", describe(&lost)));
            }
        }
        for (id, stage) in state.stages.iter().filter(|(_, stage)| stage.is_committed) {
            let lost: u64 = stage.entries.runs().map(|run| self.cursors[&STAGING].wanted.count_in(run)).sum();
            if lost > 0 {
                losses.push(format!("the committed transaction {} has lost {lost} unpublished messages", id.0));
            }
        }
        losses.sort();
    }
}

fn describe(offsets: &OffsetSet) -> String {
    let mut runs = offsets.runs().map(|run| match run.end - 1 {
        last if last == run.start => last.to_string(),
        last => format!("{}-{last}", run.start),
    });
    let shown = runs.by_ref().take(RUNS_SHOWN).collect::<Vec<_>>().join(", ");
    match runs.count() {
        0 => shown,
        more => format!("{shown} and {more} more runs"),
    }
}
