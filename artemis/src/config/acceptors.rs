//! Acceptors become listeners. Artemis has any number, each for any protocols, and Spillway one for each protocol.

use std::net::SocketAddr;

use super::document::Element;
use super::output::{Output, Table};

/// The `tcp://HOST:PORT?key=value;key=value` of an acceptor or a connector.
pub struct Url<'a> {
    pub host: &'a str,
    pub port: u16,
    parameters: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Result<Url<'a>, &'static str> {
        let (address, parameters) = text.split_once('?').unwrap_or((text, ""));
        let address =
            address.trim().strip_prefix("tcp://").and_then(|rest| rest.trim_end_matches('/').rsplit_once(':'));
        let url = address.and_then(|(host, port)| Some(Url { host, port: port.parse().ok()?, parameters }));
        let url = url.ok_or("its address is not tcp://HOST:PORT")?;
        // Carrying it over would send in the clear what was encrypted.
        let has_tls = url.parameter("sslEnabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
        if has_tls { Err("it uses TLS") } else { Ok(url) }
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        self.parameters.split([';', '&']).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    fn protocols(&self) -> Vec<String> {
        let protocols = self.parameter("protocols").unwrap_or("CORE,AMQP,STOMP,HORNETQ,MQTT,OPENWIRE");
        protocols.split(',').map(|protocol| protocol.trim().to_ascii_uppercase()).collect()
    }
}

pub fn add(core: &Element, out: &mut Output) {
    let mut acceptors = Vec::new();
    for acceptor in core.entries("acceptors") {
        match Url::parse(&acceptor.text) {
            Ok(url) => acceptors.push((acceptor, url)),
            Err(why) => out.leave_out(acceptor, acceptor.label(), why),
        }
    }
    // Those on a protocol's usual port choose first, and then those with the fewest protocols.
    acceptors.sort_by_key(|(_, url)| (![5672, 61613].contains(&url.port), url.protocols().len()));
    let mut listen = Table::new("listen");
    for (acceptor, url) in acceptors {
        let (mut protocols, label) = (url.protocols(), acceptor.label());
        let keys = if url.port == 61613 { ["stomp", "amqp"] } else { ["amqp", "stomp"] };
        let is_wanted = |key: &&str| !listen.has(key) && protocols.contains(&key.to_ascii_uppercase());
        let Some(key) = keys.into_iter().find(is_wanted) else {
            let why = format!("Spillway has one port for AMQP and one for STOMP, so none for {}", protocols.join(", "));
            out.leave_out(acceptor, format!("{label} on port {}", url.port), why);
            continue;
        };
        listen.set_text(key, &socket_address(acceptor, &url, out).to_string(), acceptor);
        protocols.retain(|protocol| !protocol.eq_ignore_ascii_case(key));
        if !protocols.is_empty() {
            out.leave_out(acceptor, format!("{} on {label}", protocols.join(", ")), "a port has one protocol");
        }
        for (name, ours) in [("anycastPrefix", "/queue/"), ("multicastPrefix", "/topic/")] {
            if let Some(prefix) = url.parameter(name).filter(|&prefix| prefix != ours) {
                out.leave_out(acceptor, format!("{name}={prefix} of {label}"), format!("that prefix is always {ours}"));
            }
        }
    }
    if !listen.is_empty() {
        out.add(listen, core);
    }
}

/// A host's name is not looked up, since it may mean nothing on the machine that imports.
fn socket_address(acceptor: &Element, url: &Url, out: &mut Output) -> SocketAddr {
    let (label, loopback) = (acceptor.label(), SocketAddr::from(([127, 0, 0, 1], url.port)));
    let address = format!("{}:{}", url.host, url.port).parse().unwrap_or_else(|_| {
        if url.host != "localhost" {
            out.leave_out(acceptor, format!("the host {:?} of {label}", url.host), "put its IP address under [listen]");
        }
        loopback
    });
    if !address.ip().is_loopback() {
        let remedy = "listen on 127.0.0.1, or set allow-anonymous = true";
        out.warn(acceptor, format!("{label} is open to the network, so `serve` refuses to start until you {remedy}"));
    }
    address
}
