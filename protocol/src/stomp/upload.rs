//! A large body, which goes on to the engine chunk by chunk. Its frame is acted on once that has ended.

use std::sync::Arc;

use bytes::Bytes;
use crc_fast::Digest;
use spillway_broker::{Code, Destination, Op, Refusal};
use spillway_wire::stomp::Head;

use super::frames::misplaced_body;
use super::headers::flag;
use super::{Phase, State};
use crate::special;

/// What is known of a body that was too large to keep.
pub struct Upload {
    to: Arc<Destination>,
    pub len: u64,
    is_durable: bool,
    /// Only for an idempotent send.
    checksum: Option<Box<Digest>>,
    /// While it may be text: the bytes of a character that the last chunk cut through.
    cut_character: Option<Vec<u8>>,
}

impl Upload {
    fn new(head: &Head, to: Arc<Destination>) -> Result<Upload, Refusal> {
        let is_durable = head.get("persistent").map_or(Ok(true), |value| flag("persistent", value))?;
        let is_numbered = head.headers().any(|(name, _)| special::numbering_field(name.as_bytes()).is_some());
        Ok(Upload {
            to,
            len: 0,
            is_durable,
            checksum: is_numbered.then(special::new_checksum),
            cut_character: head.content_length.is_none().then(Vec::new),
        })
    }

    fn add(&mut self, chunk: &[u8]) {
        self.len += chunk.len() as u64;
        self.checksum.iter_mut().for_each(|checksum| checksum.update(chunk));
        self.cut_character = self.cut_character.take().and_then(|mut text| {
            text.extend_from_slice(chunk);
            match str::from_utf8(&text) {
                Ok(_) => Some(Vec::new()),
                Err(error) => error.error_len().is_none().then(|| text[error.valid_up_to()..].to_vec()),
            }
        });
    }

    pub fn is_text(&self) -> bool {
        self.cut_character.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn checksum(&self) -> Option<u32> {
        self.checksum.as_ref().map(|checksum| checksum.finalize() as u32)
    }
}

pub fn check_size(len: u64, limit: u64) -> Result<(), Refusal> {
    if len > limit {
        return Err(Code::TooLarge.because(format!("the body is larger than max-message-size = {limit}")));
    }
    Ok(())
}

impl State {
    pub(super) fn start_upload(&mut self, head: &Head) -> Result<(), Refusal> {
        if self.phase != Phase::Open || head.command() != "SEND" {
            return Err(misplaced_body(head));
        }
        check_size(head.content_length.unwrap_or(0), self.max_message_size)?;
        self.upload = Some(Upload::new(head, Arc::new(self.destination(head, "destination-type")?))?);
        Ok(())
    }

    pub(super) fn add_chunk(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        let upload = self.upload.as_mut().expect("chunks follow the start of a body");
        upload.add(chunk);
        let (to, len, is_durable) = (upload.to.clone(), upload.len, upload.is_durable);
        check_size(len, self.max_message_size)?;
        if !chunk.is_empty() {
            self.push(Op::Chunk { upload: 0, to, bytes: Bytes::copy_from_slice(chunk), is_durable }, None);
        }
        Ok(())
    }
}
