//! Finds out who asks, and whether they may. Every route is behind this, and closed unless it is named here.

use std::sync::Arc;
use std::time::Instant;

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use serde::Serialize;
use spillway_access::{Denied, Password, User};
use spillway_broker::Code;
use utoipa::ToSchema;

use crate::access::PROBES;
use crate::audit::{Audit, LOGIN_REFUSED};
use crate::listener::Peer;
use crate::problem::Problem;
use crate::{Admin, console};

/// The one thing that a viewer may change.
pub const OWN_SESSION: &str = "/api/v1/session";

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Viewer,
}

#[derive(Clone, Copy, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    /// The broker has no users.
    None,
    Password,
    Session,
    Certificate,
}

/// Every request that needs a login has it as an extension.
#[derive(Clone)]
pub struct Caller {
    pub user: Option<Arc<User>>,
    pub role: Role,
    pub proof: Proof,
}

pub async fn require(
    State(admin): State<Admin>,
    Extension(peer): Extension<Peer>,
    Extension(audit): Extension<Audit>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let (path, only_looks) = (request.uri().path(), request.method().is_safe());
    if only_looks && (PROBES.contains(&path) || console::is_for_login(path)) {
        return Ok(next.run(request).await);
    }
    let needs_admin = !only_looks && path != OWN_SESSION;
    let (user, proof) = match identify(&admin, &peer, &audit, request.headers()).await {
        Ok(found) => found,
        // Asking for another login would not help.
        Err(_) if peer.is_forwarded => {
            let detail = "the leader does not know this user; give all nodes the same users";
            return Err(Problem::new(StatusCode::FORBIDDEN, "unknown-to-leader", detail));
        }
        Err(denied) => return Ok(challenge(&denied, request.headers())),
    };
    let role = user.as_deref().map_or(Ok(Role::Admin), |user| {
        audit.user(&user.name);
        role_of(user, needs_admin)
    })?;
    request.extensions_mut().insert(Caller { user, role, proof });

    let busy = || Problem::new(StatusCode::SERVICE_UNAVAILABLE, "busy", "the admin port has too many open requests");
    let work = peer.place.begin_work().ok_or_else(|| busy().retriable(true))?;
    // The body owns the work, which so lasts to the end of a streamed answer.
    let keep_working = move |error| {
        let _ = &work;
        error
    };
    Ok(next.run(request).await.map(|body| Body::new(body.map_err(keep_working))))
}

/// Goes by a password, or else a session, or else a certificate, or the word of the node that has passed it on.
async fn identify(
    admin: &Admin,
    peer: &Peer,
    audit: &Audit,
    headers: &HeaderMap,
) -> Result<(Option<Arc<User>>, Proof), Denied> {
    let gate = &admin.access.gate;
    if !gate.has_users() {
        return Ok((None, Proof::None));
    }
    let Some(password) = password_in(headers) else {
        return match admin.sessions.user(headers, gate, Instant::now()) {
            Some(user) => Ok((Some(user), Proof::Session)),
            None => Ok((peer.visit.identify(None).await?, Proof::Certificate)),
        };
    };
    // A name that is no user's may be a password typed into the wrong field.
    if peer.visit.knows(&password.user) {
        audit.user(&password.user);
    }
    // Noted first, since a guesser need not wait for the refusal.
    audit.event(LOGIN_REFUSED);
    let user = peer.visit.identify(Some(password)).await?;
    audit.event(None);
    Ok((user, Proof::Password))
}

fn password_in(headers: &HeaderMap) -> Option<Password> {
    let (scheme, encoded) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let mut parts = pair.splitn(2, |&byte| byte == b':');
    Some(Password { user: str::from_utf8(parts.next()?).ok()?.into(), password: parts.next()?.into() })
}

fn role_of(user: &User, needs_admin: bool) -> Result<Role, Problem> {
    let lack = match (user.has_role("admin"), user.has_role("viewer")) {
        (true, _) => return Ok(Role::Admin),
        (_, true) if !needs_admin => return Ok(Role::Viewer),
        (_, true) => "is a viewer, and this needs the role admin",
        _ => "has neither the role admin nor the role viewer",
    };
    Err(Problem::refused(Code::NotAllowed, format!("the user {:?} {lack}", user.name)))
}

fn challenge(denied: &Denied, request: &HeaderMap) -> Response {
    let problem = Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", denied.to_string());
    let mut response = problem.retriable(*denied == Denied::TooManyGuesses).into_response();
    // A browser would answer with a dialog of its own, on top of the page that has asked.
    let is_from_page = request.contains_key("x-requested-with")
        || request.get("sec-fetch-dest").is_some_and(|kind| kind == "script" || kind == "image");
    if !is_from_page {
        let basic = HeaderValue::from_static(r#"Basic realm="Spillway", charset="UTF-8""#);
        response.headers_mut().insert(header::WWW_AUTHENTICATE, basic);
    }
    response
}
