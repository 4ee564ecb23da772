//! Verifies and acknowledges what arrives.

use anyhow::{Context, Result};

use super::PerfArgs;
use super::shared::{Phase, Shared};
use super::stamp::{self, Stamp};
use crate::connection::Connection;
use crate::protocol::{AckMode, Event, Protocol, Subscription, Tag, Window};

/// A generous allowance for the headers, which a window in bytes may count.
const HEADER_BYTES: u64 = 512;

struct Feed {
    subscription: usize,
    audience: usize,
    durable: Option<String>,
    /// Of the latest delivery.
    tag: Tag,
    owes_ack: bool,
}

pub struct Consumer {
    feeds: Vec<Feed>,
    transaction: u64,
    acks_in_transaction: u64,
}

impl Consumer {
    pub fn new(index: usize, args: &PerfArgs, protocol: &mut dyn Protocol) -> Consumer {
        // Artemis knows only a window in bytes, and only acknowledgements reopen it.
        // A drain cannot tell the size of the messages.
        let window = match (args.producers, args.ack) {
            (0, _) | (_, AckMode::Auto) => Window::Unlimited,
            _ => Window::Bytes(args.prefetch.get().saturating_mul(args.size as u64 + HEADER_BYTES)),
        };
        let start = args.from_offset.clone().map(|start| ("from-offset".to_owned(), start));
        let subscribe = |(id, subscription)| {
            let durable = args.durable.then(|| format!("perf-{subscription}"));
            let request = Subscription {
                destination: &args.destination_of(subscription),
                ack: args.ack,
                prefetch: args.prefetch.get(),
                window,
                selector: args.selector.as_deref(),
                durable: durable.as_deref(),
                browse: false,
                headers: start.as_slice(),
            };
            protocol.subscribe(id, &request);
            Feed {
                subscription,
                audience: args.audience_of(subscription),
                durable,
                tag: Tag::default(),
                owes_ack: false,
            }
        };
        let feeds = (index..args.subscriptions()).step_by(args.consumers).enumerate().map(subscribe).collect();
        Consumer { feeds, transaction: 0, acks_in_transaction: 0 }
    }

    pub fn advance(&mut self, connection: &mut Connection, shared: &mut Shared) -> Result<()> {
        let (args, now) = (shared.args, shared.now());
        let target = args.drain_target().unwrap_or(u64::MAX);
        let cumulative = args.ack == AckMode::Client && args.transaction.is_none();
        while let Some(event) = connection.next_event()? {
            match event {
                Event::Message(message) => {
                    let id = message.subscription;
                    let feed = self.feeds.get_mut(id).context("the broker delivered to an unknown subscription")?;
                    let reading = Stamp::read(message.body, || message.property(stamp::HEADER));
                    let stamp = shared.verifier.check(feed.audience, feed.subscription, reading);
                    if shared.phase == Phase::Closing || shared.delivered.total >= target {
                        shared.surplus += u64::from(stamp.is_some());
                        continue;
                    }
                    if let Some(stamp) = stamp {
                        // Another run's times are on another clock.
                        let sent_at = (stamp.run == shared.run).then_some(stamp.sent_at);
                        shared.delivered.record(now, message.body.len(), sent_at);
                    }
                    if args.ack != AckMode::Auto {
                        message.copy_tag(&mut feed.tag);
                        feed.owes_ack = true;
                        if !cumulative {
                            self.acknowledge(id, &mut *connection.protocol, args);
                        }
                    }
                }
                Event::Subscribed => shared.subscribed += 1,
                Event::Closed => shared.closed += 1,
                _ => {}
            }
        }
        if cumulative {
            for id in 0..self.feeds.len() {
                if self.feeds[id].owes_ack {
                    self.acknowledge(id, &mut *connection.protocol, args);
                }
            }
        }
        Ok(())
    }

    pub fn finish(&mut self, protocol: &mut dyn Protocol) {
        if self.acks_in_transaction > 0 {
            protocol.commit(self.transaction);
        }
        for (id, feed) in self.feeds.iter().enumerate().filter(|(_, feed)| feed.durable.is_some()) {
            protocol.unsubscribe(id, feed.durable.as_deref());
        }
    }

    fn acknowledge(&mut self, id: usize, protocol: &mut dyn Protocol, args: &PerfArgs) {
        let Feed { tag, owes_ack, .. } = &mut self.feeds[id];
        if let Some(size) = args.transaction {
            if self.acks_in_transaction == 0 {
                protocol.begin(self.transaction);
            }
            protocol.ack(id, tag, Some(self.transaction));
            self.acks_in_transaction += 1;
            if self.acks_in_transaction == size.get() {
                protocol.commit(self.transaction);
                (self.transaction, self.acks_in_transaction) = (self.transaction + 1, 0);
            }
        } else {
            protocol.ack(id, tag, None);
        }
        *owes_ack = false;
    }
}
