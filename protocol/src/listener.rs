//! Accepts connections, and gives each a task.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use spillway_access::{Acceptor, Access, Denied, Route, Stream, Tunnel, Visit, Visitor, peek};
use spillway_broker::Broker;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::amqp::Amqp;
use crate::buffers::Buffers;
use crate::driver::{Protocol, drive};
use crate::foreign;
use crate::stomp::Stomp;
use crate::websocket::{self, AmqpMessages, StompMessages, Subprotocol, WebSocket};

/// How long a stopping broker lets its clients read their last receipts.
const GRACE: Duration = Duration::from_secs(2);

/// Returns once `stop` is cancelled and the connections have closed.
pub async fn serve_stomp(
    listener: TcpListener,
    access: Access,
    broker: Broker,
    buffers: Buffers,
    stop: CancellationToken,
) {
    serve::<StompMessages, _>(listener, access, buffers, move |peer, visit| Stomp::new(&broker, peer, visit), stop)
        .await;
}

/// As [`serve_stomp`]. A client that asks for heart-beats must send its own within `idle_timeout`.
pub async fn serve_amqp(
    listener: TcpListener,
    access: Access,
    broker: Broker,
    buffers: Buffers,
    idle_timeout: Option<Duration>,
    stop: CancellationToken,
) {
    serve::<AmqpMessages, _>(
        listener,
        access,
        buffers,
        move |peer, visit| Amqp::new(&broker, idle_timeout, peer, visit),
        stop,
    )
    .await;
}

/// Serves a protocol over TCP and over WebSocket, with or without TLS. `open` is given the peer's address.
async fn serve<W: Subprotocol, P: Protocol + Send + 'static>(
    listener: TcpListener,
    access: Access,
    buffers: Buffers,
    open: impl Fn(String, Visit) -> P + Send + Sync + 'static,
    stop: CancellationToken,
) {
    let service = Arc::new(Service { access, buffers, open });
    let (mut acceptor, connections) = (Acceptor::new(listener), TaskTracker::new());
    let forwarded =
        stop.clone().run_until_cancelled_owned(service.clone().take_forwarded::<W>(connections.clone(), stop.clone()));
    connections.spawn(forwarded);
    while let Some((socket, peer)) = stop.run_until_cancelled(acceptor.accept()).await {
        let Some(visit) = service.access.gate.admit(peer.ip()).filter(|_| configure(&socket).is_ok()) else { continue };
        if let Some(obstacle) = &visit.obstacle {
            acceptor.warn(format_args!("refusing {} connections: {obstacle}", W::TITLE));
        }
        connections.spawn(service.clone().connect::<W>(socket, peer, visit, stop.child_token()));
    }
    drop(acceptor);
    connections.close();
    _ = timeout(GRACE, connections.wait()).await;
}

struct Service<F> {
    access: Access,
    buffers: Buffers,
    open: F,
}

impl<P: Protocol + Send + 'static, F: Fn(String, Visit) -> P + Send + Sync + 'static> Service<F> {
    /// Serves the clients that other nodes of the cluster pass on.
    async fn take_forwarded<W: Subprotocol>(self: Arc<Self>, connections: TaskTracker, stop: CancellationToken) {
        loop {
            let (Tunnel { stream, gone }, visitor @ Visitor { peer, .. }) = self.access.gate.forwarded(W::PORT).await;
            let Some(visit) = self.access.gate.admit(peer.ip()) else { continue };
            let (service, stop) = (self.clone(), stop.child_token());
            connections.spawn(async move {
                let mut served = pin!(service.speak::<W>(stream, peer, visit.resuming(visitor), stop.clone()));
                if gone.run_until_cancelled(&mut served).await.is_none() {
                    stop.cancel();
                    served.await;
                }
            });
        }
    }

    /// The stages are boxed, so that a connection takes only the memory of the one it is in.
    async fn connect<W: Subprotocol>(
        self: Arc<Self>,
        socket: TcpStream,
        peer: SocketAddr,
        mut visit: Visit,
        stop: CancellationToken,
    ) {
        let mut stream = match stop.run_until_cancelled(Box::pin(visit.secure(socket))).await {
            Some(Ok(stream)) => stream,
            Some(Err(error)) => return tracing::info!("no TLS with {peer}: {error}"),
            None => return,
        };
        if visit.obstacle.is_none() {
            match stop.run_until_cancelled(Box::pin(self.access.gate.route(W::PORT, visit.visitor(peer)))).await {
                Some(Route::Here) => {}
                Some(Route::Leader(tunnel)) => {
                    return stop.run_until_cancelled(Box::pin(tunnel.carry(&mut stream))).await.unwrap_or_default();
                }
                Some(Route::NoQuorum) => visit.obstacle = Some(Denied::NoQuorum),
                None => return,
            }
        }
        self.speak::<W>(stream, peer, visit, stop).await;
    }

    async fn speak<W: Subprotocol>(&self, mut stream: Stream, peer: SocketAddr, visit: Visit, stop: CancellationToken) {
        let (deadline, peer) = (visit.deadline.into(), peer.to_string());
        // A silent client goes to the protocol, which can tell it why it is closed.
        let mut start = [0; 16];
        let peeked = stop.run_until_cancelled(timeout_at(deadline, peek(&mut stream, &mut start))).await;
        let start = if let Some(Ok(Ok(len))) = peeked { &start[..len] } else { &[] };
        if !websocket::is_http(start) {
            if let Some((name, remedy)) = foreign::recognise(start).filter(|(name, _)| *name != W::TITLE) {
                tracing::warn!("{peer} speaks {name}, but this port serves {}: {remedy}", W::TITLE);
            }
            return Box::pin(drive(stream, (self.open)(peer, visit), &self.buffers, stop)).await;
        }
        match stop.run_until_cancelled(Box::pin(websocket::upgrade::<W>(&mut stream, &self.access, deadline))).await {
            Some(Ok(())) => {
                Box::pin(drive(WebSocket::<_, W>::new(stream), (self.open)(peer, visit), &self.buffers, stop)).await
            }
            // Browsers hide the answer from the page, so this is where a developer finds the reason.
            Some(Err(reason)) => tracing::info!("no WebSocket for {peer}: {reason}"),
            None => {}
        }
    }
}

/// A quiet client is never timed out, so keep-alive has to find the dead ones.
pub fn configure(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // Or each client that does not read would take megabytes of the memory that the kernel has for all sockets.
    #[cfg(target_os = "linux")]
    SockRef::from(stream).set_tcp_notsent_lowat(512 * 1024)?;
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60)).with_interval(Duration::from_secs(10));
    SockRef::from(stream).set_tcp_keepalive(&keepalive)
}
