//! AMQP 1.0 frames, read from borrowed bytes. Nothing is allocated for a length that a peer declares.

mod field;
mod frame;
mod types;

pub use field::{Composite, Entries, Symbol, Symbols, encode};
pub use frame::{Frame, FrameError, MIN_MAX_FRAME_SIZE, write_frame, write_transfer};
pub use types::*;

pub const AMQP_HEADER: &[u8; 8] = b"AMQP\0\x01\0\0";
pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\0\0";
/// A frame without a body, which only shows that its sender is there.
pub const EMPTY_FRAME: &[u8; 8] = &[0, 0, 0, 8, 2, 0, 0, 0];
