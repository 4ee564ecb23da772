//! The protocols that clients speak. Each is a state machine without sockets or clocks, and one driver runs them.

mod driver;
mod listener;
mod special;
mod stomp;
mod websocket;

pub use listener::serve_stomp;
