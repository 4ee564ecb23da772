//! Errors as RFC 9457 problem documents.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use spillway_broker::{Code, Refusal};
use spillway_settings::SettingError;
use utoipa::ToSchema;

use crate::audit::Count;

pub type Reply<T> = Result<Json<T>, Problem>;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: String,
    retriable: bool,
    count: Option<u64>,
}

/// An RFC 9457 problem document.
#[derive(Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    /// For people. It names the field that is wrong.
    detail: String,
    /// Stable, for programs.
    code: &'static str,
    /// The same request may succeed later.
    retriable: bool,
    /// How many messages a purge, move or retry had dealt with when it was stopped.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), retriable: false, count: None }
    }

    pub fn retriable(self, retriable: bool) -> Self {
        Self { retriable, ..self }
    }

    /// For work that was done in part.
    pub fn after(self, count: u64) -> Self {
        let detail = if count == 0 { self.detail } else { format!("stopped after {count} messages: {}", self.detail) };
        Self { detail, count: Some(count), ..self }
    }

    /// Gives our own refusals the status and code that the broker's would have.
    pub fn refused(code: Code, detail: impl Into<String>) -> Self {
        let status = match code {
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Conflict
            | Code::LimitExceeded
            | Code::OffsetOutOfRange
            | Code::OutOfSequence
            | Code::Fenced
            | Code::Damaged => StatusCode::CONFLICT,
            Code::NotAllowed => StatusCode::FORBIDDEN,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::AddressFull | Code::DiskFull => StatusCode::INSUFFICIENT_STORAGE,
            _ if code.retriable() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, code.as_str(), detail).retriable(code.retriable())
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::refused(Code::Invalid, detail)
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::refused(Code::NotFound, detail)
    }
}

impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal.code, refusal.message)
    }
}

impl From<SettingError> for Problem {
    fn from(error: SettingError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, code, detail, retriable, count } = self;
        let title = status.canonical_reason().unwrap_or_default();
        let document =
            Document { r#type: "about:blank", title, status: status.as_u16(), detail, code, retriable, count };
        let count = count.map(|count| Extension(Count(count)));
        (status, count, [(header::CONTENT_TYPE, "application/problem+json")], Json(document)).into_response()
    }
}
