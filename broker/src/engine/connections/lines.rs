//! Parks operations that must wait, with those behind them in their line, and resumes them.

use std::collections::VecDeque;

use super::requests::Request;
use super::sessions::{Session, SessionId};
use crate::engine::Engine;
use crate::state::AddressId;
use crate::{Code, Event, LineId, Refusal};

/// What an operation is waiting for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Room in an address.
    Address(AddressId),
    /// Disk space, or page writes to catch up.
    Disk,
    /// Its own large transaction to be published.
    Publication,
    /// A block to be read. That takes only a moment, so the whole session waits.
    Read,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Waiter {
    pub session: SessionId,
    pub line: LineId,
}

pub struct Line {
    pub parked: VecDeque<Request>,
    /// What the first of them is waiting for.
    wait: Wait,
    /// Its session has been told that it waits.
    is_blocked: bool,
}

impl Engine {
    #[inline]
    pub(super) fn enter_line(&mut self, session: &mut Session, mut request: Request) {
        if !session.stalled.is_empty() {
            session.stalled.push_back(request);
        } else if session.is_waiting()
            && request.op.keeps_order()
            && let Some(line) = session.lines.get_mut(&request.line)
        {
            line.parked.push_back(request);
        } else {
            match self.attempt(session, &mut request) {
                Ok(()) => {}
                Err(Wait::Read) => self.stall(session, request),
                Err(wait) => self.park(session, Line { parked: VecDeque::from([request]), wait, is_blocked: false }),
            }
        }
    }

    fn stall(&mut self, session: &mut Session, request: Request) {
        let id = session.id;
        session.stalled.push_back(request);
        self.after_io(move |engine| {
            let mut requests = Vec::new();
            engine.with_session(id, |_, session| requests = std::mem::take(&mut session.stalled).into());
            engine.on_requests(id, requests, 0);
        });
    }

    fn park(&mut self, session: &mut Session, mut line: Line) {
        let Request { number: op, line: id, .. } = line.parked[0];
        self.waiters_for(line.wait)
            .into_iter()
            .for_each(|waiters| waiters.push_back(Waiter { session: session.id, line: id }));
        // Waiting for the disk to catch up is not being blocked: it ends by itself.
        let is_blocked =
            matches!(line.wait, Wait::Address(_)) || (line.wait == Wait::Disk && self.disk_space.is_short());
        if std::mem::replace(&mut line.is_blocked, is_blocked) != is_blocked {
            session.outbox.push(if is_blocked { Event::Blocked { line: id, op } } else { Event::Unblocked(id) });
        }
        session.lines.insert(id, line);
    }

    fn waiters_for(&mut self, wait: Wait) -> Option<&mut VecDeque<Waiter>> {
        match wait {
            Wait::Address(id) => self.state.addresses.get_mut(&id).map(|address| &mut address.waiters),
            Wait::Disk => Some(&mut self.sessions.waiting),
            Wait::Publication | Wait::Read => None,
        }
    }

    pub(super) fn drop_lines(&mut self, session: &mut Session) {
        for (_, line) in session.lines.drain() {
            if let (Wait::Address(_), Some(waiters)) = (line.wait, self.waiters_for(line.wait)) {
                waiters.retain(|waiter| waiter.session != session.id);
            }
        }
    }

    pub(crate) fn resume_senders(&mut self) {
        let mut waiters = Vec::new();
        while let Some(id) = self.state.agenda.relieved.pop() {
            if let Some(address) = self.state.addresses.get_mut(&id) {
                self.alarms.watch(id, address);
                waiters.extend(address.waiters.drain(..));
            }
        }
        if std::mem::take(&mut self.sessions.should_retry) {
            waiters.extend(self.sessions.waiting.drain(..));
        }
        // One that gets through is likely to use up the room, so the next time the others go before it.
        let served: Vec<Waiter> = waiters.into_iter().filter(|&waiter| self.resume_line(waiter)).collect();
        served.into_iter().for_each(|waiter| self.move_to_back(waiter));
    }

    /// Returns whether anything that was parked got done.
    pub(crate) fn resume_line(&mut self, waiter: Waiter) -> bool {
        let mut has_progressed = false;
        self.with_session(waiter.session, |engine, session| {
            let Some(mut line) = session.lines.remove(&waiter.line) else { return };
            while let Some(request) = line.parked.front_mut().filter(|_| !session.is_refused) {
                if let Err(wait) = engine.attempt(session, request) {
                    return engine.park(session, Line { wait, ..line });
                }
                line.parked.pop_front();
                has_progressed = true;
            }
            session.outbox.extend(line.is_blocked.then_some(Event::Unblocked(waiter.line)));
        });
        has_progressed
    }

    fn move_to_back(&mut self, waiter: Waiter) {
        let line = self.sessions.by_id.get(&waiter.session).and_then(|session| session.lines.get(&waiter.line));
        if let Some(waiters) = line.map(|line| line.wait).and_then(|wait| self.waiters_for(wait))
            && let Some(index) = waiters.iter().position(|other| *other == waiter)
        {
            waiters.remove(index);
            waiters.push_back(waiter);
        }
    }

    /// For each line that is blocked, its address, or `None` for the disk.
    pub(crate) fn blocked_on<'a>(&'a self, session: &'a Session) -> impl Iterator<Item = Option<&'a str>> {
        session.lines.values().filter(|line| line.is_blocked).map(|line| match line.wait {
            Wait::Address(id) => self.state.addresses.get(&id).map(|address| address.definition.name.as_str()),
            _ => None,
        })
    }

    pub(super) fn check_deadlock(&self, session: &Session) -> Result<(), Refusal> {
        let holding = || session.consumers.values().filter(|consumer| !consumer.unacked.is_empty());
        let place = session.lines.values().find_map(|line| match line.wait {
            Wait::Address(id) if holding().any(|consumer| consumer.address == id) => {
                Some(format!("in {:?}", self.state.addresses.get(&id)?.definition.name))
            }
            Wait::Disk if self.disk_space.is_short() && holding().next().is_some() => Some("on the disk".to_owned()),
            _ => None,
        });
        let Some(place) = place else { return Ok(()) };
        Err(Code::Deadlock.because(format!(
            "this connection's sends wait for room {place}, and its acknowledgements are stuck behind them; \
             consume on another connection, or wait for receipts"
        )))
    }
}
