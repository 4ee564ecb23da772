//! The client's verdicts on what it was delivered.

use spillway_broker::{Op, Outcome, Settle};
use spillway_wire::amqp::{self as wire, Disposition, Role, State, write_frame};

use super::answers::Answer;
use super::fault::Fault;
use super::links::Kind;
use super::unsettled::Run;
use super::{Amqp, ChannelId, transactions};

const MAX_REASON_BYTES: usize = 500;
/// Of the messages that one run of a disposition rejects.
const MAX_EXPLAINED: usize = 1000;

pub fn outcome_of(outcome: wire::Outcome) -> Outcome {
    match outcome {
        wire::Outcome::Accepted(_) => Outcome::Consumed,
        wire::Outcome::Rejected(_) => Outcome::Rejected,
        wire::Outcome::Modified(modified) if modified.delivery_failed => Outcome::Failed,
        wire::Outcome::Modified(_) | wire::Outcome::Released(_) => Outcome::Released,
    }
}

impl Amqp {
    /// An error ends the channel.
    #[inline]
    pub(super) fn on_disposition(&mut self, channel: ChannelId, disposition: &Disposition) -> Result<(), Fault> {
        let Disposition { first, last, settled, state, .. } = *disposition;
        let (verdict, transaction) = (state.and_then(State::outcome), transactions::named_by(state));
        if verdict.is_none() && !settled {
            return Ok(());
        }
        if last.is_some_and(|last| (last.wrapping_sub(first) as i32) < 0) {
            return Err(Fault::violation("amqp:invalid-field", "a disposition's last id comes before its first"));
        }
        let is_shunned = matches!(verdict, Some(wire::Outcome::Modified(modified)) if modified.undeliverable_here);
        let ids = self.channel_mut(channel).unsettled.ids_of(first, last.unwrap_or(first));
        while settled && self.channel_mut(channel).retired.take(&ids).is_some() {}
        while let Some(run) = self.channel_mut(channel).unsettled.take(&ids) {
            let Kind::Consumer(consumer) = &self.links[&run.link].kind else {
                self.leave_out(state);
                continue;
            };
            let (outcome, offsets) = (verdict.map_or(consumer.default_outcome, outcome_of), run.offsets());
            let (queue, subscription) = (run.queue, run.link);
            let is_last = run.ids.end == ids.end;
            if let Some(open) = transaction.map(|id| self.open_transaction(id)).transpose()?.filter(|_| !settled) {
                open.retired.push(run.clone());
                self.channel_mut(channel).retired.insert(run);
            }
            if let Some(wire::Outcome::Rejected(wire::Rejected { error: Some(error) })) =
                verdict.filter(|_| transaction.is_none())
            {
                let reason = error.description.unwrap_or(error.condition.0);
                let reason = &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)];
                for offset in offsets.clone().take(MAX_EXPLAINED) {
                    self.session.push(Op::Explain { queue, offset, reason: reason.to_owned() }, false);
                }
            }
            if is_shunned {
                self.session.push(Op::Shun { subscription, offsets: offsets.clone() }, false);
            }
            let settle =
                Settle { queue, offsets, subscription: Some(subscription), outcome, transaction, is_final: settled };
            self.session.push(Op::Settle(settle), false);
            if is_last {
                break;
            }
        }
        if !settled && transaction.is_none() {
            // The client waits to hear that its verdict is durable.
            let (number, mut frame) = (self.channel_mut(channel).number, Vec::new());
            let state = verdict.map(|verdict| match verdict {
                wire::Outcome::Rejected(_) => State::Rejected(wire::Rejected::default()),
                other => other.into(),
            });
            write_frame(&mut frame, number, &Disposition { role: Role::Sender, settled: true, state, ..*disposition });
            self.in_turn(Answer::Frame(frame));
        }
        Ok(())
    }

    /// Their transaction has ended. A rollback leaves them with the client, unless it has settled them meanwhile.
    pub(super) fn end_retirement(&mut self, run: &Run, is_committed: bool) {
        let Some(link) = self.links.get(&run.link).filter(|link| matches!(link.kind, Kind::Consumer(_))) else {
            return;
        };
        let channel = self.channels.get_mut(&link.channel).expect("a channel outlasts its links");
        let mut next = run.ids.start;
        while next < run.ids.end {
            let kept = channel.retired.take(&run.ids);
            let ids = kept.as_ref().map_or(run.ids.end..run.ids.end, |kept| kept.ids.clone());
            if next < ids.start && !is_committed {
                let (queue, offsets, subscription) = (run.queue, run.part(next..ids.start).offsets(), Some(run.link));
                let (outcome, transaction) = (Outcome::Failed, None);
                let settle = Settle { queue, offsets, subscription, outcome, transaction, is_final: true };
                self.session.push(Op::Settle(settle), false);
            }
            match kept {
                Some(_) if is_committed => {
                    let (first, last) = (ids.start as u32, Some((ids.end - 1) as u32));
                    let disposition = Disposition { role: Role::Sender, first, last, settled: true, state: None };
                    write_frame(&mut self.output, channel.number, &disposition);
                }
                Some(kept) => channel.unsettled.insert(kept),
                None => {}
            }
            next = ids.end;
        }
    }
}
