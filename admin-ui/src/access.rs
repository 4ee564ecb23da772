//! Keeps web pages that an operator happens to visit away from the admin port.
//!
//! A page can aim a request at us, which its `Origin` gives away. It can also point its own host name
//! at our address (DNS rebinding), which `Host` gives away.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, Uri, header};
use axum::middleware::Next;
use axum::response::Response;
use spillway_broker::Code;
use tower_http::cors::{AllowHeaders, AllowMethods, CorsLayer};

use crate::problem::Problem;

/// Orchestrators call these by whatever name they like, and they reveal nothing.
const PROBES: [&str; 2] = ["/healthz", "/readyz"];

/// A web origin such as `https://ops.example.com`, spelled as a browser would send it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    header: HeaderValue,
    authority: Authority,
}

impl Origin {
    pub fn parse(text: &str) -> Option<Self> {
        let uri: Uri = text.to_ascii_lowercase().parse().ok()?;
        let (scheme, authority) = (uri.scheme_str()?, uri.authority()?.as_str());
        let default_port = match scheme {
            "http" => ":80",
            "https" => ":443",
            _ => return None,
        };
        if uri.path_and_query()? != "/" || authority.contains(['@', '*']) {
            return None;
        }
        let authority = authority.strip_suffix(default_port).unwrap_or(authority);
        Some(Self { header: format!("{scheme}://{authority}").parse().ok()?, authority: authority.parse().ok()? })
    }
}

pub struct Access {
    /// The listener is reachable only from this machine.
    pub loopback: bool,
    pub allowed_origins: Vec<Origin>,
}

impl Access {
    /// Lets pages from the allowed origins read our answers.
    pub fn cors(&self) -> Option<CorsLayer> {
        let origins: Vec<_> = self.allowed_origins.iter().map(|origin| origin.header.clone()).collect();
        let cors = CorsLayer::new().allow_methods(AllowMethods::mirror_request());
        (!origins.is_empty()).then(|| cors.allow_headers(AllowHeaders::mirror_request()).allow_origin(origins))
    }

    fn knows_host(&self, host: &Authority) -> bool {
        let name = host.host();
        // An IP address cannot be rebound, and behind NAT we cannot know which ones are ours.
        let ip = name.trim_matches(['[', ']']).parse::<IpAddr>();
        ip.is_ok_and(|ip| !self.loopback || ip.is_loopback())
            || name.eq_ignore_ascii_case("localhost")
            || self.allowed_origins.iter().any(|origin| origin.authority.host().eq_ignore_ascii_case(name))
    }

    fn knows_origin(&self, origin: &Origin, host: Option<&Authority>) -> bool {
        host == Some(&origin.authority) || self.allowed_origins.contains(origin)
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Result<Response, Problem> {
    let refuse = |name: &str, value: &HeaderValue| {
        let detail = format!("{name} {value:?} is foreign; to allow it, list its URL in allowed-origins");
        Err(Problem::refused(Code::NotAllowed, detail))
    };
    let host_header = request.headers().get(header::HOST);
    let host = host_header.and_then(|value| Authority::try_from(value.as_bytes()).ok());
    if let Some(value) = host_header
        && !PROBES.contains(&request.uri().path())
        && !host.as_ref().is_some_and(|host| access.knows_host(host))
    {
        return refuse("Host", value);
    }
    if let Some(value) = request.headers().get(header::ORIGIN)
        && !value.to_str().ok().and_then(Origin::parse).is_some_and(|from| access.knows_origin(&from, host.as_ref()))
    {
        return refuse("Origin", value);
    }
    let mut response = next.run(request).await;
    // Answers repeat users' names, which a browser must never take for HTML.
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}
