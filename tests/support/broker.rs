//! A broker process on free ports, with a folder of its own.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::program::Process;
use super::{Client, Frame, numbers, spillway, wait_for, wait_until};

/// Holds a broker's configuration, data and log, and goes away with the test.
pub struct Folder(TempDir);

impl Folder {
    pub fn new(config: &str) -> Folder {
        let folder = Folder(TempDir::with_prefix("spillway-test-").unwrap());
        folder.write_config(config);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write_config(&self, config: &str) {
        fs::write(self.path("spillway.toml"), config).unwrap();
    }

    /// `spillway serve` with this folder's configuration file and no other flag.
    pub fn serve_bare(&self) -> Command {
        let mut command = spillway();
        command.arg("serve").arg("--config").arg(self.path("spillway.toml"));
        command
    }

    /// `spillway serve` on this folder's data and on free ports.
    pub fn serve(&self) -> Command {
        self.serve_on(&self.path("data"))
    }

    pub fn serve_on(&self, data: &Path) -> Command {
        let mut command = self.serve_bare();
        command.arg("--data-dir").arg(data);
        command.args(["--stomp", "127.0.0.1:0", "--amqp", "127.0.0.1:0", "--admin", "127.0.0.1:0"]);
        command
    }

    /// The size of all files under a path in this folder, such as `data/journal`.
    pub fn bytes_in(&self, name: &str) -> u64 {
        fn measure(path: &Path) -> u64 {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().map(|entry| measure(&entry.path())).sum(),
                // A running broker may delete a file between the listing and this call.
                Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
            }
        }
        measure(&self.path(name))
    }
}

pub struct Broker {
    /// Declared before `folder`, so that it ends before its files go.
    process: Process,
    command: Command,
    pub folder: Folder,
    /// `host:port`. They change with each start.
    pub stomp: String,
    pub amqp: String,
    pub admin: String,
}

impl Broker {
    /// Starts on the given TOML text, and returns once it is ready.
    pub fn start(config: &str) -> Broker {
        let folder = Folder::new(config);
        Broker::start_command(folder.serve(), folder)
    }

    /// Starts with the given lines as the address settings of one match.
    pub fn with_settings(pattern: &str, settings: &str) -> Broker {
        Broker::start(&format!("[address-settings.\"{pattern}\"]\n{settings}"))
    }

    pub fn start_command(command: Command, folder: Folder) -> Broker {
        let mut broker = Broker::launch_command(command, folder);
        broker.wait_until_ready();
        broker
    }

    /// Does not wait for it.
    pub fn launch_command(mut command: Command, folder: Folder) -> Broker {
        let process = spawn(&mut command, &folder);
        Broker { process, command, folder, stomp: String::new(), amqp: String::new(), admin: String::new() }
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        assert_eq!(self.process.0.try_wait().unwrap(), None, "the broker ended by itself");
        self.process.kill();
    }

    pub fn is_running(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_none()
    }

    pub fn kill_if_running(&mut self) {
        self.process.kill();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.0)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.process.wait_for_exit()
    }

    /// A clean stop.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().code(), Some(0));
    }

    /// Starts a stopped or killed broker without waiting for it.
    pub fn launch(&mut self) {
        self.process = spawn(&mut self.command, &self.folder);
    }

    pub fn start_again(&mut self) {
        self.launch();
        self.wait_until_ready();
    }

    pub fn kill_and_restart(&mut self) {
        self.kill();
        self.start_again();
    }

    pub fn stop_and_restart(&mut self) {
        self.stop();
        self.start_again();
    }

    /// What the latest start has logged.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path("log")).unwrap()).into_owned()
    }

    /// Returns the first line that contains `text`.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        wait_for(|| {
            let log = self.log();
            let line = log.split_inclusive('\n').find(|line| line.contains(text) && line.ends_with('\n'));
            line.map(String::from).ok_or_else(|| format!("no log line has {text:?}"))
        })
    }

    /// A STOMP 1.2 connection.
    pub fn connect(&self) -> Client {
        self.connect_with("1.2", &[])
    }

    pub fn connect_with(&self, version: &'static str, headers: &[(&str, &str)]) -> Client {
        let mut client = Client::open(&self.stomp);
        client.handshake(version, headers);
        client
    }

    /// Sends on a connection of its own, and waits for every receipt.
    #[track_caller]
    pub fn send_all(&self, frames: impl IntoIterator<Item = Frame>) {
        self.connect().request_all(frames);
    }

    /// A new connection with one `client-individual` subscription.
    #[track_caller]
    pub fn subscriber(&self, destination: &str, headers: &[(&str, &str)]) -> Client {
        let (mut client, subscribe) = (self.connect(), Frame::subscribe(destination, "client-individual"));
        client.request(headers.iter().fold(subscribe, |frame, (name, value)| frame.with(name, value)));
        client
    }

    /// Consumes everything in a queue, and checks that this is exactly what the broker had counted.
    #[track_caller]
    pub fn drain(&self, queue: &str) -> Vec<Frame> {
        let destination = format!("/queue/{queue}");
        let mut client = self.connect();
        let count = self.queue(queue).number("message_count");
        client.subscribe(&destination, "client-individual");
        let messages = client.consume(count as usize);
        self.wait_for_queue(queue, "message_count", 0);
        client.assert_nothing_more_from(&destination);
        client.disconnect();
        messages
    }

    /// Drains a queue that must hold just these numbered messages, intact and in order.
    #[track_caller]
    pub fn assert_drains(&self, queue: &str, expected: Range<u64>) {
        assert_eq!(numbers(&self.drain(queue)), Vec::from_iter(expected), "in the queue {queue}");
    }

    /// A replay from `start` must bring just these numbered messages.
    #[track_caller]
    pub fn assert_replays(&self, destination: &str, start: impl ToString, expected: Range<u64>) {
        let mut reader = self.subscriber(destination, &[("from-offset", &start.to_string())]);
        assert_eq!(numbers(&reader.consume(expected.clone().count())), Vec::from_iter(expected));
        let queues = self.get("/queues").field("items");
        let mut replays = queues.as_array().unwrap().iter().filter(|queue| queue["temporary"] == true);
        assert!(replays.all(|queue| queue["message_count"] == 0), "there is more: {queues}");
        reader.disconnect();
    }

    pub fn wait_until_ready(&mut self) {
        wait_until("the broker to log that it is ready", || {
            assert_eq!(self.process.0.try_wait().unwrap(), None, "the broker did not start");
            let log = self.log();
            log.split_once("admin API listening on ").is_some_and(|(_, rest)| rest.contains(" ready"))
        });
        let labels = ["STOMP listening on ", "AMQP listening on ", "admin API listening on "];
        [self.stomp, self.amqp, self.admin] = labels.map(|label| {
            let line = self.wait_for_log(label);
            line.split_once(label).unwrap().1.split_whitespace().next().unwrap().to_owned()
        });
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines = Vec::from_iter(log.lines());
            eprintln!("--- end of the broker's log ---\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        }
    }
}

fn spawn(command: &mut Command, folder: &Folder) -> Process {
    let log = File::create(folder.path("log")).unwrap();
    Process(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap())
}
