//! Messaging clients for a shell and for load: `spillway send`, `receive` and `perf`.

mod connection;
mod endpoint;
mod flags;
mod input;
mod interrupt;
mod login;
mod perf;
mod protocol;
mod receive;
mod send;
mod session;
mod stream;

pub use endpoint::{Endpoint, SCHEMES, Scheme, split_login};
pub use login::{LoginArgs, read_password};
pub use perf::{PerfArgs, perf, perf_over};
pub use protocol::{AckMode, Event, Header, IdleLimits, Incoming, Outgoing, Protocol, Subscription, Tag, Window};
pub use receive::{ReceiveArgs, receive};
pub use send::{SendArgs, send};
