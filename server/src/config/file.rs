//! Reads the TOML file, keeping track of where each key is so that an error can name its line.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Error, Result, anyhow};
use serde::Deserialize;
use serde_json::Value;
use spillway_access::{ClientTls, UserSpec};
use spillway_broker::{Divert, QueueSpec};
use spillway_cluster::Member;
use spillway_protocol::BridgeSpec;
use spillway_settings::{Grants, Overrides, SettingError, check_match, setting_names};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue, ValueDeserializer};

use super::Config;
use super::keys::{KEYS, node_name};
use super::named::{self, BRIDGE, DIVERT, Field, GRANTS, NODE, QUEUE, USER};

const ADDRESS_SETTINGS: &str = "address-settings";
const QUEUES: &str = "queues";
const DIVERTS: &str = "diverts";
const BRIDGES: &str = "bridges";
const NODES: &str = "cluster.nodes";
const USERS: &str = "users";
const SECURITY_SETTINGS: &str = "security-settings";
const TABLES: &[&str] = &[
    "listen",
    "journal",
    "limits",
    "tls",
    "cluster",
    ADDRESS_SETTINGS,
    QUEUES,
    DIVERTS,
    BRIDGES,
    USERS,
    SECURITY_SETTINGS,
];

type Name<'a> = Spanned<DeString<'a>>;
type Item<'a> = Spanned<DeValue<'a>>;

pub fn parse(path: &Path, text: &str) -> Result<Config> {
    let file = File { path, text };
    let root = DeTable::parse(text).map_err(|error| file.syntax_error(&error))?;
    let mut config = Config::default();
    for (name, item) in root.get_ref() {
        match name.get_ref().as_ref() {
            ADDRESS_SETTINGS => {
                for (pattern, settings) in file.table(name, item)? {
                    let overrides = file.overrides(pattern, settings)?;
                    config.broker.address_settings.push((pattern.get_ref().to_string(), overrides));
                }
            }
            QUEUES => {
                for (name, keys) in file.table(name, item)? {
                    let spec = file.named(QUEUES, name, keys, QUEUE, QueueSpec::default())?;
                    config.queues.push((name.get_ref().to_string(), spec));
                }
            }
            DIVERTS => {
                for (name, keys) in file.table(name, item)? {
                    config.broker.diverts.push(file.divert(name, keys)?);
                }
            }
            BRIDGES => {
                for (name, keys) in file.table(name, item)? {
                    config.bridges.push(file.bridge(name, keys)?);
                }
            }
            USERS => {
                for (name, keys) in file.table(name, item)? {
                    config.users.push(file.user(name, keys)?);
                }
            }
            SECURITY_SETTINGS => {
                for (pattern, keys) in file.table(name, item)? {
                    let grants = file.named(SECURITY_SETTINGS, pattern, keys, GRANTS, Grants::default())?;
                    config.security_settings.push((pattern.get_ref().to_string(), grants));
                }
            }
            table if TABLES.contains(&table) => {
                for (name, item) in file.table(name, item)? {
                    match format!("{table}.{name}").as_str() {
                        NODES => {
                            for (name, keys) in file.table(name, item)? {
                                config.cluster.nodes.push(file.node(name, keys)?);
                            }
                        }
                        key => file.set(&mut config, key, name, item)?,
                    }
                }
            }
            key => file.set(&mut config, key, name, item)?,
        }
    }
    let (tls, bridges) = (&mut config.tls, config.bridges.iter_mut().map(|bridge| &mut bridge.tls));
    let files = [&mut tls.cert_file, &mut tls.key_file, &mut tls.client_ca_file].into_iter();
    let files = files.chain(bridges.flat_map(|tls| [&mut tls.ca_file, &mut tls.cert_file, &mut tls.key_file]));
    let files = files.chain([&mut config.cluster.secret_file, &mut config.cluster.ca_file]);
    for relative in files.flatten().chain([&mut config.data_dir]) {
        *relative = path.parent().unwrap_or(path).join(&relative);
    }
    Ok(config)
}

struct File<'a> {
    path: &'a Path,
    text: &'a str,
}

impl File<'_> {
    fn set(&self, config: &mut Config, key: &str, name: &Name, item: &Item) -> Result<()> {
        let Some(known) = KEYS.iter().find(|known| known.name == key) else {
            let valid = KEYS.iter().map(|known| known.name).chain(TABLES.iter().copied()).chain([NODES]);
            return Err(self.refusal(name, &SettingError::unknown_key(key, valid)));
        };
        (known.set)(config, &self.value(name, item)?).map_err(|problem| self.error(name, format!("{key}: {problem}")))
    }

    fn overrides(&self, pattern: &Name, settings: &Item) -> Result<Overrides> {
        const FORM: &str = "settings go under one quoted match, as in [address-settings.\"orders.#\"]";
        check_match(pattern.get_ref()).map_err(|problem| self.error(pattern, problem))?;
        let unexpected = |name: &Name| self.error(name, format!("unexpected {:?}: {FORM}", name.get_ref()));
        let mut overrides = Overrides::default();
        for (name, item) in settings.get_ref().as_table().ok_or_else(|| unexpected(pattern))? {
            if item.get_ref().is_table() {
                return Err(unexpected(name));
            }
            overrides.set(name.get_ref(), &self.value(name, item)?).map_err(|error| self.refusal(name, &error))?;
        }
        Ok(overrides)
    }

    fn divert(&self, name: &Name, keys: &Item) -> Result<Divert> {
        let divert = self.named(DIVERTS, name, keys, DIVERT, named::blank_divert(name.get_ref().to_string()))?;
        if divert.address.is_empty() || divert.forwarding_address.is_empty() {
            return Err(self.error(name, format!("the divert {name} needs both address and forwarding-address")));
        }
        if divert.address == divert.forwarding_address {
            return Err(self.error(name, format!("the divert {name} forwards to its own address")));
        }
        Ok(divert)
    }

    fn bridge(&self, name: &Name, keys: &Item) -> Result<BridgeSpec> {
        let blank = BridgeSpec { name: name.get_ref().to_string(), ..BridgeSpec::default() };
        let mut bridge = self.named(BRIDGES, name, keys, BRIDGE, blank)?;
        if bridge.queue.is_empty() || bridge.target.is_empty() {
            return Err(self.error(name, format!("the bridge {name} needs both queue and url")));
        }
        if !bridge.is_tls && bridge.tls != ClientTls::default() {
            return Err(self.error(name, format!("the bridge {name} names files for TLS, so its url must be amqps://")));
        }
        if bridge.address.is_empty() {
            bridge.address = bridge.queue.clone();
        }
        Ok(bridge)
    }

    fn node(&self, name: &Name, keys: &Item) -> Result<Member> {
        let checked = node_name(&name.get_ref().as_ref().into()).map_err(|problem| self.error(name, problem))?;
        let node = self.named(NODES, name, keys, NODE, Member { name: checked, ..Member::default() })?;
        if node.peer.is_empty() {
            return Err(self.error(name, format!("the node {name} needs peer, where the other nodes reach it")));
        }
        Ok(node)
    }

    fn user(&self, name: &Name, keys: &Item) -> Result<UserSpec> {
        named::check_user_name(name.get_ref()).map_err(|problem| self.error(name, problem))?;
        self.named(USERS, name, keys, USER, UserSpec { name: name.get_ref().to_string(), ..UserSpec::default() })
    }

    /// Reads the keys of `[kind.name]` into `target`.
    fn named<T>(&self, kind: &str, name: &Name, keys: &Item, fields: &[Field<T>], mut target: T) -> Result<T> {
        named::name(&name.get_ref().as_ref().into()).map_err(|problem| self.error(name, problem))?;
        let form = format!("keys go under one quoted name, as in [{kind}.\"orders.eu\"]");
        let unexpected = |name: &Name| self.error(name, format!("unexpected {:?}: {form}", name.get_ref()));
        for (key, item) in keys.get_ref().as_table().ok_or_else(|| unexpected(name))? {
            if item.get_ref().is_table() {
                return Err(unexpected(key));
            }
            let Some(field) = fields.iter().find(|field| field.name == key.get_ref()) else {
                let valid = fields.iter().map(|field| field.name);
                return Err(self.refusal(key, &SettingError::unknown_key(key.get_ref(), valid)));
            };
            (field.set)(&mut target, &self.value(key, item)?)
                .map_err(|problem| self.error(key, format!("{key}: {problem}")))?;
        }
        Ok(target)
    }

    fn table<'a>(&self, name: &Name, item: &'a Item<'a>) -> Result<&'a DeTable<'a>> {
        let found = item.get_ref().type_str();
        item.get_ref().as_table().ok_or_else(|| self.error(name, format!("{name}: expected a table, found {found}")))
    }

    fn value(&self, name: &Name, item: &Item) -> Result<Value> {
        Value::deserialize(ValueDeserializer::from(item.clone()))
            .map_err(|error| self.error(name, format!("{name}: {}", error.message())))
    }

    /// A key added at the end of a file lands in the last table, so say where a misplaced one belongs.
    fn refusal(&self, name: &Name, error: &SettingError) -> Error {
        match (error, home_of(name.get_ref())) {
            (SettingError::UnknownKey { .. }, Some(home)) => self.error(name, format!("{name} belongs {home}")),
            _ => self.error(name, error),
        }
    }

    fn syntax_error(&self, error: &toml::de::Error) -> Error {
        let line = self.line_at(error.span().map_or(0, |span| span.start));
        let source = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        // A value may be a password, a key, or a URL with one. So may a line that has no key.
        let is_secret =
            ["://", "pass", "secret", "argon2", "key"].iter().any(|mark| source.to_lowercase().contains(mark));
        let source = match source.find('=') {
            _ if source.starts_with('[') && !source.contains("://") => source,
            Some(equals) if !source[..equals].contains(['$', ':']) => {
                if is_secret {
                    &source[..=equals]
                } else {
                    source
                }
            }
            _ => return anyhow!("{}, line {line}: {}", self.path.display(), error.message()),
        };
        let excerpt: String = source.chars().filter(|c| !c.is_control()).take(80).collect();
        anyhow!("{}, line {line}: {}, in: {excerpt}", self.path.display(), error.message())
    }

    fn error(&self, name: &Name, problem: impl Display) -> Error {
        anyhow!("{}, line {}: {problem}", self.path.display(), self.line_at(name.span().start))
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }
}

fn home_of(name: &str) -> Option<String> {
    if setting_names().any(|setting| setting == name) {
        return Some("under a match, such as [address-settings.\"#\"]".into());
    }
    KEYS.iter().find_map(|key| match key.name.split_once('.') {
        Some((table, leaf)) => (leaf == name).then(|| format!("under [{table}]")),
        None => (key.name == name).then(|| "at the top of the file, above every [table]".into()),
    })
}
