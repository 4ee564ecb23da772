//! An operator's pass through a queue, to browse, purge, move or retry.
//!
//! It goes in rounds of at most one block, between which traffic is served. Messages that arrive after the start are
//! left alone, and a pass ends if nobody waits for it.

use std::borrow::Cow;

use smallvec::SmallVec;
use spillway_message::Message;
use spillway_paging::{OffsetSet, Unavailable};

use crate::api::handle::Reply;
use crate::engine::Engine;
use crate::state::{AddressId, Queue, Removal};
use crate::{Action, QueueId, Refusal, Selection, Selector, Swept};

const ROUND_MESSAGES: u64 = 4096;

pub(crate) struct Sweep {
    pub(super) queue: QueueId,
    pub(super) address: AddressId,
    selection: Selection,
    /// What is still to be looked at.
    pub(super) next: u64,
    pub(super) end: u64,
    pub(super) count: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// Also the messages that consumers hold.
    All,
    Undelivered,
}

/// Why a round did not get to its end.
pub(super) enum Pause {
    Io,
    Refused(Refusal),
}

impl From<Refusal> for Pause {
    fn from(refusal: Refusal) -> Pause {
        Pause::Refused(refusal)
    }
}

impl From<Unavailable> for Pause {
    fn from(unavailable: Unavailable) -> Pause {
        match unavailable {
            Unavailable::Loading => Pause::Io,
            Unavailable::Damaged(damage) => Pause::Refused(damage.into()),
        }
    }
}

impl Sweep {
    pub(crate) fn room(&self) -> u64 {
        self.selection.limit.map_or(u64::MAX, |limit| limit - self.count)
    }

    pub(super) fn is_done(&self) -> bool {
        self.next >= self.end || self.room() == 0
    }

    /// The next `most` messages within the selection's offsets, but for those that are leaving already.
    fn candidates(&self, queue: &Queue, reach: Reach, most: u64) -> OffsetSet {
        let sets: SmallVec<[&OffsetSet; 8]> = match reach {
            Reach::All => queue.backlog.held().collect(),
            Reach::Undelivered => queue.backlog.undelivered().collect(),
        };
        let mut found = OffsetSet::default();
        if let Some(offsets) = &self.selection.offsets {
            let is_there =
                |&offset: &u64| sets.iter().any(|set| set.contains(offset)) && !queue.leaving.contains(offset);
            let wanted = offsets.runs_in(self.next..self.end).flatten();
            found.extend(wanted.filter(is_there).take(most.try_into().unwrap_or(usize::MAX)));
            return found;
        }
        let is_contended = queue.leaving.first_from(self.next).is_some();
        for mut set in sets.into_iter().filter(|set| !set.is_empty()).map(Cow::Borrowed) {
            if is_contended {
                set.to_mut().remove_all(&queue.leaving);
            }
            if most > ROUND_MESSAGES {
                found.insert_all(&set);
            } else {
                // The first `most` of all are among the first `most` of each.
                found.insert_all(&set.fill_from(self.next, &mut vec![0; most as usize]).iter().copied().collect());
            }
        }
        found.remove_range(0..self.next);
        found.remove_range(self.end..u64::MAX);
        found.remove_range(found.nth(most).unwrap_or(u64::MAX)..u64::MAX);
        found
    }
}

impl Engine {
    pub(crate) fn start_sweep(&self, name: &str, mut selection: Selection, next: u64) -> Result<Sweep, Refusal> {
        let id = self.state.queue_named(name)?;
        let queue = &self.state.queues[&id];
        // Once, so that no round has to pass over offsets that are not there.
        let is_held = |&offset: &u64| queue.backlog.holds(offset);
        selection.offsets = selection.offsets.map(|offsets| offsets.iter().filter(is_held).collect());
        let address = queue.definition.address;
        Ok(Sweep { queue: id, address, selection, next, end: self.state.addresses[&address].next_offset, count: 0 })
    }

    pub(super) fn is_deleted(&self, sweep: &Sweep) -> bool {
        self.state.queues.get(&sweep.queue).is_none_or(|queue| queue.is_deleted)
    }

    /// The selected messages of the next block, whatever the limit, and the offset at which to go on after them.
    ///
    /// Those that come from a page pin all of their block, so one that is kept has to be copied.
    pub(super) fn next_selected(&mut self, sweep: &Sweep, reach: Reach) -> Result<(Vec<(u64, Message)>, u64), Pause> {
        let queue = &self.state.queues[&sweep.queue];
        let candidates = sweep.candidates(queue, reach, ROUND_MESSAGES);
        let Some(first) = candidates.first() else { return Ok((Vec::new(), sweep.end)) };
        let view = self.store.read(sweep.address, first)?;
        let name = &self.state.addresses[&sweep.address].definition.name;
        let (mut selected, mut end) = (Vec::new(), first);
        for (offset, message) in candidates.iter().map_while(|offset| Some((offset, view.get(offset)?))) {
            end = offset + 1;
            // A rewind puts messages back unfiltered.
            let filter = queue.definition.options.filter.as_ref().filter(|_| offset < queue.backlog.recalled_below);
            let passes = |selector: &Selector| selector.matches(message, name);
            if filter.into_iter().chain(&sweep.selection.selector).all(passes) {
                selected.push((offset, message.clone()));
            }
        }
        assert!(end > first, "a block lacks a message that it should hold");
        Ok((selected, end))
    }

    /// Answers with the count once all is durable.
    pub(crate) fn act(&mut self, mut sweep: Sweep, action: Action, done: Reply<Swept>) {
        let round = match &action {
            _ if done.is_closed() => return,
            _ if self.is_stopping => Err(Refusal::stopping().into()),
            // The pass itself may have emptied a queue that is deleted when it is empty.
            _ if self.is_deleted(&sweep) => Ok(()),
            Action::Purge => self.purge_round(&mut sweep),
            Action::Move(to) => self.transfer_round(&mut sweep, Some(to)),
            Action::Retry => self.transfer_round(&mut sweep, None),
        };
        self.commit.hurry();
        self.commit.allow_cut();
        let stopped_by = match round {
            Err(Pause::Refused(refusal)) => Some(refusal),
            Ok(()) if sweep.is_done() || self.is_deleted(&sweep) => None,
            Err(Pause::Io) => return self.after_io(move |engine| engine.act(sweep, action, done)),
            Ok(()) if self.commit.is_busy() => {
                return self.after_commit(move |engine| engine.later(move |engine| engine.act(sweep, action, done)));
            }
            Ok(()) => return self.later(move |engine| engine.act(sweep, action, done)),
        };
        self.after_commit(move |_| _ = done.send(Ok(Swept { count: sweep.count, stopped_by })));
    }

    /// Without a selector it reads nothing, and takes one round.
    fn purge_round(&mut self, sweep: &mut Sweep) -> Result<(), Pause> {
        let room = sweep.room();
        let (offsets, end) = if sweep.selection.selector.is_none() {
            (sweep.candidates(&self.state.queues[&sweep.queue], Reach::Undelivered, room), sweep.end)
        } else {
            let (selected, end) = self.next_selected(sweep, Reach::Undelivered)?;
            (selected.iter().take(room.min(ROUND_MESSAGES) as usize).map(|&(offset, _)| offset).collect(), end)
        };
        self.state.queue_mut(sweep.queue).backlog.claim(&offsets);
        sweep.count += self.discard(sweep.queue, offsets, Removal::Purged);
        sweep.next = end;
        Ok(())
    }
}
