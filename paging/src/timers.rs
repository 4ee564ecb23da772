//! Finds the messages whose delivery time or expiry has come. A block has one timer, however many it holds.

use std::collections::VecDeque;

use spillway_message::{Header, Message};

use crate::block::NEVER;
use crate::{LogId, Store, Unavailable};

/// Messages looked at before the caller gets its thread back.
const SLICE: u64 = 4096;

/// The first of a message's times that is after `now`.
#[inline]
pub(crate) fn next_time(header: &Header, now: u64) -> u64 {
    [header.deliver_at, header.expires].into_iter().filter(|&time| time > now).min().unwrap_or(NEVER)
}

impl Store {
    /// When [`fire_timers`](Self::fire_timers) next has something to do, other than wait for a read.
    pub fn next_timer(&self) -> Option<u64> {
        self.timers.first().map(|&(due, _)| due)
    }

    /// A message that was out of reach when it expired is back, so its block is looked at again.
    pub fn rearm(&mut self, id: LogId, offset: u64) {
        let Some((key, block)) = self.logs.get(&id).and_then(|log| log.block_of(offset)) else { return };
        if block.first_expiry < block.due {
            self.set_timer(id, key, block.first_expiry);
        }
    }

    pub(crate) fn set_timer(&mut self, id: LogId, key: u64, due: u64) {
        if let Some(log) = self.logs.get_mut(&id) {
            log.set_due(key, due);
        }
        self.list_timer(id);
    }

    /// Lists a log under its earliest timer.
    pub(crate) fn list_timer(&mut self, id: LogId) {
        let Some(log) = self.logs.get_mut(&id) else { return };
        let due = log.timers.first().map_or(NEVER, |&(due, _)| due);
        self.timers.remove(&(std::mem::replace(&mut log.listed_due, due), id));
        if due != NEVER {
            self.timers.insert((due, id));
        }
    }

    /// Shows `visit` the messages with a time that has come. Some may be gone, or have been shown before.
    ///
    /// Each log gets one block a turn, so that a deep backlog that is all due does not make the others late.
    pub fn fire_timers(&mut self, now: u64, mut visit: impl FnMut(LogId, u64, &Message)) {
        let mut due_logs: VecDeque<LogId> = self.timers.range(..=(now, LogId::MAX)).map(|&(_, id)| id).collect();
        let (mut first_turns, mut looked_at) = (due_logs.len(), 0);
        while let Some(id) = due_logs.pop_front().filter(|_| first_turns > 0 || looked_at < SLICE) {
            first_turns = first_turns.saturating_sub(1);
            let Some(&(_, key)) = self.logs[&id].timers.first().filter(|&&(due, _)| due <= now) else {
                self.list_timer(id);
                continue;
            };
            let block = &self.logs[&id].blocks[&key];
            let whole =
                match block.resident.as_deref().filter(|slots| slots.footprint.messages.count == block.live.count) {
                    Some(slots) => Ok(slots),
                    None => self.read_stored(id, key),
                };
            let mut next = NEVER;
            match whole {
                Ok(slots) => {
                    looked_at += slots.footprint.messages.count;
                    for (offset, message) in slots.iter() {
                        next = next.min(next_time(&message.header, now));
                        if next_time(&message.header, 0) <= now {
                            visit(id, offset, message);
                        }
                    }
                }
                Err(Unavailable::Damaged(_)) => {}
                Err(Unavailable::Loading) => {
                    // The read lists it again.
                    let log = self.logs.get_mut(&id).expect("a log with a timer");
                    self.timers.remove(&(std::mem::replace(&mut log.listed_due, NEVER), id));
                    continue;
                }
            }
            self.set_timer(id, key, next);
            due_logs.push_back(id);
        }
    }
}
