//! A backup travels as a tar archive: the pages that a checkpoint lists, and last the checkpoint.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use spillway_journal::disk::{self, BLOCK, Buffer, Disk, File};
use spillway_paging::{BlockImage, LogId, Place};

use super::restore::BACKUP;
use super::{Contents, Error, Progress, ensure, folder, since_epoch};
use crate::storage::Checkpoint;

const PIECE: usize = 1 << 20;

/// Keeps the broker from removing page files until it is dropped.
pub struct Backup {
    disk: Arc<dyn Disk>,
    _hold: Box<dyn Send>,
}

impl Backup {
    pub(crate) fn new(disk: Arc<dyn Disk>, hold: impl Send + 'static) -> Backup {
        Backup { disk, _hold: Box::new(hold) }
    }

    /// Blocks.
    pub fn write_to(self, out: impl Write) -> Result<(), Error> {
        let disk = &*self.disk;
        // Opened once, because the next compaction may replace the file at any time.
        let file = disk.open(Checkpoint::FILE)?;
        let mut archive = tar::Builder::new(out);
        for (name, (log, places)) in listed_pages(&Checkpoint::read(disk, &*file)?) {
            // A copy of damage would pass for a copy of the data.
            places.iter().try_for_each(|place| place.read(disk, log).map(drop))?;
            // The broker may be writing beyond the part that is listed.
            let len = places.iter().map(|place| u64::from(place.at) + place.padded_len()).max().unwrap_or(0);
            append(&mut archive, &name, disk.open(&name)?, len)?;
        }
        let len = file.size()?;
        append(&mut archive, Checkpoint::FILE, file, len)?;
        Ok(archive.into_inner()?.flush()?)
    }
}

fn listed_pages(checkpoint: &Checkpoint) -> BTreeMap<String, (LogId, Vec<Place>)> {
    let mut pages = BTreeMap::new();
    for log in &checkpoint.store.logs {
        for block in &log.blocks {
            if let BlockImage::Listed { place, .. } = block {
                pages.entry(place.file_name(log.id)).or_insert((log.id, Vec::new())).1.push(*place);
            }
        }
    }
    pages
}

fn append(archive: &mut tar::Builder<impl Write>, name: &str, file: Arc<dyn File>, len: u64) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(len);
    header.set_mode(0o640);
    header.set_mtime(since_epoch().as_secs());
    let pieces = Pieces { file, at: 0, piece: io::Cursor::new(disk::buffer(0)) };
    archive.append_data(&mut header, name, pieces.take(len))
}

/// Reads a file in the aligned pieces that direct I/O needs.
struct Pieces {
    file: Arc<dyn File>,
    at: u64,
    piece: io::Cursor<Buffer>,
}

impl Read for Pieces {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = io::Cursor::new(self.file.read(self.at, PIECE)?);
            self.at += self.piece.get_ref().len() as u64;
        }
        self.piece.read(out)
    }
}

/// Fills a new or empty folder from the archive that `request` opens, syncs it and reads it back.
/// Returns the number of messages.
pub fn receive_backup<R: Read>(
    path: &Path,
    request: impl FnOnce() -> io::Result<R>,
    progress: Progress,
) -> Result<u64, Error> {
    folder::create(path, |disk| {
        let cut_short =
            |cause: String| Error::Invalid(format!("the backup is incomplete, so nothing was kept: {cause}"));
        unpack(&**disk, request()?, str::to_owned).map_err(|error| cut_short(error.to_string()))?;
        let mut checkpoint = Checkpoint::load(&**disk)?
            .ok_or_else(|| cut_short("the broker ended it early; its log says why".into()))?;
        disk.sync_folder(spillway_paging::FOLDER)?;
        (checkpoint.position, checkpoint.mark) = (spillway_journal::create_empty(&**disk)?, None);
        checkpoint.save(&**disk)?;
        let findings = Contents::load(disk.clone())?.verify(progress)?;
        let messages = findings.require_sound().map_err(|error| cut_short(error.to_string()))?;
        folder::mark(&**disk, BACKUP)?;
        Ok(messages)
    })
}

/// `place` gives the name that a file of the archive is written under.
pub fn unpack(disk: &dyn Disk, input: impl Read, place: impl Fn(&str) -> String) -> Result<(), Error> {
    let mut piece = disk::zeros(PIECE);
    for entry in tar::Archive::new(input).entries()? {
        let mut entry = entry?;
        let (name, len) = (String::from_utf8_lossy(&entry.path_bytes()).into_owned(), entry.size());
        let is_page = Path::new(&name).parent() == Some(Path::new(spillway_paging::FOLDER)) && name.ends_with(".page");
        let is_expected = (is_page || name == Checkpoint::FILE) && len.is_multiple_of(BLOCK as u64);
        ensure(is_expected, || format!("{name:?} does not belong in a backup"))?;
        let file = disk.open_or_create(&place(&name))?;
        for at in (0..len).step_by(PIECE) {
            let piece = &mut piece[..PIECE.min((len - at) as usize)];
            entry.read_exact(piece)?;
            file.write_at(piece, at)?;
        }
        file.sync()?;
    }
    Ok(())
}
