//! Does a session's operations in order, and answers each. Every one of them starts here.

use super::lines::Wait;
use super::sessions::{Session, SessionId};
use crate::engine::Engine;
use crate::state::Record;
use crate::{Event, LineId, OnRefusal, Op, Refusal, Stamp};

#[derive(Debug)]
pub struct Request {
    pub number: u64,
    pub line: LineId,
    pub is_awaited: bool,
    pub op: Op,
}

/// Why an operation was not done.
#[derive(Debug)]
pub enum Setback {
    Wait(Wait),
    Refused(Refusal),
}

impl From<Refusal> for Setback {
    fn from(refusal: Refusal) -> Setback {
        Setback::Refused(refusal)
    }
}

impl Engine {
    pub(crate) fn on_requests(&mut self, id: SessionId, requests: Vec<Request>, taken: u64) {
        self.with_session(id, |engine, session| {
            if taken > 0 {
                session.unwritten.remove(taken);
                engine.resume_starved(session);
            }
            if requests.last().is_some_and(|request| request.is_awaited) && session.lines.is_empty() {
                engine.commit.on_request(id, engine.now.steady);
            }
            for request in requests {
                if !session.is_refused {
                    engine.enter_line(session, request);
                }
            }
        });
    }

    /// A request that has to wait is left untouched.
    #[inline]
    pub(super) fn attempt(&mut self, session: &mut Session, request: &mut Request) -> Result<(), Wait> {
        let (number, weight) = (request.number, request.op.weight());
        let result = self.perform(session, request);
        if request.is_awaited || request.op.keeps_order() {
            self.commit.hurry();
        }
        match result {
            Ok(()) => self.commit.tell(session.id, Event::Confirmed { ops: number..number + 1, weight }),
            Err(Setback::Refused(refusal)) => self.decline(session, request, weight, refusal),
            Err(Setback::Wait(wait)) => return Err(wait),
        }
        self.commit.allow_cut();
        Ok(())
    }

    #[inline]
    fn perform(&mut self, session: &mut Session, request: &mut Request) -> Result<(), Setback> {
        match &mut request.op {
            Op::Send { to, message, upload, transaction, stamp } => {
                if !self.send(session, to, message, *upload, *transaction, stamp.as_deref())? {
                    self.commit.tell(session.id, Event::Duplicate(request.number));
                }
            }
            Op::Chunk { upload, to, bytes, is_durable } => self.add_chunk(session, *upload, to, bytes, *is_durable)?,
            Op::DropUpload(id) => self.end_upload(session, *id),
            Op::Commit(id) => self.commit_transaction(session, request.line, *id)?,
            Op::Abort(id) => self.abort(session, *id),
            Op::Barrier => {}
            Op::Refuse(refusal) | Op::Interrupt(refusal) => return Err(refusal.clone().into()),
            Op::LogIn(user) => self.log_in(session, user.as_deref())?,
            Op::Identify { client_id, is_sole } => {
                self.sessions.identities.take_client_id(session, client_id, *is_sole)?
            }
            Op::Fence { transactional_id } => self.fence(session, transactional_id),
            Op::Locate(subscription) => self.locate(session, *subscription),
            Op::Explain { queue, offset, reason } => {
                self.commit
                    .propose(Record::Explain { queue: *queue, offset: *offset, reason: std::mem::take(reason) }, true);
            }
            Op::Resolve(to) => _ = self.resolve_to_send(session, to)?,
            Op::CreateTemporary { name, routing } => self.create_temporary(session, name, *routing)?,
            Op::DeleteTemporary { name } => self.delete_temporary(session, name),
            Op::Subscribe(subscribe) => self.subscribe(session, subscribe)?,
            Op::Flow { subscription, limit, drain } => self.flow(session, *subscription, *limit, *drain),
            Op::Shun { subscription, offsets } => {
                session.consumers.entry(*subscription).and_modify(|consumer| consumer.shun(offsets.clone()));
            }
            Op::Unsubscribe(id, leaving) => self.unsubscribe(session, *id, *leaving),
            Op::UnsubscribeAll(leaving) => self.end_consuming(session, *leaving),
            Op::DeleteSubscription { queue } => self.delete_subscription(session, queue)?,
            Op::Settle(settle) => self.settle(session, settle)?,
            Op::ReadChunk { stage, index } => self.sessions.chunk_reads.push_back((session.id, *stage, *index)),
            Op::ReleaseBody(stage) => self.release_body(session, *stage),
            Op::Pause(is_paused) => {
                session.is_paused = *is_paused;
                self.resume_starved(session);
            }
            Op::Spill => self.spill(session),
            Op::CheckDeadlock => self.check_deadlock(session)?,
        }
        Ok(())
    }

    /// Whatever the operation was a part of is refused with it.
    #[cold]
    fn decline(&mut self, session: &mut Session, request: &Request, weight: u64, refusal: Refusal) {
        match request.op {
            _ if session.on_refusal == OnRefusal::End => return self.refuse(session, Some(request.number), refusal),
            Op::Refuse(_) | Op::Interrupt(_) | Op::LogIn(_) | Op::Identify { .. } | Op::CheckDeadlock => {
                return self.refuse(session, Some(request.number), refusal);
            }
            // A bridge will send it again, and those behind it must not get in first.
            Op::Send { stamp: Some(ref stamp), .. } if matches!(**stamp, Stamp::Forwarded(_)) => {
                return self.refuse(session, Some(request.number), refusal);
            }
            Op::Chunk { upload, .. } => self.spoil_upload(session, upload, &refusal),
            Op::Send { upload, transaction, .. } => {
                upload.into_iter().for_each(|id| self.end_upload(session, id));
                transaction.into_iter().for_each(|id| self.spoil(session, id, &refusal));
            }
            Op::Settle(ref settle) => settle.transaction.into_iter().for_each(|id| self.spoil(session, id, &refusal)),
            Op::Commit(id) => self.abort(session, id),
            _ => {}
        }
        self.commit.tell(session.id, Event::Declined { op: request.number, weight, refusal });
    }
}
