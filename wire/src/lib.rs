//! Turns bytes into protocol frames and back. Knows nothing of brokers, sockets or clocks.

pub mod amqp;
pub mod stomp;
