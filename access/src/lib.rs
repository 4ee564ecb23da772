//! Who may come in, the same for every listener: connection limits, TLS, logins, and the rules for web pages.
//! What a user may then do with an address is for the broker to decide.

mod accept;
mod forwarding;
mod gate;
mod guesses;
mod origins;
mod password;
mod read_ahead;
mod refusals;
mod tls;
mod visit;

pub use accept::Acceptor;
pub use forwarding::{Forwarding, Pending, Port, Route, Tunnel, Visitor};
pub use gate::{Denied, Gate, Limits, Password, Seat, User, UserSpec};
pub use origins::{Access, Origin};
pub use password::PasswordHash;
pub use refusals::may_audit_refusal;
pub use tls::{ClientTls, ServerTlsFiles, Stream, peek};
pub use visit::Visit;
