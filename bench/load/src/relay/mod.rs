//! The least that a broker can do: confirm each message and pass it on. Its rate is the limit that the
//! sockets and the client set.
//!
//! A frame is a kind, the size of its body, a number, and the body. A connection has one destination.

mod client;
mod server;

pub use client::Client;
pub use server::serve;

const HEAD_BYTES: usize = 13;

/// The server answers each of these but `ACK` with an empty frame of the same kind and number.
mod kind {
    pub const CONNECT: u8 = 0;
    pub const OPEN_SENDER: u8 = 1;
    pub const SUBSCRIBE: u8 = 2;
    pub const MESSAGE: u8 = 3;
    pub const ACK: u8 = 4;
    pub const DISCONNECT: u8 = 5;
}

struct Frame<'a> {
    kind: u8,
    number: u64,
    body: &'a [u8],
}

impl Frame<'_> {
    fn read(input: &[u8]) -> Option<Frame<'_>> {
        let (&kind, rest) = input.split_first()?;
        let (size, rest) = rest.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        Some(Frame { kind, number: u64::from_le_bytes(*number), body: rest.get(..u32::from_le_bytes(*size) as usize)? })
    }

    fn len(&self) -> usize {
        HEAD_BYTES + self.body.len()
    }
}

fn write_frame(output: &mut Vec<u8>, kind: u8, number: u64, body: &[&[u8]]) {
    output.push(kind);
    output.extend_from_slice(&body.iter().map(|piece| piece.len() as u32).sum::<u32>().to_le_bytes());
    output.extend_from_slice(&number.to_le_bytes());
    body.iter().for_each(|piece| output.extend_from_slice(piece));
}
