//! Moves the sends of a large, committed transaction to their addresses, round by round.
//!
//! After a crash that goes on before any client is served.

use spillway_message::{Malformed, StageId};
use spillway_paging::Unavailable;

use super::routing::Origin;
use super::transactions::{SEND_OVERHEAD, unwrap_send};
use crate::engine::Engine;
use crate::engine::connections::lines::Waiter;
use crate::engine::connections::sessions::SessionId;
use crate::state::{Record, STAGING};
use crate::{Code, Refusal};

/// What one round publishes.
const ROUND_BYTES: u64 = 1 << 20;

/// A committed stage whose sends are on their way to their addresses.
pub struct Publication {
    pub stage: StageId,
    pub bodies: Vec<StageId>,
    /// Goes on when it is done.
    pub waiter: Option<Waiter>,
    /// Its last records have been applied.
    pub is_due: bool,
}

impl Engine {
    /// After a restart: committed stages are published, and every stage that nothing uses is dropped.
    pub(crate) fn resume_transactions(&mut self) {
        for (&id, stage) in &mut self.state.stages {
            if stage.is_committed {
                stage.users += 1;
                self.transactions.publications.push_back(Publication {
                    stage: id,
                    bodies: Vec::new(),
                    waiter: None,
                    is_due: true,
                });
            }
            self.state.agenda.unused_stages.push(id);
        }
        self.transactions.is_recovering = !self.transactions.publications.is_empty();
    }

    pub(super) fn await_round(&mut self, publication: Publication) {
        let stage = publication.stage;
        self.transactions.publications.push_back(Publication { is_due: false, ..publication });
        self.after_commit(move |engine| {
            engine
                .transactions
                .publications
                .iter_mut()
                .filter(|waiting| waiting.stage == stage)
                .for_each(|waiting| waiting.is_due = true);
            engine.transactions.has_work = true;
        });
    }

    pub(crate) fn run_publications(&mut self) {
        self.transactions.has_work = false;
        for _ in 0..self.transactions.publications.len() {
            let publication = self.transactions.publications.pop_front().expect("counted above");
            if !publication.is_due {
                self.transactions.publications.push_back(publication);
            } else if self.state.stages[&publication.stage].entries.is_empty() {
                publication
                    .bodies
                    .into_iter()
                    .chain([publication.stage])
                    .for_each(|stage| self.state.unuse_stage(stage));
                publication.waiter.map(|waiter| self.resume_line(waiter));
            } else {
                let session = publication.waiter.map(|waiter| waiter.session);
                match self.publish_round(publication.stage, session) {
                    Ok(true) => self.await_round(publication),
                    Ok(false) => self.transactions.publications.push_back(publication),
                    Err(refusal) => {
                        // The stage stays as it is, so the next start or a repair finds all that is left of it.
                        tracing::error!("a committed transaction cannot be published: {refusal}");
                        if self.transactions.is_recovering {
                            // Any body without a user may be one of its own.
                            self.state.stages.values_mut().for_each(|stage| stage.users = stage.users.max(1));
                        }
                        self.with_session(session.unwrap_or_default(), |engine, session| {
                            engine.refuse(session, None, refusal)
                        });
                    }
                }
            }
        }
        if self.transactions.is_recovering && self.transactions.publications.is_empty() {
            (self.transactions.is_recovering, self.transactions.has_work) = (false, true);
        }
    }

    /// Proposes the next sends together with their removal from the stage. Returns whether there were any.
    fn publish_round(&mut self, stage: StageId, session: Option<SessionId>) -> Result<bool, Refusal> {
        let client_id = session.and_then(|id| self.sessions.by_id.get(&id)?.client_id.clone());
        let origin = Origin { session, client_id: client_id.as_deref() };
        let (mut below, mut bytes) = (0, 0);
        let mut result = Ok(());
        while bytes < ROUND_BYTES
            && let Some(offset) = self.state.stages[&stage].entries.first_from(below)
        {
            match self.publish_entry(offset, origin) {
                Ok(Some(size)) => (below, bytes) = (offset + 1, bytes + size),
                stopped => {
                    result = stopped.map(drop);
                    break;
                }
            }
        }
        if below == 0 {
            return result.map(|()| false);
        }
        self.commit.propose(Record::Unstage { stage, below }, true);
        self.commit.allow_cut();
        Ok(true)
    }

    /// Returns the entry's size, or `None` if it has to wait.
    fn publish_entry(&mut self, offset: u64, origin: Origin) -> Result<Option<u64>, Refusal> {
        let entry = match self.store.read(STAGING, offset) {
            Ok(view) => view.get(offset).ok_or(Malformed).and_then(unwrap_send),
            Err(Unavailable::Loading) => return Ok(None),
            Err(Unavailable::Damaged(damage)) => return Err(damage.into()),
        };
        let (to, message) = entry.map_err(|error| Code::Damaged.because(error.to_string()))?;
        let size = message.encoded_len() as u64 + SEND_OVERHEAD;
        match self.resolve_committed(&to)? {
            Some(route) if self.store.is_congested(route.address) => return Ok(None),
            Some(route) if message.header.durable || !self.transactions.is_recovering => {
                self.accept_committed(route, message, origin)
            }
            _ => {}
        }
        Ok(Some(size))
    }
}
