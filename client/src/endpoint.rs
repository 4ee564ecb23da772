//! Where a broker is, and how to log in to it.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use rustls::ClientConfig;
use url::{Position, Url};

use crate::login::LoginArgs;
use crate::protocol::{Amqp, Protocol, Stomp};

/// The protocol that a URL names.
pub struct Scheme {
    pub name: &'static str,
    pub default_port: u16,
    pub protocol: fn() -> Box<dyn Protocol>,
}

pub const SCHEMES: &[Scheme] = &[
    Scheme { name: "stomp", default_port: 61613, protocol: || Box::new(Stomp::new()) },
    Scheme { name: "amqp", default_port: 5672, protocol: || Box::new(Amqp::default()) },
];

pub struct Endpoint {
    pub(crate) scheme: &'static Scheme,
    is_tls: bool,
    /// Set by [`with`](Self::with), once for all connections.
    pub(crate) tls: Option<Arc<ClientConfig>>,
    pub(crate) host: String,
    /// `host:port`
    pub address: String,
    /// User and password.
    pub login: Option<(String, String)>,
    pub(crate) virtual_host: Option<String>,
}

impl Endpoint {
    pub(crate) fn protocol(&self) -> Box<dyn Protocol> {
        (self.scheme.protocol)()
    }

    pub fn parse(text: &str, schemes: &'static [Scheme]) -> Result<Endpoint> {
        let (url, login) = split_login(text)?;
        let named = |name| schemes.iter().find(|scheme| Some(scheme.name) == name);
        let with_tls = named(url.scheme().strip_suffix("+ssl").or(url.scheme().strip_suffix('s')));
        let scheme = with_tls.or(named(Some(url.scheme())));
        let scheme = scheme.with_context(|| format!("the scheme {:?} is not supported", url.scheme()))?;
        let host = url.host_str().context("the host is missing")?;
        Ok(Endpoint {
            scheme,
            is_tls: with_tls.is_some(),
            tls: None,
            host: host.to_owned(),
            address: format!("{host}:{}", url.port().unwrap_or(scheme.default_port)),
            login,
            virtual_host: url.path().strip_prefix('/').filter(|name| !name.is_empty()).map(decode),
        })
    }

    pub(crate) fn with(self, args: &LoginArgs) -> Result<Endpoint> {
        let tls = self.is_tls.then(|| args.tls().load()).transpose()?;
        Ok(Endpoint { tls, login: args.login(self.login)?, ..self })
    }

    pub(crate) fn has_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|config| config.client_auth_cert_resolver.has_certs())
    }
}

/// A URL without its user and password, so that it can be shown, and those two.
pub fn split_login(text: &str) -> Result<(Url, Option<(String, String)>)> {
    let mut url = Url::parse(text)?;
    // After a bare `/`, `?` or `#` in a password, the user would be taken for the host and be sent the rest.
    ensure!(!url[Position::BeforePath..].contains('@'), "special characters in the login must be percent-encoded");
    let login = (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or(""))));
    url.set_password(None).and(url.set_username("")).ok().context("the host is missing")?;
    Ok((url, login))
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// Leaves out the login, so that it is safe in messages.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}://{}", self.scheme.name, if self.is_tls { "s" } else { "" }, self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_decoded_and_never_shown() {
        let endpoint = Endpoint::parse("stomp://ann:p%40ss@[::1]", SCHEMES).unwrap();
        assert_eq!(endpoint.login, Some(("ann".into(), "p@ss".into())));
        assert_eq!(endpoint.to_string(), "stomp://[::1]:61613");
    }

    #[test]
    fn the_scheme_picks_the_port() {
        assert_eq!(Endpoint::parse("amqp://host", SCHEMES).unwrap().to_string(), "amqp://host:5672");
        assert_eq!(Endpoint::parse("amqps://host", SCHEMES).unwrap().to_string(), "amqps://host:5672");
        assert_eq!(Endpoint::parse("stomp+ssl://host", SCHEMES).unwrap().to_string(), "stomps://host:61613");
    }

    #[test]
    fn other_urls_are_refused() {
        for text in ["http://host", "host:61613", "stomp://", "stomp://host:99999"] {
            assert!(Endpoint::parse(text, SCHEMES).is_err(), "{text}");
        }
    }
}
