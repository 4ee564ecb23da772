//! Gives the listeners new certificates when their files change.

use std::fs;
use std::sync::Arc;

use spillway_access::{Gate, ServerTlsFiles};

type Contents = Vec<Option<Vec<u8>>>;

pub struct Certificates {
    gate: Arc<Gate>,
    files: ServerTlsFiles,
    /// What the last load was given, whether or not it succeeded, and what the last look saw.
    tried: Contents,
    seen: Contents,
}

/// These block, but only on small files.
impl Certificates {
    pub fn load(gate: Arc<Gate>, files: ServerTlsFiles) -> anyhow::Result<Certificates> {
        let tried = contents_of(&files);
        files.load()?.into_iter().for_each(|tls| gate.set_tls(tls));
        Ok(Certificates { gate, files, seen: tried.clone(), tried })
    }

    pub fn are_in_use(&self) -> bool {
        self.files.paths().next().is_some()
    }

    /// The configuration names these files now.
    pub fn switch_to(&mut self, files: ServerTlsFiles) -> anyhow::Result<()> {
        Certificates::load(self.gate.clone(), files).map(|loaded| *self = loaded)
    }

    /// Loads a change once two looks in a row have seen it, since a certificate and its key come one after the other.
    pub fn look(&mut self) -> Option<anyhow::Result<()>> {
        let contents = contents_of(&self.files);
        if std::mem::replace(&mut self.seen, contents) != self.seen || self.seen == self.tried {
            return None;
        }
        self.tried = self.seen.clone();
        Some(self.switch_to(self.files.clone()))
    }
}

fn contents_of(files: &ServerTlsFiles) -> Contents {
    files.paths().map(|path| fs::read(path).ok()).collect()
}
