//! Checks the settings reference and the sample file against the code: the keys in both directions, and the defaults.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use spillway_settings::{AddressSettings, Overrides, SettingsTable, setting_names};

use super::keys::KEYS;
use super::named::{self, Field};
use super::{Config, file, variables};

const SAMPLE: &str = include_str!("../../../etc/spillway.toml");
const MANUAL: &str = include_str!("../../../docs/configuration.md");

fn quoted(text: &str) -> Vec<&str> {
    text.split('`').skip(1).step_by(2).collect()
}

/// The first two cells of each row in the first table under a heading.
fn rows(heading: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let (_, section) = MANUAL.split_once(&format!("\n## {heading}\n")).expect(heading);
    let table = section.lines().skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    table.skip(2).map(|row| {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        (cells[1], cells[2])
    })
}

/// Each key with its default. A row of several keys has one default for all, or one for each.
fn defaults(heading: &str) -> impl Iterator<Item = (&'static str, Value)> {
    let value = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| text.into());
    rows(heading).flat_map(move |(keys, defaults)| {
        quoted(keys).into_iter().zip(defaults.split(", ").map(move |text| value(text.trim_matches('`'))).cycle())
    })
}

#[track_caller]
fn assert_same<'a>(documented: impl IntoIterator<Item = &'a str>, real: impl IntoIterator<Item = &'a str>) {
    let (documented, real) = (BTreeSet::from_iter(documented), BTreeSet::from_iter(real));
    let differing = Vec::from_iter(documented.symmetric_difference(&real));
    assert!(differing.is_empty(), "only in the code or only in the manual: {differing:?}");
}

fn named_tables() -> [(&'static str, Vec<&'static str>); 6] {
    fn names<T>(fields: &[Field<T>]) -> Vec<&'static str> {
        fields.iter().map(|field| field.name).collect()
    }
    [
        ("[queues.NAME]", names(named::QUEUE)),
        ("[diverts.NAME]", names(named::DIVERT)),
        ("[bridges.NAME]", names(named::BRIDGE)),
        ("[cluster.nodes.NAME]", names(named::NODE)),
        ("[users.NAME]", names(named::USER)),
        ("[security-settings.\"MATCH\"]", names(named::GRANTS)),
    ]
}

fn resolved(matches: Vec<(String, Overrides)>) -> AddressSettings {
    let mut table = SettingsTable::default();
    table.set_file(matches);
    table.resolve("orders")
}

#[test]
fn the_manual_has_the_brokers_keys_with_their_defaults() {
    let documented = Vec::from_iter(defaults("Broker keys").chain(defaults("Limits")));
    assert_same(documented.iter().map(|(name, _)| *name), KEYS.iter().map(|key| key.name));
    // That one depends on the machine.
    for (name, default) in documented.iter().filter(|(name, _)| *name != "global-max-size") {
        let (key, mut config) = (KEYS.iter().find(|key| key.name == *name).unwrap(), Config::default());
        let real = (key.show)(&config);
        if default == "None" {
            assert_eq!(real, "None", "{name}");
        } else {
            (key.set)(&mut config, default).expect(name);
            assert_eq!((key.show)(&config), real, "{name}");
        }
    }
}

#[test]
fn the_manual_has_the_address_settings_with_their_defaults() {
    assert_same(defaults("Address settings").map(|(name, _)| name), setting_names());
    let mut overrides = Overrides::default();
    defaults("Address settings").for_each(|(name, default)| overrides.set(name, &default).unwrap());
    assert_eq!(resolved(vec![("#".into(), overrides)]), AddressSettings::default());
}

#[test]
fn the_manual_has_the_keys_of_the_named_tables() {
    assert_same(rows("Named tables").flat_map(|(table, _)| quoted(table)), named_tables().map(|(table, _)| table));
    for (table, real) in named_tables() {
        let (_, keys) = rows("Named tables").find(|(cell, _)| cell.contains(table)).unwrap();
        assert_same(quoted(keys), real);
    }
}

#[test]
fn the_manual_names_only_variables_that_exist() {
    let known = Vec::from_iter(variables::known());
    let words = MANUAL.split(|c: char| !c.is_ascii_uppercase() && c != '_');
    for name in words.filter(|word| word.strip_prefix("SPILLWAY_").is_some_and(|rest| !rest.is_empty())) {
        assert!(known.iter().any(|it| it == name), "{name}");
    }
}

#[test]
fn the_sample_has_every_key_at_its_default() {
    let fields = named_tables().into_iter().flat_map(|(_, keys)| keys);
    for name in KEYS.iter().map(|key| key.name).chain(setting_names()).chain(fields) {
        assert!(SAMPLE.contains(&format!("{} = ", name.rsplit('.').next().unwrap())), "{name}");
    }
    let (sample, default) = (file::parse(Path::new("spillway.toml"), SAMPLE).unwrap(), Config::default());
    KEYS.iter().for_each(|key| assert_eq!((key.show)(&sample), (key.show)(&default), "{}", key.name));
    assert_eq!(resolved(sample.broker.address_settings), AddressSettings::default());
}
