//! Several brokers that form a cluster on loopback.

use std::fs;
use std::net::TcpListener;
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicU32, Ordering};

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

/// The nodes are numbered in the order of their names.
pub struct Cluster {
    pub nodes: Vec<Broker>,
    pub peers: Vec<String>,
    config: String,
}

impl Cluster {
    /// Three nodes, once one leads. `config` comes before `[cluster]`, and any `{cluster}` in it says where that goes.
    pub fn start(config: &str) -> Cluster {
        let mut cluster = Cluster::plan(3, config);
        (0..3).for_each(|_| _ = cluster.start_next());
        cluster.leader();
        cluster
    }

    /// Starts no node yet.
    pub fn plan(size: usize, config: &str) -> Cluster {
        let config = if config.contains("{cluster}") { config.to_owned() } else { format!("{config}\n{{cluster}}") };
        Cluster { nodes: Vec::new(), peers: (0..size).map(|_| peer_address()).collect(), config }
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

    /// For a node with `extra-log = 0` and small journal files. The log goes a little after the checkpoint.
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
