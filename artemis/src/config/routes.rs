//! Queues, diverts and bridges.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::acceptors::Url;
use super::document::Element;
use super::output::{Output, Table};
use crate::names::{self, without_prefix};

const QUEUE_OPTIONS: [&str; 6] =
    ["max-consumers", "exclusive", "purge-on-no-consumers", "last-value", "non-destructive", "ring-size"];
/// With these values, an option that Spillway lacks asks for what it does anyway.
const AS_HERE: [(&str, &str); 8] = [
    ("durable", "true"),
    ("enabled", "true"),
    ("group-rebalance", "false"),
    ("group-buckets", "-1"),
    ("consumers-before-dispatch", "0"),
    ("delay-before-dispatch", "-1"),
    ("use-duplicate-detection", "true"),
    ("reconnect-attempts", "-1"),
];

struct Queue<'a> {
    element: &'a Element,
    name: &'a str,
    address: &'a str,
    is_multicast: bool,
}

impl<'a> Queue<'a> {
    fn new(element: &'a Element, address: Option<&'a str>, is_multicast: bool) -> Queue<'a> {
        let name = element.attribute("name").unwrap_or_default();
        Queue { element, name, address: without_prefix(address.unwrap_or(name)), is_multicast }
    }

    fn new_name(&self) -> String {
        let name = without_prefix(self.name);
        if self.is_multicast { names::multicast_queue(name, false) } else { name.to_owned() }
    }
}

pub fn add(core: &Element, out: &mut Output) {
    let mut queues = Vec::new();
    for address in core.entries("addresses") {
        for (routing, is_multicast) in [("anycast", false), ("multicast", true)] {
            let queue = |element| Queue::new(element, address.attribute("name"), is_multicast);
            queues.extend(address.entries(routing).map(queue));
        }
    }
    // The old form, whose queues Artemis makes multicast.
    queues.extend(core.entries("queues").map(|element| Queue::new(element, element.text_of("address"), true)));
    queues.iter().for_each(|queue| add_queue(queue, out));
    core.entries("diverts").for_each(|divert| add_divert(divert, out));
    for bridge in core.entries("bridges") {
        if let Err(why) = add_bridge(bridge, core, &queues, out) {
            out.leave_out(bridge, bridge.label(), why);
        }
    }
}

/// Attributes and child elements alike, since Artemis has some options in both forms.
fn options(element: &Element) -> impl Iterator<Item = (&str, &str, &Element)> {
    let attributes = element.attributes.iter().map(move |(name, value)| (name.as_str(), value.as_str(), element));
    let children =
        element.children.iter().map(|child| (&*child.name, child.attribute("string").unwrap_or(&child.text), child));
    attributes.chain(children).filter(|&(name, value, _)| name != "name" && !AS_HERE.contains(&(name, value)))
}

fn leave_out_option(name: &str, at: &Element, owner: &Element, out: &mut Output) {
    out.leave_out(at, format!("{name} of {}", owner.label()), "Spillway has no such option");
}

fn add_queue(queue: &Queue, out: &mut Output) {
    let (element, name) = (queue.element, queue.new_name());
    let mut table = Table::named("queues", &name);
    if queue.address != name {
        table.set_text("address", queue.address, element);
    }
    if queue.is_multicast {
        table.set_text("routing-type", "MULTICAST", element);
    }
    for (key, value, at) in options(element) {
        match key {
            "address" => {}
            "filter" | "last-value-key" => table.set_text(key, value, at),
            _ if QUEUE_OPTIONS.contains(&key) => table.set(key, value, at),
            _ => leave_out_option(key, at, element, out),
        }
    }
    out.add(table, element);
}

fn add_divert(divert: &Element, out: &mut Output) {
    let name = divert.attribute("name").unwrap_or_default();
    // Artemis takes a list, which is a divert for each here.
    let targets: Vec<_> = divert.text_of("forwarding-address").unwrap_or_default().split(',').map(str::trim).collect();
    for (index, target) in targets.iter().enumerate() {
        let name = if targets.len() == 1 { name.to_owned() } else { format!("{name}-{}", index + 1) };
        let mut table = Table::named("diverts", &name);
        for (key, value, at) in options(divert) {
            match (key, value) {
                ("routing-name", _) | ("routing-type", "STRIP") => {}
                ("address", _) => table.set_text(key, without_prefix(value), at),
                ("forwarding-address", _) => table.set_text(key, without_prefix(target), at),
                ("filter", _) | ("routing-type", "ANYCAST" | "MULTICAST") => table.set_text(key, value, at),
                ("exclusive", _) => table.set(key, value, at),
                _ if index == 0 => leave_out_option(key, at, divert, out),
                _ => {}
            }
        }
        out.add_whole(table, divert);
    }
}

fn add_bridge(bridge: &Element, core: &Element, queues: &[Queue], out: &mut Output) -> Result<(), &'static str> {
    let (mut connectors, mut login) = (bridge.entries("static-connectors"), String::new());
    let name = &connectors.next().ok_or("it has no static connector")?.text;
    let connector = core.entries("connectors").find(|connector| connector.attribute("name") == Some(name));
    let url @ Url { host, port, .. } = Url::parse(&connector.ok_or("its connector is not defined")?.text)?;
    if url.has_tls() {
        return Err("it uses TLS. Write it with an amqps:// url, and its trust store in PEM as ca-file");
    }
    if ["filter", "transformer", "transformer-class-name"].iter().any(|name| bridge.child(name).is_some()) {
        return Err("a bridge forwards every message, unchanged");
    }
    if let (Some(user), Some(password)) = (bridge.text_of("user"), bridge.text_of("password")) {
        if password.starts_with("ENC(") || core.text_of("mask-password") == Some("true") {
            return Err("its password is masked");
        }
        let [user, password] = [user, password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        login = format!("{user}:{password}@");
    }

    let source = bridge.text_of("queue-name").ok_or("it has no queue-name")?;
    let queue = queues.iter().find(|queue| queue.name == source);
    // Unless it is given another, a message keeps its address.
    let address = bridge.text_of("forwarding-address").or(queue.map(|queue| queue.address)).unwrap_or(source);
    let is_topic = match bridge.text_of("routing-type") {
        None | Some("PASS") => queue.is_some_and(|queue| queue.is_multicast),
        Some(routing) => routing == "MULTICAST",
    };
    let mut table = Table::named("bridges", bridge.attribute("name").unwrap_or_default());
    table.set_text("queue", &queue.map_or_else(|| source.to_owned(), Queue::new_name), bridge);
    table.set_text("url", &format!("amqp://{login}{host}:{port}"), bridge);
    table.set_text("address", &format!("{}{}", if is_topic { "/topic/" } else { "" }, without_prefix(address)), bridge);
    out.add_whole(table, bridge);

    out.warn(bridge, format!("{} now speaks AMQP, so check that {host}:{port} does", bridge.label()));
    if let Some(spare) = connectors.next() {
        out.leave_out(spare, format!("the connector {:?}", spare.text), "a bridge has one target");
    }
    let read = ["queue-name", "forwarding-address", "routing-type", "static-connectors", "user", "password"];
    options(bridge)
        .filter(|(key, ..)| !read.contains(key))
        .for_each(|(key, _, at)| leave_out_option(key, at, bridge, out));
    Ok(())
}
