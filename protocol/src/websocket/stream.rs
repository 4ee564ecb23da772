//! An open WebSocket as a stream of bytes. An idle one holds no buffers.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::Subprotocol;
use super::decoder::Decoder;
use crate::buffers::OWN;

/// Past this, older pongs give way to the newest, as RFC 6455 allows.
const MAX_UNSENT_PONG_BYTES: usize = 4096;

pub struct WebSocket<S, W> {
    stream: S,
    subprotocol: W,
    decoder: Decoder,
    /// Frames, of which `written` bytes have gone.
    output: Vec<u8>,
    written: usize,
    /// What the last frame's payload still lacks. No control frame can go out before that.
    owed: usize,
    pongs: Vec<u8>,
    is_in_message: bool,
    has_sent_close: bool,
}

fn put_header(output: &mut Vec<u8>, opcode: OpCode, is_final: bool, len: usize) {
    let header = FrameHeader { opcode, is_final, ..FrameHeader::default() };
    header.format(len as u64, output).expect("a vector takes every write");
}

fn put_control(output: &mut Vec<u8>, kind: Control, payload: &[u8]) {
    put_header(output, OpCode::Control(kind), true, payload.len());
    output.extend_from_slice(payload);
}

impl<S, W: Subprotocol> WebSocket<S, W> {
    pub fn new(stream: S) -> Self {
        WebSocket {
            stream,
            subprotocol: W::default(),
            decoder: Decoder::default(),
            output: Vec::new(),
            written: 0,
            owed: 0,
            pongs: Vec::new(),
            is_in_message: false,
            has_sent_close: false,
        }
    }

    fn decode(&mut self, bytes: &mut [u8]) -> usize {
        self.decoder.decode(bytes, |ping| {
            if self.pongs.len() > MAX_UNSENT_PONG_BYTES {
                self.pongs.clear();
            }
            put_control(&mut self.pongs, Control::Pong, ping);
        })
    }

    /// Returns how much it took, which is little, since it stays here if the socket is full.
    fn encode(&mut self, all: &[u8]) -> usize {
        let mut bytes = all;
        // With room for the headers, so that it seldom has to grow.
        self.output.reserve(bytes.len().min(OWN) * 17 / 16 + 10);
        while !bytes.is_empty() && self.output.len() < OWN {
            if self.owed == 0 {
                self.begin_frame(bytes);
            }
            let (payload, rest) = bytes.split_at(self.owed.min(bytes.len()).min(OWN.saturating_sub(self.output.len())));
            self.output.extend_from_slice(payload);
            (self.owed, bytes) = (self.owed - payload.len(), rest);
        }
        all.len() - bytes.len()
    }

    fn begin_frame(&mut self, bytes: &[u8]) {
        let end = self.subprotocol.message_end(bytes);
        let payload = &bytes[..end.unwrap_or(bytes.len())];
        let kind = match end {
            _ if self.is_in_message => Data::Continue,
            // Only a whole message can be known to be text.
            Some(_) if W::PREFERS_TEXT && simdutf8::basic::from_utf8(payload).is_ok() => Data::Text,
            _ => Data::Binary,
        };
        put_header(&mut self.output, OpCode::Data(kind), end.is_some(), payload.len());
        (self.is_in_message, self.owed) = (end.is_none(), payload.len());
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin, W: Subprotocol> AsyncRead for WebSocket<S, W> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        // After our Close, input is discarded up to its end, since leaving it unread would reset the connection.
        while buffer.filled().len() == start && (self.has_sent_close || self.decoder.farewell.is_none()) {
            // Pongs go out from here, as the protocol may have nothing to write. Its next write finds any error.
            _ = self.as_mut().poll_flush(context);
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
            let kept = match &mut buffer.filled_mut()[start..] {
                [] => break,
                _ if self.has_sent_close => 0,
                bytes => self.decode(bytes),
            };
            buffer.set_filled(start + kept);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin, W: Subprotocol> AsyncWrite for WebSocket<S, W> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        ready!(self.as_mut().poll_flush(context))?;
        Poll::Ready(Ok(self.encode(bytes)))
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        loop {
            if this.written == this.output.len() {
                let pongs = if this.owed == 0 { std::mem::take(&mut this.pongs) } else { Vec::new() };
                (this.output, this.written) = (pongs, 0);
            }
            if this.output.is_empty() {
                break;
            }
            match ready!(Pin::new(&mut this.stream).poll_write(context, &this.output[this.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => this.written += written,
            }
        }
        Pin::new(&mut this.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        if !self.has_sent_close {
            ready!(self.as_mut().poll_flush(context))?;
            let (code, reason) = self.decoder.farewell.unwrap_or((CloseCode::Normal, ""));
            let payload = [&u16::from(code).to_be_bytes(), reason.as_bytes()].concat();
            if self.owed == 0 {
                put_control(&mut self.output, Control::Close, &payload);
            }
            self.has_sent_close = true;
        }
        ready!(self.as_mut().poll_flush(context))?;
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
