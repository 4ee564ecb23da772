//! The parts of a request that handlers take. Each is refused with a problem document.

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use spillway_broker::{Broker, Code};
use spillway_settings::ByteSize;
use tokio::time::timeout;

use crate::Admin;
use crate::audit::Audit;
use crate::problem::Problem;

/// The broker, between recovery and shutdown.
pub struct Ready(pub Broker);

impl FromRequestParts<Admin> for Ready {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        admin.broker().map(Self)
    }
}

/// The name in the path, percent-decoded.
pub struct Name<T = String>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<Admin> for Name<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, admin: &Admin) -> Result<Self, Problem> {
        // Ignoring `purge?selector=...` would remove more than was asked.
        if let Some(query) = parts.uri.query().filter(|query| !query.is_empty() && !parts.method.is_safe()) {
            return Err(Problem::invalid(format!("this request takes no query parameters, found {query:?}")));
        }
        let path = Path::from_request_parts(parts, admin).await;
        path.map(|Path(name)| Self(name)).map_err(|rejection| Problem::invalid(rejection.body_text()))
    }
}

/// The query string.
pub struct Parameters<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Admin> for Parameters<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &Admin) -> Result<Self, Problem> {
        let query = Query::try_from_uri(&parts.uri).map_err(|rejection| Problem::invalid(rejection.body_text()));
        query.map(|Query(parameters)| Self(parameters))
    }
}

/// A JSON object, whatever the `Content-Type` says, so that plain `curl -d` works. No body means `{}`.
pub struct Object(pub Map<String, Value>);

impl Object {
    pub fn parse<T: DeserializeOwned>(self) -> Result<T, Problem> {
        serde_path_to_error::deserialize(Value::Object(self.0)).map_err(|error| Problem::invalid(error.to_string()))
    }

    /// Refuses a body that asks for anything, and gives `reason`.
    pub fn expect_empty(self, reason: &str) -> Result<(), Problem> {
        match self.0.iter().find(|(_, value)| !value.is_null()) {
            Some((field, _)) => Err(Problem::invalid(format!("unexpected field {field:?}: {reason}"))),
            None => Ok(()),
        }
    }
}

impl FromRequest<Admin> for Object {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Admin) -> Result<Self, Problem> {
        let audit = request.extensions().get::<Audit>().cloned().unwrap_or_default();
        let body = read_body(request, admin).await?;
        // Windows tools start a file with a byte order mark.
        let fields = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii_end() {
            [] => Map::new(),
            json => serde_json::from_slice(json)
                .map_err(|error| Problem::invalid(format!("the body is not a JSON object: {error}")))?,
        };
        audit.change(&fields);
        Ok(Self(fields))
    }
}

async fn read_body(request: Request, admin: &Admin) -> Result<Bytes, Problem> {
    let patience = admin.access.gate.limits().handshake_timeout;
    let Ok(body) = timeout(patience, Bytes::from_request(request, admin)).await else {
        let detail = format!("the body did not arrive within {patience:?} (limits.handshake-timeout)");
        return Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "timeout", detail).retriable(true));
    };
    body.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => {
            let limit = ByteSize(admin.limits.body_size as u64);
            Problem::refused(Code::TooLarge, format!("the body is over {limit} (limits.http-body-size)"))
        }
        _ => Problem::invalid(rejection.body_text()),
    })
}
