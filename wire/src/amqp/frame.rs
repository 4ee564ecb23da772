//! Frames: a size, a channel, a performative, and for a transfer a part of a message.

use spillway_message::value::{self, MAX_DEPTH, Value};

use super::{Composite, Performative, SaslMechanisms, Transfer};

/// The least that a peer may set as its `max-frame-size`.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;
const HEADER_LEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {size} bytes is larger than the limit of {limit}")]
    TooLarge { size: u32, limit: u32 },
    #[error("a frame's size, data offset or type is impossible")]
    Framing,
    #[error("a frame's performative is unknown, malformed, or nested more than {MAX_DEPTH} deep")]
    Malformed,
}

#[derive(Debug, PartialEq)]
pub struct Frame<'a> {
    pub channel: u16,
    /// `None` in an empty frame.
    pub performative: Option<Performative<'a>>,
    pub payload: &'a [u8],
    /// What it took of the input.
    pub len: usize,
}

impl<'a> Frame<'a> {
    /// `None` until the frame is whole.
    #[inline]
    pub fn read(input: &'a [u8], limit: u32) -> Result<Option<Frame<'a>>, FrameError> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else { return Ok(None) };
        let (size, start) = (u32::from_be_bytes([a, b, c, d]), usize::from(offset) * 4);
        if size > limit {
            return Err(FrameError::TooLarge { size, limit });
        }
        if start < HEADER_LEN || start > size as usize || kind > 1 {
            return Err(FrameError::Framing);
        }
        let Some(mut payload) = input.get(start..size as usize) else { return Ok(None) };
        let performative = match payload {
            [] => None,
            _ => Some(read_performative(&mut payload).ok_or(FrameError::Malformed)?),
        };
        Ok(Some(Frame { channel: u16::from_be_bytes([high, low]), performative, payload, len: size as usize }))
    }
}

#[inline]
fn read_performative<'a>(input: &mut &'a [u8]) -> Option<Performative<'a>> {
    let mut whole = *input;
    *input = input.strip_prefix(&[0])?;
    let (descriptor, Value::List(fields)) = (Value::read(input).ok()?, Value::read(input).ok()?) else { return None };
    let performative = Performative::from_parts(descriptor, fields).ok()?;
    // The busy ones have had every field read that is ever used. The others have parts that are echoed.
    if !matches!(performative, Performative::Transfer(_) | Performative::Disposition(_)) {
        value::check(&mut whole).ok()?;
    }
    Some(performative)
}

#[inline]
pub fn write_frame<'a, T: Composite<'a>>(out: &mut Vec<u8>, channel: u16, performative: &T) {
    let start = start_frame(out, channel, T::CODE >= SaslMechanisms::CODE);
    performative.append_to(out);
    end_frame(out, start);
}

/// Writes one frame of at most `limit` bytes, and takes what fits in it from the front of `pieces`.
/// `transfer.more` says that the message goes on after them. Returns whether it has taken all.
#[inline]
pub fn write_transfer(out: &mut Vec<u8>, channel: u16, limit: u32, transfer: &Transfer, pieces: &mut [&[u8]]) -> bool {
    let start = start_frame(out, channel, false);
    transfer.append_to(out);
    let end = start + limit as usize;
    let is_all = out.len() + pieces.iter().map(|piece| piece.len()).sum::<usize>() <= end;
    if !is_all {
        out.truncate(start + HEADER_LEN);
        Transfer { more: true, ..*transfer }.append_to(out);
    }
    for piece in pieces {
        let (taken, rest) = piece.split_at(piece.len().min(end - out.len()));
        out.extend_from_slice(taken);
        *piece = rest;
    }
    end_frame(out, start);
    is_all
}

#[inline]
fn start_frame(out: &mut Vec<u8>, channel: u16, is_sasl: bool) -> usize {
    let [high, low] = channel.to_be_bytes();
    out.extend_from_slice(&[0, 0, 0, 0, 2, is_sasl.into(), high, low]);
    out.len() - HEADER_LEN
}

#[inline]
fn end_frame(out: &mut [u8], start: usize) {
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}
