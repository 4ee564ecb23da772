//! A message that arrives in several frames. Once it is large, its body goes on to the engine chunk by chunk.

use bytes::Bytes;
use crc_fast::Digest;
use spillway_broker::{Code, Op, Stamp, UploadId};
use spillway_message::{CHUNK_SIZE, Message, Transferred};
use spillway_wire::amqp::{Released, State, Transfer};

use super::fault::Fault;
use super::inbound::{Arrival, Route};
use super::{Amqp, convert};
use crate::special;

/// For all the links of a connection together.
const MAX_PARTIAL_BYTES: usize = 32 << 20;

pub struct Partial {
    arrival: Arrival,
    len: u64,
    /// What has not gone to the engine.
    bytes: Vec<u8>,
    /// When to look for the start of the body next.
    look_at: usize,
    upload: Option<Upload>,
    /// The rest of the message is discarded, and then it is refused so.
    fault: Option<Fault>,
}

struct Upload {
    id: UploadId,
    route: Route,
    head: Message,
    stamp: Option<Box<Stamp>>,
    /// Only for an idempotent send.
    checksum: Option<Box<Digest>>,
}

impl Partial {
    pub fn new(arrival: Arrival, fault: Option<Fault>) -> Partial {
        Partial { arrival, len: 0, bytes: Vec::new(), look_at: CHUNK_SIZE, upload: None, fault }
    }

    fn memory(&self) -> usize {
        // An upload reserves a whole chunk.
        self.upload.as_ref().map_or(self.bytes.len(), |upload| CHUNK_SIZE + upload.head.sections.len())
    }
}

impl Amqp {
    pub(super) fn continue_partial(&mut self, mut partial: Box<Partial>, transfer: &Transfer, payload: &[u8]) {
        self.partial_bytes -= partial.memory();
        partial.arrival.is_settled |= transfer.settled || transfer.aborted;
        let arrival = partial.arrival;
        if transfer.aborted || !transfer.more {
            self.count_unfinished(arrival, -1);
        }
        if transfer.aborted {
            self.discard(&mut partial);
            return self.settle_arrivals(arrival, 1, State::Released(Released {}));
        }
        if partial.fault.is_none()
            && let Err(fault) = self.extend(&mut partial, payload, transfer.more)
        {
            self.discard(&mut partial);
            partial.fault = Some(fault);
        }
        if transfer.more {
            self.partial_bytes += partial.memory();
            self.producer_mut(arrival.link).expect("a message arrives on a producer's link").partial = Some(partial);
        } else if let Some(fault) = partial.fault {
            self.refuse(arrival, fault);
        }
    }

    pub(super) fn count_unfinished(&mut self, arrival: Arrival, change: i32) {
        if let Some(transaction) = arrival.transaction.and_then(|id| self.transactions.get_mut(&id)) {
            transaction.unfinished = transaction.unfinished.saturating_add_signed(change);
        }
    }

    fn extend(&mut self, partial: &mut Partial, payload: &[u8], more: bool) -> Result<(), Fault> {
        partial.len += payload.len() as u64;
        self.check_size(partial.len)?;
        if self.partial_bytes > MAX_PARTIAL_BYTES {
            let limit = format!("a connection may have at most {MAX_PARTIAL_BYTES} bytes of unfinished messages");
            return Err(Code::LimitExceeded.because(limit).into());
        }
        if partial.upload.is_some() {
            return self.upload(partial, payload, more);
        }
        partial.bytes.extend_from_slice(payload);
        if !more {
            return self.on_message(partial.arrival, &partial.bytes);
        }
        if partial.bytes.len() > partial.look_at && self.start_upload(partial)? {
            let bytes = std::mem::take(&mut partial.bytes);
            self.upload(partial, &bytes[bytes.len() - Transferred::read(&bytes).sections.separable_len()..], more)?;
        }
        Ok(())
    }

    fn upload(&mut self, partial: &mut Partial, mut payload: &[u8], more: bool) -> Result<(), Fault> {
        let Upload { id, route, head, checksum, .. } = partial.upload.as_mut().expect("an upload has started");
        checksum.iter_mut().for_each(|checksum| checksum.update(payload));
        while !payload.is_empty() || (!more && !partial.bytes.is_empty()) {
            let room = CHUNK_SIZE - partial.bytes.len();
            partial.bytes.reserve_exact(if more { room } else { room.min(payload.len()) });
            partial.bytes.extend_from_slice(payload.split_off(..room.min(payload.len())).expect("within its length"));
            if partial.bytes.len() == CHUNK_SIZE || !more {
                partial.bytes.shrink_to_fit();
                let (bytes, is_durable) = (Bytes::from(std::mem::take(&mut partial.bytes)), head.header.durable);
                self.session.push_in(
                    route.line,
                    Op::Chunk { upload: *id, to: route.to.clone(), bytes, is_durable },
                    false,
                );
            }
        }
        if !more {
            // Its transaction may have been discharged since it began to arrive.
            partial.arrival.transaction.map(|id| self.open_transaction(id)).transpose()?;
            let Upload { id, route, head, mut stamp, checksum } = partial.upload.take().expect("an upload has started");
            if let (Some(Stamp::Sequenced(send)), Some(checksum)) = (stamp.as_deref_mut(), checksum) {
                send.checksum = checksum.finalize() as u32;
            }
            self.send(partial.arrival, route, head, Some(id), stamp);
        }
        Ok(())
    }

    /// Returns false if the body has not begun yet.
    fn start_upload(&mut self, partial: &mut Partial) -> Result<bool, Fault> {
        if Transferred::check(&partial.bytes, false).is_err() {
            partial.look_at *= 2;
            let limit = self.limits.amqp_header_size;
            let problem = format!(
                "the message is malformed, or has more than limits.amqp-header-size = {limit} bytes before its body"
            );
            return if partial.bytes.len() > limit {
                Err(Code::MalformedFrame.because(problem).into())
            } else {
                Ok(false)
            };
        }
        let transferred = Transferred::read(&partial.bytes);
        self.check_head_size(partial.bytes.len() - transferred.sections.tail.len())?;
        let route = self.route_of(partial.arrival, &transferred)?.ok_or_else(convert::malformed)?;
        let kept = &transferred.stored[..transferred.stored.len() - transferred.sections.separable_len()];
        let (header, stamp) = self.header_of(partial.arrival, &transferred)?;
        let mut checksum = matches!(stamp.as_deref(), Some(Stamp::Sequenced(_))).then(special::new_checksum);
        let start_of_body = &kept[transferred.stored.len() - transferred.sections.content().len()..];
        checksum.iter_mut().for_each(|checksum| checksum.update(start_of_body));
        let head = convert::stored(&transferred, stamp.as_deref(), transferred.sections.separable_len());
        partial.upload = Some(Upload { id: self.new_id(), route, head: Message::new(header, head), stamp, checksum });
        Ok(true)
    }

    fn discard(&mut self, partial: &mut Partial) {
        partial.bytes = Vec::new();
        if let Some(Upload { id, route, .. }) = partial.upload.take() {
            self.session.push_in(route.line, Op::DropUpload(id), false);
        }
    }

    pub(super) fn drop_partial(&mut self, mut partial: Partial) {
        self.partial_bytes -= partial.memory();
        self.discard(&mut partial);
    }
}
