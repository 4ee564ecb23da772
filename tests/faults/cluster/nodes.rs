//! Three nodes, each with a network namespace and a volume of its own, and what can befall them.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::network::{Network, PEER_PORT, host};
use crate::support::cluster::{NAMES, SECRET};
use crate::support::{Broker, Folder, wait_for};
use crate::volume::{PowerSwitch, Volume};

/// So small that the nodes page and checkpoint all the time, and one that is away for seconds needs a snapshot.
const CONFIG: &str = "
    allow-anonymous = true
    min-disk-free = 0
    global-max-size = '4MiB'
    journal = { file-size = '512KiB', compact-min-files = 3 }
    address-settings.'#' = { max-delivery-attempts = -1, page-size-bytes = '256KiB' }
    address-settings.paged.max-size-bytes = '32KiB'
    [cluster]
    secret-file = 'secret'
    extra-log = '1MiB'";

pub fn stomp_address(node: usize) -> String {
    format!("{}:61613", host(node))
}

pub fn others(node: usize) -> [usize; 2] {
    [(node + 1) % 3, (node + 2) % 3]
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Paused,
    Down,
}

pub struct Node {
    pub broker: Broker,
    switch: Option<PowerSwitch>,
    volume: Volume,
    state: State,
    earlier_logs: String,
}

impl Node {
    fn start(node: usize, network: &Network) -> Node {
        let peers =
            String::from_iter((0..3).map(|it| format!("nodes.{}.peer = '{}:{PEER_PORT}'\n", NAMES[it], host(it))));
        let (folder, volume) =
            (Folder::new(&format!("{CONFIG}\nnode = '{}'\n{peers}", NAMES[node])), Volume::new(1024));
        fs::write(folder.path("secret"), SECRET).unwrap();
        let mut command = folder.serve_bare();
        command.arg("--data-dir").arg(volume.data()).args(["--stomp", &stomp_address(node)]);
        command.args(["--amqp", &format!("{}:5672", host(node)), "--admin", &format!("{}:8161", host(node))]);
        command.envs(std::env::var("SPILLWAY_LOG").map(|filter| ("SPILLWAY_LOG", filter)));
        let _inside = network.enter(node);
        Node {
            broker: Broker::start_command(command, folder),
            switch: Some(volume.power_switch_for_later()),
            volume,
            state: State::Running,
            earlier_logs: String::new(),
        }
    }

    /// Of all its starts.
    pub fn log(&self) -> String {
        self.earlier_logs.clone() + &self.broker.log()
    }

    pub fn is_running(&self) -> bool {
        self.state == State::Running
    }

    /// It believes that it leads, and passes no client on.
    pub fn is_leading(&mut self) -> bool {
        let log = self.broker.log();
        self.broker.is_leading() && log.rfind("leading the cluster") > log.rfind("leads in term")
    }

    pub fn kill(&mut self) {
        self.broker.kill();
        self.state = State::Down;
    }

    pub fn stop(&mut self) {
        self.broker.stop();
        self.state = State::Down;
    }

    pub fn pause(&mut self) {
        self.broker.pause();
        self.state = State::Paused;
    }

    /// For a node that is down.
    pub fn wipe(&self) {
        fs::remove_dir_all(self.volume.data()).unwrap();
        // Or a power cut would bring a part of it back.
        rustix::fs::syncfs(fs::File::open(self.volume.data().parent().unwrap()).unwrap()).unwrap();
    }
}

pub struct Nodes {
    pub all: [Node; 3],
    pub network: Network,
}

impl Nodes {
    pub fn start() -> Nodes {
        let network = Network::new();
        let nodes = Nodes { all: [0, 1, 2].map(|node| Node::start(node, &network)), network };
        nodes.all.iter().for_each(|node| node.broker.wait_until_joined());
        nodes
    }

    #[track_caller]
    pub fn leader(&mut self) -> usize {
        wait_for(|| match Vec::from_iter((0..3).filter(|&node| self.all[node].is_leading()))[..] {
            [leader] => Ok(leader),
            ref others => Err(format!("these nodes lead: {others:?}")),
        })
    }

    pub fn isolate(&mut self, node: usize) {
        others(node).into_iter().for_each(|other| self.network.cut(node, other));
    }

    /// Leaves the nodes down, with what their disks had synced.
    pub fn cut_power(&mut self, victims: &[usize]) {
        let switches = victims.iter().map(|&node| self.all[node].switch.take().unwrap()).collect();
        self.assert_none_has_ended();
        PowerSwitch::cut_together(switches);
        // The clients go on for a moment, so a confirm for a write that failed would show as a loss.
        sleep(Duration::from_millis(50));
        victims.iter().for_each(|&node| self.all[node].broker.kill_if_running());
        for &node in victims {
            let node = &mut self.all[node];
            node.volume.restore_power();
            (node.switch, node.state) = (Some(node.volume.power_switch_for_later()), State::Down);
        }
    }

    /// Starts or wakes the node, if it needs that.
    pub fn revive(&mut self, number: usize) {
        let node = &mut self.all[number];
        match std::mem::replace(&mut node.state, State::Running) {
            State::Running => {}
            State::Paused => node.broker.signal(Signal::CONT),
            State::Down => {
                node.earlier_logs = node.log();
                let _inside = self.network.enter(number);
                node.broker.start_again();
            }
        }
    }

    /// How often the nodes have logged this.
    pub fn count(&self, text: &str) -> usize {
        self.all.iter().map(|node| node.log().matches(text).count()).sum()
    }

    pub fn assert_none_has_ended(&mut self) {
        for (number, node) in self.all.iter_mut().enumerate() {
            assert!(node.state == State::Down || node.broker.is_running(), "node {number} has ended by itself");
        }
    }

    /// A panic may end only a task, and a damaged node is rebuilt, so neither need show in any other way.
    pub fn assert_healthy(&mut self) {
        self.assert_none_has_ended();
        for text in ["panicked", "moved the damaged files"] {
            assert_eq!(self.count(text), 0, "a node has logged {text:?}");
        }
    }
}
