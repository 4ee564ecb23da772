//! `/session`

use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse};
use axum::{Extension, Json};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::audit::Audit;
use crate::listener::Peer;
use crate::login::{Caller, Proof, Role};
use crate::{Admin, Routes};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show_session, log_in, log_out))
}

#[derive(Serialize, ToSchema)]
struct Identity {
    /// Null on a broker without users.
    user: Option<String>,
    role: Role,
    proof: Proof,
}

/// Show who is asking
#[utoipa::path(get, path = "/session", responses((status = OK, description = "The caller", body = Identity)))]
async fn show_session(Extension(Caller { user, role, proof }): Extension<Caller>) -> Json<Identity> {
    Json(Identity { user: user.map(|user| user.name.clone()), role, proof })
}

/// Trade the password of this request for a session cookie
#[utoipa::path(post, path = "/session",
    responses((status = NO_CONTENT, description = "The cookie is set, if the request had a user's password")))]
async fn log_in(
    State(admin): State<Admin>,
    Extension(caller): Extension<Caller>,
    Extension(peer): Extension<Peer>,
    Extension(audit): Extension<Audit>,
    headers: HeaderMap,
) -> impl IntoResponse {
    audit.event("login");
    // A session that could begin another would never end.
    let user = caller.user.filter(|_| caller.proof == Proof::Password);
    let cookie = user.map(|user| {
        let is_secure = is_secure(&peer, &headers);
        admin.sessions.end(&headers, is_secure);
        (header::SET_COOKIE, admin.sessions.begin(user, &admin.access.gate, is_secure, Instant::now()))
    });
    (StatusCode::NO_CONTENT, AppendHeaders(cookie))
}

/// End the session of this request's cookie
#[utoipa::path(delete, path = "/session", responses((status = NO_CONTENT, description = "The cookie is void")))]
async fn log_out(
    State(admin): State<Admin>,
    Extension(peer): Extension<Peer>,
    Extension(audit): Extension<Audit>,
    headers: HeaderMap,
) -> impl IntoResponse {
    audit.event("logout");
    (StatusCode::NO_CONTENT, [(header::SET_COOKIE, admin.sessions.end(&headers, is_secure(&peer, &headers)))])
}

/// Behind a proxy, only the page's origin tells.
fn is_secure(peer: &Peer, headers: &HeaderMap) -> bool {
    peer.visit.is_tls || headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"))
}
