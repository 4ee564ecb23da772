//! Runs the binary as a shell would.

use std::io::{Read, Seek, Write};
use std::process::{Child, Command, ExitStatus};

use super::wait_for;

/// The binary, shielded from the variables of whoever runs the tests.
pub fn spillway() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spillway"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("SPILLWAY_") || name == "RUST_LOG" {
            command.env_remove(name);
        }
    }
    command
}

/// A child that a failing test cannot leave behind.
pub struct Process(pub Child);

impl Process {
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for(|| self.0.try_wait().unwrap().ok_or_else(|| "the process is still running".into()))
    }

    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Standard output of a run that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert!(self.status.success(), "{self:?}");
        self.stdout
    }

    /// Standard error of a run that must have failed in an orderly way.
    #[track_caller]
    pub fn failure(self) -> String {
        assert!(self.status.code().is_some_and(|code| code != 0) && !self.stderr.contains("panicked"), "{self:?}");
        self.stderr
    }
}

/// Runs a command to its end. Files stand in for pipes, which could fill up.
#[track_caller]
pub fn run(command: &mut Command, input: &str) -> Outcome {
    let [mut stdin, stdout, stderr] = [(); 3].map(|()| tempfile::tempfile().unwrap());
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    command.stdin(stdin).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
    let status = Process(command.spawn().unwrap()).wait_for_exit();
    let [stdout, stderr] = [stdout, stderr].map(|mut file| {
        let mut text = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut text).unwrap();
        text
    });
    Outcome { status, stdout, stderr }
}
