//! Writes frames to the client. Receipts overtake deliveries, but nothing interrupts a frame.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;
use spillway_broker::{Code, Delivery, Refusal, SubscriptionId};
use spillway_message::{Sections, StageId, annotation};
use spillway_wire::stomp::FrameWriter;

use super::message_id::MessageIds;
use super::{Phase, State, Subscription, convert};
use crate::delivering::{AutoAcks, ChunkReader, finish};
use crate::driver::WRITE_SIZE;

/// The id of the frame that ends a browse. A client that acknowledges every frame may acknowledge it too.
pub const END_OF_BROWSING: &str = "end";

/// A `MESSAGE` frame whose body is on its way from the engine.
struct Streaming {
    delivery: Delivery,
    chunks: ChunkReader,
}

pub enum Outgoing {
    Message(Delivery),
    EndOfBrowsing(SubscriptionId),
}

#[derive(Default)]
pub struct Output {
    /// Encoded frames other than `MESSAGE`.
    pub frames: Vec<u8>,
    pub deliveries: VecDeque<Outgoing>,
    pub should_list_versions: bool,
    /// The client has gone, so nothing more counts as delivered.
    pub is_lost: bool,
    pub auto_acks: AutoAcks,
    streaming: Option<Box<Streaming>>,
    message_id: MessageIds,
}

impl Output {
    pub fn is_ready(&self) -> bool {
        match &self.streaming {
            Some(streaming) => streaming.chunks.has_chunk(),
            None => !(self.frames.is_empty() && self.deliveries.is_empty()),
        }
    }

    pub fn is_streaming(&self) -> bool {
        self.streaming.is_some()
    }

    pub fn beat(&mut self) {
        if self.frames.is_empty() {
            self.frames.push(b'\n');
        }
    }

    pub fn add_chunk(&mut self, stage: StageId, index: u64, bytes: &Bytes) {
        self.streaming.iter_mut().for_each(|streaming| streaming.chunks.offer(stage, index, bytes));
    }
}

impl State {
    #[inline]
    pub(super) fn confirm(&mut self, ops: Range<u64>, is_duplicate: bool) {
        let index = |number: u64| self.receipts.partition_point(|(op, _)| *op < number);
        for (_, receipt) in self.receipts.drain(index(ops.start)..index(ops.end)) {
            let mut frame = FrameWriter::new(&mut self.output.frames, self.version, "RECEIPT");
            if is_duplicate {
                frame.plain("duplicate", "true");
            }
            frame.known("receipt-id", &receipt).body(&[]);
        }
    }

    pub(super) fn write_error(&mut self, op: Option<u64>, refusal: &Refusal) {
        if std::mem::replace(&mut self.phase, Phase::Refused) == Phase::Refused {
            return;
        }
        if !matches!(refusal.code, Code::Stopping | Code::AddressFull | Code::Busy | Code::NoQuorum) {
            tracing::info!("closing the STOMP connection from {}: {:?}", self.peer, refusal.message);
        }
        self.output.deliveries.clear();
        let mut frame = FrameWriter::new(&mut self.output.frames, self.version, "ERROR");
        frame.header("message", &refusal.message).plain("error-code", refusal.code.as_str());
        frame.plain("retriable", if refusal.code.retriable() { "true" } else { "false" });
        if let Some((_, receipt)) = self.receipts.iter().find(|(number, _)| Some(*number) == op) {
            frame.header("receipt-id", receipt);
        }
        refusal.expected_sequence.map(|expected| frame.number("expected-sequence", expected));
        if self.output.should_list_versions {
            frame.plain("version", "1.0,1.1,1.2");
        }
        frame.plain("content-type", "text/plain").number("content-length", refusal.message.len() as u64);
        frame.body(refusal.message.as_bytes());
    }

    pub(super) fn write_output(&mut self, out: &mut Vec<u8>) {
        if self.output.is_streaming() && !self.write_chunks(out) {
            return;
        }
        out.append(&mut self.output.frames);
        self.output.frames.shrink_to(WRITE_SIZE / 16);
        while out.len() < WRITE_SIZE
            && !self.output.is_streaming()
            && let Some(outgoing) = self.output.deliveries.pop_front()
        {
            let delivery = match outgoing {
                Outgoing::Message(delivery) => delivery,
                Outgoing::EndOfBrowsing(number) => {
                    self.write_end_of_browsing(number, out);
                    continue;
                }
            };
            let Some(subscription) = self.subscriptions.get(&delivery.subscription).filter(|_| !self.output.is_lost)
            else {
                finish(&mut self.session, &delivery);
                continue;
            };
            out.extend_from_slice(&subscription.frame_start);
            let mut frame = FrameWriter::resume(out, self.version, "MESSAGE");
            if let Some(prefix) = subscription.wildcard_prefix {
                match Sections::of(&delivery.message).annotations.get(annotation::SENT_TO).as_str() {
                    Some(address) => {
                        frame.header("destination", &[&subscription.destination[..prefix], address].concat())
                    }
                    None => frame.header("destination", &subscription.destination),
                };
            }
            let id = self.output.message_id.of(&delivery);
            frame.plain("message-id", id.whole);
            if !subscription.is_auto_ack {
                frame.plain("ack", id.whole);
            }
            frame.plain("offset", id.offset);
            if delivery.count == 1 {
                frame.plain("JMSXDeliveryCount", "1").plain("redelivered", "false");
            } else {
                frame.number("JMSXDeliveryCount", delivery.count).plain("redelivered", "true");
            }
            let body = convert::write_headers(&delivery.message, &mut frame);

            if let Some(large) = delivery.message.large {
                frame.start_body();
                out.extend_from_slice(body);
                if subscription.is_auto_ack {
                    self.output.auto_acks.add(&delivery, None);
                }
                let streaming = Streaming { delivery, chunks: ChunkReader::new(large) };
                self.output.streaming = Some(Box::new(streaming));
                self.write_chunks(out);
                continue;
            }
            frame.body(body);
            if subscription.is_auto_ack {
                self.output.auto_acks.add(&delivery, Some(out.len()));
            }
            self.session.taken(&delivery);
        }
    }

    fn write_end_of_browsing(&self, number: SubscriptionId, out: &mut Vec<u8>) {
        if let Some(Subscription { id, destination, .. }) = self.subscriptions.get(&number) {
            let mut frame = FrameWriter::new(out, self.version, "MESSAGE");
            frame.header("subscription", id).header("destination", destination).plain("message-id", END_OF_BROWSING);
            frame.plain("ack", END_OF_BROWSING).plain("browser", "end").body(&[]);
        }
    }

    /// Returns whether the frame is complete.
    fn write_chunks(&mut self, out: &mut Vec<u8>) -> bool {
        let streaming = self.output.streaming.as_mut().expect("a body is being streamed");
        out.extend_from_slice(&streaming.chunks.next(&mut self.session).unwrap_or_default());
        if !streaming.chunks.is_done() && !self.output.is_lost {
            return false;
        }
        out.push(0);
        self.output.auto_acks.complete(out.len());
        let streaming = self.output.streaming.take().expect("a body is being streamed");
        finish(&mut self.session, &streaming.delivery);
        true
    }
}
