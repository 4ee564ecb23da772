//! An ext4 file system of a test's own, on a loop device.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::support::{Broker, Folder, run, wait_until};

/// `FS_IOC_SHUTDOWN` without a log flush: what is unsynced vanishes, and all further I/O fails.
const SHUTDOWN: &str = "
import fcntl, os, struct, sys
assert os.path.ismount(sys.argv[1])
volume = os.open(sys.argv[1], os.O_RDONLY)
os.write(1, b'!')
if os.read(0, 1):
    fcntl.ioctl(volume, 0x8004587D, struct.pack('I', 2))
";

/// Declare it before its broker, which must end first.
pub struct Volume(TempDir);

impl Volume {
    pub fn new(mebibytes: u64) -> Volume {
        let volume = Volume(TempDir::with_prefix("spillway-volume-").unwrap());
        File::create(volume.image()).unwrap().set_len(mebibytes << 20).unwrap();
        // No blocks are kept back for root, which the broker is here.
        run(Command::new("mkfs.ext4").args(["-q", "-b", "4096", "-m", "0"]).arg(volume.image()), "").success();
        fs::create_dir(volume.root()).unwrap();
        volume.mount();
        volume
    }

    fn image(&self) -> PathBuf {
        self.0.path().join("image")
    }

    fn root(&self) -> PathBuf {
        self.0.path().join("mounted")
    }

    pub fn data(&self) -> PathBuf {
        self.root().join("lib/spillway")
    }

    fn mount(&self) {
        let mounted = run(Command::new("mount").args(["-o", "loop"]).arg(self.image()).arg(self.root()), "");
        assert!(mounted.status.success(), "these tests need root and loop devices: {}", mounted.stderr);
    }

    /// Starts a broker whose data folder is on this volume, without waiting for it.
    pub fn launch(&self, config: &str) -> Broker {
        let folder = Folder::new(config);
        Broker::launch_command(folder.serve_on(&self.data()), folder)
    }

    pub fn start(&self, config: &str) -> Broker {
        let mut broker = self.launch(config);
        broker.wait_until_ready();
        broker
    }

    /// Got ready ahead, so that the cut itself takes only microseconds.
    pub fn power_switch(&self) -> PowerSwitch {
        let mut switch = self.power_switch_for_later();
        switch.wait_until_ready();
        switch
    }

    /// It gets ready in the background.
    pub fn power_switch_for_later(&self) -> PowerSwitch {
        let mut python = Command::new("python3");
        python.args(["-c", SHUTDOWN]).arg(self.root()).stdin(Stdio::piped()).stdout(Stdio::piped());
        PowerSwitch(python.spawn().expect("these tests need python3"))
    }

    pub fn restore_power(&self) {
        // A dead process's io_uring holds its files a little longer.
        wait_until("the volume to unmount", || run(Command::new("umount").arg(self.root()), "").status.success());
        self.mount();
    }

    /// Every file and folder in a part of the data folder, or with `""` on the whole volume.
    pub fn names_in(&self, part: &str) -> Vec<PathBuf> {
        fn list(folder: &Path, depth: usize) -> Vec<PathBuf> {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            entries
                .flat_map(|path| if depth > 0 { [list(&path, depth - 1), vec![path]].concat() } else { vec![path] })
                .collect()
        }
        if part.is_empty() { list(&self.root(), 3) } else { list(&self.data().join(part), 0) }
    }

    /// Another program's file takes every last byte.
    pub fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.root().join("foreign")).unwrap();
        // Syncing gives back what the file system had set aside, so it takes several passes.
        for size in [1 << 20, 4096, 4096] {
            let error = std::iter::repeat_with(|| file.write_all(&vec![1; size])).find_map(Result::err).unwrap();
            assert_eq!(error.kind(), ErrorKind::StorageFull);
            file.sync_all().unwrap();
        }
    }

    pub fn remove_filling(&self) {
        fs::remove_file(self.root().join("foreign")).unwrap();
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        // Lazily, so that it works whatever a failed test has left open.
        _ = Command::new("umount").arg("--lazy").arg(self.root()).status();
    }
}

pub struct PowerSwitch(Child);

impl PowerSwitch {
    fn wait_until_ready(&mut self) {
        if let Some(mut output) = self.0.stdout.take() {
            output.read_exact(&mut [0]).unwrap();
        }
    }

    pub fn cut(self) {
        PowerSwitch::cut_together(vec![self]);
    }

    pub fn cut_together(mut switches: Vec<PowerSwitch>) {
        switches.iter_mut().for_each(PowerSwitch::wait_until_ready);
        switches.iter_mut().for_each(|switch| switch.0.stdin.take().unwrap().write_all(b"!").unwrap());
        assert!(switches.iter_mut().all(|switch| switch.0.wait().unwrap().success()), "the power was not cut");
    }
}

impl Drop for PowerSwitch {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.0.wait();
    }
}
