//! Turns a client's WebSocket frames into their payload, in place and as they arrive.

use std::io::Cursor;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

const MAX_HEADER_BYTES: usize = 14;
const MAX_CONTROL_BYTES: u64 = 125;

/// A frame whose payload has not all come.
struct Payload {
    opcode: OpCode,
    /// Rotated so that it starts at the next byte.
    mask: [u8; 4],
    left: u64,
}

/// The code and reason of our Close frame.
pub type Farewell = (CloseCode, &'static str);

#[derive(Default)]
pub struct Decoder {
    payload: Option<Payload>,
    /// The beginning of a header, or of a control frame's payload.
    partial: Vec<u8>,
    is_in_message: bool,
    /// Set once the client has closed or broken the rules. Later input is ignored.
    pub farewell: Option<Farewell>,
}

impl Decoder {
    /// Moves the data among `bytes` to their front, and returns its length.
    pub fn decode(&mut self, bytes: &mut [u8], mut on_ping: impl FnMut(&[u8])) -> usize {
        let (mut read, mut kept) = (0, 0);
        while self.farewell.is_none() {
            let Some(payload) = &mut self.payload else {
                match self.read_header(&bytes[read..]) {
                    Ok(Some(used)) => read += used,
                    Ok(None) => break,
                    Err(reason) => self.farewell = Some((CloseCode::Protocol, reason)),
                }
                continue;
            };
            let piece = read..read + payload.left.min((bytes.len() - read) as u64) as usize;
            read = piece.end;
            payload.unmask(&mut bytes[piece.clone()]);
            if let OpCode::Data(_) = payload.opcode {
                bytes.copy_within(piece.clone(), kept);
                kept += piece.len();
            } else {
                self.partial.extend_from_slice(&bytes[piece]);
            }
            match payload.opcode {
                _ if payload.left > 0 => break,
                OpCode::Control(Control::Ping) => on_ping(&self.partial),
                OpCode::Control(Control::Close) => self.farewell = Some((CloseCode::Normal, "")),
                _ => {}
            }
            self.partial.clear();
            self.payload = None;
        }
        kept
    }

    /// Returns how much of `input` completed the header, or `None` if all of it was not enough.
    fn read_header(&mut self, input: &[u8]) -> Result<Option<usize>, &'static str> {
        let earlier = self.partial.len();
        self.partial.extend_from_slice(&input[..input.len().min(MAX_HEADER_BYTES)]);
        let mut cursor = Cursor::new(&self.partial);
        let Some((header, left)) = FrameHeader::parse(&mut cursor).map_err(|_| "unknown opcode")? else {
            return Ok(None);
        };
        let used = cursor.position() as usize - earlier;
        self.partial.clear();

        let mask = header.mask.ok_or("a client must mask its frames")?;
        match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => return Err("no extension was agreed"),
            OpCode::Control(_) if header.is_final && left <= MAX_CONTROL_BYTES => {}
            OpCode::Control(_) => return Err("a control frame must be whole and at most 125 bytes"),
            OpCode::Data(kind) if (kind == Data::Continue) == self.is_in_message => {
                self.is_in_message = !header.is_final;
            }
            OpCode::Data(_) => return Err("fragments are out of order"),
        }
        self.payload = Some(Payload { opcode: header.opcode, mask, left });
        Ok(Some(used))
    }
}

impl Payload {
    fn unmask(&mut self, piece: &mut [u8]) {
        // Whole words, so that the loop is vectorised.
        let (words, rest) = piece.as_chunks_mut();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(self.mask)).to_ne_bytes();
        }
        rest.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(rest.len());
        self.left -= piece.len() as u64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_result_is_the_same_wherever_the_input_is_cut() {
        let frame = |first: u8, length: &[u8], payload: &[u8]| {
            let masked = payload.iter().zip([1, 2, 3, 4].iter().cycle()).map(|(byte, mask)| byte ^ mask);
            [&[first], length, &[1, 2, 3, 4], &masked.collect::<Vec<_>>()].concat()
        };
        let long = Vec::from_iter(0..201);
        let input = [
            frame(0x02, &[0x85], b"first"),
            frame(0x89, &[0x84], b"ping"),
            frame(0x00, &[0x80], b""),
            frame(0x80, &[0xfe, 0, 201], &long),
            frame(0x88, &[0x80], b""),
            frame(0x82, &[0x84], b"late"),
        ]
        .concat();
        for size in 1..=input.len() {
            let (mut decoder, mut data, mut pings) = (Decoder::default(), Vec::new(), Vec::new());
            for piece in input.clone().chunks_mut(size) {
                let length = decoder.decode(piece, |ping| pings.push(ping.to_vec()));
                data.extend_from_slice(&piece[..length]);
            }
            assert_eq!(data, [b"first", &long[..]].concat());
            assert_eq!(pings, [b"ping"]);
            assert_eq!(decoder.farewell, Some((CloseCode::Normal, "")));
        }
    }
}
