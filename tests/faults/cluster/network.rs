//! A network namespace for each node, and one more that routes between them and holds the clients.
//! None has a link to the machine's own network.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::support::run;

pub const PEER_PORT: u16 = 7001;

pub fn host(node: usize) -> String {
    format!("10.0.{node}.2")
}

fn ip(arguments: &str) {
    let outcome = run(Command::new("ip").args(arguments.split_whitespace()), "");
    assert!(outcome.status.success(), "these tests need root and network namespaces: ip {arguments}: {outcome:?}");
}

struct Namespace(File);

impl Namespace {
    fn current() -> Namespace {
        Namespace(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// Its name is given up at once, so it ends with its last process, even if the test is killed.
    fn new() -> Namespace {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        let name = format!("spillway-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        ip(&format!("netns add {name}"));
        let file = File::open(format!("/run/netns/{name}"));
        ip(&format!("netns delete {name}"));
        Namespace(file.unwrap())
    }

    /// For this thread, and the threads and processes that it starts. `ip netns exec` would also copy the mounts, and
    /// so keep a volume alive through its power cut.
    fn enter(&self) -> Visit {
        let visit = Visit(Namespace::current());
        self.switch_to();
        visit
    }

    fn switch_to(&self) {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
    }
}

/// Takes the thread back to where it was.
pub struct Visit(Namespace);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.switch_to();
    }
}

/// The thread that makes it is in the router's namespace while it lasts.
pub struct Network {
    nodes: [Namespace; 3],
    blackholes: BTreeSet<String>,
    _in_router: Visit,
}

impl Network {
    pub fn new() -> Network {
        let (router, nodes) = (Namespace::new(), [(); 3].map(|()| Namespace::new()));
        let network = Network { nodes, blackholes: BTreeSet::new(), _in_router: router.enter() };
        fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        for node in 0..3 {
            let (link, gateway) = (format!("node{node}"), format!("10.0.{node}.1"));
            let visit = network.enter(node);
            let router = format!("/proc/{}/fd/{}", std::process::id(), router.0.as_raw_fd());
            ip(&format!("link add name uplink up type veth peer name {link} netns {router}"));
            ip(&format!("address add {}/24 dev uplink", host(node)));
            ip(&format!("route add default via {gateway}"));
            drop(visit);
            ip(&format!("address add {gateway}/24 dev {link}"));
            ip(&format!("link set dev {link} up"));
        }
        network
    }

    pub fn enter(&self, node: usize) -> Visit {
        self.nodes[node].enter()
    }

    /// The router drops them, so the sender gets no error. Clients still reach both nodes.
    pub fn drop_packets(&mut self, from: usize, to: usize) {
        self.blackhole(format!("from {} to {}", host(from), host(to)));
    }

    /// As a firewall does: the connections that `to` opens to `from` still work.
    pub fn drop_calls(&mut self, from: usize, to: usize) {
        self.blackhole(format!("from {} to {} ipproto 6 dport {PEER_PORT}", host(from), host(to)));
    }

    pub fn cut(&mut self, one: usize, other: usize) {
        self.drop_packets(one, other);
        self.drop_packets(other, one);
    }

    fn blackhole(&mut self, selector: String) {
        if !self.blackholes.contains(&selector) {
            ip(&format!("rule add priority {} {selector} blackhole", 1 + self.blackholes.len()));
            self.blackholes.insert(selector);
        }
    }

    pub fn heal(&mut self) {
        (1..=std::mem::take(&mut self.blackholes).len()).for_each(|rule| ip(&format!("rule delete priority {rule}")));
    }
}
