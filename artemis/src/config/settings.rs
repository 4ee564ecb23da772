//! Address settings. Most keep their names; the work is in the defaults and in what Artemis ignores.

use std::collections::BTreeMap;

use spillway_settings::{PatternMap, is_pattern, setting_names};

use super::document::Element;
use super::leave_out_together;
use super::output::{Output, Table};
use crate::names;

pub const MANAGEMENT: &str = "activemq.management";
const ROUTING_TYPE: &str = "default-address-routing-type";
const OWN_DEAD_LETTERS: &str = "auto-create-dead-letter-resources";
const TUNING: [&str; 4] = ["max-read-page-", "prefetch-page-", "message-counter-", "management-"];
/// With these values, a setting that Spillway lacks asks for what it does anyway.
const AS_HERE: [(&str, &str); 11] = [
    ("auto-create-addresses", "true"),
    ("auto-create-expiry-resources", "false"),
    ("auto-delete-addresses", "false"),
    ("config-delete-addresses", "OFF"),
    ("config-delete-queues", "OFF"),
    ("dead-letter-queue-prefix", "DLQ."),
    ("dead-letter-queue-suffix", ""),
    ("no-expiry", "false"),
    ("redelivery-collision-avoidance-factor", "0.0"),
    ("retroactive-message-count", "0"),
    ("send-to-dla-on-no-route", "false"),
];

pub fn add(core: &Element, out: &mut Output) {
    let mut matches = Vec::new();
    for element in core.entries("address-settings") {
        match element.attribute("match").ok_or("it has no match").and_then(|text| pattern_of(text, core)) {
            Ok(pattern) => matches.push((pattern, element)),
            Err(why) => out.leave_out(element, element.label(), why),
        }
    }
    let mut with_page_policy = PatternMap::default();
    for (pattern, _) in matches.iter().filter(|(_, element)| element.child("page-full-policy").is_some()) {
        with_page_policy.insert(pattern, ());
    }

    let mut tables = Tables(BTreeMap::new());
    if let Some(size) = core.child("id-cache-size") {
        tables.get("#", core).set(&size.name, &size.text, size);
    }
    for (pattern, element) in &matches {
        let has_page_policy = !with_page_policy.matching(pattern).is_empty();
        copy_settings(element, has_page_policy, tables.get(pattern, element), out);
    }
    let all = tables.get("#", core);
    all.set_default(ROUTING_TYPE, "MULTICAST", "as in Artemis: a new destination with no prefix is a topic");
    all.set_default("auto-delete-queues", "true", "as in Artemis");
    all.set_default("dead-letter-address", "", "Artemis discards dead letters; here they go to DLQ.<address>");

    // An address cannot be declared by itself, but all that this says is what a client without a type gets.
    for address in core.entries("addresses") {
        if let ([routing], Some(name)) = (&address.children[..], address.attribute("name"))
            && routing.children.is_empty()
            && !is_pattern(name)
        {
            tables.get(names::without_prefix(name), address).set(ROUTING_TYPE, &routing.name.to_uppercase(), address);
        }
    }
    tables.0.into_values().filter(|(table, _)| !table.is_empty()).for_each(|(table, from)| out.add(table, from));
}

struct Tables<'a>(BTreeMap<String, (Table, &'a Element)>);

impl<'a> Tables<'a> {
    fn get(&mut self, pattern: &str, from: &'a Element) -> &mut Table {
        &mut self.0.entry(pattern.to_owned()).or_insert_with(|| (Table::named("address-settings", pattern), from)).0
    }
}

fn chosen<'a>(core: &'a Element, name: &str, default: &'a str) -> &'a str {
    core.child("wildcard-addresses").and_then(|all| all.text_of(name)).unwrap_or(default)
}

/// Those for any words and for one, which Artemis lets a file choose.
pub fn wildcards(core: &Element) -> [&str; 2] {
    [chosen(core, "any-words", "#"), chosen(core, "single-word", "*")]
}

/// The match in Spillway's wildcards.
pub fn pattern_of(text: &str, core: &Element) -> Result<String, &'static str> {
    let (text, [any, one]) = (names::without_prefix(text), wildcards(core));
    if text.starts_with(MANAGEMENT) {
        return Err("management goes through the admin API");
    }
    if text != any && (text.contains(any) || text.contains(one)) && chosen(core, "delimiter", ".") != "." {
        return Err("words are always split by \".\"");
    }
    let words = text.split('.').map(|word| match word {
        _ if word == any => Ok("#"),
        _ if word == one => Ok("*"),
        _ if word.contains(any) || word.contains(one) || is_pattern(word) => Err("a wildcard must be a whole word"),
        _ => Ok(word),
    });
    Ok(words.collect::<Result<Vec<_>, _>>()?.join("."))
}

fn copy_settings(element: &Element, has_page_policy: bool, table: &mut Table, out: &mut Output) {
    let is_on = |name| element.text_of(name) == Some("true");
    let mut tuning = Vec::new();
    for setting in &element.children {
        let name = match setting.name.as_str() {
            "auto-create-jms-queues" => "auto-create-queues",
            "auto-delete-jms-queues" => "auto-delete-queues",
            "last-value-queue" => "default-last-value-queue",
            name => name,
        };
        let (value, what) = (setting.text.as_str(), format!("{name} of {}", element.label()));
        match name {
            _ if AS_HERE.contains(&(name, value)) => {}
            _ if TUNING.iter().any(|start| name.starts_with(start)) => tuning.push(setting),
            // Here they would start to refuse messages.
            "page-limit-bytes" | "page-limit-messages" if !has_page_policy && value != "-1" => {
                out.leave_out(setting, what, "without a page-full-policy, Artemis ignores it");
            }
            "expiry-delay" if is_on("no-expiry") => table.set(name, "-1", setting),
            // A queue for each address, named DLQ.<address>, is what no dead-letter address means here.
            OWN_DEAD_LETTERS if is_on(name) => table.set_text("dead-letter-address", "", setting),
            OWN_DEAD_LETTERS => {}
            "dead-letter-address" if is_on(OWN_DEAD_LETTERS) => {}
            "dead-letter-address" | "expiry-address" => table.set_text(name, names::without_prefix(value), setting),
            "default-last-value-key" => table.set_text(name, value, setting),
            "slow-consumer-check-period" => table.set_text(name, &format!("{value}s"), setting),
            _ if setting_names().any(|known| known == name) => table.set(name, value, setting),
            _ => out.leave_out(setting, what, "Spillway has no such setting"),
        }
    }
    leave_out_together(&tuning, "Spillway needs no such tuning", out);
}
