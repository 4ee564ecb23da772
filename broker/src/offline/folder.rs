//! Opens and creates data folders. An empty file marks one that is being written, so that it cannot pass for whole.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use spillway_journal::disk::{Disk, OsDisk};

use super::{Error, ensure};
use crate::Backend;
use crate::storage::{Checkpoint, check_format};

pub const UNFINISHED: &str = "unfinished";
/// Everything that a broker reads.
pub const PARTS: [&str; 3] = [Checkpoint::FILE, spillway_journal::FOLDER, spillway_paging::FOLDER];

pub fn has(disk: &dyn Disk, name: &str) -> io::Result<bool> {
    Ok(disk.list("")?.iter().any(|found| found == name))
}

pub fn mark(disk: &dyn Disk, marker: &str) -> io::Result<()> {
    disk.open_or_create(marker)?;
    disk.sync_folder("")
}

pub fn unmark(disk: &dyn Disk, marker: &str) -> io::Result<()> {
    // What the marker guards must be durable before its absence is.
    disk.sync_folder("")?;
    disk.remove(marker)?;
    disk.sync_folder("")
}

pub fn check_finished(disk: &dyn Disk) -> io::Result<()> {
    if has(disk, UNFINISHED)? {
        return Err(io::Error::other(format!(
            "{} shows that a backup, import or repair was interrupted, so the folder is not whole. Delete a backup or \
             import and make it again. After a repair, move back what is in its originals-* folder, delete that \
             marker and repair again",
            disk.describe(UNFINISHED)
        )));
    }
    Ok(())
}

/// Locks a folder that a broker has used.
pub fn open(path: &Path) -> Result<Arc<dyn Disk>, Error> {
    ensure(path.is_dir(), || format!("there is no data folder at {}", path.display()))?;
    let disk = OsDisk::open(path, Backend::Sync)?;
    check_format(&disk)?;
    check_finished(&disk)?;
    let has_data = PARTS.iter().any(|part| path.join(part).exists());
    ensure(has_data, || format!("{} is not a data folder: it has no journal and no checkpoint", path.display()))?;
    Ok(Arc::new(disk))
}

/// Lets `fill` write a new or empty folder. If it fails, nothing is left of its work.
pub fn create<T>(path: &Path, fill: impl FnOnce(&Arc<dyn Disk>) -> Result<T, Error>) -> Result<T, Error> {
    let is_new = !path.exists();
    let disk: Arc<dyn Disk> = Arc::new(OsDisk::open(path, Backend::Sync)?);
    check_finished(&*disk)?;
    // The root of a file system is never quite empty.
    let is_empty = disk.list("")?.iter().all(|name| name == "lost+found");
    ensure(is_empty, || format!("{} is not empty; give a new or empty folder", path.display()))?;
    mark(&*disk, UNFINISHED)?;
    let filled = disk.create_folder(spillway_paging::FOLDER).map_err(Error::from).and_then(|()| fill(&disk));
    if filled.is_err() {
        for name in disk.list("")?.into_iter().filter(|name| name != UNFINISHED && name != "lost+found") {
            let made = path.join(name);
            if made.is_dir() { fs::remove_dir_all(made)? } else { fs::remove_file(made)? }
        }
    }
    unmark(&*disk, UNFINISHED)?;
    if filled.is_err() && is_new {
        fs::remove_dir(path)?;
    }
    filled
}
