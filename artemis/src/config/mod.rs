//! Turns `broker.xml` into a configuration file, and says what it could not carry over.

mod acceptors;
mod document;
mod output;
mod permissions;
mod properties;
mod routes;
mod settings;
mod users;

use std::path::Path;

use anyhow::Result;

use self::document::Element;
use self::output::{Check, Output, Table};

/// Read by the other modules.
const SECTIONS: [&str; 9] = [
    "acceptors",
    "address-settings",
    "addresses",
    "bridges",
    "connectors",
    "diverts",
    "id-cache-size",
    "queues",
    "wildcard-addresses",
];
/// The starts of the names of settings that tune Artemis's own machinery.
const TUNING: [&str; 10] = [
    "address-queue-scan-period",
    "critical-analyzer",
    "disk-scan-period",
    "journal-",
    "max-redelivery-records",
    "message-expiry-",
    "page-max-concurrent-io",
    "page-sync-timeout",
    "scheduled-thread-pool-max-size",
    "thread-pool-max-size",
];

pub struct ImportedConfig {
    /// It has the warnings too, as comments.
    pub toml: String,
    pub warnings: Vec<String>,
}

/// `check` says whether the broker would accept a piece of TOML.
pub fn import_config(broker_xml: &Path, check: Check) -> Result<ImportedConfig> {
    let mut warnings = Vec::new();
    let core = document::read_core(broker_xml, &mut warnings)?;
    let mut out = Output::new(check, warnings);
    add_broker_keys(&core, &mut out);
    // Security is on unless the file turns it off.
    let has_users = core.text_of("security-enabled") != Some("false") && {
        let managers = permissions::add(&core, &mut out);
        users::add(broker_xml, &core, &managers, &mut out)?
    };
    acceptors::add(&core, has_users, &mut out);
    settings::add(&core, &mut out);
    routes::add(&core, &mut out);
    let toml = out.finish();
    check(&toml)?;
    Ok(ImportedConfig { toml, warnings: out.warnings })
}

fn add_broker_keys(core: &Element, out: &mut Output) {
    let [mut top, mut journal, mut limits] = ["", "journal", "limits"].map(Table::new);
    let (mut tuning, mut folders) = (Vec::new(), Vec::new());
    for setting in &core.children {
        match (setting.name.as_str(), setting.text.as_str()) {
            (name, _) if SECTIONS.contains(&name) => {}
            ("name" | "security-enabled" | "security-settings", _) => {}
            ("global-max-size" | "global-max-messages" | "min-disk-free", "-1") => {}
            ("persistence-enabled" | "persist-id-cache" | "journal-datasync", "true") => {}
            (name @ ("global-max-size" | "min-disk-free"), value) => top.set(name, value, setting),
            (name @ ("journal-file-size" | "journal-compact-min-files" | "journal-compact-percentage"), value) => {
                journal.set(&name["journal-".len()..], value, setting);
            }
            (name @ "transaction-timeout", value) => limits.set(name, value, setting),
            (name @ ("persistence-enabled" | "journal-datasync"), _) => {
                out.leave_out(setting, name, "a durable message is always synced to disk");
            }
            (name @ "max-disk-usage", _) => out.leave_out(setting, name, "set min-disk-free, in bytes, instead"),
            (name, _) if name.ends_with("-directory") => folders.push(setting),
            (name, _) if TUNING.iter().any(|start| name.starts_with(start)) => tuning.push(setting),
            (name, _) => out.leave_out(setting, name, "Spillway has no such setting"),
        }
    }
    leave_out_together(&folders, "set data-dir to a new folder, and fill it with `spillway data import`", out);
    leave_out_together(&tuning, "Spillway needs no such tuning", out);
    top.set_default("max-message-size", "2GiB", "Artemis has no limit, and this is the highest");
    [top, journal, limits].into_iter().filter(|table| !table.is_empty()).for_each(|table| out.add(table, core));
}

/// One warning for many harmless settings, so that they do not hide those that matter.
fn leave_out_together(settings: &[&Element], why: &str, out: &mut Output) {
    if let Some(first) = settings.first() {
        let names: Vec<_> = settings.iter().map(|setting| setting.name.as_str()).collect();
        let verb = if names.len() == 1 { "is" } else { "are" };
        out.warn(first, format!("{} {verb} not carried over: {why}", names.join(", ")));
    }
}
