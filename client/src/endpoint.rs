//! Where a broker is, and how to log in to it.

use std::fmt;

use anyhow::{Context, Result};
use percent_encoding::percent_decode_str;
use url::Url;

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
    scheme: &'static Scheme,
    pub host: String,
    /// `host:port`
    pub address: String,
    /// User and password.
    pub login: Option<(String, String)>,
    pub virtual_host: Option<String>,
}

impl Endpoint {
    pub fn protocol(&self) -> Box<dyn Protocol> {
        (self.scheme.protocol)()
    }

    pub fn parse(text: &str, schemes: &'static [Scheme]) -> Result<Endpoint> {
        let url = Url::parse(text)?;
        let scheme = schemes.iter().find(|scheme| scheme.name == url.scheme());
        let scheme = scheme.with_context(|| format!("the scheme {:?} is not supported", url.scheme()))?;
        let host = url.host_str().context("the host is missing")?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Ok(Endpoint {
            scheme,
            host: host.to_owned(),
            address: format!("{host}:{}", url.port().unwrap_or(scheme.default_port)),
            login: (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or("")))),
            virtual_host: url.path().strip_prefix('/').filter(|name| !name.is_empty()).map(decode),
        })
    }
}

/// Leaves out the login, so that it is safe in messages.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.scheme.name, self.address)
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
    }

    #[test]
    fn other_urls_are_refused() {
        for text in ["http://host", "host:61613", "stomp://", "stomp://host:99999"] {
            assert!(Endpoint::parse(text, SCHEMES).is_err(), "{text}");
        }
    }
}
