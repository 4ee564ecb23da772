//! Keeps web pages that a user happens to visit away from the admin port and from WebSockets.
//!
//! A page can aim a request at us, which its `Origin` gives away. It can also point its own host name
//! at our address (DNS rebinding), which `Host` gives away.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::uri::Authority;
use http::{HeaderMap, HeaderValue, Uri, header};

use crate::Gate;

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

#[derive(Debug, thiserror::Error)]
#[error("{name} {value:?} is foreign; to allow it, list its URL in allowed-origins")]
pub struct Foreign {
    name: &'static str,
    value: HeaderValue,
}

/// The rules of one listener.
pub struct Access {
    pub gate: Arc<Gate>,
    /// The listener is reachable only from this machine.
    loopback: bool,
}

impl Access {
    pub fn new(gate: Arc<Gate>, listener: SocketAddr) -> Self {
        Self { gate, loopback: listener.ip().is_loopback() }
    }

    pub fn is_listed(&self, origin: &HeaderValue) -> bool {
        self.gate.lists_origin(|listed| listed.header == origin)
    }

    /// Checks both `Host` and `Origin`. A missing header passes, since only programs leave them out.
    /// With users any `Host` does, since a page under another name has no login of ours.
    pub fn check(&self, headers: &HeaderMap) -> Result<(), Foreign> {
        if let Some(value) = headers.get(header::HOST)
            && !self.gate.has_users()
            && !host(headers).is_some_and(|host| self.knows_host(&host))
        {
            return Err(Foreign { name: "Host", value: value.clone() });
        }
        self.check_origin(headers)
    }

    pub fn check_origin(&self, headers: &HeaderMap) -> Result<(), Foreign> {
        let Some(value) = headers.get(header::ORIGIN) else { return Ok(()) };
        match value.to_str().ok().and_then(Origin::parse) {
            Some(origin) if self.knows_origin(&origin, host(headers).as_ref()) => Ok(()),
            _ => Err(Foreign { name: "Origin", value: value.clone() }),
        }
    }

    fn knows_host(&self, host: &Authority) -> bool {
        let name = host.host();
        // An IP address cannot be rebound, and behind NAT we cannot know which ones are ours.
        let ip = name.trim_matches(['[', ']']).parse::<IpAddr>();
        ip.is_ok_and(|ip| !self.loopback || ip.is_loopback())
            || name.eq_ignore_ascii_case("localhost")
            || self.gate.lists_origin(|origin| origin.authority.host().eq_ignore_ascii_case(name))
    }

    fn knows_origin(&self, origin: &Origin, host: Option<&Authority>) -> bool {
        host == Some(&origin.authority) || self.is_listed(&origin.header)
    }
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok()
}
