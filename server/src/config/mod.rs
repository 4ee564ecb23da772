//! The broker's configuration: defaults, then the file, then `SPILLWAY_*` variables, then flags.

mod cluster;
mod doubts;
mod file;
mod first_admin;
mod keys;
mod named;
#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;
mod variables;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};
use spillway_access::{Origin, ServerTlsFiles, UserSpec};
use spillway_broker::{Backend, QueueSpec, Security};
use spillway_settings::{Grants, Permissions};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use self::keys::KEYS;
use crate::logging::LogFormat;

#[derive(clap::Args, Default)]
pub struct ServeArgs {
    /// TOML configuration file [default: spillway.toml, if it is there]
    #[arg(long, short, value_name = "FILE", env = "SPILLWAY_CONFIG")]
    config: Option<PathBuf>,
    /// Folder for the journal and page files [default: data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where to listen for STOMP; port 0 picks a free one [default: 127.0.0.1:61613]
    #[arg(long, value_name = "HOST:PORT")]
    stomp: Option<String>,
    /// Where to listen for AMQP 1.0 [default: 127.0.0.1:5672]
    #[arg(long, value_name = "HOST:PORT")]
    amqp: Option<String>,
    /// Where to serve the REST API and metrics [default: 127.0.0.1:8161]
    #[arg(long, value_name = "HOST:PORT")]
    admin: Option<String>,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", env = "SPILLWAY_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,
}

impl ServeArgs {
    /// Without the default, a forgotten flag would open `./data` without its users and its retention.
    pub fn file(&self) -> Option<&Path> {
        self.config
            .as_deref()
            .or_else(|| Some(Path::new("spillway.toml")).filter(|file| file.is_symlink() || file.exists()))
    }
}

pub struct Config {
    /// The file as it was read.
    pub text: String,
    pub data_dir: PathBuf,
    pub stomp: SocketAddr,
    pub amqp: SocketAddr,
    pub admin: SocketAddr,
    /// Milliseconds. 0 is none.
    pub amqp_idle_timeout: u64,
    pub http_body_size: usize,
    pub allow_anonymous: bool,
    pub allowed_origins: Vec<Origin>,
    pub users: Vec<UserSpec>,
    /// From the variables. It is also among `users`.
    pub first_admin: Option<UserSpec>,
    pub security_settings: Vec<(String, Grants)>,
    pub tls: ServerTlsFiles,
    pub gate: spillway_access::Limits,
    pub cluster: cluster::ClusterKeys,
    pub backend: Backend,
    pub queues: Vec<(String, QueueSpec)>,
    pub bridges: Vec<spillway_protocol::BridgeSpec>,
    pub broker: spillway_broker::Config,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            text: String::new(),
            data_dir: "data".into(),
            stomp: (Ipv4Addr::LOCALHOST, 61613).into(),
            amqp: (Ipv4Addr::LOCALHOST, 5672).into(),
            admin: (Ipv4Addr::LOCALHOST, 8161).into(),
            amqp_idle_timeout: 60_000,
            http_body_size: 1 << 20,
            allow_anonymous: false,
            allowed_origins: Vec::new(),
            users: Vec::new(),
            first_admin: None,
            security_settings: Vec::new(),
            tls: ServerTlsFiles::default(),
            gate: spillway_access::Limits::default(),
            cluster: cluster::ClusterKeys::default(),
            backend: Backend::Auto,
            queues: Vec::new(),
            bridges: Vec::new(),
            broker: spillway_broker::Config {
                global_max_size: usable_memory().map_or(u64::MAX, |bytes| bytes / 4).clamp(1 << 20, 1 << 30),
                max_message_size: 128 << 20,
                min_disk_free: 512 << 20,
                journal_file_size: 32 << 20,
                compact_min_files: 10,
                compact_percentage: 30,
                transaction_timeout: 5 * 60_000,
                max_transaction_size: 16 << 30,
                max_producers: 100_000,
                producer_expiry: 7 * 24 * 3_600_000,
                limits: spillway_broker::Limits::default(),
                seed: fastrand::u64(..),
                address_settings: Vec::new(),
                diverts: Vec::new(),
            },
        }
    }
}

impl Config {
    pub fn load(args: &ServeArgs) -> Result<Self> {
        variables::warn_of_unknown();
        let mut config = args.file().map_or_else(|| Ok(Self::default()), Self::from_file)?;
        config.apply_variables(|name| env::var_os(name))?;
        config.apply_flags(args)?;
        config.add_first_admin(first_admin::from_variables(&config.users)?);
        Ok(config)
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::from_text(path, text)
    }

    pub fn from_text(path: &Path, text: String) -> Result<Self> {
        file::parse(path, &text).map(|config| Self { text, ..config })
    }

    /// The file as a running broker reads it again.
    pub fn reloaded(path: &Path, text: String, first_admin: Option<UserSpec>) -> Result<Self> {
        let mut config = Self::from_text(path, text)?;
        config.apply_variables(|name| env::var_os(name))?;
        config.add_first_admin(first_admin);
        Ok(config)
    }

    /// A user of that name in the file takes its place.
    fn add_first_admin(&mut self, admin: Option<UserSpec>) {
        self.first_admin = admin.filter(|admin| self.users.iter().all(|user| user.name != admin.name));
        self.users.extend(self.first_admin.clone());
    }

    pub fn security(&self) -> Security {
        let mut roles_of_users =
            HashMap::from_iter(self.users.iter().map(|user| (user.name.clone(), user.roles.clone())));
        if let Some(admin) = &self.first_admin {
            roles_of_users.insert(admin.name.clone(), vec![Permissions::UNRESTRICTED.into()]);
        }
        Security { roles_of_users, permissions: Permissions::new(self.security_settings.clone()) }
    }

    fn apply_variables(&mut self, variable: impl Fn(&str) -> Option<std::ffi::OsString>) -> Result<()> {
        for key in KEYS {
            for name in key.variables() {
                let Some(value) = variable(&name).filter(|value| !value.is_empty()) else { continue };
                let text = value.to_str().with_context(|| format!("{name} is not valid UTF-8"))?;
                (key.set)(self, &text.into()).context(name)?;
            }
        }
        Ok(())
    }

    fn apply_flags(&mut self, args: &ServeArgs) -> Result<()> {
        if let Some(data_dir) = &args.data_dir {
            self.data_dir.clone_from(data_dir);
        }
        for (flag, text, address) in [
            ("--stomp", &args.stomp, &mut self.stomp),
            ("--amqp", &args.amqp, &mut self.amqp),
            ("--admin", &args.admin, &mut self.admin),
        ] {
            if let Some(text) = text {
                *address = keys::socket_address(&text.as_str().into()).context(flag)?;
            }
        }
        Ok(())
    }

    /// Without users any login is accepted, so being reachable from other machines has to be asked for.
    pub fn check_exposure(&self) -> Result<()> {
        match self.exposed_listener() {
            Some((name, address)) if self.users.is_empty() && !self.allow_anonymous => bail!(
                "listen.{name} is {address}, which would let anyone on the network in without a password. Set \
                 SPILLWAY_USER and SPILLWAY_PASSWORD, add a user under [users.NAME], listen on 127.0.0.1, or set \
                 allow-anonymous = true (or SPILLWAY_ALLOW_ANONYMOUS=true)"
            ),
            _ => Ok(()),
        }
    }

    pub fn exposed_listener(&self) -> Option<(&'static str, SocketAddr)> {
        let listeners = [("stomp", self.stomp), ("amqp", self.amqp), ("admin", self.admin)];
        listeners.into_iter().find(|(_, address)| !address.ip().is_loopback())
    }
}

/// The machine's RAM, or this process's cgroup limit where that is lower.
fn usable_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let cgroup = system.process(pid).and_then(|process| process.cgroup_limits()).map(|limits| limits.total_memory);
    cgroup.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}
