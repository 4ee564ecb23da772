//! Accepts connections, and speaks HTTP on each, with TLS if the broker has a certificate.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use spillway_access::{Acceptor, Gate, Visit};
use tokio::net::{TcpListener, TcpStream};
use tokio_io_timeout::TimeoutWriter;

use crate::places::{Place, Places};

/// Bounds a request's head.
const BUFFER_SIZE: usize = 128 * 1024;
/// For a client that does not read its answer.
const MAX_STALL: Duration = Duration::from_secs(60);

/// The connection that a request has come on. Every request has it as an extension.
#[derive(Clone)]
pub struct Peer {
    pub visit: Arc<Visit>,
    pub place: Arc<Place>,
}

pub async fn serve(listener: TcpListener, gate: Arc<Gate>, connections: usize, router: Router) {
    let (mut acceptor, places) = (Acceptor::new(listener), Places::new(connections));
    loop {
        let (socket, peer) = acceptor.accept().await;
        let place = places.take(peer.ip()).await;
        let (evicted, patience) = (place.evicted.clone(), gate.limits().handshake_timeout);
        let connection = connect(socket, gate.visit(peer.ip()), place, patience, router.clone());
        tokio::spawn(evicted.run_until_cancelled_owned(connection));
    }
}

async fn connect(socket: TcpStream, mut visit: Visit, place: Place, patience: Duration, router: Router) {
    _ = socket.set_nodelay(true);
    let mut stream = match visit.secure(socket).await {
        Ok(stream) => TimeoutWriter::new(stream),
        Err(error) => return tracing::info!("no TLS with {} on the admin port: {error}", visit.source),
    };
    stream.set_timeout(Some(MAX_STALL));
    let (peer, router) = (Peer { visit: Arc::new(visit), place: Arc::new(place) }, TowerToHyperService::new(router));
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
