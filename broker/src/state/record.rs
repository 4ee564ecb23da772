//! What the journal holds. A batch is a sequence of records, and is applied whole or not at all.
//!
//! Records are stored with postcard, which numbers variants and omits field names: the order of both is the format.

use std::ops::Range;
use std::sync::Arc;

use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use spillway_journal::Batch;
use spillway_message::{Message, StageId};
use spillway_paging::OffsetSet;
use spillway_settings::SettingsChange;

use super::{AddressDefinition, AddressId, Digest, QueueDefinition, QueueOptions, Sequences};
use crate::QueueId;

/// Where an appended message goes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub address: AddressId,
    pub offset: u64,
    pub queues: SmallVec<[QueueId; 2]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Removal {
    Acknowledged,
    DeadLettered,
    Purged,
    Expired,
    /// By a newer last value.
    Replaced,
    /// From a ring.
    Displaced,
    /// It was recalled from retention, and does not pass the queue's filter.
    Filtered,
    /// By an operator, to another queue.
    Moved,
}

/// Why a delivery came back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Return {
    /// Its consumer went, and may have seen it.
    Seen,
    /// An attempt is used up. It is not delivered before this time.
    Failed { not_before: u64 },
    /// It is to be dead-lettered.
    Doomed,
    /// Its consumer gave it back untouched.
    Unseen,
}

/// A message is stored after the record that carries it, in its own encoding.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    Append {
        targets: SmallVec<[Target; 1]>,
        #[serde(skip)]
        message: Message,
    },
    /// Each of these messages has that size, so that applying this needs no page.
    Remove {
        queue: QueueId,
        offsets: Range<u64>,
        size: u64,
        why: Removal,
    },
    RemoveSet {
        queue: QueueId,
        offsets: OffsetSet,
        why: Removal,
    },
    Return {
        queue: QueueId,
        offsets: Range<u64>,
        why: Return,
    },
    /// Offsets below `until` may be given to messages that the journal never sees.
    Lease {
        address: AddressId,
        until: u64,
    },

    CreateAddress {
        id: AddressId,
        definition: AddressDefinition,
    },
    DeleteAddress(AddressId),
    CreateQueue {
        id: QueueId,
        definition: Box<QueueDefinition>,
    },
    DeleteQueue(QueueId),
    SetPaused(QueueId, bool),
    SetBlocked(AddressId, bool),
    ChangeSettings(String, SettingsChange),

    /// A chunk of a large body, or a send of a large transaction.
    Stage {
        stage: StageId,
        offset: u64,
        #[serde(skip)]
        message: Message,
    },
    /// The transaction is committed, and its staged sends are to be published.
    CommitStage(StageId),
    /// The entries below this offset have been published.
    Unstage {
        stage: StageId,
        below: u64,
    },
    DropStage(StageId),

    /// The duplicate id of the message that follows.
    Remember {
        address: AddressId,
        id: Digest,
        is_durable: bool,
    },
    SetOptions(QueueId, Box<QueueOptions>),

    /// The numbers that an idempotent producer has used in this batch.
    Sequences {
        address: AddressId,
        producer: Arc<str>,
        sent: Sequences,
        at: u64,
    },
    /// The messages that a bridge has brought in this batch.
    Forwarded {
        address: AddressId,
        origin: u64,
        offsets: OffsetSet,
        floor: u64,
        at: u64,
    },
    ForgetProducers {
        before: u64,
    },
    /// This queue of retention keeps nothing below the offset.
    Trim {
        queue: QueueId,
        below: u64,
    },
    /// The queue gets what its address retains from the offset on.
    Recall {
        queue: QueueId,
        from: u64,
        incarnation: u64,
    },
    /// Why a message is about to be dead-lettered.
    Explain {
        queue: QueueId,
        offset: u64,
        reason: String,
    },
}

#[derive(Debug)]
pub enum Unreadable {
    Malformed,
    /// A later version has added it.
    UnknownKind,
}

impl Record {
    #[inline]
    pub fn encode(&self, batch: &mut Batch) {
        postcard::serialize_with_flavor(self, IntoBatch(batch)).expect("records can be serialised");
        if let Record::Append { message, .. } | Record::Stage { message, .. } = self {
            message.encode(|piece| batch.put(piece));
        }
    }

    pub fn decode(input: &mut &[u8]) -> Result<Record, Unreadable> {
        let mut record;
        (record, *input) = postcard::take_from_bytes(input).map_err(|_| Record::why_unreadable(input))?;
        if let Record::Append { message, .. } | Record::Stage { message, .. } = &mut record {
            *message = Message::decode(input).map_err(|_| Unreadable::Malformed)?;
        }
        Ok(record)
    }

    /// The number of a known kind, alone, merely ends too soon.
    #[cold]
    fn why_unreadable(input: &[u8]) -> Unreadable {
        match postcard::from_bytes::<Record>(input.get(..1).unwrap_or_default()) {
            Err(postcard::Error::SerdeDeCustom) => Unreadable::UnknownKind,
            _ => Unreadable::Malformed,
        }
    }
}

struct IntoBatch<'a>(&'a mut Batch);

impl Flavor for IntoBatch<'_> {
    type Output = ();

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        self.0.put(bytes);
        Ok(())
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}
