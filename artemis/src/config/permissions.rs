//! Security settings. Artemis has more kinds of permission and of match, and in doubt a role gets less.

use std::array;
use std::collections::BTreeMap;

use spillway_broker::TEMPORARY_PREFIX;
use spillway_settings::{Grants, PatternMap, Permission, Permissions, check_match, is_pattern};

use super::document::Element;
use super::output::{Output, Table};
use super::settings::{MANAGEMENT, pattern_of, wildcards};
use super::users::{Roles, list, role_named};

/// Artemis names a temporary destination like this.
const UUID: &str = "00000000-0000-0000-0000-000000000000";
const DEAD_LETTERS: &str = "DLQ.#";
const CREATE: [&str; 2] = ["createAddress", "createDurableQueue"];
const CREATE_TEMPORARY: [&str; 3] = ["createAddress", "createNonDurableQueue", "consume"];
/// What a role needs in Artemis for each of [`Permission::ALL`].
const NEEDS: [&[&str]; 5] = [&["send"], &["consume"], &["browse"], &CREATE, &["deleteDurableQueue"]];

/// The roles with each of [`Permission::ALL`].
type Allowed = [Roles; 5];
type Matches<'a> = BTreeMap<String, (Allowed, &'a Element)>;

/// Returns the roles that may manage the whole broker.
pub fn add(core: &Element, out: &mut Output) -> Roles {
    let (mut matches, mut unsupported, mut management) = (Matches::new(), Vec::new(), Vec::new());
    for setting in core.entries("security-settings") {
        let Some(text) = setting.attribute("match") else {
            out.leave_out(setting, setting.label(), "list the roles under [security-settings.\"MATCH\"]");
            continue;
        };
        match pattern_of(text, core) {
            _ if text.starts_with(MANAGEMENT) => management.push(setting),
            _ if text.contains("::") => unsupported.push((setting, text, "a match cannot name a queue")),
            Ok(pattern) if check_match(&pattern).is_ok() => _ = matches.insert(pattern, (allowed_by(setting), setting)),
            Ok(_) => unsupported.push((setting, text, "it is not a valid match")),
            Err(why) => unsupported.push((setting, text, why)),
        }
    }
    matches.iter().for_each(|(pattern, (_, setting))| warn_of_differences(pattern, setting, out));
    let may_manage = |setting: &Element| holders(setting, &["send", "manage"]);
    let managers = match management.into_iter().map(may_manage).reduce(|all, next| &all & &next) {
        _ if core.text_of("management-message-rbac") == Some("true") => Roles::new(),
        Some(roles) => roles,
        None => allowed_on(MANAGEMENT, &matches, |_, setting| may_manage(setting)),
    };
    add_implied(core, &mut matches);
    for (setting, text, why) in unsupported {
        let pattern = narrow(&mut matches, setting, text, core);
        let outcome = format!("{why}. So that nobody gains by this, {pattern:?} allows only what it allowed too");
        out.leave_out(setting, setting.label(), outcome);
    }
    for (pattern, (allowed, setting)) in matches {
        let mut table = Table::named("security-settings", &pattern);
        for (permission, roles) in Permission::ALL.iter().zip(&allowed).filter(|(_, roles)| !roles.is_empty()) {
            table.set_list(permission.as_str(), roles, setting);
        }
        out.add_whole(table, setting);
    }
    managers
}

/// The roles that have all of these permissions.
fn holders(setting: &Element, kinds: &[&str]) -> Roles {
    let with = |kind: &&str| -> Roles {
        let is_kind =
            |entry: &&Element| entry.attribute("type").is_some_and(|own| own.replace("Temp", "NonDurable") == *kind);
        let lists = setting.all("permission").filter(is_kind).filter_map(|entry| entry.attribute("roles"));
        lists.flat_map(list).map(role_named).collect()
    };
    kinds.iter().map(with).reduce(|all, next| &all & &next).unwrap_or_default()
}

fn allowed_by(setting: &Element) -> Allowed {
    NEEDS.map(|kinds| holders(setting, kinds))
}

/// Those of the roles that `pick` takes from each match which count for an address, or for all of a wildcard.
fn allowed_on(address: &str, matches: &Matches, pick: impl Fn(&Allowed, &Element) -> Roles) -> Roles {
    let mut candidates = Roles::new();
    let grants = matches.iter().map(|(pattern, (allowed, setting))| {
        let (mut grants, roles) = (Grants::default(), pick(allowed, setting));
        grants.set(Permission::Send, roles.iter().cloned().collect());
        candidates.extend(roles);
        (pattern.clone(), grants)
    });
    let permissions = Permissions::new(grants.collect());
    candidates.retain(|role| permissions.allow(std::slice::from_ref(role), Permission::Send, address));
    candidates
}

fn warn_of_differences(pattern: &str, setting: &Element, out: &mut Output) {
    let label = setting.label();
    let partial = &holders(setting, &CREATE[..1]) ^ &holders(setting, &CREATE[1..]);
    if !partial.is_empty() {
        let why = "it covers both createAddress and createDurableQueue. Add it if they make durable subscriptions";
        out.leave_out(setting, format!("create for {} in {label}", quoted(&partial)), why);
    }
    let gainers = &holders(setting, &["consume"]) - &holders(setting, &["createNonDurableQueue"]);
    if !gainers.is_empty() {
        let gain = "may subscribe to its topics without createNonDurableQueue, since consume is enough here";
        out.warn(setting, format!("{} of {label} {gain}", quoted(&gainers)));
    }
    if pattern.contains('.') && pattern.starts_with(['*', '#']) {
        let change =
            format!("may now cover temporary destinations, named {TEMPORARY_PREFIX}ID, and no longer DLQ.NAME");
        out.warn(setting, format!("{label} starts with a wildcard, so it {change}"));
    }
}

fn quoted(roles: &Roles) -> String {
    roles.iter().map(|role| format!("{role:?}")).collect::<Vec<_>>().join(", ")
}

/// Temporary destinations have other names here, and dead letters would go by the match of their origin.
fn add_implied<'a>(core: &'a Element, matches: &mut Matches<'a>) {
    let namespace = core.text_of("uuid-namespace").or(core.text_of("temporary-queue-namespace"));
    let name = namespace.filter(|text| !text.is_empty()).map_or(UUID.into(), |text| format!("{text}.{UUID}"));
    let mut temporary = Allowed::default();
    for (permission, kinds) in [(Permission::Send, &["send"][..]), (Permission::Create, &CREATE_TEMPORARY)] {
        temporary[permission as usize] = allowed_on(&name, matches, |_, setting| holders(setting, kinds));
    }
    if matches.keys().any(|pattern| pattern != "#") {
        let general = matches.get("#").map(|(allowed, _)| allowed.clone()).unwrap_or_default();
        matches.entry(DEAD_LETTERS.into()).or_insert((general, core));
    }
    if !matches.is_empty() {
        matches.insert(format!("{TEMPORARY_PREFIX}#"), (temporary, core));
    }
}

/// Without a match, a wider one would count in its place. So all that it may have covered loses what it denied.
fn narrow<'a>(matches: &mut Matches<'a>, setting: &'a Element, text: &str, core: &Element) -> String {
    let (address, queue) = text.split_once("::").unzip();
    let address = crate::names::without_prefix(address.unwrap_or(text));
    let pattern = pattern_of(address, core).unwrap_or_else(|_| {
        let is_plain = |word: &&str| !is_pattern(word) && !wildcards(core).iter().any(|card| word.contains(card));
        address.split('.').take_while(is_plain).chain(["#"]).collect::<Vec<_>>().join(".")
    });
    let pattern = if check_match(&pattern).is_ok() { pattern } else { "#".into() };
    let before = array::from_fn(|index| allowed_on(&pattern, matches, |allowed, _| allowed[index].clone()));
    matches.entry(pattern.clone()).or_insert((before, setting));
    let (mut covered, limit) = (PatternMap::default(), allowed_by(setting));
    covered.insert(&pattern, ());
    for (other, (allowed, _)) in matches {
        // An exact name gives way only to a match that names a queue.
        if (queue.is_some() || is_pattern(other)) && !covered.matching(other).is_empty() {
            allowed.iter_mut().zip(&limit).for_each(|(roles, limit)| roles.retain(|role| limit.contains(role)));
        }
    }
    pattern
}
