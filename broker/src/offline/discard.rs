//! A disk that forgets what it is given. Replay pages out to it, and so needs neither memory nor a scratch folder.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use spillway_journal::disk::{Disk, File, SyncedWriter};

pub struct Discard;

impl Disk for Discard {
    fn open(&self, _: &str) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(Discard))
    }

    fn open_or_create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open(name)
    }

    fn rename(&self, _: &str, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, _: &str) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn sync_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        Ok(u64::MAX)
    }

    fn synced_writer(&self) -> io::Result<Box<dyn SyncedWriter>> {
        Err(ErrorKind::Unsupported.into())
    }

    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }
}

impl File for Discard {
    fn read_at(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
        Ok(0)
    }

    fn write_at(&self, _: &[u8], _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        Ok(0)
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn claim(&self) -> io::Result<()> {
        Ok(())
    }
}
