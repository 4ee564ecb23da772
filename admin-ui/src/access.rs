//! Applies the rules for web pages, and the need for TLS, to the admin port.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use spillway_access::Access;
use spillway_broker::Code;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use crate::listener::Peer;
use crate::problem::Problem;

/// Orchestrators call these by whatever name they like and without TLS, and they reveal nothing.
pub const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// Lets pages from the allowed origins read our answers.
pub fn cors(access: Arc<Access>) -> CorsLayer {
    let origins = AllowOrigin::predicate(move |origin, _| access.is_listed(origin));
    let cors = CorsLayer::new().allow_methods(AllowMethods::mirror_request());
    cors.allow_headers(AllowHeaders::mirror_request()).allow_origin(origins)
}

pub async fn guard(
    State(access): State<Arc<Access>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let is_probe = request.method().is_safe() && PROBES.contains(&request.uri().path());
    if let Some(obstacle) = peer.visit.obstacle.as_ref().filter(|_| !is_probe) {
        let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
        // Only for a browser at the console's door. A program should learn that it has sent its login in the clear.
        return match host.filter(|_| request.uri().path() == "/") {
            Some(host) => Ok(Redirect::temporary(&format!("https://{host}/")).into_response()),
            None => Err(Problem::refused(Code::NotAllowed, format!("{obstacle}: use https://"))),
        };
    }
    let check = if is_probe { Access::check_origin } else { Access::check };
    check(&access, request.headers()).map_err(|foreign| Problem::refused(Code::NotAllowed, foreign.to_string()))?;
    let mut response = next.run(request).await;
    // Answers repeat users' names, which a browser must never take for HTML.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    Ok(response)
}
