//! A disk in memory that keeps only what POSIX promises.
//!
//! At a power cut, each unsynced sector and each unsynced change to a folder is kept or lost on its own, so
//! writes are torn, dropped and reordered. Everything follows from the seed.

use std::any::Any;
use std::collections::{BTreeMap, HashSet};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Poll};

use super::{Disk, File, SyncedWriter, Write};

const SECTOR: usize = 512;

#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

struct State {
    random: fastrand::Rng,
    /// Files and folders, by their number.
    nodes: Vec<Node>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    capacity: u64,
    /// Changes until the disk stops answering.
    fuse: Option<u64>,
}

#[derive(Default)]
struct Node {
    data: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(usize, Vec<u8>)>,
}

/// A creation, a removal, or both at once: a rename.
struct NameChange {
    removed: Option<String>,
    added: Option<(String, usize)>,
}

impl NameChange {
    fn folder(&self) -> &str {
        folder_of(self.added.as_ref().map(|(name, _)| name).or(self.removed.as_ref()).map_or("", String::as_str))
    }

    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.removed {
            names.remove(name);
        }
        if let Some((name, node)) = &self.added {
            names.retain(|_, other| other != node);
            names.insert(name.clone(), *node);
        }
    }
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn overwrite(data: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    data.resize(data.len().max(at + bytes.len()), 0);
    data[at..at + bytes.len()].copy_from_slice(bytes);
}

impl Node {
    fn sync(&mut self, range: Range<usize>) {
        for (at, bytes) in self.unsynced.extract_if(.., |(at, _)| range.contains(at)) {
            overwrite(&mut self.durable, at, &bytes);
        }
    }
}

impl State {
    fn check_power(&self) -> io::Result<()> {
        if self.fuse == Some(0) { Err(io::Error::other("the simulated disk has failed")) } else { Ok(()) }
    }

    fn begin_change(&mut self) -> io::Result<()> {
        self.check_power()?;
        self.fuse = self.fuse.map(|left| left - 1);
        Ok(())
    }

    fn change_name(&mut self, removed: Option<&str>, added: Option<(&str, usize)>) -> io::Result<()> {
        self.begin_change()?;
        let change =
            NameChange { removed: removed.map(Into::into), added: added.map(|(name, node)| (name.into(), node)) };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.check_power()?;
        self.names.get(name).copied().ok_or_else(|| io::Error::new(ErrorKind::NotFound, name))
    }

    fn find_or_create(&mut self, name: &str) -> io::Result<usize> {
        if !self.names.contains_key(name) {
            if !folder_of(name).is_empty() {
                self.find(folder_of(name))?;
            }
            self.nodes.push(Node::default());
            self.change_name(None, Some((name, self.nodes.len() - 1)))?;
        }
        self.find(name)
    }

    fn free_space(&self) -> u64 {
        self.capacity.saturating_sub(self.names.values().map(|&node| self.nodes[node].data.len() as u64).sum())
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> SimDisk {
        SimDisk(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            nodes: Vec::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_names: Vec::new(),
            capacity: 1 << 40,
            fuse: None,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the lock panics")
    }

    /// Makes every operation fail after so many more changes; `None` mends the disk.
    pub fn fail_after(&self, changes: Option<u64>) {
        self.state().fuse = changes;
    }

    pub fn has_failed(&self) -> bool {
        self.state().check_power().is_err()
    }

    /// Resizes the disk so that this much is free.
    pub fn leave_free(&self, bytes: u64) {
        let mut state = self.state();
        state.capacity = u64::MAX;
        state.capacity = u64::MAX - state.free_space() + bytes;
    }

    /// Loses a random part of all that is not synced, and powers on again.
    pub fn cut_power(&self) {
        let State { random, nodes, names, durable_names, unsynced_names, fuse, .. } = &mut *self.state();
        let mut odds = || [0.0, 0.5, 0.97, 1.0][random.usize(..4)];
        let (name_odds, sector_odds) = (odds(), odds());
        for change in unsynced_names.drain(..).filter(|_| random.f64() < name_odds) {
            change.apply(durable_names);
        }
        *names = durable_names.clone();
        durable_names.retain(|name, _| folder_of(name).is_empty() || names.contains_key(folder_of(name)));
        *names = durable_names.clone();
        let named: HashSet<usize> = names.values().copied().collect();
        for (number, node) in nodes.iter_mut().enumerate() {
            if !named.contains(&number) {
                *node = Node::default();
                continue;
            }
            for (at, bytes) in node.unsynced.drain(..).filter(|_| random.f64() < sector_odds) {
                overwrite(&mut node.durable, at, &bytes);
            }
            if random.bool() {
                node.durable.resize(node.data.len(), 0);
            }
            node.data = node.durable.clone();
        }
        *fuse = None;
    }

    fn file(&self, node: usize) -> Arc<dyn File> {
        Arc::new(SimFile { disk: self.clone(), node })
    }
}

impl Disk for SimDisk {
    fn open(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.file(self.state().find(name)?))
    }

    fn open_or_create(&self, name: &str) -> io::Result<Arc<dyn File>> {
        Ok(self.file(self.state().find_or_create(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let node = state.find(from)?;
        state.change_name(Some(from), Some((to, node)))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.state().change_name(Some(name), None)
    }

    fn create_folder(&self, folder: &str) -> io::Result<()> {
        self.state().find_or_create(folder).map(drop)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let state = self.state();
        state.check_power()?;
        let inside = state.names.keys().filter(|name| folder_of(name) == folder);
        Ok(inside.map(|name| name[folder.len()..].trim_start_matches('/').to_owned()).collect())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let state = &mut *self.state();
        state.begin_change()?;
        for change in state.unsynced_names.extract_if(.., |change| change.folder() == folder) {
            change.apply(&mut state.durable_names);
        }
        Ok(())
    }

    fn free_space(&self) -> io::Result<u64> {
        let state = self.state();
        state.check_power().map(|()| state.free_space())
    }

    fn synced_writer(&self) -> io::Result<Box<dyn SyncedWriter>> {
        Ok(Box::new(SimWriter { disk: self.clone(), in_flight: Vec::new() }))
    }

    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }
}

struct SimFile {
    disk: SimDisk,
    node: usize,
}

impl File for SimFile {
    fn read_at(&self, buffer: &mut [u8], at: u64) -> io::Result<usize> {
        let state = self.disk.state();
        state.check_power()?;
        io::Read::read(&mut state.nodes[self.node].data.get(at as usize..).unwrap_or_default(), buffer)
    }

    fn write_at(&self, buffer: &[u8], at: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.begin_change()?;
        let growth = (at + buffer.len() as u64).saturating_sub(state.nodes[self.node].data.len() as u64);
        if growth > 0 && growth > state.free_space() {
            return Err(ErrorKind::StorageFull.into());
        }
        let node = &mut state.nodes[self.node];
        overwrite(&mut node.data, at as usize, buffer);
        node.unsynced.extend((at as usize..).step_by(SECTOR).zip(buffer.chunks(SECTOR).map(Vec::from)));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state();
        state.begin_change()?;
        let node = &mut state.nodes[self.node];
        node.unsynced.clear();
        node.durable.clone_from(&node.data);
        Ok(())
    }

    fn size(&self) -> io::Result<u64> {
        let state = self.disk.state();
        state.check_power().map(|()| state.nodes[self.node].data.len() as u64)
    }

    fn truncate(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.begin_change()?;
        state.nodes[self.node].data.resize(len as usize, 0);
        Ok(())
    }

    fn claim(&self) -> io::Result<()> {
        Ok(())
    }
}

struct SimWriter {
    disk: SimDisk,
    in_flight: Vec<Write>,
}

impl SyncedWriter for SimWriter {
    fn name(&self) -> &'static str {
        "simulated"
    }

    fn submit(&mut self, write: Write) -> io::Result<()> {
        write.file.write_at(&write.buffer, write.at)?;
        self.in_flight.push(write);
        Ok(())
    }

    /// Completes a random write, or for now none. Syncs nothing but that write's own sectors.
    fn poll_complete(&mut self, context: &mut Context) -> Poll<io::Result<Write>> {
        let mut state = self.disk.state();
        if self.in_flight.is_empty() {
            return Poll::Pending;
        }
        if state.random.bool() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        state.begin_change()?;
        let write = self.in_flight.swap_remove(state.random.usize(..self.in_flight.len()));
        let file: &SimFile = (&*write.file as &dyn Any).downcast_ref().expect("a file of this disk");
        state.nodes[file.node].sync(write.at as usize..write.at as usize + write.buffer.len());
        Poll::Ready(Ok(write))
    }
}
