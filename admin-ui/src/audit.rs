//! One line in the audit log for each request that changes something, shows message bodies or is denied.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::Extension;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Map, Value, json};
use spillway_access::may_audit_refusal;

use crate::forwarding::Forwarded;
use crate::listener::Peer;

pub const LOGIN_REFUSED: &str = "login refused";
const MAX_CHARACTERS: usize = 2000;
/// The fields of a request that hold a message.
const CONTENT: [&str; 2] = ["body", "headers"];

/// What is known of a request so far. Every request has it as an extension.
#[derive(Clone, Default)]
pub struct Audit(Arc<Mutex<Notes>>);

#[derive(Default)]
struct Notes {
    event: Option<&'static str>,
    user: Option<String>,
    change: Option<String>,
    /// The leader has answered it, and has the line.
    is_forwarded: bool,
}

/// How many messages a request has dealt with, as an extension of its answer.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl Audit {
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.lock().expect("no holder of the lock panics")
    }

    /// Says what the request is, and has it logged even if it changes nothing. `None` takes that back.
    pub fn event(&self, event: impl Into<Option<&'static str>>) {
        self.notes().event = event.into();
    }

    pub fn user(&self, name: &str) {
        self.notes().user = Some(name.into());
    }

    pub fn change(&self, request: &Map<String, Value>) {
        let fields: BTreeMap<_, _> = request.iter().filter(|(name, _)| !CONTENT.contains(&name.as_str())).collect();
        self.notes().change = (!fields.is_empty()).then(|| shortened(&json!(fields).to_string()));
    }
}

/// Written when it is dropped, since a client that hangs up may have changed something too.
struct Line {
    audit: Audit,
    source: IpAddr,
    method: Method,
    path: String,
    status: Option<StatusCode>,
    count: Option<u64>,
}

impl Drop for Line {
    fn drop(&mut self) {
        let Notes { event, user, change, is_forwarded: false } = &*self.audit.notes() else { return };
        let is_refused = self.status.is_some_and(|status| status.is_client_error());
        let event = match (*event, self.status) {
            (Some(event), _) => event,
            (None, Some(StatusCode::FORBIDDEN)) => "denied",
            _ if self.method.is_safe() => return,
            (None, Some(StatusCode::UNAUTHORIZED)) => "denied",
            _ => "change",
        };
        let is_stranger = event == LOGIN_REFUSED || (event == "denied" && user.is_none());
        if is_stranger && !may_audit_refusal(self.source) {
            return;
        }
        tracing::info!(
            target: "audit",
            user = user.as_deref(),
            source = %self.source,
            method = shortened(self.method.as_str()),
            path = self.path,
            // A refused request may hold anything, such as a message under a misspelled field.
            change = change.as_deref().filter(|_| !is_refused),
            count = self.count,
            status = self.status.map(|status| status.as_u16()),
            "{event}"
        );
    }
}

pub async fn record(Extension(peer): Extension<Peer>, mut request: Request, next: Next) -> Response {
    let (method, path) = (request.method().clone(), shortened(request.uri().path()));
    let mut line = Line { audit: Audit::default(), source: peer.visit.source, method, path, status: None, count: None };
    request.extensions_mut().insert(line.audit.clone());
    let response = next.run(request).await;
    line.audit.notes().is_forwarded = response.extensions().get::<Forwarded>().is_some();
    (line.status, line.count) = (Some(response.status()), response.extensions().get().map(|&Count(count)| count));
    response
}

fn shortened(text: &str) -> String {
    text.char_indices().nth(MAX_CHARACTERS).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}
