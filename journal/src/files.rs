//! The journal's folder: numbered files, and an empty marker that is named after the newest of them.
//!
//! Invariant: a file gets its number only once it is whole and synced, and the marker names it before any batch
//! goes in. So a numbered file that is short, has a bad header or is missing is damage, never a crash.

use std::io;
use std::sync::Arc;

use crate::disk::{self, BLOCK, Disk, File};
use crate::format::{BatchHeader, FileHeader};
use crate::writer::FIRST_FILE_SIZE;
use crate::{Damage, FORMAT_VERSION, Position, StorageError};

pub const FOLDER: &str = "journal";
const UNFINISHED: &str = "journal/new.tmp";
const ZERO_FILL_STEP: u64 = 512 * 1024;

pub(crate) fn file_name(number: u64) -> String {
    format!("{FOLDER}/{number:012}.log")
}

fn marker_name(number: u64) -> String {
    format!("{FOLDER}/newest-{number:012}")
}

pub(crate) struct Listing {
    pub files: Vec<u64>,
    pub marker: Option<u64>,
}

pub(crate) fn list(disk: &dyn Disk) -> io::Result<Listing> {
    let names = disk.list(FOLDER)?;
    Ok(Listing {
        files: names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect(),
        marker: names.iter().filter_map(|name| name.strip_prefix("newest-")?.parse().ok()).max(),
    })
}

/// Names `newest` in the marker.
pub(crate) fn mark(disk: &dyn Disk, marker: Option<u64>, newest: u64) -> io::Result<()> {
    match marker {
        Some(old) if old == newest => return Ok(()),
        Some(old) => disk.rename(&marker_name(old), &marker_name(newest))?,
        None => drop(disk.open_or_create(&marker_name(newest))?),
    }
    disk.sync_folder(FOLDER)
}

/// Makes a journal for a checkpoint that was written without one, and returns where it starts.
///
/// It has no first file, so it cannot pass for the whole history if the checkpoint is lost.
pub fn create_empty(disk: &dyn Disk) -> io::Result<Position> {
    let start = Position { file: Position::START.file + 1, ..Position::START };
    disk.create_folder(FOLDER)?;
    mark(disk, None, Position::START.file)?;
    Preparation { number: start.file, size: FIRST_FILE_SIZE, sparing_size: FIRST_FILE_SIZE, recycled: None }
        .run(disk)?;
    Ok(start)
}

/// The start of the oldest file that is left.
pub fn oldest_position(disk: &dyn Disk) -> io::Result<Position> {
    Ok(list(disk)?.files.first().map_or(Position::START, |&file| Position { file, ..Position::START }))
}

/// Refuses a journal that has a file of a newer format.
pub fn check_format(disk: &dyn Disk) -> Result<(), StorageError> {
    list(disk)?.files.into_iter().try_for_each(|number| StorageError::only_newer(Prepared::open(disk, number)))
}

/// A journal file that is ready for batches, or holds some.
#[derive(Clone)]
pub struct Prepared {
    pub(crate) header: FileHeader,
    pub(crate) file: Arc<dyn File>,
}

impl Prepared {
    pub(crate) fn open(disk: &dyn Disk, number: u64) -> Result<Prepared, StorageError> {
        let name = file_name(number);
        let file = match disk.open(&name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Damage::missing(disk, &name).into()),
            opened => opened?,
        };
        let header = FileHeader::decode(&file.read(0, BLOCK)?).filter(|header| header.number == number);
        let header = header.ok_or_else(|| Damage::at(disk, &name, 0))?;
        StorageError::check_version(disk, &name, header.version)?;
        Ok(Prepared { header, file })
    }

    /// Opens a file whose header is damaged. Its first batch repeats the salt.
    pub(crate) fn salvage(disk: &dyn Disk, number: u64) -> Option<Prepared> {
        let file = disk.open(&file_name(number)).ok()?;
        let first = file.read(BLOCK as u64, BLOCK).ok()?;
        let salt = u64::from_le_bytes(*first.first_chunk()?);
        BatchHeader::decode(&first, salt)?;
        Some(Prepared { header: FileHeader { version: FORMAT_VERSION, number, size: file.size().ok()?, salt }, file })
    }
}

/// The blocking work of getting the next file ready.
pub struct Preparation {
    pub(crate) number: u64,
    pub(crate) size: u64,
    /// The size that will do where space is short.
    pub(crate) sparing_size: u64,
    /// A file that a checkpoint has covered.
    pub(crate) recycled: Option<u64>,
}

impl Preparation {
    /// Takes as little new space as it can.
    pub fn sparing(self) -> Preparation {
        Preparation { size: self.sparing_size, ..self }
    }

    pub fn run(self, disk: &dyn Disk) -> io::Result<Prepared> {
        let source = self.recycled.map_or(UNFINISHED.to_owned(), file_name);
        let header =
            FileHeader { version: FORMAT_VERSION, number: self.number, size: self.size, salt: fastrand::u64(1..) };
        let file = disk.open_or_create(&source)?;
        if let Err(error) = fill(&*file, self.size, self.recycled.is_some()) {
            disk.remove(&source)?;
            return Err(error);
        }
        file.write_at(&header.encode(), 0)?;
        file.sync()?;
        disk.rename(&source, &file_name(self.number))?;
        // Otherwise the marker could outlive the name that it vouches for.
        disk.sync_folder(FOLDER)?;
        // The file has its number now, so the attempt cannot be repeated as if the disk were merely full.
        mark(disk, self.number.checked_sub(1).filter(|&previous| previous > 0), self.number)
            .map_err(io::Error::other)?;
        // Opened again only so that errors give its new name.
        let file = disk.open(&file_name(self.number)).unwrap_or(file);
        file.claim()?;
        Ok(Prepared { header, file })
    }
}

/// Writes real zeros, because syncing space that is merely allocated costs a file-system commit each time.
fn fill(file: &dyn File, size: u64, is_recycled: bool) -> io::Result<()> {
    let filled = if is_recycled { file.size()?.min(size) / BLOCK as u64 * BLOCK as u64 } else { 0 };
    if file.size()? != filled {
        file.truncate(filled)?;
    }
    let zeros = disk::zeros(ZERO_FILL_STEP.min(size - filled) as usize);
    (filled..size)
        .step_by(ZERO_FILL_STEP as usize)
        .try_for_each(|at| file.write_at(&zeros[..ZERO_FILL_STEP.min(size - at) as usize], at))
}
