//! Opens a node's data folder, and sets a damaged one aside.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use spillway_broker::replica::{self, DAMAGE_NOTE, INCOMING, NODE_FILE};
use spillway_broker::{Backend, Config};
use spillway_journal::Damage;
use spillway_journal::disk::{Disk, OsDisk};

use crate::Error;
use crate::log::{Head, Log, Writer};
use crate::types::{Mark, NodeId};

pub const SET_ASIDE: &str = "damaged";

pub struct Folder {
    pub id: NodeId,
    pub disk: Arc<dyn Disk>,
    pub log: Log,
    pub writer: Writer,
    /// It holds a lone broker's data, and has yet to found a cluster on that.
    pub is_seed: bool,
}

/// All here block.
pub fn open(path: &Path, backend: Backend, name: &str, config: &Config) -> Result<Folder, Error> {
    let disk: Arc<dyn Disk> = Arc::new(OsDisk::open(path, backend)?);
    replica::check_format(&*disk)?;
    let head = Head::load(&*disk)?;
    if let Some(head) = head.as_ref().filter(|head| head.name != name) {
        return Err(Error::Refused(format!("{} belongs to the node {:?}, not {name:?}", path.display(), head.name)));
    }
    if let Ok(note) = fs::read_to_string(path.join(DAMAGE_NOTE)) {
        return Err(Error::Damaged(note));
    }
    let head = match head {
        Some(head) => head,
        None => {
            let from = replica::convert(&disk, config)?;
            let head = Head { id: fastrand::u64(1..), name: name.to_owned(), vote: None, purged: None, from };
            head.save(&*disk).map(|()| head)?
        }
    };
    let outline = replica::inspect(&*disk)?;
    let (id, mark) = (head.id, Mark::decode(outline.mark.as_deref())?);
    let (log, writer) = Log::open(disk.clone(), head, mark, config.journal_file_size)?;
    Ok(Folder { id, disk, log, writer, is_seed: outline.has_data && outline.mark.is_none() })
}

pub fn note_damage(path: &Path, note: &str) -> io::Result<()> {
    fs::write(path.join(DAMAGE_NOTE), note)?;
    fs::File::open(path)?.sync_all()
}

/// Leaves the folder empty but for the one that holds the damaged files, in place of any earlier ones.
pub fn set_aside(path: &Path, note: &str) -> io::Result<()> {
    let (lock, aside) = (OsDisk::open(path, Backend::Sync)?, path.join(SET_ASIDE));
    // The note comes first and goes last, so that a crash in between leads here again.
    note_damage(path, note)?;
    fs::create_dir_all(&aside)?;
    for name in [NODE_FILE, "checkpoint", spillway_journal::FOLDER, "paging", INCOMING, DAMAGE_NOTE] {
        if path.join(name).exists() {
            if aside.join(name).is_dir() {
                fs::remove_dir_all(aside.join(name))?;
            }
            fs::rename(path.join(name), aside.join(name))?;
            lock.sync_folder("")?;
        }
    }
    Ok(())
}

impl From<Damage> for Error {
    fn from(Damage { file, problem }: Damage) -> Error {
        Error::Damaged(format!("{file} {problem}"))
    }
}
