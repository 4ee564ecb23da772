//! One consumer's turn at a queue.
//!
//! A consumer that takes whatever is next needs no position. One that passes over a message (by selector or group,
//! or because it only looks) keeps a scan, so it reaches any depth and looks at no message twice.

use std::ops::Range;

use smallvec::SmallVec;
use spillway_message::{Header, Message, Sections};
use spillway_paging::{OffsetSet, Store, Unavailable};

use super::consumers::{Consumer, ConsumerId, Held, Mode};
use crate::state::{Claim, Digest, Queue};
use crate::{Delivery, Event};

/// Messages that a scanning consumer looks at in one turn.
const SCAN_STEP: usize = 256;
/// What passing over a message counts as, in bytes dispatched.
const PASS_OVER_COST: u64 = 128;

/// A position for each priority.
#[derive(Debug, Default)]
pub struct Scan([Position; Header::MAX_PRIORITY as usize + 1]);

#[derive(Debug, Default)]
struct Position {
    next: u64,
    /// Messages below `next` that have become ready since it passed.
    behind: OffsetSet,
}

impl Scan {
    pub fn add_behind(&mut self, priority: u8, returned: &OffsetSet) {
        let Position { next, behind } = &mut self.0[usize::from(priority)];
        behind.insert_all(returned);
        behind.remove_range(*next..u64::MAX);
    }
}

pub enum Turn {
    /// It got on, and may get further at its next turn.
    Served,
    /// There is nothing for it.
    Idle,
    /// Its prefetch is used up.
    Full,
    /// Its connection has not taken what it was given.
    Starved,
    Unavailable(Unavailable),
}

pub struct Taker<'a> {
    pub id: ConsumerId,
    pub consumer: &'a mut Consumer,
    pub queue: &'a mut Queue,
    pub address: &'a str,
    pub now: u64,
    pub outbox: &'a mut Vec<Event>,
    /// The bytes that its connection has room for, and those that it has been given.
    pub room: u64,
    pub weight: u64,
    pub passed_over: u64,
}

impl Taker<'_> {
    pub fn cost(&self) -> u64 {
        self.weight + self.passed_over * PASS_OVER_COST
    }

    #[inline]
    fn obstacle(&self) -> Option<Turn> {
        if self.consumer.room() == 0 { Some(Turn::Full) } else { (self.weight >= self.room).then_some(Turn::Starved) }
    }

    pub fn take(&mut self, store: &mut Store, share: usize) -> Turn {
        if let Some(obstacle) = self.obstacle() {
            return obstacle;
        }
        let (queue, is_browser) = (&self.queue, self.consumer.is_browser());
        if !is_browser && (queue.is_paused || (queue.definition.options.exclusive && queue.consumers[0] != self.id)) {
            return Turn::Idle;
        }
        for lane in 0..self.queue.backlog.lanes.len() {
            match self.take_from(lane, store, share) {
                Turn::Idle => {}
                turn => return turn,
            }
        }
        if is_browser {
            self.outbox.push(Event::Browsed(self.id.subscription));
            self.consumer.end_browsing();
            return Turn::Full;
        }
        Turn::Idle
    }

    fn take_from(&mut self, index: usize, store: &mut Store, mut share: usize) -> Turn {
        let lane = &self.queue.backlog.lanes[index];
        if lane.ready.is_empty() {
            return Turn::Idle;
        }
        let (priority, mut buffer) = (usize::from(lane.priority), SmallVec::<[u64; SCAN_STEP]>::new());
        let position = self.consumer.scan.as_mut().map(|scan| &mut scan.0[priority]);
        buffer.resize(if position.is_some() { SCAN_STEP } else { share }, 0);
        let mut is_behind = false;
        let mut offsets = match position {
            Some(Position { behind, .. }) if !behind.is_empty() => {
                let end = behind.fill_from(0, &mut buffer).last().map_or(0, |last| last + 1);
                // Others may have taken them meanwhile.
                buffer.truncate(behind.count_in(0..end) as usize);
                buffer.retain(|offset| lane.ready.contains(*offset));
                behind.remove_range(0..buffer.first().copied().unwrap_or(end));
                if buffer.is_empty() {
                    return Turn::Served;
                }
                is_behind = true;
                &buffer[..]
            }
            position => lane.ready.fill_from(position.map_or(0, |position| position.next), &mut buffer),
        };
        if let Mode::Browse { end } = self.consumer.mode {
            offsets = &offsets[..offsets.partition_point(|&offset| offset < end)];
        }
        let Some(&first) = offsets.first() else { return Turn::Idle };
        let view = match store.read(self.consumer.address, first) {
            Ok(view) => view,
            Err(unavailable) => return Turn::Unavailable(unavailable),
        };

        let (mut end, mut taken) = (first, SmallVec::<[Range<u64>; 4]>::new());
        // Whether the last run of taken messages may grow: nothing that is ready lies between it and the next.
        let mut is_in_run = false;
        for &offset in offsets {
            let Some(message) = view.get(offset).filter(|_| share > 0 && self.obstacle().is_none()) else { break };
            end = offset + 1;
            let claim = if offset < self.queue.backlog.recalled_below && !self.passes_filter(message) {
                self.queue.backlog.filter_out(offset);
                Claim::Taken
            } else if message.header.is_expired(self.now) {
                self.queue.backlog.expire(offset);
                Claim::Taken
            } else {
                self.claim(offset, message)
            };
            if claim == Claim::Taken {
                (self.passed_over, is_in_run) = (self.passed_over + 1, false);
                continue;
            }
            self.deliver(offset, message);
            match taken.last_mut().filter(|run| is_in_run && (!is_behind || run.end == offset)) {
                Some(run) => run.end = end,
                None => taken.push(offset..end),
            }
            // A new group ends the turn, so that groups spread over the consumers.
            (share, is_in_run) = (if claim == Claim::New { 0 } else { share - 1 }, true);
        }
        assert!(end > first, "a block lacks a message that it should hold");

        if self.consumer.mode == Mode::Take {
            taken.into_iter().for_each(|run| _ = self.queue.backlog.lanes[index].ready.remove_range(run));
        }
        if let Some(scan) = &mut self.consumer.scan {
            let position = &mut scan.0[priority];
            position.behind.remove_range(0..end);
            position.next = position.next.max(end);
        }
        Turn::Served
    }

    fn passes_filter(&self, message: &Message) -> bool {
        self.queue.definition.options.filter.as_ref().is_none_or(|filter| filter.matches(message, self.address))
    }

    #[inline]
    fn claim(&mut self, offset: u64, message: &Message) -> Claim {
        let consumer = &mut *self.consumer;
        if consumer.selector.as_ref().is_some_and(|selector| !selector.matches(message, self.address))
            || consumer.shunned.contains(offset)
        {
            return Claim::Taken;
        }
        let is_grouped = message.header.grouped && consumer.mode == Mode::Take;
        let Some(group) = is_grouped.then(|| Sections::of(message).group_id()).flatten() else { return Claim::Own };
        let claim = self.queue.groups.claim(Digest::of(group).short(), offset, self.id, &self.queue.backlog);
        if claim == Claim::Taken {
            consumer.scan.get_or_insert_default();
        }
        claim
    }

    #[inline]
    fn deliver(&mut self, offset: u64, message: &Message) {
        if !self.consumer.is_browser() {
            let is_durable = message.header.durable && self.queue.definition.is_durable();
            self.consumer.hold(offset, Held { size: message.size(), is_durable });
        }
        let (subscription, count) = (self.id.subscription, self.queue.backlog.delivery_count(offset));
        let delivery = Delivery { subscription, queue: self.consumer.queue, offset, count, message: message.clone() };
        self.weight += delivery.weight();
        self.consumer.delivered += 1;
        self.outbox.push(Event::Delivery(delivery));
    }
}
