//! Shows a node's folder as it will be once its chosen snapshot is in place, without moving a file.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use spillway_journal::disk::{Disk, File, SyncedWriter};

use crate::replica::{INCOMING, has_chosen_snapshot};

struct Installed(Arc<dyn Disk>);

pub fn as_if_installed(disk: Arc<dyn Disk>) -> io::Result<Arc<dyn Disk>> {
    Ok(if has_chosen_snapshot(&*disk)? { Arc::new(Installed(disk)) } else { disk })
}

impl Disk for Installed {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        match self.0.open(&format!("{INCOMING}/{}", name.rsplit_once('/').map_or(name, |(_, file)| file))) {
            Err(error) if error.kind() == ErrorKind::NotFound => self.0.open(name),
            opened => opened,
        }
    }

    fn open_or_create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.0.open_or_create(name)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        self.0.create_folder(folder)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        self.0.list(folder)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        self.0.sync_folder(folder)
    }

    fn free_space(&self) -> io::Result<u64> {
        self.0.free_space()
    }

    fn synced_writer(&self) -> io::Result<Box<dyn SyncedWriter>> {
        self.0.synced_writer()
    }

    fn describe(&self, name: &str) -> String {
        self.0.describe(name)
    }
}
