//! Where a broker is, and how to log in to it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, bail};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::protocol::{Amqp, Protocol, Stomp};

#[derive(Debug, PartialEq)]
enum Scheme {
    Stomp,
    Amqp,
}

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    scheme: Scheme,
    pub host: String,
    /// `host:port`
    pub address: String,
    /// User and password.
    pub login: Option<(String, String)>,
    pub virtual_host: Option<String>,
}

impl Endpoint {
    pub fn protocol(&self) -> Box<dyn Protocol> {
        match self.scheme {
            Scheme::Stomp => Box::new(Stomp::new()),
            Scheme::Amqp => Box::new(Amqp::default()),
        }
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Endpoint> {
        let url = Url::parse(text)?;
        let (scheme, default_port) = match url.scheme() {
            "stomp" => (Scheme::Stomp, 61613),
            "amqp" => (Scheme::Amqp, 5672),
            other => bail!("the scheme {other:?} is not supported"),
        };
        let host = url.host_str().context("the host is missing")?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Ok(Endpoint {
            scheme,
            host: host.to_owned(),
            address: format!("{host}:{}", url.port().unwrap_or(default_port)),
            login: (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or("")))),
            virtual_host: url.path().strip_prefix('/').filter(|name| !name.is_empty()).map(decode),
        })
    }
}

/// Leaves out the login, so that it is safe in messages.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = match self.scheme {
            Scheme::Stomp => "stomp",
            Scheme::Amqp => "amqp",
        };
        write!(f, "{scheme}://{}", self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_decoded_and_never_shown() {
        let endpoint: Endpoint = "stomp://ann:p%40ss@[::1]".parse().unwrap();
        assert_eq!(endpoint.login, Some(("ann".into(), "p@ss".into())));
        assert_eq!(endpoint.to_string(), "stomp://[::1]:61613");
    }

    #[test]
    fn the_scheme_picks_the_port() {
        assert_eq!("amqp://host".parse::<Endpoint>().unwrap().to_string(), "amqp://host:5672");
    }

    #[test]
    fn other_urls_are_refused() {
        for text in ["http://host", "host:61613", "stomp://", "stomp://host:99999"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
