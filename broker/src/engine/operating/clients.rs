//! Shows operators the connections with their consumers and transactions, and ends them on request.

use super::listing::by_age;
use crate::engine::Engine;
use crate::engine::connections::sessions::{Session, SessionId};
use crate::engine::consuming::consumers::{Consumer, ConsumerId};
use crate::engine::producing::transactions::Transaction;
use crate::{
    Code, ConnectionReport, ConsumerReport, Listing, OnRefusal, Query, Refusal, TransactionId, TransactionReport,
};

/// Sorts as the numbers do.
fn sort_name(session: SessionId, number: u64) -> String {
    format!("{session:020}-{number:020}")
}

fn parse_id(id: &str) -> Option<(SessionId, u64)> {
    id.split_once('-').and_then(|(session, number)| Some((session.parse().ok()?, number.parse().ok()?)))
}

fn by_operator(what: &str) -> Refusal {
    Code::EndedByOperator.because(format!("an operator has {what}"))
}

impl Session {
    fn texts(&self) -> [&str; 4] {
        [
            &self.peer.address,
            self.user().unwrap_or_default(),
            self.client_id.as_deref().unwrap_or_default(),
            self.transactional_id.as_deref().unwrap_or_default(),
        ]
    }

    fn delivering_count(&self) -> u64 {
        self.consumers.values().map(|consumer| consumer.unacked.len() as u64).sum()
    }
}

impl Engine {
    fn sessions_within(&self, query: &Query) -> impl Iterator<Item = &Session> {
        let wanted = query.within.connection;
        self.sessions
            .by_id
            .values()
            .map(|session| &**session)
            .filter(move |session| wanted.is_none_or(|id| id == session.id))
    }

    pub(crate) fn list_connections(&self, query: &Query) -> Result<Listing<ConnectionReport>, Refusal> {
        query.check_filters(&["connection"])?;
        let is_found = query.searcher();
        let sessions = self.sessions_within(query).filter(|session| is_found(&session.texts()));
        query.page(
            sessions.map(|session| (sort_name(session.id, 0), session)),
            &[
                ("opened_at", &|session| session.opened_at),
                ("consumer_count", &|session| session.consumers.len() as u64),
                ("delivering_count", &|session| session.delivering_count()),
                ("sent_count", &|session| session.sent),
                ("blocked", &|session| self.blocked_on(session).next().is_some().into()),
            ],
            |session| ConnectionReport {
                id: session.id,
                protocol: session.peer.protocol,
                peer: session.peer.address.clone(),
                user: session.user().map(str::to_owned),
                client_id: session.client_id.clone(),
                transactional_id: session.transactional_id.clone(),
                opened_at: session.opened_at,
                consumer_count: session.consumers.len(),
                transaction_count: session.transactions.len(),
                delivering_count: session.delivering_count(),
                sent_count: session.sent,
                blocked: self.blocked_on(session).next().is_some(),
                blocked_on: self.blocked_on(session).flatten().take(100).map(str::to_owned).collect(),
            },
        )
    }

    pub(crate) fn list_consumers(&self, query: &Query) -> Result<Listing<ConsumerReport>, Refusal> {
        query.check_filters(&["connection", "queue"])?;
        let (is_found, queue) =
            (query.searcher(), query.within.queue.as_ref().map(|name| self.state.queue_named(name)).transpose()?);
        let all = self
            .sessions_within(query)
            .flat_map(|session| session.consumers.iter().map(move |(&id, consumer)| (session, id, consumer)));
        let consumers = all.filter(|(session, _, consumer)| {
            let name = self.state.queues.get(&consumer.queue).map(|queue| queue.definition.name.as_str());
            queue.is_none_or(|id| id == consumer.queue)
                && name.is_some_and(|name| is_found(&[name]) || is_found(&session.texts()))
        });
        query.page(
            consumers.map(|item| (sort_name(item.0.id, item.1), item)),
            &[
                ("delivering_count", &|(_, _, consumer)| consumer.unacked.len() as u64),
                ("delivered_count", &|(_, _, consumer)| consumer.delivered),
                ("oldest_message_age_ms", &|(_, _, consumer)| by_age(self.oldest_held_by(consumer))),
            ],
            |(session, id, consumer)| self.consumer_report(session, id, consumer),
        )
    }

    /// Since when the message that it has held longest has waited.
    fn oldest_held_by(&self, consumer: &Consumer) -> Option<u64> {
        self.waiting_since(self.state.queues.get(&consumer.queue)?, *consumer.unacked.front()?.0)
    }

    fn consumer_report(&self, session: &Session, id: u64, consumer: &Consumer) -> ConsumerReport {
        ConsumerReport {
            id: format!("{}-{id}", session.id),
            connection: session.id,
            protocol: session.peer.protocol,
            peer: session.peer.address.clone(),
            client_id: session.client_id.clone(),
            queue: self.state.queues[&consumer.queue].definition.name.clone(),
            address: self.state.addresses[&consumer.address].definition.name.clone(),
            selector: consumer.selector.as_ref().map(|selector| selector.text().to_owned()),
            browser: consumer.is_browser(),
            delivering_count: consumer.unacked.len() as u64,
            delivered_count: consumer.delivered,
            oldest_message_age_ms: self.oldest_held_by(consumer).map(|since| self.age_of(since)),
        }
    }

    /// The consumer that holds a delivered message.
    pub(crate) fn holder_of(&self, consumers: &[ConsumerId], offset: u64) -> Option<ConsumerReport> {
        consumers.iter().find_map(|id| {
            let session = self.sessions.by_id.get(&id.session)?;
            let consumer =
                session.consumers.get(&id.subscription).filter(|consumer| consumer.unacked.contains_key(&offset))?;
            Some(self.consumer_report(session, id.subscription, consumer))
        })
    }

    pub(crate) fn list_transactions(&self, query: &Query) -> Result<Listing<TransactionReport>, Refusal> {
        query.check_filters(&["connection"])?;
        let is_found = query.searcher();
        let sessions = self.sessions_within(query).filter(|session| is_found(&session.texts()));
        let all = sessions.flat_map(|session| session.transactions.iter().map(move |(&id, open)| (session, id, open)));
        query.page(
            all.filter(|(_, _, open)| open.is_abortable()).map(|item| (sort_name(item.0.id, item.1), item)),
            &[
                ("age_ms", &|(_, _, open)| by_age(Some(open.opened_at))),
                ("sent_bytes", &|(_, _, open)| open.sent_bytes),
            ],
            |(session, id, open): (&Session, TransactionId, &Transaction)| TransactionReport {
                id: format!("{}-{id}", session.id),
                connection: session.id,
                peer: session.peer.address.clone(),
                client_id: session.client_id.clone(),
                age_ms: self.age_of(open.opened_at),
                sent_count: open.sent_count,
                sent_bytes: open.sent_bytes,
                acknowledged_count: open.settlement_count(),
            },
        )
    }

    pub(crate) fn close_connection(&mut self, id: &str) -> Result<(), Refusal> {
        let found = id.parse().ok().filter(|id| self.sessions.by_id.contains_key(id));
        let id = found.ok_or_else(|| Refusal::not_found("connection", id))?;
        self.with_session(id, |engine, session| engine.refuse(session, None, by_operator("closed this connection")));
        Ok(())
    }

    pub(crate) fn close_consumer(&mut self, id: &str) -> Result<(), Refusal> {
        let exists = |(session, id): &(SessionId, u64)| {
            self.sessions.by_id.get(session).is_some_and(|session| session.consumers.contains_key(id))
        };
        let (session, id) = parse_id(id).filter(exists).ok_or_else(|| Refusal::not_found("consumer", id))?;
        self.with_session(session, |engine, session| engine.cancel(session, id, by_operator("closed this consumer")));
        Ok(())
    }

    pub(crate) fn roll_back(&mut self, id: &str) -> Result<(), Refusal> {
        let is_open = |(session, id): &(SessionId, u64)| {
            self.sessions
                .by_id
                .get(session)
                .and_then(|session| session.transactions.get(id))
                .is_some_and(Transaction::is_abortable)
        };
        let (session, id) = parse_id(id).filter(is_open).ok_or_else(|| Refusal::not_found("open transaction", id))?;
        let refusal = by_operator("rolled back a transaction");
        self.with_session(session, |engine, session| match session.on_refusal {
            OnRefusal::End => engine.refuse(session, None, refusal),
            OnRefusal::GoOn => {
                engine.abort(session, id);
                engine.spoil(session, id, &refusal);
            }
        });
        // Its commit may be waiting for room.
        self.state
            .agenda
            .relieved
            .extend(self.state.addresses.iter().filter(|(_, address)| !address.waiters.is_empty()).map(|(id, _)| id));
        Ok(())
    }
}
