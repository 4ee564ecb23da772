//! What the clients did and saw, and when.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Since the start of the test.
pub type Time = Duration;
/// An operation's place in the history. A connection is known by the operation that opened it.
pub type Id = usize;
/// A destination, and the number in the body.
pub type Message = (&'static str, u64);

/// The topic of the non-durable messages.
pub const PROBES: &str = "/topic/probes";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Outcome {
    Confirmed,
    Refused,
    #[default]
    Unknown,
}

/// A connect, a send, an acknowledgement or a whole transaction.
#[derive(Clone, Debug, Default)]
pub struct Operation {
    pub client: &'static str,
    pub node: usize,
    pub connection: Id,
    pub sends: Vec<Message>,
    pub acks: Vec<Message>,
    /// Before its first byte was written.
    pub begun: Time,
    /// After its answer was read, if one came.
    pub ended: Time,
    pub outcome: Outcome,
}

impl Operation {
    pub fn is_connect(&self) -> bool {
        self.sends.is_empty() && self.acks.is_empty()
    }

    pub fn is_confirmed_work(&self) -> bool {
        self.outcome == Outcome::Confirmed && !self.is_connect()
    }
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub connection: Id,
    pub message: Message,
    /// With `origin`, it tells two copies of a message apart.
    pub offset: u64,
    /// The operation that sent this copy.
    pub origin: Id,
    pub at: Time,
}

/// All through this time, a node could have no exchange with either of the others.
#[derive(Clone, Debug)]
pub struct Separation {
    pub node: usize,
    pub was_leading: bool,
    pub from: Time,
    pub until: Time,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub operations: Vec<Operation>,
    pub deliveries: Vec<Delivery>,
    pub separations: Vec<Separation>,
}

pub struct Recorder {
    start: Instant,
    history: Mutex<History>,
}

impl Recorder {
    pub fn new() -> Recorder {
        Recorder { start: Instant::now(), history: Mutex::default() }
    }

    pub fn now(&self) -> Time {
        self.start.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        // It is needed most after a check has failed.
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, operation: Operation) -> Id {
        let operations = &mut self.history().operations;
        let id = operations.len();
        let connection = if operation.is_connect() { id } else { operation.connection };
        operations.push(Operation { begun: self.now(), connection, ..operation });
        id
    }

    pub fn end(&self, id: Id, outcome: Outcome) {
        let operation = &mut self.history().operations[id];
        (operation.outcome, operation.ended) = (outcome, self.now());
    }

    /// Whether work of this kind has been begun and confirmed since then.
    pub fn has_confirmed(&self, since: Time, is_wanted: impl Fn(&Operation) -> bool) -> bool {
        let history = self.history();
        let mut recent = history.operations.iter().rev().take_while(|operation| operation.begun > since);
        recent.any(|operation| operation.is_confirmed_work() && is_wanted(operation))
    }
}
