//! Where a broker is, and how to log in to it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::protocol::{Protocol, Stomp};

#[derive(Debug, PartialEq)]
pub struct Endpoint {
    /// `host:port`
    pub address: String,
    /// User and password.
    pub login: Option<(String, String)>,
    pub virtual_host: String,
}

impl Endpoint {
    pub fn protocol(&self) -> Box<dyn Protocol> {
        Box::new(Stomp::new())
    }
}

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Endpoint> {
        let url = Url::parse(text)?;
        ensure!(url.scheme() == "stomp", "the scheme {:?} is not supported", url.scheme());
        let host = url.host_str().context("the host is missing")?;
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        Ok(Endpoint {
            address: format!("{host}:{}", url.port().unwrap_or(61613)),
            login: (!url.username().is_empty()).then(|| (decode(url.username()), decode(url.password().unwrap_or("")))),
            virtual_host: url.path().strip_prefix('/').filter(|name| !name.is_empty()).map_or("/".into(), decode),
        })
    }
}

/// Leaves out the login, so that it is safe in messages.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "stomp://{}", self.address)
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
    fn other_urls_are_refused() {
        for text in ["http://host", "host:61613", "stomp://", "stomp://host:99999"] {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
