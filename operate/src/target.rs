//! An admin port, and all that it takes to be let in.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::ClientConfig;
use spillway_client::{LoginArgs, split_login};
use ureq::Agent;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{Connector, TcpConnector};
use url::Url;

use crate::api::ApiError;
use crate::tls::{self, TlsConnector};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Target {
    /// Without the login, so that it can be shown.
    pub url: String,
    pub authorization: Option<String>,
    tls: Option<Arc<ClientConfig>>,
}

impl Target {
    pub fn new(url: &str, args: &LoginArgs) -> Result<Target, ApiError> {
        let is_plain = |url: &Url| matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none();
        let (url, in_url) = split_login(url).ok().filter(|(url, _)| is_plain(url)).ok_or(ApiError::BadUrl)?;
        let login = args.login(in_url).map_err(|error| ApiError::BadLogin(format!("{error:#}")))?;
        let tls = (url.scheme() == "https").then(|| args.tls().load()).transpose();
        let basic = |(user, password)| format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        Ok(Target {
            url: url.as_str().trim_end_matches('/').into(),
            authorization: login.map(basic),
            tls: tls.map_err(|error| ApiError::BadLogin(error.to_string()))?,
        })
    }

    pub fn agent(&self, timeout: Option<Duration>) -> Agent {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let config = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(timeout).build();
        let Some(tls) = self.tls.clone() else { return config.into() };
        let connector = ().chain(TcpConnector::default()).chain(TlsConnector(tls));
        Agent::with_parts(config, connector, DefaultResolver::default())
    }

    pub fn unreachable(&self, failure: &ureq::Error) -> ApiError {
        let cause = match tls::remedy(failure) {
            Some(remedy) => format!("TLS failed ({}); {remedy}", failure.to_string().trim_start_matches("io: ")),
            None => failure.to_string(),
        };
        ApiError::Unreachable { url: self.url.clone(), cause }
    }

    pub fn foreign(&self, status: u16) -> ApiError {
        ApiError::Foreign { url: self.url.clone(), status }
    }
}
