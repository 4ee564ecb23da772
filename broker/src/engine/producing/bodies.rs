//! Large bodies. They go in and out chunk by chunk, so one may be larger than the memory limit.

use bytes::Bytes;
use spillway_message::{CHUNK_SIZE, Header, LargeBody, Message, Sections, StageId};
use spillway_paging::Unavailable;

use super::routing::LEASE;
use crate::engine::Engine;
use crate::engine::connections::requests::{Request, Setback};
use crate::engine::connections::sessions::Session;
use crate::state::{Record, STAGING};
use crate::{Code, Destination, Event, Op, Refusal, UploadId};

/// A smaller body takes less memory than the record of its stage would.
const MIN_SPILLED: usize = 256;

/// A body that is still arriving, or why a part of it was refused.
pub type Upload = Result<LargeBody, Refusal>;

impl Engine {
    pub(crate) fn add_chunk(
        &mut self,
        session: &mut Session,
        id: UploadId,
        to: &Destination,
        bytes: &mut Bytes,
        is_durable: bool,
    ) -> Result<(), Setback> {
        let len = session.uploads.get(&id).cloned().transpose()?.map_or(0, |body| body.len);
        let may_use_reserve = session.transactions.values().any(|transaction| transaction.frees_more_than(len));
        let route = self.resolve_to_send(session, to)?;
        self.admit_to_staging(route.address, may_use_reserve)?;
        self.extend_upload(session, id, std::mem::take(bytes), is_durable);
        Ok(())
    }

    fn extend_upload(&mut self, session: &mut Session, id: UploadId, bytes: Bytes, is_durable: bool) {
        let begin = || Ok(LargeBody { stage: self.state.new_stage(), len: 0 });
        if let Ok(body) = session.uploads.entry(id).or_insert_with(begin) {
            body.len += bytes.len() as u64;
            let header = Header { durable: is_durable, ..Header::durable_at(self.now.epoch_ms) };
            self.stage(body.stage, Message::new(header, bytes));
            self.commit.allow_cut();
        }
    }

    /// Stages the bodies of parked sends, which stay in their lines.
    pub(crate) fn spill(&mut self, session: &mut Session) {
        if self.disk_space.is_short() || self.store.is_congested(STAGING) || self.compaction.is_behind {
            return;
        }
        let (mut lines, mut weight) = (std::mem::take(&mut session.lines), 0);
        for request in lines.values_mut().flat_map(|line| &mut line.parked) {
            let before = request.op.weight();
            self.spill_request(session, request);
            weight += before - request.op.weight();
        }
        session.lines = lines;
        self.commit.tell(session.id, Event::Confirmed { ops: 0..0, weight });
    }

    fn spill_request(&mut self, session: &mut Session, request: &mut Request) {
        match &mut request.op {
            Op::Chunk { upload, bytes, is_durable, .. } => {
                self.extend_upload(session, *upload, std::mem::take(bytes), *is_durable);
                request.op = Op::Barrier;
            }
            Op::Send { message, upload: upload @ None, .. } if Sections::of(message).separable_len() >= MIN_SPILLED => {
                let (id, kept) = (!request.number, message.sections.len() - Sections::of(message).separable_len());
                for chunk in message.sections[kept..].chunks(CHUNK_SIZE) {
                    self.extend_upload(session, id, Bytes::copy_from_slice(chunk), message.header.durable);
                }
                (message.sections, *upload) = (Bytes::copy_from_slice(&message.sections[..kept]), Some(id));
            }
            _ => {}
        }
    }

    pub(super) fn stage(&mut self, stage: StageId, message: Message) {
        let (offset, is_durable) = (self.state.next_staging_offset, message.header.durable);
        self.state.next_staging_offset += 1;
        // A page may cover this offset, so the next leader must not use it again.
        if !is_durable && offset >= self.state.staging_leased_until {
            self.state.staging_leased_until = offset + LEASE;
            self.commit.propose(Record::Lease { address: STAGING, until: offset + LEASE }, true);
        }
        self.commit.propose(Record::Stage { stage, offset, message }, is_durable);
    }

    pub(crate) fn end_upload(&mut self, session: &mut Session, id: UploadId) {
        if let Some(Ok(body)) = session.uploads.remove(&id) {
            self.unuse_after_commit(body.stage);
        }
    }

    pub(crate) fn spoil_upload(&mut self, session: &mut Session, id: UploadId, refusal: &Refusal) {
        self.end_upload(session, id);
        session.uploads.insert(id, Err(refusal.clone()));
    }

    /// The records that use the stage have to be applied first, or it would look unused in between.
    pub(super) fn unuse_after_commit(&mut self, stage: StageId) {
        self.after_commit(move |engine| engine.state.unuse_stage(stage));
    }

    pub(crate) fn release_body(&mut self, session: &mut Session, stage: StageId) {
        if let Some(uses) = session.bodies.get_mut(&stage) {
            *uses -= 1;
            if *uses == 0 {
                session.bodies.remove(&stage);
            }
            self.state.unuse_stage(stage);
        }
    }

    pub(crate) fn release_bodies(&mut self, session: &mut Session) {
        session.uploads.drain().flat_map(|(_, upload)| upload).for_each(|body| self.unuse_after_commit(body.stage));
        for (stage, uses) in session.bodies.drain() {
            (0..uses).for_each(|_| self.state.unuse_stage(stage));
        }
    }

    /// Dropping is a record of its own, because replay does not see every user of a stage.
    pub(crate) fn drop_unused_stages(&mut self) {
        while !self.transactions.is_recovering
            && let Some(id) = self.state.agenda.unused_stages.pop()
        {
            if let Some(stage) = self.state.stages.get(&id).filter(|stage| stage.users == 0) {
                self.commit.propose(Record::DropStage(id), stage.is_durable);
            }
        }
    }

    /// Answers each session's reads in the order in which it asked.
    pub(crate) fn run_chunk_reads(&mut self) {
        let mut waiting = Vec::new();
        for read @ (session, stage, index) in std::mem::take(&mut self.sessions.chunk_reads) {
            let reader = self.sessions.by_id.get(&session);
            if reader.is_none_or(|reader| reader.is_refused || !reader.bodies.contains_key(&stage)) {
                continue;
            }
            let offset = self.state.stages.get(&stage).and_then(|stage| stage.entries.nth(index));
            let chunk = offset.map(|offset| {
                self.store.read(STAGING, offset).map(|view| view.get(offset).map(|chunk| chunk.sections.clone()))
            });
            let refusal = match chunk {
                Some(Ok(Some(bytes))) if !waiting.contains(&session) => {
                    self.sessions.tell(session, Event::Chunk { stage, index, bytes });
                    continue;
                }
                Some(Ok(Some(_)) | Err(Unavailable::Loading)) => {
                    waiting.push(session);
                    self.sessions.chunk_reads.push_back(read);
                    continue;
                }
                Some(Err(Unavailable::Damaged(damage))) => damage.into(),
                None | Some(Ok(None)) => Code::Damaged.because("a part of this message's body is missing"),
            };
            self.with_session(session, |engine, session| engine.refuse(session, None, refusal));
        }
    }
}
