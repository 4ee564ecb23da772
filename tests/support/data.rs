//! The data tools, and the files that they work on.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Broker, Folder, Outcome, run, spillway};

impl Folder {
    /// `spillway data TOOL` on this folder's data.
    #[track_caller]
    pub fn data(&self, tool: &str) -> Outcome {
        self.data_with_input(tool, "")
    }

    #[track_caller]
    pub fn data_with_input(&self, tool: &str, input: &str) -> Outcome {
        run(spillway().args(["data", tool, "--data-dir"]).arg(self.path("data")), input)
    }

    /// Unpacks an archive from `tests/fixtures/`, such as `0.1.0/lone`, as its data.
    #[track_caller]
    pub fn with_fixture(self, name: &str) -> Folder {
        let archive = format!("{}/../tests/fixtures/{name}.tar.gz", env!("CARGO_MANIFEST_DIR"));
        fs::create_dir(self.path("data")).unwrap();
        run(Command::new("tar").args(["-xmzf", &archive, "-C"]).arg(self.path("data")), "").success();
        self
    }

    pub fn start(self) -> Broker {
        Broker::start_command(self.serve(), self)
    }

    /// Every file under a path in this folder, with its bytes.
    pub fn files(&self, name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        fn collect(path: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| collect(&entry.unwrap().path())).collect(),
                Err(_) => fs::read(path).into_iter().map(|bytes| (path.to_owned(), bytes)).collect(),
            }
        }
        collect(&self.path(name))
    }

    /// Flips a bit where `text` first occurs under a path in this folder, and returns that file's name.
    #[track_caller]
    pub fn damage(&self, name: &str, text: &[u8]) -> String {
        for (path, mut bytes) in self.files(name) {
            if let Some(at) = bytes.windows(text.len()).position(|window| window == text) {
                bytes[at] ^= 1;
                fs::write(&path, bytes).unwrap();
                return path.display().to_string();
            }
        }
        panic!("nothing under {name} holds {:?}", String::from_utf8_lossy(text));
    }
}
