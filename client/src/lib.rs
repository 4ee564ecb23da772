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
mod terminal;

pub use endpoint::{Endpoint, SCHEMES, Scheme, split_login};
pub use login::{LoginArgs, read_password};
pub use perf::{PerfArgs, perf, perf_over};
pub use protocol::{Event, Header, IdleLimits, Incoming, Outgoing, Protocol, Subscription, Tag};
pub use receive::{ReceiveArgs, receive};
pub use send::{SendArgs, send};
pub use terminal::safe_json;
