//! A producer's message: checked for being a duplicate, admitted by each address that it reaches, and published.

use std::sync::Arc;

use spillway_message::Message;
use spillway_paging::Tally;

use super::admission::Obstacle;
use super::routing::{Origin, Plan, Route};
use crate::engine::Engine;
use crate::engine::connections::requests::Setback;
use crate::engine::connections::sessions::Session;
use crate::state::{Digest, LastValues, Record};
use crate::{Code, DUPLICATE_ID, Destination, Refusal, Stamp, TransactionId, UploadId};

impl Engine {
    /// Returns false for a resend, which is not stored again. Its confirm follows the original's sync.
    #[inline]
    pub(crate) fn send(
        &mut self,
        session: &mut Session,
        to: &Arc<Destination>,
        message: &mut Message,
        upload: Option<UploadId>,
        transaction: Option<TransactionId>,
        stamp: Option<&Stamp>,
    ) -> Result<bool, Setback> {
        let route = self.resolve_to_send(session, to)?;
        if let Some(id) = upload {
            message.large = session.uploads.get(&id).cloned().transpose()?;
        }
        let drafts = || transaction.and_then(|id| session.transactions.get(&id)).map(|transaction| &transaction.drafts);
        let is_resend = stamp.map_or(Ok(false), |stamp| self.is_resend(route.address, stamp, drafts()))?;
        match transaction {
            _ if is_resend => self.state.address_mut(route.address).counts.duplicates += 1,
            Some(transaction) => self.send_in_transaction(session, transaction, to, route, message, stamp)?,
            None => {
                self.accept(route, message, session.origin(), Engine::admit)?;
                stamp.into_iter().for_each(|stamp| self.use_stamp(route.address, stamp));
            }
        }
        upload.into_iter().for_each(|id| self.end_upload(session, id));
        session.sent += 1;
        Ok(!is_resend)
    }

    /// Publishes a message of a transaction, which has been admitted as a whole.
    pub(super) fn accept_committed(&mut self, route: Route, mut message: Message, origin: Origin) {
        let Ok(()) = self.accept::<std::convert::Infallible>(route, &mut message, origin, |_, _, _| Ok(()));
    }

    /// Takes the message unless `admit` fails.
    #[inline]
    fn accept<E>(
        &mut self,
        route: Route,
        message: &mut Message,
        origin: Origin,
        admit: impl FnOnce(&mut Engine, &mut Plan, &Message) -> Result<(), E>,
    ) -> Result<(), E> {
        let address = self.state.address_mut(route.address);
        let is_checked = message.header.has_duplicate_id && address.settings.id_cache_size > 0;
        let duplicate_id = is_checked.then(|| message.property_text(DUPLICATE_ID)).flatten().map(|id| Digest::of(&id));
        if duplicate_id.is_some_and(|id| address.duplicate_ids.contains(id)) {
            // Its confirm follows the original's sync, since that was proposed first.
            address.counts.duplicates += 1;
            return Ok(());
        }
        let expiry_delay = address.settings.expiry_delay.filter(|_| message.header.expires == 0);

        let mut plan = self.plan(route, message, origin);
        if plan.is_empty() {
            self.state.address_mut(route.address).counts.unrouted += 1;
            return Ok(());
        }
        admit(self, &mut plan, message)?;
        if let Some(id) = duplicate_id.filter(|_| !plan.is_empty()) {
            let is_durable = self.is_journaled(&plan, message);
            self.state.address_mut(route.address).duplicate_ids.propose(id);
            self.commit.propose(Record::Remember { address: route.address, id, is_durable }, is_durable);
        }
        if let Some(delay) = expiry_delay {
            message.header.expires = self.now.epoch_ms.max(message.header.deliver_at).saturating_add(delay);
        }
        self.publish(&plan, std::mem::take(message));
        Ok(())
    }

    /// An address that drops is left out of the plan. One that blocks or refuses holds up the whole message.
    #[inline]
    fn admit(&mut self, plan: &mut Plan, message: &Message) -> Result<(), Setback> {
        self.check_last_values(plan, message)?;
        let obstacle = |engine: &Engine, address| engine.obstacle(address, Tally::default(), false);
        if plan.iter().all(|leg| obstacle(self, leg.address).is_none()) {
            return Ok(());
        }
        let mut obstacles: Vec<_> =
            plan.iter().filter_map(|leg| Some((leg.address, obstacle(self, leg.address)?))).collect();
        // Drops come last, so that they are counted only for a message that is taken.
        obstacles.sort_by_key(|(_, obstacle)| Obstacle::drops(obstacle));
        for (address, obstacle) in obstacles {
            self.turn_away(address, obstacle, 1, true)?;
            plan.retain(|leg| leg.address != address);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn check_last_values(&self, plan: &Plan, message: &Message) -> Result<(), Refusal> {
        for queue in plan.iter().flat_map(|leg| &leg.queues).map(|id| &self.state.queues[id]) {
            let table = &queue.backlog.last_values;
            if table.len() >= LastValues::MAX_KEYS
                && queue.last_value_key(message).is_some_and(|key| !table.contains(key))
            {
                let (name, limit) = (&queue.definition.name, LastValues::MAX_KEYS);
                return Err(
                    Code::LimitExceeded.because(format!("the queue {name:?} has its limit of {limit} last-value keys"))
                );
            }
        }
        Ok(())
    }
}
