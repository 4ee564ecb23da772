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
        url.ok_or("its address is not tcp://HOST:PORT")
    }

    pub fn has_tls(&self) -> bool {
        self.is_on("sslEnabled")
    }

    fn is_on(&self, name: &str) -> bool {
        self.parameter(name).is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        self.parameters.split([';', '&']).find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
    }

    fn protocols(&self) -> Vec<String> {
        let protocols = self.parameter("protocols").unwrap_or("CORE,AMQP,STOMP,HORNETQ,MQTT,OPENWIRE");
        protocols.split(',').map(|protocol| protocol.trim().to_ascii_uppercase()).collect()
    }
}

pub fn add(core: &Element, has_users: bool, out: &mut Output) {
    let (mut acceptors, mut with_tls) = (Vec::new(), Vec::new());
    for acceptor in core.entries("acceptors") {
        match Url::parse(&acceptor.text) {
            Ok(url) if url.has_tls() => with_tls.push((acceptor, url)),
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
        let address = socket_address(acceptor, &url, out);
        if !address.ip().is_loopback() && !has_users {
            let remedy = "add users, listen on 127.0.0.1, or set allow-anonymous = true";
            out.warn(
                acceptor,
                format!("{label} is open to the network, so `serve` refuses to start until you {remedy}"),
            );
        }
        listen.set_text(key, &address.to_string(), acceptor);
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
    if !with_tls.is_empty() {
        suggest_tls(&with_tls, out);
    }
}

/// Listening on their ports before there is a certificate would take in the clear what was encrypted.
fn suggest_tls(acceptors: &[(&Element, Url)], out: &mut Output) {
    for (acceptor, url) in acceptors {
        let why = format!(
            "it uses TLS. Convert its key store to PEM with `openssl pkcs12 -nodes`, enable [tls] below, and put \
             {}:{} under [listen]",
            url.host, url.port
        );
        out.leave_out(acceptor, acceptor.label(), why);
    }
    let any_has = |name| acceptors.iter().any(|(_, url)| url.is_on(name));
    let mut lines = vec!["[tls]", "cert-file = \"broker.pem\"", "key-file = \"broker.key\""];
    if any_has("needClientAuth") || any_has("wantClientAuth") {
        lines.push("client-ca-file = \"clients-ca.pem\"  # from the trust store");
    }
    lines.push(match any_has("needClientAuth") {
        true => "require-client-cert = true",
        false => "allow-plaintext = false  # true keeps the clients of acceptors without TLS",
    });
    out.add_commented(&lines);
}

/// A host's name is not looked up, since it may mean nothing on the machine that imports.
fn socket_address(acceptor: &Element, url: &Url, out: &mut Output) -> SocketAddr {
    let (label, loopback) = (acceptor.label(), SocketAddr::from(([127, 0, 0, 1], url.port)));
    format!("{}:{}", url.host, url.port).parse().unwrap_or_else(|_| {
        if url.host != "localhost" {
            out.leave_out(acceptor, format!("the host {:?} of {label}", url.host), "put its IP address under [listen]");
        }
        loopback
    })
}
