//! The protocols that clients speak. Each is a state machine without sockets or timers, and one driver runs them.

mod amqp;
mod bridge;
mod buffers;
mod delivering;
mod driver;
mod foreign;
mod intake;
mod jms;
mod listener;
mod login;
mod outlet;
mod special;
mod spool;
mod stomp;
mod timers;
mod websocket;

pub use bridge::{BridgeSpec, run_bridge};
pub use buffers::Buffers;
pub use listener::{serve_amqp, serve_stomp};
pub use stomp::text::{headers_of, send_of};

/// The state machines without their sockets, for `fuzz/`.
#[doc(hidden)]
pub mod fuzzing {
    pub use crate::amqp::Amqp;
    pub use crate::driver::Protocol;
    pub use crate::stomp::Stomp;
    pub use crate::websocket::Decoder as WebSocketDecoder;
}
