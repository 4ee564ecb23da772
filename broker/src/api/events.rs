//! What the engine tells a connection, the same for every protocol.

use std::ops::Range;

use bytes::Bytes;
use spillway_message::{Message, Selector, StageId};

use super::ops::TRANSIT_OVERHEAD;
use crate::{LineId, QueueId, Refusal, SubscriptionId};

#[derive(Debug)]
pub enum Event {
    /// These operations are done, and durable where that applies.
    Confirmed {
        ops: Range<u64>,
        weight: u64,
    },
    /// The send that is confirmed next was a resend.
    Duplicate(u64),
    /// What [`Forwarded`](crate::Forwarded) needs to know of a subscription's queue.
    Located {
        origin: u64,
        floor: u64,
    },
    /// The session ends here: nothing that it has not been told of is done.
    Refused {
        op: Option<u64>,
        refusal: Refusal,
    },
    /// This operation is not done, and the session goes on.
    Declined {
        op: u64,
        weight: u64,
        refusal: Refusal,
    },
    /// The broker has ended a subscription, and the session goes on.
    Cancelled {
        subscription: SubscriptionId,
        refusal: Refusal,
    },
    Resumed {
        subscription: SubscriptionId,
        topic: String,
        selector: Option<Selector>,
    },
    Delivery(Delivery),
    /// A browser has been shown everything.
    Browsed(SubscriptionId),
    Drained {
        subscription: SubscriptionId,
        token: u64,
    },
    Chunk {
        stage: StageId,
        index: u64,
        bytes: Bytes,
    },
    /// From this operation on, the line waits for room.
    Blocked {
        line: LineId,
        op: u64,
    },
    Unblocked(LineId),
}

#[derive(Debug)]
pub struct Delivery {
    pub subscription: SubscriptionId,
    pub queue: QueueId,
    pub offset: u64,
    /// 1 the first time.
    pub count: u64,
    pub message: Message,
}

impl Delivery {
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        TRANSIT_OVERHEAD + self.message.size()
    }
}
