//! Reloads address settings and declared queues: on SIGHUP, and when the file's content changes.
//!
//! The file is read again and again by its path. That sees an edit, a rename and a swap of any link on the way,
//! and works on every file system.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use spillway_broker::Broker;
use tokio::signal::unix::Signal;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

use crate::config::Config;

/// A change counts once two looks in a row have seen it.
const LOOK_EVERY: Duration = Duration::from_millis(500);
/// How long a writer may pause in a file that looks unfinished.
const WRITER_PAUSE: Duration = Duration::from_secs(3);

/// The file's text, or why there is none.
type Content = Result<String, String>;

/// `text` is what the broker was started with. Never ends.
pub async fn run(mut hangup: Signal, file: Option<&Path>, text: String, broker: &Broker) {
    let Some(file) = file else {
        loop {
            hangup.recv().await;
            warn!("nothing to reload: the broker was started without --config");
        }
    };
    // A pipe has nothing more to give.
    let is_watched = file.is_file();
    let mut watch = Watch::new(text);
    loop {
        let content = tokio::select! {
            _ = hangup.recv() => watch.force(read(file).await),
            () = sleep(LOOK_EVERY), if is_watched => match watch.look(read(file).await, Instant::now()) {
                Some(content) => content,
                None => continue,
            },
        };
        let failure = reload(file, content, broker).await.err().map(|cause| format!("{cause:#}"));
        let failure = failure.map(|cause| format!("reload failed, so nothing changed: {cause}"));
        broker.note_reload(failure.clone());
        match failure {
            None => info!("reloaded the address settings and queues; other keys take effect at the next start"),
            Some(failure) => error!("{failure}"),
        }
    }
}

async fn read(file: &Path) -> Content {
    let path = file.to_owned();
    let text = tokio::task::spawn_blocking(|| fs::read_to_string(path)).await.unwrap_or_else(|error| Err(error.into()));
    text.map_err(|cause| format!("cannot read {}: {cause}", file.display()))
}

async fn reload(file: &Path, content: Content, broker: &Broker) -> Result<()> {
    let (file, text) = (file.to_owned(), content.map_err(|cause| anyhow!(cause))?);
    let config = tokio::task::spawn_blocking(move || Config::from_text(&file, text)).await??;
    Ok(broker.reload(config.broker.address_settings, config.queues).await?)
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
