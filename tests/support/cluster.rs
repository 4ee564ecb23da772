//! Several brokers that form a cluster on loopback.

use std::fs;
use std::net::TcpListener;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex};

use rustix::process::{Signal, WaitOptions, waitpid};
use serde_json::Value;

use super::{Broker, Folder, wait_for, wait_until};

pub const SECRET: &str = "a secret that only these nodes know";
pub const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// An address that stays free while its node is down, since no other test uses its host.
pub fn peer_address() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    let [.., high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let host = format!("127.{}.{high}.{low}", 1 + std::process::id() % 250);
    TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string()
}

/// The right to run a cluster. Many at once would starve each other's heartbeats, and so change leaders unasked.
struct Turn;

static FREE_TURNS: Mutex<u32> = Mutex::new(2);
static TURN_ENDED: Condvar = Condvar::new();

impl Turn {
    fn take() -> Turn {
        *TURN_ENDED.wait_while(FREE_TURNS.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        Turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE_TURNS.lock().unwrap() += 1;
        TURN_ENDED.notify_one();
    }
}

/// A test must drop one before it plans the next. The nodes are numbered in the order of their names.
pub struct Cluster {
    pub nodes: Vec<Broker>,
    pub peers: Vec<String>,
    config: String,
    _turn: Turn,
}

impl Cluster {
    /// Three nodes, once all serve. `config` comes before `[cluster]`, and any `{cluster}` in it says where that goes.
    pub fn start(config: &str) -> Cluster {
        let mut cluster = Cluster::plan(3, config);
        (0..3).for_each(|_| _ = cluster.start_next());
        cluster.wait_until_formed();
        cluster
    }

    /// A leader needs only a majority, so the last node may still be empty when there is one.
    pub fn wait_until_formed(&self) {
        self.nodes.iter().for_each(Broker::wait_until_joined);
    }

    /// Starts no node yet.
    pub fn plan(size: usize, config: &str) -> Cluster {
        let config = if config.contains("{cluster}") { config.to_owned() } else { format!("{config}\n{{cluster}}") };
        Cluster { _turn: Turn::take(), nodes: Vec::new(), peers: (0..size).map(|_| peer_address()).collect(), config }
    }

    /// Writes a node's configuration and the secret.
    pub fn configure(&self, node: usize, folder: &Folder) {
        let nodes = self.peers.iter().zip(NAMES).map(|(peer, name)| format!("nodes.{name}.peer = '{peer}'\n"));
        let table =
            format!("[cluster]\nnode = '{}'\nsecret-file = 'secret'\n{}", NAMES[node], String::from_iter(nodes));
        folder.write_config(&self.config.replace("{cluster}", &table));
        fs::write(folder.path("secret"), SECRET).unwrap();
    }

    /// Starts the next node that was planned, or else one more, on an empty folder. Returns its number.
    pub fn start_next(&mut self) -> usize {
        self.start_next_in(Folder::new(""))
    }

    pub fn start_next_in(&mut self, folder: Folder) -> usize {
        let node = self.nodes.len();
        self.peers.resize_with(self.peers.len().max(node + 1), peer_address);
        self.configure(node, &folder);
        self.nodes.push(Broker::start_command(folder.serve(), folder));
        node
    }

    /// Waits until exactly one running node says that it leads, and returns its number.
    #[track_caller]
    pub fn leader(&mut self) -> usize {
        wait_for(|| match Vec::from_iter((0..self.nodes.len()).filter(|&node| self.nodes[node].is_leading()))[..] {
            [leader] => Ok(leader),
            ref others => Err(format!("these nodes lead: {others:?}")),
        })
    }

    /// Waits until a node other than `old` leads, whatever `old` believes.
    #[track_caller]
    pub fn successor(&mut self, old: usize) -> usize {
        let mut find = || (0..self.nodes.len()).find(|&node| node != old && self.nodes[node].is_leading());
        wait_for(|| find().ok_or_else(|| "no other node leads".into()))
    }

    /// Makes one of three running nodes the leader, by leaving no other that could be. One of those stays down.
    #[track_caller]
    pub fn elect(&mut self, node: usize) {
        let [first, second] = [(node + 1) % 3, (node + 2) % 3];
        // The leader has all that is committed, so it must be the last to go.
        let [behind, ahead] = if self.leader() == first { [second, first] } else { [first, second] };
        self[behind].kill();
        self[ahead].wait_for_confirm();
        self[ahead].kill();
        self[behind].start_again();
        assert_eq!(self.leader(), node);
    }

    /// The leader of three nodes, and then the other two.
    #[track_caller]
    pub fn roles(&mut self) -> [usize; 3] {
        let leader = self.leader();
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }
}

impl Broker {
    /// By its log, so that it needs no login.
    pub fn is_leading(&mut self) -> bool {
        let log = self.log();
        let last = |text| log.rfind(text);
        self.is_running() && last("leading the cluster") > last("no longer leading").max(last("handing over"))
    }

    /// Returns once all its threads stand still.
    pub fn pause(&self) {
        self.signal(Signal::STOP);
        let (_, status) = waitpid(Some(self.pid()), WaitOptions::UNTRACED).unwrap().unwrap();
        assert!(status.stopped(), "the broker ended by itself");
    }

    #[track_caller]
    pub fn wait_for_readiness(&self, status: u16) {
        wait_until(&format!("/readyz to be {status}"), || self.http("GET", "/readyz", &[], "").status == status);
    }

    /// For a node's first start.
    pub fn wait_until_joined(&self) {
        let has_data = |log: String| log.contains("founding a cluster") || log.contains("the snapshot has arrived");
        wait_until("the founder's snapshot", || has_data(self.log()));
        self.wait_for_readiness(200);
    }

    /// Until this node knows of a leader, and that says so of `node`.
    #[track_caller]
    pub fn wait_for_node(&self, node: usize, condition: impl Fn(&Value) -> bool) {
        wait_for(|| {
            let status = self.get("/cluster").json();
            let is_met = |it: &Value| it["name"] == NAMES[node] && condition(it);
            let is_met = !status["leader"].is_null() && status["nodes"].as_array().unwrap().iter().any(is_met);
            is_met.then_some(()).ok_or_else(|| format!("node {:?} is not as expected in {status}", NAMES[node]))
        });
    }

    /// Until the leader hears this node, and counts its vote. Asked elsewhere, that might be true of a former self.
    #[track_caller]
    pub fn wait_for_vote(&self) {
        let name = self.get("/cluster").field("node");
        let node = NAMES.iter().position(|it| name == *it).unwrap();
        self.wait_for_node(node, |it| it["up"] == true && it["role"] != "learner");
    }

    /// Sends to the queue `other` until that is confirmed, through any election.
    #[track_caller]
    pub fn wait_for_confirm(&self) {
        wait_until("a confirm", || self.api("POST", "/addresses/other/messages", Value::Null).status < 300);
    }

    /// For a node with `extra-log = 0` and small journal files, once over 4 MB have been sent. The log goes a little after the checkpoint.
    pub fn purge_log(&self) {
        self.compact();
        wait_until("the log is purged", || self.metric("journal_bytes") < 4e6);
    }

    /// For a node that is not running.
    pub fn wipe(&self) {
        fs::remove_dir_all(self.folder.path("data")).unwrap();
    }
}

impl Index<usize> for Cluster {
    type Output = Broker;

    fn index(&self, node: usize) -> &Broker {
        &self.nodes[node]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Broker {
        &mut self.nodes[node]
    }
}
