//! What a connection asks of the engine, the same for every protocol.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use spillway_message::{Message, Selector, StageId};
use spillway_settings::RoutingType;

#[cfg(doc)]
use crate::Event;
use crate::{Code, Refusal, Stamp};

/// A temporary destination is named by this, a token of its owner's, a dot, and a name of the owner's choice.
pub const TEMPORARY_PREFIX: &str = "$temp.";
/// The application property by which duplicates are detected.
pub const DUPLICATE_ID: &str = "_AMQ_DUPL_ID";

/// Never reused.
pub type QueueId = u64;
/// Chosen by the connection, and never reused by it.
pub type SubscriptionId = u64;
/// Chosen by the connection, and never reused by it. A transaction begins when it is first named.
pub type TransactionId = u64;
/// Names a body that is arriving in chunks. Chosen by the connection, below 2^63.
pub type UploadId = u64;
/// Operations of one line are done in order, and a blocked send holds up only its own. Chosen by the connection.
pub type LineId = u64;

/// What becomes of a session when one of its operations or subscriptions is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnRefusal {
    /// It gets [`Event::Refused`].
    End,
    /// It gets [`Event::Declined`] or [`Event::Cancelled`]. A transaction with a declined part cannot commit.
    GoOn,
}

/// It is stored with a staged send, so its fields and their order are a part of the disk format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Destination {
    pub address: String,
    /// `None` leaves it to what exists, and then to the address's settings.
    pub routing: Option<RoutingType>,
    /// One queue of the address.
    pub queue: Option<String>,
}

impl Destination {
    pub fn queue(name: &str) -> Destination {
        Destination { address: name.to_owned(), routing: Some(RoutingType::Anycast), queue: None }
    }

    /// Reads `/queue/NAME`, `/topic/NAME`, `NAME` or `ADDRESS::QUEUE`.
    pub fn parse(text: &str) -> Destination {
        let prefixes = [("/queue/", RoutingType::Anycast), ("/topic/", RoutingType::Multicast)];
        let prefixed =
            prefixes.into_iter().find_map(|(prefix, routing)| Some((text.strip_prefix(prefix)?, Some(routing))));
        let (name, routing) = prefixed.unwrap_or((text, None));
        let (address, queue) =
            name.split_once("::").map_or((name, None), |(address, queue)| (address, Some(queue.to_owned())));
        Destination { address: address.to_owned(), routing, queue }
    }
}

/// Where a reader starts among the messages that an address retains.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    First,
    Next,
    Offset(u64),
    /// Epoch milliseconds.
    Time(u64),
}

impl std::str::FromStr for Start {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Start, Refusal> {
        let time = |text: &str| Some(Start::Time(text.parse::<jiff::Timestamp>().ok()?.as_millisecond().max(0) as u64));
        match text.trim() {
            "first" => Ok(Start::First),
            "next" => Ok(Start::Next),
            text => text.parse().ok().map(Start::Offset).or_else(|| time(text)).ok_or_else(|| {
                let forms = "first, next, a number or an RFC 3339 time such as 2027-01-31T08:00:00Z";
                Code::Invalid
                    .because(format!("from-offset must be {forms}, not {:?}", &text[..text.floor_char_boundary(60)]))
            }),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub id: SubscriptionId,
    /// `None` resumes the named subscription as it is, which [`Event::Resumed`] describes.
    pub from: Option<Destination>,
    pub named: Option<NamedSubscription>,
    pub selector: Option<Selector>,
    /// It reads a copy of its own of the address, from there on. A named subscription that exists goes on where it is.
    pub start: Option<Start>,
    /// It only looks, at the messages that are there now. [`Event::Browsed`] follows the last.
    pub is_browser: bool,
    /// On a topic, it wants none of its own client's messages.
    pub no_local: bool,
    /// Consumers of a lower priority get only what it has no room for.
    pub priority: i32,
    /// How many messages, and how many bytes, it may hold unacknowledged. It may always hold one.
    pub prefetch: u64,
    pub window: u64,
    /// How many deliveries it may get in all, until [`Op::Flow`] says otherwise.
    pub limit: u64,
    /// Settling a delivery also settles those before it.
    pub is_cumulative: bool,
}

/// A subscription to a topic that outlives, or is shared by, its consumers.
#[derive(Clone, Debug)]
pub struct NamedSubscription {
    pub queue: String,
    pub is_durable: bool,
    pub is_shared: bool,
}

impl NamedSubscription {
    /// Named as Artemis names it.
    pub fn shared(client_id: Option<&str>, name: &str, is_durable: bool) -> NamedSubscription {
        let volatile = if is_durable { "" } else { ":shared-volatile" };
        let queue =
            client_id.map_or_else(|| format!("{name}{volatile}:global"), |client| format!("{client}.{name}{volatile}"));
        NamedSubscription { queue, is_durable, is_shared: true }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Consumed,
    /// Goes back as if it had not been delivered.
    Released,
    /// Uses up a delivery attempt.
    Failed,
    /// Goes to the dead-letter address at once.
    Rejected,
}

/// What is known of the unsettled deliveries of a consumer that leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    /// It has settled all that it has seen.
    Clean,
    /// It may have seen them, so they are marked as redelivered.
    Unsure,
    /// Its connection was lost. They are marked, and the oldest uses up an attempt.
    Lost,
}

/// A consumer's verdict on consecutive deliveries.
#[derive(Debug)]
pub struct Settle {
    pub queue: QueueId,
    pub offsets: Range<u64>,
    /// `None` is any of the connection's that holds the message.
    pub subscription: Option<SubscriptionId>,
    pub outcome: Outcome,
    pub transaction: Option<TransactionId>,
    /// The consumer has forgotten them, so a rollback requeues them as failed rather than leave them with it.
    pub is_final: bool,
}

impl Settle {
    #[inline]
    pub(super) fn is_continued_by(&self, next: &Settle) -> bool {
        let rest = |one: &Settle| (one.queue, one.subscription, one.outcome, one.transaction, one.is_final);
        self.offsets.end == next.offsets.start && rest(self) == rest(next)
    }
}

#[derive(Debug)]
pub enum Op {
    /// With an upload, the message's sections continue in the chunks sent before it.
    Send {
        to: Arc<Destination>,
        message: Message,
        upload: Option<UploadId>,
        transaction: Option<TransactionId>,
        stamp: Option<Box<Stamp>>,
    },
    Chunk {
        upload: UploadId,
        to: Arc<Destination>,
        bytes: Bytes,
        is_durable: bool,
    },
    DropUpload(UploadId),
    Commit(TransactionId),
    Abort(TransactionId),
    /// Does nothing, and so is confirmed once everything before it is.
    Barrier,
    /// Ends the session once everything before it is done.
    Refuse(Refusal),
    /// Ends the session without waiting for sends that are blocked.
    Interrupt(Refusal),

    /// A client's first operation. From then on it has only this user's permissions. A refusal ends the session.
    LogIn(Option<String>),
    /// With `is_sole`, no other connection may have that id meanwhile. A refusal ends the session.
    Identify {
        client_id: String,
        is_sole: bool,
    },
    /// Ends any other session that has this transactional id and user.
    Fence {
        transactional_id: String,
    },
    /// Creates the destination as a send would, or is refused as that would be.
    Resolve(Arc<Destination>),
    DeleteTemporary {
        name: String,
    },
    CreateTemporary {
        name: String,
        routing: RoutingType,
    },
    Subscribe(Box<Subscribe>),
    /// Sets how many deliveries it may get in all. With `drain`, it takes what there is now and then no more,
    /// and [`Event::Drained`] brings that token back.
    Flow {
        subscription: SubscriptionId,
        limit: u64,
        drain: Option<u64>,
    },
    /// It must not get these messages again.
    Shun {
        subscription: SubscriptionId,
        offsets: Range<u64>,
    },
    /// For a bridge. Answered by [`Event::Located`].
    Locate(SubscriptionId),
    /// Says why a message that is about to be rejected is.
    Explain {
        queue: QueueId,
        offset: u64,
        reason: String,
    },
    Unsubscribe(SubscriptionId, Leaving),
    /// Ends every subscription, and gives up the client id.
    UnsubscribeAll(Leaving),
    DeleteSubscription {
        queue: String,
    },
    Settle(Settle),
    /// Asks for the next chunk of a delivered large body. Answered by [`Event::Chunk`].
    ReadChunk {
        stage: StageId,
        index: u64,
    },
    /// The connection has finished with a delivered large body.
    ReleaseBody(StageId),
    /// Stops all deliveries, or lets them go on.
    Pause(bool),
    /// Moves the bodies of blocked sends to disk, to make room for other operations.
    /// Only for a protocol that bounds how many of them a client can send.
    Spill,
    /// The connection has been unable to read for a long time. Refused if it is waiting for itself.
    CheckDeadlock,
}

impl Op {
    /// These wait behind a blocked send. The rest overtake it, so that a blocked client can still make room.
    pub(crate) fn keeps_order(&self) -> bool {
        matches!(
            self,
            Op::Send { .. }
                | Op::Chunk { .. }
                | Op::DropUpload(_)
                | Op::Commit(_)
                | Op::Abort(_)
                | Op::Barrier
                | Op::Refuse(_)
        )
    }

    /// A settlement counts once for each message, however the client or the connection has grouped them.
    #[inline]
    pub(super) fn count(&self) -> u64 {
        if let Op::Settle(settle) = self { settle.offsets.end - settle.offsets.start } else { 1 }
    }

    /// The memory that it takes while in transit.
    #[inline]
    pub(crate) fn weight(&self) -> u64 {
        TRANSIT_OVERHEAD
            + match self {
                Op::Send { message, .. } => message.sections.len() as u64,
                Op::Chunk { bytes, .. } => bytes.len() as u64,
                _ => 0,
            }
    }
}

pub(super) const TRANSIT_OVERHEAD: u64 = 256;

/// Takes whatever comes, without limits.
impl Default for Subscribe {
    fn default() -> Subscribe {
        Subscribe {
            id: 0,
            from: None,
            named: None,
            selector: None,
            start: None,
            is_browser: false,
            no_local: false,
            priority: 0,
            prefetch: u64::MAX,
            window: u64::MAX,
            limit: u64::MAX,
            is_cumulative: false,
        }
    }
}
