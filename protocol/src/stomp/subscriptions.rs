//! `SUBSCRIBE` and `UNSUBSCRIBE`.

use spillway_broker::{Code, Leaving, NamedSubscription, Op, Refusal, Subscribe, is_pattern};
use spillway_wire::stomp::{FrameWriter, Head, Version};

use super::State;
use super::headers::{checked_id, invalid, is_set, limit, number, required};

const DEFAULT_PREFETCH: u64 = 1000;
const DEFAULT_WINDOW: u64 = 64 << 20;
const DURABLE_NAME_HEADERS: [&str; 3] =
    ["durable-subscription-name", "durable-subscriber-name", "activemq.subscriptionName"];

pub struct Subscription {
    pub id: String,
    /// As the client wrote it.
    pub destination: String,
    /// How each of its `MESSAGE` frames begins.
    pub frame_start: Vec<u8>,
    /// For a wildcard, how much of `destination` precedes the pattern.
    pub wildcard_prefix: Option<usize>,
    pub is_auto_ack: bool,
}

impl State {
    /// In 1.0 a subscription may go by its destination alone.
    fn subscription_id(&self, head: &Head) -> Result<String, Refusal> {
        match (head.get("id"), head.get("destination")) {
            (None, Some(destination)) if self.version == Version::V1_0 => {
                Ok(format!("subscription/{}", checked_id("destination", destination)?))
            }
            _ => Ok(checked_id("id", required(head, "id")?)?.to_owned()),
        }
    }

    fn durable_queue(&self, head: &Head) -> Result<Option<String>, Refusal> {
        let Some(name) = DURABLE_NAME_HEADERS.iter().find_map(|header| head.get(header)) else { return Ok(None) };
        let client = self
            .client_id
            .as_ref()
            .ok_or_else(|| Code::Invalid.because("a durable subscription needs a client-id on CONNECT"))?;
        Ok(Some(format!("{client}.{name}")))
    }

    fn named_subscription(&self, head: &Head) -> Result<Option<NamedSubscription>, Refusal> {
        let durable =
            self.durable_queue(head)?.map(|queue| NamedSubscription { queue, is_durable: true, is_shared: true });
        let shared = |name| NamedSubscription::shared(self.client_id.as_deref(), name, false);
        Ok(durable.or_else(|| head.get("shared-subscription-name").map(shared)))
    }

    pub(super) fn subscribe(&mut self, head: &Head) -> Result<Op, Refusal> {
        let (from, id) = (self.destination(head, "subscription-type")?, self.subscription_id(head)?);
        if self.subscription_numbers.contains_key(&id) {
            return Err(Code::Conflict.because(format!("the subscription id {id:?} is already in use")));
        }
        let (is_auto_ack, is_cumulative) = match head.get("ack").unwrap_or("auto") {
            "auto" => (true, true),
            "client" => (false, true),
            "client-individual" => (false, false),
            other => return Err(invalid("ack", "auto, client or client-individual", other)),
        };
        self.last_number += 1;
        let destination = required(head, "destination")?.to_owned();
        let wildcard_prefix = is_pattern(&from.address).then(|| destination.find(&from.address).unwrap_or(0));
        let subscribe = Subscribe {
            id: self.last_number,
            from: Some(from),
            named: self.named_subscription(head)?,
            selector: self.limits.selector(head.get("selector").unwrap_or_default())?,
            start: head.get("from-offset").map(str::parse).transpose()?,
            is_browser: is_set(head, &["browser"])?,
            no_local: is_set(head, &["no-local", "activemq.noLocal"])?,
            priority: ["consumer-priority", "activemq.priority"]
                .iter()
                .find_map(|name| Some(number(name, head.get(name)?)))
                .unwrap_or(Ok(0))?,
            prefetch: limit(head, &["prefetch-count", "activemq.prefetchSize"], DEFAULT_PREFETCH)?,
            window: limit(head, &["consumer-window-size"], DEFAULT_WINDOW)?,
            limit: u64::MAX,
            is_cumulative,
        };
        self.subscription_numbers.insert(id.clone(), subscribe.id);
        let mut frame_start = Vec::new();
        let mut frame = FrameWriter::new(&mut frame_start, self.version, "MESSAGE");
        frame.header("subscription", &id);
        if wildcard_prefix.is_none() {
            frame.header("destination", &destination);
        }
        self.subscriptions
            .insert(subscribe.id, Subscription { id, destination, frame_start, wildcard_prefix, is_auto_ack });
        Ok(Op::Subscribe(Box::new(subscribe)))
    }

    pub(super) fn unsubscribe(&mut self, head: &Head) -> Result<Op, Refusal> {
        let delete = self.durable_queue(head)?.map(|queue| Op::DeleteSubscription { queue });
        let id = match self.subscription_id(head) {
            Err(_) if delete.is_some() => String::new(),
            id => id?,
        };
        let by_destination = || {
            let destination =
                head.get("destination").filter(|_| self.version == Version::V1_0 && head.get("id").is_none())?;
            self.subscriptions
                .iter()
                .find(|(_, subscription)| subscription.destination == destination)
                .map(|(number, _)| number)
        };
        match self.subscription_numbers.get(&id).or_else(by_destination).copied() {
            Some(number) => {
                self.output.auto_acks.leave(Some(number), Leaving::Unsure, &mut self.session);
                self.subscriptions
                    .remove(&number)
                    .map(|subscription| self.subscription_numbers.remove(&subscription.id));
                let Some(delete) = delete else { return Ok(Op::Unsubscribe(number, Leaving::Unsure)) };
                self.push(Op::Unsubscribe(number, Leaving::Unsure), None);
                Ok(delete)
            }
            None => {
                delete.ok_or_else(|| Code::NotFound.because(format!("there is no subscription with the id {id:?}")))
            }
        }
    }

    pub(super) fn end_subscriptions(&mut self, leaving: Leaving) {
        self.output.auto_acks.leave(None, leaving, &mut self.session);
        self.subscription_numbers.clear();
        self.subscriptions.clear();
        self.session.push(Op::UnsubscribeAll(leaving), true);
    }
}
