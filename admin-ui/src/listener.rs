//! Accepts connections, and speaks HTTP on each, with TLS if the broker has a certificate.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use spillway_access::{Acceptor, Gate, Port, Stream, Tunnel, Visit, Visitor};
use tokio::net::TcpListener;
use tokio_io_timeout::TimeoutWriter;

use crate::places::{Place, Places};

/// Bounds a request's head.
const BUFFER_SIZE: usize = 128 * 1024;
/// For a client that does not read its answer.
const MAX_STALL: Duration = Duration::from_secs(60);

/// The connection that a request has come on. Every request has it as an extension.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    pub visit: Arc<Visit>,
    pub place: Arc<Place>,
    /// Another node of the cluster has passed it on.
    pub is_forwarded: bool,
}

pub async fn serve(listener: TcpListener, gate: &Arc<Gate>, places: &Arc<Places>, router: Router) {
    let (mut acceptor, patience) = (Acceptor::new(listener), gate.limits().handshake_timeout);
    loop {
        let (socket, address) = acceptor.accept().await;
        let place = Arc::new(places.take(address.ip()).await);
        let (mut visit, router) = (gate.visit(address.ip()), router.clone());
        tokio::spawn(place.evicted.clone().run_until_cancelled_owned(async move {
            _ = socket.set_nodelay(true);
            let stream = match visit.secure(socket).await {
                Ok(stream) => stream,
                Err(error) => return tracing::info!("no TLS with {} on the admin port: {error}", visit.source),
            };
            speak(stream, Peer { address, visit: Arc::new(visit), place, is_forwarded: false }, patience, router).await;
        }));
    }
}

/// Serves the requests that other nodes of the cluster pass on.
pub async fn serve_forwarded(gate: &Arc<Gate>, places: &Arc<Places>, router: Router) {
    loop {
        let (Tunnel { stream, gone }, visitor @ Visitor { peer: address, .. }) = gate.forwarded(Port::Admin).await;
        let place = Arc::new(places.take(address.ip()).await);
        let (evicted, visit) = (place.evicted.clone(), Arc::new(gate.visit(address.ip()).resuming(visitor)));
        let peer = Peer { address, visit, place, is_forwarded: true };
        let connection = speak(stream, peer, gate.limits().handshake_timeout, router.clone());
        tokio::spawn(gone.run_until_cancelled_owned(evicted.run_until_cancelled_owned(connection)));
    }
}

async fn speak(stream: Stream, peer: Peer, patience: Duration, router: Router) {
    let (mut stream, router) = (TimeoutWriter::new(stream), TowerToHyperService::new(router));
    stream.set_timeout(Some(MAX_STALL));
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let mut http = http1::Builder::new();
    // The wait for a head begins when the answer before it has been written, so this also ends idle connections.
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(BUFFER_SIZE);
    if let Err(error) = http.serve_connection(TokioIo::new(Box::pin(stream)), service).await {
        tracing::debug!("an admin connection from {} ended: {error}", peer.visit.source);
    }
}
