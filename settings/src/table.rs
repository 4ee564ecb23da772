//! All matches, from the file and from the API, and how they add up for an address.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

use serde::Serialize;
use serde_json::{Map, Value};

use crate::address::{SETTINGS, Setting};
use crate::pattern::specificity;
use crate::{AddressSettings, BadValue, Overrides, PatternMap, SettingsChange};

/// An address's dead letters go to this and its name, unless a setting says otherwise.
pub const DEAD_LETTER_PREFIX: &str = "DLQ.";
const MAX_MATCH_BYTES: usize = 1024;

pub fn check_match(pattern: &str) -> Result<(), BadValue> {
    if (1..=MAX_MATCH_BYTES).contains(&pattern.len()) {
        return Ok(());
    }
    Err(BadValue::new(format!("an address name or pattern of 1 to {MAX_MATCH_BYTES} bytes"), &pattern.into()))
}

#[derive(Clone, Debug, Default)]
pub struct SettingsTable {
    matches: BTreeMap<String, MatchSettings>,
    /// Holds the same patterns as `matches`.
    index: PatternMap<()>,
}

/// What each source says about one match.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MatchSettings {
    pub file: Option<Overrides>,
    pub api: Option<Overrides>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Default,
    File,
    Api,
}

/// A setting's value for an address, and where it came from.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explained {
    pub value: Value,
    #[serde(rename = "match")]
    pub pattern: Option<String>,
    pub source: Source,
}

impl MatchSettings {
    /// The file's values with the API's on top.
    pub fn to_json(&self) -> Map<String, Value> {
        self.file.iter().chain(&self.api).flat_map(Overrides::to_json).collect()
    }
}

impl SettingsTable {
    /// Replaces everything that came from the file.
    pub fn set_file(&mut self, file: Vec<(String, Overrides)>) {
        for (pattern, old) in std::mem::take(self).matches {
            self.edit(&pattern, |settings| settings.api = old.api);
        }
        for (pattern, overrides) in file {
            self.edit(&pattern, |settings| settings.file = Some(overrides));
        }
    }

    /// Changes what the API has set. The file's values stay underneath.
    pub fn change(&mut self, pattern: &str, change: &SettingsChange) {
        self.edit(pattern, |settings| match change {
            SettingsChange::Replace(overrides) => settings.api = Some(overrides.clone()),
            SettingsChange::Merge { set, unset } => settings.api.get_or_insert_default().merge(set, unset),
            SettingsChange::Delete => settings.api = None,
        });
    }

    fn edit(&mut self, pattern: &str, edit: impl FnOnce(&mut MatchSettings)) {
        let mut settings = self.matches.remove(pattern).unwrap_or_default();
        edit(&mut settings);
        if settings == MatchSettings::default() {
            self.index.remove(pattern);
        } else {
            self.index.insert(pattern, ());
            self.matches.insert(pattern.into(), settings);
        }
    }

    pub fn get(&self, pattern: &str) -> Option<&MatchSettings> {
        self.matches.get(pattern)
    }

    /// The matches that sort after `after`, in order.
    pub fn matches<'a>(&'a self, after: Option<&str>) -> impl Iterator<Item = (&'a str, &'a MatchSettings)> + use<'a> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.matches.range::<str, _>(range).map(|(pattern, settings)| (pattern.as_str(), settings))
    }

    /// What the API has set. Replaying each as a `Replace` rebuilds it.
    pub fn api(&self) -> impl Iterator<Item = (&str, &Overrides)> {
        self.matches(None).filter_map(|(pattern, settings)| Some((pattern, settings.api.as_ref()?)))
    }

    pub fn resolve(&self, address: &str) -> AddressSettings {
        let layers = self.layers(address);
        let mut resolved = defaults(address);
        for setting in SETTINGS {
            if let Some((_, value)) = winner(&layers, setting) {
                (setting.set)(&mut resolved, value).expect("overrides hold only valid values");
            }
        }
        resolved
    }

    /// What [`resolve`](Self::resolve) gives, by setting name and with each value's origin.
    pub fn explain(&self, address: &str) -> BTreeMap<&'static str, Explained> {
        let (layers, defaults) = (self.layers(address), defaults(address));
        let explain = |setting| match winner(&layers, setting) {
            Some((layer, value)) => {
                Explained { value: value.clone(), pattern: Some(layer.pattern.into()), source: layer.source }
            }
            None => Explained { value: (setting.get)(&defaults), pattern: None, source: Source::Default },
        };
        SETTINGS.iter().map(|setting| (setting.name, explain(setting))).collect()
    }

    /// Everything that applies to `address`, strongest first.
    fn layers(&self, address: &str) -> Vec<Layer<'_>> {
        let mut patterns = self.index.matching(address);
        patterns.sort_by_cached_key(|&(pattern, ())| Reverse(specificity(pattern, address)));
        let mut layers = Vec::new();
        for (pattern, ()) in patterns {
            let MatchSettings { file, api } = &self.matches[pattern];
            let may_discard = !is_dead_letter(address) || is_dead_letter(pattern);
            for (source, overrides) in [(Source::Api, api), (Source::File, file)] {
                layers.extend(overrides.as_ref().map(|overrides| Layer { pattern, source, overrides, may_discard }));
            }
        }
        layers
    }
}

struct Layer<'a> {
    pattern: &'a str,
    source: Source,
    overrides: &'a Overrides,
    /// False where a match that was written for ordinary addresses reaches a dead-letter address.
    may_discard: bool,
}

fn winner<'a>(layers: &'a [Layer<'a>], setting: &Setting) -> Option<(&'a Layer<'a>, &'a Value)> {
    let mut candidates = layers.iter().filter_map(|layer| Some((layer, layer.overrides.get(setting.name)?)));
    candidates.find(|(layer, value)| layer.may_discard || !setting.discards(value))
}

fn defaults(address: &str) -> AddressSettings {
    let mut defaults = AddressSettings::default();
    if is_dead_letter(address) {
        defaults.max_delivery_attempts = None;
    }
    defaults
}

/// A dead-letter address has the permissions of its origin, which a wildcard that hides the prefix would get round.
pub fn wildcard_may_reach(pattern: &str, address: &str) -> bool {
    match address.strip_prefix(DEAD_LETTER_PREFIX) {
        Some(origin) => pattern.strip_prefix(DEAD_LETTER_PREFIX).is_some_and(|rest| wildcard_may_reach(rest, origin)),
        None => true,
    }
}

fn is_dead_letter(name: &str) -> bool {
    name.starts_with(DEAD_LETTER_PREFIX)
}
