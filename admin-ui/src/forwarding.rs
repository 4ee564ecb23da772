//! In a cluster, a node that does not lead passes requests on to the one that does, each through a tunnel of its own.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderName, Method, Version, header};
use axum::middleware::Next;
use axum::response::Response;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use spillway_access::{Denied, Port, Route, Tunnel, Visitor};
use spillway_broker::Code;

use crate::Admin;
use crate::listener::Peer;
use crate::login::{Caller, OWN_SESSION};
use crate::problem::Problem;

/// How long the answer of a leader that has gone has to come through, such as that to a transfer of its lead.
const GRACE: Duration = Duration::from_secs(2);
/// They are about one connection only.
const OF_THIS_HOP: [HeaderName; 4] = [header::CONNECTION, header::EXPECT, header::TE, header::UPGRADE];

/// Marks an answer of the leader's, as its extension.
#[derive(Clone)]
pub struct Forwarded;

pub async fn to_leader(
    State(admin): State<Admin>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_for_leader = matches!(admin.cluster(), Ok(Some(_))) && !is_local(request.method(), request.uri().path());
    let Some(caller) = request.extensions().get::<Caller>().filter(|_| is_for_leader) else {
        return Ok(next.run(request).await);
    };
    let certified = caller.user.as_ref().map(|user| user.name.clone());
    let visitor = Visitor { peer: peer.address, is_tls: peer.visit.is_tls, certified };
    match admin.access.gate.route(Port::Admin, visitor).await {
        Route::Here => Ok(next.run(request).await),
        Route::Leader(tunnel) => pass_on(request, tunnel).await.map_err(|error| {
            tracing::debug!("the leader has not answered an admin request: {error}");
            Problem::refused(Code::NoQuorum, "the leader has not answered; what was asked may or may not be done")
        }),
        Route::NoQuorum => Err(Problem::refused(Code::NoQuorum, Denied::NoQuorum.to_string())),
    }
}

fn is_local(method: &Method, path: &str) -> bool {
    !path.starts_with("/api/v1/") || path == OWN_SESSION || (method.is_safe() && path == "/api/v1/cluster")
}

async fn pass_on(mut request: Request, Tunnel { stream, gone }: Tunnel) -> hyper::Result<Response> {
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    // It ends with the answer's body, or when nobody waits for that. A body that it cuts short fails.
    tokio::spawn(async move {
        tokio::select! {
            _ = connection => {}
            () = async { gone.cancelled().await; tokio::time::sleep(GRACE).await } => {}
        }
    });
    // The tunnel says who asks.
    for name in OF_THIS_HOP.iter().chain(&[header::AUTHORIZATION, header::COOKIE]) {
        request.headers_mut().remove(name);
    }
    *request.version_mut() = Version::HTTP_11;
    let mut response = sender.send_request(request).await?.map(Body::new);
    for name in OF_THIS_HOP.iter().chain(&[header::TRANSFER_ENCODING]) {
        response.headers_mut().remove(name);
    }
    response.extensions_mut().insert(Forwarded);
    Ok(response)
}
