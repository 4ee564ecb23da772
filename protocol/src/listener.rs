//! Accepts connections, and gives each a task.

use std::io;
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};
use spillway_broker::Broker;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::driver::drive;
use crate::stomp::Stomp;

/// How long a stopping broker lets its clients read their last receipts.
const GRACE: Duration = Duration::from_secs(2);

/// Returns once `stop` is cancelled and the connections have closed.
pub async fn serve_stomp(listener: TcpListener, broker: Broker, stop: CancellationToken) {
    let connections = TaskTracker::new();
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, peer)) if configure(&stream).is_ok() => {
                let protocol = Stomp::new(&broker, peer.to_string(), Instant::now());
                connections.spawn(drive(stream, protocol, stop.child_token()));
            }
            Ok(_) => {}
            Err(error) => {
                // Most likely out of descriptors. The clients that are connected go on.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
    drop(listener);
    connections.close();
    _ = tokio::time::timeout(GRACE, connections.wait()).await;
}

/// A quiet client is never timed out, so keep-alive has to find the dead ones.
fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&keepalive)
}
