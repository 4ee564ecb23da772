//! Large bodies. They go in and out chunk by chunk, so one may be larger than the memory limit.

use bytes::Bytes;
use spillway_message::{Header, LargeBody, Message, StageId};
use spillway_paging::Unavailable;

use super::Engine;
use super::routing::Create;
use super::sessions::{Session, Setback};
use crate::state::{Record, STAGING};
use crate::{Code, Destination, Event};

/// A body that is still arriving.
#[derive(Clone, Copy, Debug)]
pub struct Upload {
    stage: StageId,
    len: u64,
}

impl Upload {
    pub fn body(self) -> LargeBody {
        LargeBody { stage: self.stage, len: self.len }
    }
}

impl Engine {
    pub(super) fn add_chunk(
        &mut self,
        session: &mut Session,
        to: &Destination,
        bytes: &mut Bytes,
        is_durable: bool,
    ) -> Result<(), Setback> {
        let may_use_reserve = session
            .transactions
            .values()
            .any(|transaction| transaction.frees_more_than(session.upload.map_or(0, |upload| upload.len)));
        let route = self.resolve(to, Create::IfAllowed)?;
        self.admit_to_staging(route.address, may_use_reserve)?;
        let upload = session.upload.get_or_insert_with(|| Upload { stage: self.state.new_stage(), len: 0 });
        upload.len += bytes.len() as u64;
        let header = Header { durable: is_durable, ..Header::durable_at(self.now.epoch_ms) };
        self.stage(upload.stage, Message::new(header, std::mem::take(bytes)));
        Ok(())
    }

    pub(super) fn stage(&mut self, stage: StageId, message: Message) {
        let (offset, is_durable) = (self.state.next_staging_offset, message.header.durable);
        self.state.next_staging_offset += 1;
        self.commit.propose(Record::Stage { stage, offset, message }, is_durable);
    }

    pub(super) fn end_upload(&mut self, session: &mut Session) {
        if let Some(upload) = session.upload.take() {
            self.unuse_after_commit(upload.stage);
        }
    }

    /// The records that use the stage have to be applied first, or it would look unused in between.
    pub(super) fn unuse_after_commit(&mut self, stage: StageId) {
        self.after_commit(move |engine| engine.state.unuse_stage(stage));
    }

    pub(super) fn release_body(&mut self, session: &mut Session, stage: StageId) {
        if let Some(uses) = session.bodies.get_mut(&stage) {
            *uses -= 1;
            if *uses == 0 {
                session.bodies.remove(&stage);
            }
            self.state.unuse_stage(stage);
        }
    }

    pub(super) fn release_bodies(&mut self, session: &mut Session) {
        self.end_upload(session);
        for (stage, uses) in session.bodies.drain() {
            (0..uses).for_each(|_| self.state.unuse_stage(stage));
        }
    }

    /// Dropping is a record of its own, because replay does not see every user of a stage.
    pub(super) fn drop_unused_stages(&mut self) {
        while !self.transactions.is_recovering
            && let Some(id) = self.state.agenda.unused_stages.pop()
        {
            if let Some(stage) = self.state.stages.get(&id).filter(|stage| stage.users == 0) {
                self.commit.propose(Record::DropStage(id), stage.is_durable);
            }
        }
    }

    /// Answers each session's reads in the order in which it asked.
    pub(super) fn run_chunk_reads(&mut self) {
        let mut waiting = Vec::new();
        for read @ (session, stage, index) in std::mem::take(&mut self.sessions.chunk_reads) {
            if !self
                .sessions
                .by_id
                .get(&session)
                .is_some_and(|session| !session.is_refused && session.bodies.contains_key(&stage))
            {
                continue;
            }
            let offset = self.state.stages.get(&stage).and_then(|stage| stage.entries.nth(index));
            let chunk = offset.map(|offset| {
                self.store.read(STAGING, offset).map(|view| view.get(offset).map(|chunk| chunk.sections.clone()))
            });
            let problem = match chunk {
                Some(Ok(Some(bytes))) if !waiting.contains(&session) => {
                    self.sessions.tell(session, Event::Chunk { stage, bytes });
                    continue;
                }
                Some(Ok(Some(_)) | Err(Unavailable::Loading)) => {
                    waiting.push(session);
                    self.sessions.chunk_reads.push_back(read);
                    continue;
                }
                Some(Err(Unavailable::Damaged(damage))) => damage.to_string(),
                None | Some(Ok(None)) => "a part of this message's body is missing".to_owned(),
            };
            self.with_session(session, |engine, session| engine.refuse(session, None, Code::Damaged.because(problem)));
        }
    }
}
