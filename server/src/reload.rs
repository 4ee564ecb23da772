//! Reloads address settings, queues, users, permissions, origins and certificates: on SIGHUP, and when their files change.
//!
//! The file is read again and again by its path. That sees an edit, a rename and a swap of any link on the way,
//! and works on every file system.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use spillway_access::{Gate, UserSpec};
use spillway_broker::Broker;
use spillway_settings::Grants;
use tokio::signal::unix::Signal;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use crate::certificates::Certificates;
use crate::config::Config;

/// A change counts once two looks in a row have seen it.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a writer may pause in a file that looks unfinished.
const WRITER_PAUSE: Duration = Duration::from_secs(3);

/// The file's text, or why there is none.
type Content = Result<String, String>;

pub struct Reloader<'a> {
    pub broker: &'a Broker,
    pub gate: Arc<Gate>,
    pub certificates: Certificates,
    pub first_admin: Option<UserSpec>,
    /// What is in force, so that the audit log can say what has changed.
    pub users: Vec<UserSpec>,
    pub grants: Vec<(String, Grants)>,
}

impl Reloader<'_> {
    /// `text` is what the broker was started with. Never ends.
    pub async fn run(mut self, mut hangup: Signal, file: Option<&Path>, text: String) {
        // A pipe has nothing more to give.
        let watched = file.filter(|file| file.is_file());
        let mut watch = Watch::new(text);
        loop {
            let content = tokio::select! {
                _ = hangup.recv() => {
                    if file.is_none() {
                        warn!("nothing to reload: the broker was started without --config");
                    }
                    file.map(|file| watch.force(read(file)))
                }
                () = sleep(LOOK_EVERY), if watched.is_some() || self.certificates.are_in_use() => {
                    watched.and_then(|file| watch.look(read(file), Instant::now()))
                }
            };
            if let Some((file, content)) = file.zip(content) {
                let outcome = self.reload(file, content).await;
                let done = "the address settings, queues, users, permissions, origins and certificates; \
                            other keys take effect at the next start";
                self.report(outcome, done);
            } else if let Some(outcome) = block_in_place(|| self.certificates.look()) {
                self.report(outcome, "the certificates");
            }
        }
    }

    fn report(&self, outcome: Result<()>, done: &str) {
        let failure = outcome.err().map(|cause| format!("reload failed, so nothing changed: {cause:#}"));
        self.broker.note_reload(failure.clone());
        match failure {
            None => info!("reloaded {done}"),
            Some(failure) => error!("{failure}"),
        }
    }

    async fn reload(&mut self, file: &Path, content: Content) -> Result<()> {
        let text = content.map_err(|cause| anyhow!(cause))?;
        let config = block_in_place(|| Config::reloaded(file, text, self.first_admin.clone()))?;
        let has_tls = block_in_place(|| config.tls.load())?.is_some();
        ensure!(has_tls || !self.certificates.are_in_use(), "TLS can be turned off only by a restart");
        config.doubts().iter().for_each(|doubt| warn!("{doubt}"));
        let security = config.security();
        self.broker.reload(config.broker.address_settings, config.queues).await?;
        // The engine first, since it refuses a user whom it does not know.
        self.broker.set_security(security).await?;
        self.gate.set_users(&config.users);
        self.gate.set_origins(&config.allowed_origins);
        let entry = |user: &UserSpec| (user.name.clone(), (user.password_hash.clone(), user.roles.clone()));
        audit("user", self.users.iter().map(entry).collect(), config.users.iter().map(entry).collect());
        let matches = |grants: &[(String, Grants)]| BTreeMap::from_iter(grants.iter().cloned());
        audit("security match", matches(&self.grants), matches(&config.security_settings));
        (self.users, self.grants) = (config.users, config.security_settings);
        block_in_place(|| self.certificates.switch_to(config.tls))
    }
}

fn audit<T: PartialEq>(kind: &str, mut before: BTreeMap<String, T>, after: BTreeMap<String, T>) {
    let note = |name: &str, change: &str| info!(target: "audit", "the configuration file {change} the {kind} {name:?}");
    for (name, value) in &after {
        match before.remove(name) {
            None => note(name, "added"),
            Some(old) if old != *value => note(name, "changed"),
            Some(_) => {}
        }
    }
    before.keys().for_each(|name| note(name, "removed"));
}

fn read(file: &Path) -> Content {
    block_in_place(|| fs::read_to_string(file)).map_err(|cause| format!("cannot read {}: {cause}", file.display()))
}

/// Tells a change that is complete from one that is under way.
struct Watch {
    /// What the last reload was given, whether or not it succeeded.
    tried: Content,
    /// What the last look saw, and since when.
    seen: Option<(Content, Instant)>,
}

impl Watch {
    fn new(text: String) -> Self {
        Self { tried: Ok(text), seen: None }
    }

    fn force(&mut self, content: Content) -> Content {
        *self = Self { tried: content.clone(), seen: None };
        content
    }

    /// Returns what is to be reloaded now, if anything.
    fn look(&mut self, content: Content, now: Instant) -> Option<Content> {
        let since = self.seen.take().filter(|(seen, _)| *seen == content).map(|(_, since)| since);
        if content == self.tried {
            return None;
        }
        if since.is_none_or(|since| self.looks_unfinished(&content) && now < since + WRITER_PAUSE) {
            self.seen = Some((content, since.unwrap_or(now)));
            return None;
        }
        Some(self.force(content).and_then(|text| match text.trim() {
            "" => Err("the file is empty. If all its settings are to go, send SIGHUP or leave a comment in it".into()),
            _ => Ok(text),
        }))
    }

    /// The start of a valid file is often valid too, and would unset the rest.
    fn looks_unfinished(&self, content: &Content) -> bool {
        let is_cut = |text: &String| self.tried.as_ref().is_ok_and(|tried| tried.starts_with(text));
        content.as_ref().is_ok_and(|text| !text.ends_with('\n') || is_cut(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is reloaded when each look sees the next of these texts.
    fn reloads(texts: &[(&str, u32)]) -> Vec<Option<String>> {
        let (mut watch, start) = (Watch::new("a\nb\n".into()), Instant::now());
        let looks = texts.iter().flat_map(|&(text, looks)| (0..looks).map(move |_| text)).zip(0..);
        looks
            .filter_map(|(text, look)| watch.look(Ok(text.into()), start + LOOK_EVERY * look))
            .map(Result::ok)
            .collect()
    }

    #[test]
    fn a_change_is_reloaded_once_it_has_stood_still() {
        assert_eq!(reloads(&[("a\nb\n", 9), ("x\n", 1), ("y\n", 9)]), [Some("y\n".into())]);
    }

    #[test]
    fn a_slow_writer_is_waited_for() {
        assert_eq!(reloads(&[("", 5), ("a\n", 5), ("a\nc", 5), ("a\ncd\n", 2)]), [Some("a\ncd\n".into())]);
    }

    #[test]
    fn a_shorter_file_is_taken_in_the_end_but_an_empty_one_never() {
        assert_eq!(reloads(&[("a\n", 9), ("", 99), ("a\n", 2)]), [Some("a\n".into()), None, Some("a\n".into())]);
    }
}
