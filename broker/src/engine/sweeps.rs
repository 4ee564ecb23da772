//! An operator's passes through a queue: browse, purge, move and retry.
//!
//! Each goes in rounds of at most one block, between which traffic is served. A message's copy and its removal
//! are in one batch. Messages that arrive after the start are left alone, and a pass ends if nobody waits for it.

use bytes::Bytes;
use smallvec::SmallVec;
use spillway_message::annotation::{ORIGINAL_ADDRESS, ORIGINAL_QUEUE};
use spillway_message::value::Value;
use spillway_message::{Header, Message, Sections};
use spillway_paging::{OffsetSet, Tally, Unavailable};

use super::Engine;
use super::admission::Obstacle;
use super::routing::{Create, Leg, Origin, Plan};
use crate::api::handle::Reply;
use crate::state::{AddressId, Intake, Record, Removal, STAGING};
use crate::{Action, Browsed, Code, Destination, Listing, MessageState, QueueId, Refusal, Selection};

const ROUND_MESSAGES: usize = 4096;
/// What one page of a browse holds, unless its first message is larger.
const PAGE_BYTES: usize = 4 << 20;

pub(crate) struct Sweep {
    queue: QueueId,
    address: AddressId,
    selection: Selection,
    /// What is still to be looked at.
    next: u64,
    end: u64,
    count: u64,
}

/// Why a round did not get to its end.
enum Pause {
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
            Unavailable::Damaged(damage) => Code::Damaged.because(damage.to_string()).into(),
        }
    }
}

impl Sweep {
    fn room(&self) -> u64 {
        self.selection.limit.map_or(u64::MAX, |limit| limit - self.count)
    }

    fn is_done(&self) -> bool {
        self.next >= self.end || self.room() == 0
    }
}

impl Engine {
    pub(crate) fn start_sweep(&self, name: &str, selection: Selection, next: u64) -> Result<Sweep, Refusal> {
        let queue = self.state.queue_named(name)?;
        let address = self.state.queues[&queue].definition.address;
        Ok(Sweep { queue, address, selection, next, end: self.state.addresses[&address].next_offset, count: 0 })
    }

    /// The queue's next `most` messages within the selection's offsets. Moves `next` to the first of them.
    fn candidates(&self, sweep: &mut Sweep, most: u64, are_held_wanted: bool) -> Result<OffsetSet, Refusal> {
        let queue = self.state.queues.get(&sweep.queue).filter(|queue| !queue.is_deleted);
        let queue = queue.ok_or_else(|| Code::NotFound.because("the queue was deleted meanwhile"))?;
        let sets: SmallVec<[&OffsetSet; 8]> =
            if are_held_wanted { queue.backlog.held().collect() } else { queue.backlog.undelivered().collect() };
        let mut found = OffsetSet::default();
        if let Some(offsets) = &sweep.selection.offsets {
            let wanted = offsets.runs_in(sweep.next..sweep.end).flatten();
            let is_there =
                |&offset: &u64| sets.iter().any(|set| set.contains(offset)) && !queue.leaving.contains(offset);
            found.extend(wanted.filter(is_there).take(most.try_into().unwrap_or(usize::MAX)));
        } else if most > ROUND_MESSAGES as u64 {
            sets.iter().for_each(|set| found.insert_all(set));
            found.remove_all(&queue.leaving);
            found.remove_range(sweep.end..u64::MAX);
        } else {
            // Enough of each set to be sure of the first `most` of all.
            let mut buffer =
                vec![0; most as usize + queue.leaving.count_in(sweep.next..sweep.end).min(1 << 20) as usize];
            for set in sets {
                found.extend(
                    set.fill_from(sweep.next, &mut buffer).iter().copied().filter(|&offset| offset < sweep.end),
                );
            }
            found.remove_all(&queue.leaving);
        }
        found.remove_range(found.nth(most).unwrap_or(u64::MAX)..u64::MAX);
        sweep.next = found.first().unwrap_or(sweep.end);
        Ok(found)
    }

    /// The selected messages of the next block, and the offset at which to go on after them.
    fn next_selected(&mut self, sweep: &mut Sweep, are_held_wanted: bool) -> Result<(Vec<(u64, Message)>, u64), Pause> {
        let most = if sweep.selection.selector.is_some() { u64::MAX } else { sweep.room() }.min(ROUND_MESSAGES as u64);
        let candidates = self.candidates(sweep, most, are_held_wanted)?;
        let (mut selected, mut end) = (Vec::new(), sweep.next);
        let Some(first) = candidates.first() else { return Ok((selected, end)) };
        let (view, name) =
            (self.store.read(sweep.address, first)?, &self.state.addresses[&sweep.address].definition.name);
        for (offset, message) in candidates.iter().map_while(|offset| Some((offset, view.get(offset)?))) {
            if selected.len() as u64 == sweep.room() {
                break;
            }
            end = offset + 1;
            if sweep.selection.selector.as_ref().is_none_or(|selector| selector.matches(message, name)) {
                selected.push((offset, message.clone()));
            }
        }
        Ok((selected, end))
    }

    pub(crate) fn browse(&mut self, mut sweep: Sweep, mut page: Vec<Browsed>, done: Reply<Listing<Browsed>>) {
        let round = self.browse_round(&mut sweep, &mut page);
        let is_full = page.iter().map(Browsed::bytes).sum::<usize>() >= PAGE_BYTES;
        match round {
            Err(Pause::Refused(refusal)) => _ = done.send(Err(refusal)),
            _ if done.is_closed() => {}
            Err(Pause::Io) => self.after_io(move |engine| engine.browse(sweep, page, done)),
            Ok(()) if !sweep.is_done() && !is_full => self.later(move |engine| engine.browse(sweep, page, done)),
            Ok(()) => {
                let backlog = &self.state.queues[&sweep.queue].backlog;
                let next = page
                    .last()
                    .map(|last| last.offset)
                    .filter(|&last| backlog.count_in(last + 1..u64::MAX) > 0 && sweep.next < sweep.end);
                _ = done.send(Ok(Listing {
                    items: page,
                    next: next.map(|last| last.to_string()),
                    total: backlog.len() as usize,
                }));
            }
        }
    }

    fn browse_round(&mut self, sweep: &mut Sweep, page: &mut Vec<Browsed>) -> Result<(), Pause> {
        let (selected, end) = self.next_selected(sweep, true)?;
        let mut bytes: usize = page.iter().map(Browsed::bytes).sum();
        for (offset, message) in selected {
            if bytes >= PAGE_BYTES {
                return Ok(());
            }
            let first_chunk = self.first_chunk(&message)?;
            let queue = &self.state.queues[&sweep.queue];
            let state = match &queue.backlog {
                backlog if backlog.scheduled.contains(offset) || backlog.waiting.contains(offset) => {
                    MessageState::Scheduled
                }
                backlog if backlog.undelivered().any(|set| set.contains(offset)) => MessageState::Ready,
                _ => MessageState::Delivering,
            };
            let holder =
                (state == MessageState::Delivering).then(|| self.holder_of(&queue.consumers, offset)).flatten();
            let deliveries = queue.backlog.delivery_count(offset) - u64::from(state != MessageState::Delivering);
            let browsed = Browsed {
                offset,
                message,
                first_chunk,
                state,
                delivery_count: deliveries,
                consumer: holder.map(|holder| holder.id),
            };
            (bytes, sweep.next, sweep.count) = (bytes + browsed.bytes(), offset + 1, sweep.count + 1);
            page.push(browsed);
        }
        sweep.next = end;
        Ok(())
    }

    fn first_chunk(&mut self, message: &Message) -> Result<Bytes, Pause> {
        let first = message.large.and_then(|body| self.state.stages.get(&body.stage)?.entries.first());
        let Some(first) = first else { return Ok(Bytes::new()) };
        Ok(self.store.read(STAGING, first)?.get(first).map(|chunk| chunk.sections.clone()).unwrap_or_default())
    }

    /// Answers with the count once all is durable. A refusal on the way says how far it got.
    pub(crate) fn act(&mut self, mut sweep: Sweep, action: Action, done: Reply<u64>) {
        let round = match &action {
            Action::Purge => self.purge_round(&mut sweep),
            Action::Move(to) => self.transfer_round(&mut sweep, Some(to)),
            Action::Retry => self.transfer_round(&mut sweep, None),
        };
        self.commit.hurry();
        self.commit.allow_cut();
        let count = sweep.count;
        match round {
            Err(Pause::Refused(refusal)) => {
                let message = if count > 0 {
                    format!("stopped after {count} messages: {refusal}")
                } else {
                    refusal.message.clone()
                };
                self.after_commit(move |_| _ = done.send(Err(Refusal { message, ..refusal })));
            }
            _ if done.is_closed() || self.is_stopping => {}
            Ok(()) if sweep.is_done() => self.after_commit(move |_| _ = done.send(Ok(count))),
            Err(Pause::Io) => self.after_io(move |engine| engine.act(sweep, action, done)),
            Ok(()) if self.commit.is_busy() => {
                self.after_commit(move |engine| engine.later(move |engine| engine.act(sweep, action, done)))
            }
            Ok(()) => self.later(move |engine| engine.act(sweep, action, done)),
        }
    }

    /// Without a selector it reads nothing, and takes one round.
    fn purge_round(&mut self, sweep: &mut Sweep) -> Result<(), Pause> {
        let (offsets, end) = if sweep.selection.selector.is_none() {
            (self.candidates(sweep, sweep.room(), false)?, sweep.end)
        } else {
            let (selected, end) = self.next_selected(sweep, false)?;
            (selected.into_iter().map(|(offset, _)| offset).collect(), end)
        };
        self.state.queue_mut(sweep.queue).backlog.claim(&offsets);
        (sweep.count, sweep.next) = (sweep.count + self.discard(sweep.queue, offsets, Removal::Purged), end);
        Ok(())
    }

    /// Without a target, each message goes back to its origin.
    fn transfer_round(&mut self, sweep: &mut Sweep, to: Option<&Destination>) -> Result<(), Pause> {
        let (selected, end) = self.next_selected(sweep, false)?;
        let source = &self.state.queues[&sweep.queue].definition;
        let (queue_name, is_stored) = (source.name.clone(), source.is_durable());
        let address_name = self.state.addresses[&sweep.address].definition.name.clone();
        let origin = [(ORIGINAL_ADDRESS, Value::String(&address_name)), (ORIGINAL_QUEUE, Value::String(&queue_name))];
        let route = to.map(|to| self.resolve(to, Create::IfAllowed)).transpose()?;

        let (mut moved, mut result) = (Vec::new(), Ok(()));
        for (offset, message) in selected {
            let plan = match route {
                Some(route) => self.plan_directly(route, &message, Origin::default()),
                None => Plan::from_iter(self.way_back(&message)),
            };
            let Some(leg) = plan.first().filter(|leg| {
                leg.queues.iter().any(|queue| self.state.queues[queue].definition.intake == Intake::Routed)
            }) else {
                continue;
            };
            if leg.queues.contains(&sweep.queue) {
                result = route.map_or(Ok(()), |_| Err(Code::Conflict.because("the target is the queue itself").into()));
            } else if let Some(obstacle) =
                self.obstacle(leg.address, Tally::default(), true).filter(|_| leg.address != sweep.address)
            {
                result = Err(self.pause_for(leg.address, obstacle));
            } else {
                // The first origin stays, so that a retry leads back to where the message failed.
                let has_origin = Sections::of(&message).annotations.get(ORIGINAL_QUEUE) != Value::Null;
                let mut copy = if has_origin { message.clone() } else { message.annotated(&origin) };
                copy.header = Header { has_duplicate_id: false, ..copy.header };
                self.publish(&plan, copy);
                moved.push((offset, message.size(), is_stored && message.header.durable));
            }
            if result.is_err() {
                sweep.next = offset;
                break;
            }
        }
        let offsets: OffsetSet = moved.iter().map(|&(offset, ..)| offset).collect();
        let queue = self.state.queue_mut(sweep.queue);
        queue.backlog.claim(&offsets);
        queue.leaving.insert_all(&offsets);
        for (offset, size, is_durable) in moved {
            self.commit.propose(
                Record::Remove { queue: sweep.queue, offsets: offset..offset + 1, size, why: Removal::Moved },
                is_durable,
            );
        }
        sweep.count += offsets.len();
        result.map(|()| sweep.next = end)
    }

    /// Only its own queue, since the other queues of its address have had it. A plain queue that is gone is made again.
    fn way_back(&mut self, message: &Message) -> Option<Leg> {
        let annotations = Sections::of(message).annotations;
        let (address, name) = (annotations.get(ORIGINAL_ADDRESS).as_str()?, annotations.get(ORIGINAL_QUEUE).as_str()?);
        if name == address && !self.state.queue_names.contains_key(name) {
            self.resolve(&Destination::queue(name), Create::IfAllowed).ok()?;
        }
        let queue = self.state.queue_named(name).ok()?;
        Some(Leg::to(self.state.queues[&queue].definition.address, queue))
    }

    /// A move never drops, and does not keep an operator waiting for consumers.
    fn pause_for(&self, address: AddressId, obstacle: Obstacle) -> Pause {
        let name = &self.state.addresses[&address].definition.name;
        match obstacle {
            Obstacle::Congested if !self.store.is_out_of_space() => Pause::Io,
            Obstacle::Congested | Obstacle::DiskFull => Code::DiskFull.because("the disk is full").into(),
            Obstacle::Full(full) => Code::AddressFull.because(format!("the address {name:?} is full: {full}")).into(),
            Obstacle::BlockedByHand => {
                Code::AddressFull.because(format!("an operator has blocked the address {name:?}")).into()
            }
        }
    }
}
