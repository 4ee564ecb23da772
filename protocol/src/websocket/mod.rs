//! WebSocket as a byte stream, so that any protocol runs over it unchanged.
//!
//! Tungstenite supplies the handshake and the frame headers. Its own socket type is not used, since that collects
//! each message whole before it hands it over.

mod decoder;
mod handshake;
mod stomp;
mod stream;

pub use decoder::Decoder;
pub use handshake::{is_http, upgrade};
use spillway_access::Port;
pub use stomp::StompMessages;
pub use stream::WebSocket;

/// How a protocol travels over WebSocket. Each connection has a value of its own.
pub trait Subprotocol: Default + Send + Unpin + 'static {
    /// For people who reach the port by mistake.
    const TITLE: &str;
    const PORT: Port;
    /// The values of `Sec-WebSocket-Protocol`, best first.
    const NAMES: &[&str];
    /// Whether a message that is valid UTF-8 goes out as text.
    const PREFERS_TEXT: bool;

    /// How many bytes of `output` complete the current message, or `None` if it takes them all and goes on.
    /// `output` is never empty, and ends where a call of `Protocol::write_output` ended.
    fn message_end(&mut self, output: &[u8]) -> Option<usize>;
}

/// Each header and frame has a message of its own, since clients refuse one that is larger than their frames.
#[derive(Default)]
pub struct AmqpMessages;

impl Subprotocol for AmqpMessages {
    const TITLE: &str = "AMQP";
    const PORT: Port = Port::Amqp;
    const NAMES: &[&str] = &["amqp", "AMQPWSB10", "binary"];
    const PREFERS_TEXT: bool = false;

    fn message_end(&mut self, output: &[u8]) -> Option<usize> {
        output.first_chunk().map(|&size| if &size == b"AMQP" { 8 } else { u32::from_be_bytes(size) as usize })
    }
}
