//! In a cluster, a node that does not lead passes its clients on to the one that does.

use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes};
use tokio_util::sync::CancellationToken;

use crate::Stream;

const BUFFER_SIZE: usize = 64 * 1024;
/// How long a deposed leader's last words have to come through.
const GRACE: Duration = Duration::from_millis(150);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Port {
    Stomp,
    Amqp,
    Admin,
}

/// What the node that a client has dialled vouches for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Visitor {
    pub peer: SocketAddr,
    pub is_tls: bool,
    /// The user that it has proved to be, if any.
    pub certified: Option<String>,
}

/// One client's connection between two nodes.
pub struct Tunnel {
    pub stream: Stream,
    /// Cancelled when the other node has fallen silent, or no longer leads.
    pub gone: CancellationToken,
}

pub enum Route {
    Here,
    Leader(Tunnel),
    NoQuorum,
}

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub trait Forwarding: Send + Sync {
    /// Waits out an election.
    fn route(&self, port: Port, visitor: Visitor) -> Pending<'_, Route>;
    /// The next client that another node passes on to this port.
    fn accept(&self, port: Port) -> Pending<'_, (Tunnel, Visitor)>;
    /// Where AMQP clients can reach the nodes, as `host:port`. Empty unless that is known of all.
    fn advertised(&self) -> Vec<String>;
}

impl Tunnel {
    pub async fn carry(mut self, client: &mut (impl AsyncRead + AsyncWrite + Unpin)) {
        let given_up = async {
            self.gone.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            _ = copy_bidirectional_with_sizes(client, &mut self.stream, BUFFER_SIZE, BUFFER_SIZE) => {}
            () = given_up => {}
        }
    }
}
