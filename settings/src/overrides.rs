//! The settings that one match sets, and changes to them.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};

use crate::address::Setting;
use crate::{AddressSettings, SettingError};

/// Invariant: every value is valid for its key, and in its canonical spelling.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Overrides(BTreeMap<&'static str, Value>);

impl Overrides {
    /// Refuses the whole object if any key or value is bad.
    pub fn from_json(object: &Map<String, Value>) -> Result<Self, SettingError> {
        let mut overrides = Self::default();
        object.iter().try_for_each(|(key, value)| overrides.set(key, value))?;
        Ok(overrides)
    }

    pub fn to_json(&self) -> Map<String, Value> {
        self.0.iter().map(|(&key, value)| (key.into(), value.clone())).collect()
    }

    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), SettingError> {
        let setting = Setting::named(key)?;
        let mut scratch = AddressSettings::default();
        (setting.set)(&mut scratch, value).map_err(|problem| SettingError::BadValue { key: key.into(), problem })?;
        self.0.insert(setting.name, (setting.get)(&scratch));
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key)
    }

    pub(crate) fn merge(&mut self, set: &Self, unset: &[String]) {
        self.0.retain(|key, _| !unset.iter().any(|name| name == key));
        self.0.extend(set.0.clone());
    }
}

// Stored as key names and JSON text, so that adding or reordering settings leaves stored ones readable.
impl Serialize for Overrides {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value.to_string())))
    }
}

impl<'de> Deserialize<'de> for Overrides {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut overrides = Self::default();
        for (key, json) in BTreeMap::<String, String>::deserialize(deserializer)? {
            let value = serde_json::from_str(&json).map_err(de::Error::custom)?;
            overrides.set(&key, &value).map_err(de::Error::custom)?;
        }
        Ok(overrides)
    }
}

/// A change to what the API has set for one match. It is journaled, so add variants only at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SettingsChange {
    Replace(Overrides),
    Merge { set: Overrides, unset: Vec<String> },
    Delete,
}

impl SettingsChange {
    /// Reads a JSON merge patch, in which null unsets a key.
    pub fn from_patch(patch: &Map<String, Value>) -> Result<Self, SettingError> {
        let (mut set, mut unset) = (Overrides::default(), Vec::new());
        for (key, value) in patch {
            match value {
                Value::Null => unset.push(Setting::named(key)?.name.into()),
                _ => set.set(key, value)?,
            }
        }
        Ok(Self::Merge { set, unset })
    }
}
