//! Sends stamped messages as fast as its window, or its schedule, allows.

use std::collections::VecDeque;

use anyhow::{Context, Result};

use super::PerfArgs;
use super::shared::{Phase, Shared};
use super::stamp::{self, Stamp};
use crate::connection::Connection;
use crate::protocol::{Event, Outgoing, Protocol};

pub struct Lane {
    pub id: u32,
    pub sent: u64,
    audiences: u64,
}

pub struct Producer {
    pub lanes: Vec<Lane>,
    next_lane: usize,
    /// The number of its next message, among those of all producers.
    next_index: u64,
    /// A *batch* is what one confirm covers: a transaction, or else a single message.
    batch_size: u64,
    sent: u64,
    /// The send times of the last messages, from the oldest unconfirmed one. `None` once confirmed.
    waiting: VecDeque<Option<u64>>,
    /// The first message of the open transaction, whose number the transaction takes.
    transaction: Option<u64>,
}

impl Producer {
    pub fn new(index: usize, args: &PerfArgs, protocol: &mut dyn Protocol) -> Result<Producer> {
        let open = |lane| {
            let mut headers = args.headers.clone();
            // New in each run, so that its numbers start at 0.
            headers.extend(args.idempotent.then(|| ("producer-id".into(), format!("perf-{:x}", fastrand::u64(..)))));
            protocol.open_sender(&args.destination_of(lane), !args.non_persistent, &headers)?;
            Ok(Lane { id: lane as u32, sent: 0, audiences: args.audiences_of(lane).len() as u64 })
        };
        Ok(Producer {
            lanes: (index..args.lanes()).step_by(args.producers).map(open).collect::<Result<_>>()?,
            next_lane: 0,
            next_index: index as u64,
            batch_size: args.transaction.map_or(1, |size| size.get()),
            sent: 0,
            waiting: VecDeque::new(),
            transaction: None,
        })
    }

    /// Takes the confirms, and sends. Returns whether only a lack of room stopped it.
    pub fn advance(&mut self, connection: &mut Connection, shared: &mut Shared) -> Result<bool> {
        let now = shared.now();
        while let Some(event) = connection.next_event()? {
            match event {
                Event::Confirmed(first) => self.on_confirmed(first, now, shared)?,
                Event::Closed => shared.closed += 1,
                _ => {}
            }
        }
        let window = shared.args.in_flight.get().max(self.batch_size);
        let count = shared.args.count.unwrap_or(u64::MAX);
        while shared.phase == Phase::Running && self.next_index < count && (self.waiting.len() as u64) < window {
            let sent_at = shared.due_at(self.next_index).unwrap_or(now);
            if sent_at > now {
                break;
            }
            if !connection.has_room() {
                return Ok(true);
            }
            self.send(&mut *connection.protocol, sent_at, shared);
        }
        if shared.phase == Phase::Settling
            && let Some(transaction) = self.transaction.take()
        {
            connection.protocol.commit(transaction);
        }
        Ok(false)
    }

    /// Messages that were sent in a transaction that is still open.
    pub fn uncommitted(&self) -> u64 {
        self.transaction.map_or(0, |first| self.sent - first)
    }

    fn send(&mut self, protocol: &mut dyn Protocol, sent_at: u64, shared: &mut Shared) {
        if shared.args.transaction.is_some() && self.transaction.is_none() {
            protocol.begin(self.sent);
            self.transaction = Some(self.sent);
        }
        let lane = &mut self.lanes[self.next_lane];
        let payload = shared.payloads.take();
        let sealed = Stamp { run: shared.run, lane: lane.id, sequence: lane.sent, sent_at }.seal(payload);
        let in_header = shared.args.size < stamp::BYTES;
        let mut text = [0; stamp::TEXT_BYTES];
        protocol.send(&Outgoing {
            sender: self.next_lane,
            body: [if in_header { &[] } else { &sealed }, payload],
            text: false,
            header: in_header.then(|| (stamp::HEADER, stamp::to_text(&sealed, &mut text))),
            sequence: shared.args.idempotent.then_some(lane.sent),
            transaction: self.transaction,
            confirm: self.transaction.is_none().then_some(self.sent),
        });
        lane.sent += 1;
        shared.sent += 1;
        shared.expected += lane.audiences;
        self.sent += 1;
        self.waiting.push_back(Some(sent_at));
        self.next_index += shared.args.producers as u64;
        self.next_lane = (self.next_lane + 1) % self.lanes.len();
        if let Some(transaction) = self.transaction.take_if(|first| self.sent - *first == self.batch_size) {
            protocol.commit(transaction);
        }
    }

    /// Confirms for different destinations may overtake each other.
    fn on_confirmed(&mut self, first: u64, now: u64, shared: &mut Shared) -> Result<()> {
        const UNEXPECTED: &str = "the broker confirmed a message twice, or one that was never sent";
        let oldest = self.sent - self.waiting.len() as u64;
        let start = (oldest..self.sent).contains(&first).then(|| (first - oldest) as usize).context(UNEXPECTED)?;
        for slot in self.waiting.range_mut(start..).take(self.batch_size as usize) {
            shared.confirmed.record(now, shared.args.size, Some(slot.take().context(UNEXPECTED)?));
        }
        while self.waiting.front() == Some(&None) {
            self.waiting.pop_front();
        }
        Ok(())
    }
}
