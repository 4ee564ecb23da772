//! Requests to a broker's admin port.

use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use spillway_client::LoginArgs;
use ureq::Body;
use ureq::http::{Request, Response};

use crate::show::escape;
use crate::target::Target;

/// For what only looks. A change takes as long as its work does.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: u64 = 1 << 30;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("--url must name the admin port, as http[s]://[USER:PASSWORD@]HOST:PORT with the login percent-encoded")]
    BadUrl,
    #[error("{0}")]
    BadLogin(String),
    #[error("cannot reach a broker at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{url} answered {status}, but not as a broker's admin port does")]
    Foreign { url: String, status: u16 },
    #[error("{detail}")]
    Refused { status: u16, detail: String },
}

impl ApiError {
    /// The status with which the program ends. 2 is also what a wrong flag gives.
    pub fn exit_code(&self) -> u8 {
        match self {
            ApiError::BadUrl | ApiError::BadLogin(_) | ApiError::Refused { status: 400, .. } => 2,
            ApiError::Refused { status: 404, .. } => 3,
            ApiError::Unreachable { .. } | ApiError::Foreign { .. } | ApiError::Refused { status: 503, .. } => 5,
            ApiError::Refused { .. } => 4,
        }
    }
}

#[derive(Clone, clap::Args)]
pub struct Api {
    /// The broker's admin port
    #[arg(
        long,
        global = true,
        value_name = "http[s]://HOST:PORT",
        env = "SPILLWAY_ADMIN_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8161"
    )]
    url: String,
    #[command(flatten)]
    login: LoginArgs,
    /// Kept, since a password file may be a pipe.
    #[arg(skip)]
    target: OnceLock<Target>,
}

/// A path below `/api/v1`, and its query.
#[derive(Clone)]
pub struct Path(String);

impl Path {
    pub fn new(parts: &[&str]) -> Path {
        Path(parts.iter().map(|part| format!("/{}", utf8_percent_encode(part, UNRESERVED))).collect())
    }

    pub fn with(self, name: &str, value: Option<impl ToString>) -> Path {
        let Some(value) = value else { return self };
        let separator = if self.0.contains('?') { '&' } else { '?' };
        Path(format!("{}{separator}{name}={}", self.0, utf8_percent_encode(&value.to_string(), UNRESERVED)))
    }
}

const UNRESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-');

impl Api {
    pub(crate) fn get(&self, path: &Path) -> Result<Value, ApiError> {
        self.call("GET", path, &Value::Null)
    }

    /// An answer without a body is null.
    pub(crate) fn call(&self, method: &str, path: &Path, body: &Value) -> Result<Value, ApiError> {
        let (mut response, target) = (self.request(method, path, body)?, self.target()?);
        let (status, body) = (response.status().as_u16(), response.body_mut().with_config().limit(MAX_ANSWER_BYTES));
        match &body.read_to_vec().map_err(|cause| target.unreachable(&cause))?[..] {
            [] => Ok(Value::Null),
            json => serde_json::from_slice(json).map_err(|_| target.foreign(status)),
        }
    }

    /// The archive of a backup.
    pub fn backup(&self) -> Result<impl Read + use<>, ApiError> {
        Ok(self.request("POST", &Path::new(&["backup"]), &Value::Null)?.into_body().into_reader())
    }

    fn request(&self, method: &str, path: &Path, body: &Value) -> Result<Response<Body>, ApiError> {
        let target = self.target()?;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api/v1{}", target.url, path.0))
            .header("content-type", "application/json");
        let request =
            target.authorization.iter().fold(request, |request, login| request.header("authorization", login));
        let agent = target.agent((method == "GET").then_some(READ_TIMEOUT));
        let mut response =
            agent.run(request.body(body).map_err(|_| ApiError::BadUrl)?).map_err(|cause| target.unreachable(&cause))?;
        let status = response.status().as_u16();
        if response.status().is_success() {
            return Ok(response);
        }
        let problem: Value = response.body_mut().read_json().unwrap_or_default();
        let detail = escape(problem["detail"].as_str().ok_or_else(|| target.foreign(status))?);
        let remedy = if status == 401 && target.authorization.is_none() { "; give --user, or --cert-file" } else { "" };
        Err(ApiError::Refused { status, detail: detail + remedy })
    }

    fn target(&self) -> Result<&Target, ApiError> {
        match self.target.get() {
            Some(target) => Ok(target),
            None => Target::new(&self.url, &self.login).map(|target| self.target.get_or_init(|| target)),
        }
    }
}
