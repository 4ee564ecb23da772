//! Applies the rules for web pages, and the need for TLS, to the admin port.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::Response;
use spillway_access::Access;
use spillway_broker::Code;
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer};

use crate::listener::Peer;
use crate::problem::Problem;

/// Orchestrators call these by whatever name they like and without TLS, and they reveal nothing.
pub const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Lets pages from the allowed origins read our answers.
pub fn cors(access: &Access) -> Option<CorsLayer> {
    let origins: Vec<_> = access.allowed_origins().iter().map(|origin| origin.header().clone()).collect();
    let cors = CorsLayer::new().allow_methods(AllowMethods::mirror_request());
    (!origins.is_empty()).then(|| cors.allow_headers(AllowHeaders::mirror_request()).allow_origin(origins))
}

pub async fn guard(
    State(access): State<Arc<Access>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_probe = request.method().is_safe() && PROBES.contains(&request.uri().path());
    if let Some(obstacle) = peer.visit.obstacle.as_ref().filter(|_| !is_probe) {
        return Err(Problem::refused(Code::NotAllowed, format!("{obstacle}: use https://")));
    }
    let check = if is_probe { Access::check_origin } else { Access::check };
    check(&access, request.headers()).map_err(|foreign| Problem::refused(Code::NotAllowed, foreign.to_string()))?;
    let mut response = next.run(request).await;
    // Answers repeat users' names, which a browser must never take for HTML.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    Ok(response)
}
