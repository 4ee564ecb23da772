//! The operating system's files.

use std::any::Any;
use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::io::Errno;

use super::sync_writer::SyncWriter;
use super::{BLOCK, Disk, File, SyncedWriter};

/// How the journal is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Backend {
    /// io_uring, or `Sync` where the system refuses it.
    #[default]
    Auto,
    IoUring,
    /// `pwrite` and `fdatasync`.
    Sync,
}

#[cfg(target_os = "linux")]
const O_DIRECT: i32 = rustix::fs::OFlags::DIRECT.bits() as i32;
#[cfg(not(target_os = "linux"))]
const O_DIRECT: i32 = 0;

/// For a file system that reports no size, as ramfs and some FUSE ones do. Only a failed write shows that it is full.
const UNKNOWN_ROOM: u64 = 1 << 50;

pub struct OsDisk {
    root: PathBuf,
    backend: Backend,
    direct: AtomicBool,
    /// Kept open, so that running out of descriptors cannot fail a sync. The data folder's holds the lock.
    folders: Mutex<HashMap<String, Arc<fs::File>>>,
}

impl OsDisk {
    /// Creates the folder if need be, and locks it against a second process.
    pub fn open(root: &Path, backend: Backend) -> io::Result<OsDisk> {
        let root = std::path::absolute(root)?;
        let created = root.ancestors().take_while(|folder| !folder.exists()).count();
        fs::create_dir_all(&root).map_err(failed("create the data folder", &root))?;
        for parent in root.ancestors().skip(1).take(created) {
            fs::File::open(parent).and_then(|parent| parent.sync_all()).map_err(sync_failed(parent))?;
        }
        let lock = fs::File::open(&root).map_err(failed("open the data folder", &root))?;
        match lock.try_lock() {
            Ok(()) => {
                let folders = Mutex::new(HashMap::from([(String::new(), Arc::new(lock))]));
                Ok(OsDisk { root, backend, direct: AtomicBool::new(true), folders })
            }
            Err(fs::TryLockError::WouldBlock) => Err(io::Error::new(
                ErrorKind::WouldBlock,
                format!("the data folder {} is locked: another spillway process is using it", root.display()),
            )),
            Err(fs::TryLockError::Error(error)) => Err(failed("lock the data folder", &root)(error)),
        }
    }

    fn open_file(&self, name: &str, create: bool) -> io::Result<Arc<dyn File>> {
        let path = self.root.join(name);
        let direct = self.direct.load(Ordering::Relaxed);
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create).mode(0o640).custom_flags(if direct { O_DIRECT } else { 0 });
        match options.open(&path) {
            Err(error) if direct && error.kind() == ErrorKind::InvalidInput => {
                if self.direct.swap(false, Ordering::Relaxed) {
                    tracing::warn!(
                        "this file system refuses O_DIRECT; writes go through the page cache and are still synced"
                    );
                }
                self.open_file(name, create)
            }
            opened => Ok(Arc::new(OsFile { file: opened.map_err(failed("open", &path))?, path })),
        }
    }
}

impl Disk for OsDisk {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(name, false)
    }

    fn open_or_create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        self.open_file(name, true)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.root.join(from);
        fs::rename(&from, self.root.join(to)).map_err(failed("rename", &from))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.root.join(name);
        tolerate(ErrorKind::NotFound, fs::remove_file(&path)).map_err(failed("remove", &path))
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        let path = self.root.join(folder);
        tolerate(ErrorKind::AlreadyExists, fs::create_dir(&path)).map_err(failed("create", &path))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let path = self.root.join(folder);
        let names = fs::read_dir(&path).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<Vec<_>>>()
        });
        let mut names = tolerate(ErrorKind::NotFound, names).map_err(failed("list", &path))?;
        names.sort();
        Ok(names)
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let path = self.root.join(folder);
        let folder = match self.folders.lock().expect("no holder of the lock panics").entry(folder.to_owned()) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(new) => new.insert(Arc::new(fs::File::open(&path).map_err(failed("open", &path))?)).clone(),
        };
        folder.sync_all().map_err(sync_failed(&path))
    }

    fn free_space(&self) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(&self.root).map_err(|errno| failed("measure", &self.root)(errno.into()))?;
        Ok(if stats.f_blocks == 0 { UNKNOWN_ROOM } else { stats.f_bavail.saturating_mul(stats.f_frsize) })
    }

    fn set_aside(&self, name: &str, len: u64) -> io::Result<()> {
        let opened = self.open_or_create(name)?;
        let OsFile { file, path } = OsFile::of(&*opened);
        if opened.size()? > len {
            return opened.truncate(len);
        }
        match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, len) {
            Err(Errno::OPNOTSUPP) => Ok(()),
            allocated => allocated.map_err(|errno| failed("grow", path)(errno.into())),
        }
    }

    fn synced_writer(&self) -> io::Result<Box<dyn SyncedWriter>> {
        if self.backend == Backend::Sync {
            return Ok(Box::new(SyncWriter::new()?));
        }
        match uring_writer() {
            Ok(writer) => Ok(writer),
            Err(error) if self.backend == Backend::Auto => {
                tracing::info!("io_uring is not available ({error}); the journal uses pwrite and fdatasync");
                Ok(Box::new(SyncWriter::new()?))
            }
            Err(error) => Err(io::Error::other(format!(
                "io_uring is not available ({error}); set journal.type to \"auto\" or \"sync\""
            ))),
        }
    }

    fn describe(&self, name: &str) -> String {
        self.root.join(name).display().to_string()
    }
}

#[cfg(target_os = "linux")]
fn uring_writer() -> io::Result<Box<dyn SyncedWriter>> {
    Ok(Box::new(super::uring_writer::UringWriter::new()?))
}

#[cfg(not(target_os = "linux"))]
fn uring_writer() -> io::Result<Box<dyn SyncedWriter>> {
    Err(io::Error::new(ErrorKind::Unsupported, "it needs Linux"))
}

pub(super) struct OsFile {
    pub file: fs::File,
    pub path: PathBuf,
}

impl OsFile {
    pub fn of(file: &dyn File) -> &OsFile {
        (file as &dyn Any).downcast_ref().expect("a writer is given the files of its own disk")
    }
}

impl File for OsFile {
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let mut read = 0;
        // Only the end of the file leaves a read short of a block.
        while read < buffer.len() && read % BLOCK == 0 {
            match self.file.read_at(&mut buffer[read..], at + read as u64) {
                Ok(0) => break,
                Ok(more) => read += more,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(failed("read", &self.path)(error)),
            }
        }
        Ok(read)
    }

    fn write_at(&self, buffer: &[u8], at: u64) -> io::Result<()> {
        self.file.write_all_at(buffer, at).map_err(failed("write", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(sync_failed(&self.path))
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(failed("measure", &self.path))?.len())
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len).map_err(failed("truncate", &self.path))
    }

    /// A killed process's io_uring writes can outlive it. They hold its file open, and with it this lock.
    fn claim(&self) -> io::Result<()> {
        self.file.lock().map_err(failed("lock", &self.path))
    }
}

fn tolerate<T: Default>(kind: ErrorKind, result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == kind { Ok(T::default()) } else { Err(error) })
}

pub(super) fn failed(action: &str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| {
        let is_out_of_descriptors = matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
        let kind = if is_out_of_descriptors { ErrorKind::QuotaExceeded } else { error.kind() };
        io::Error::new(kind, format!("cannot {action} {}: {error}", path.display()))
    }
}

/// Drops the error's kind, so that nobody takes a failed sync for a full disk and tries again.
fn sync_failed(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::other(failed("sync", path)(error))
}
