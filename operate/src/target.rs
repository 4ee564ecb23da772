//! An admin port, and all that it takes to be let in.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use spillway_client::LoginArgs;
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
        // With a bare `/`, `?` or `#` in a password, a part of it would be taken for the host and the rest be shown.
        let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && !url.path().contains('@');
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
        let mut url = url.ok_or(ApiError::BadUrl)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url =
            (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or(""))));
        url.set_password(None).and(url.set_username("")).map_err(|()| ApiError::BadUrl)?;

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
