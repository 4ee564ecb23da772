//! Errors as RFC 9457 problem documents.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use spillway_broker::{Code, Refusal};
use spillway_settings::SettingError;

pub type Reply<T> = Result<Json<T>, Problem>;

#[derive(Debug)]
pub struct Problem {
    status: StatusCode,
    code: &'static str,
    detail: String,
    retriable: bool,
}

impl Problem {
    pub fn new(status: StatusCode, code: &'static str, detail: impl Into<String>) -> Self {
        Self { status, code, detail: detail.into(), retriable: false }
    }

    pub fn retriable(self, retriable: bool) -> Self {
        Self { retriable, ..self }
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
        let document = json!({
            "type": "about:blank",
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
            "code": self.code,
            "retriable": self.retriable,
        });
        (self.status, [(header::CONTENT_TYPE, "application/problem+json")], Json(document)).into_response()
    }
}
