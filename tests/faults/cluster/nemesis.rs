//! Brings faults on the nodes, heals them, and waits until the clients get on again.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::history::{Recorder, Separation, Time};
use super::load::{Load, WORKER, clients};
use super::nodes::{Nodes, others};
use crate::support::{wait_for, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    Stop,
    /// About as long as an election takes to begin, or shorter.
    ShortPause,
    LongPause,
    Partition,
    /// One link is cut, so the third node reaches both sides.
    PartialPartition,
    /// All packets to the node are lost, or all from it.
    OneWayPartition,
    /// It cannot call the others, or they cannot call it.
    Firewall,
    PowerCut,
    PowerCutOfAll,
    /// The node is down for so long that it is likely to need a snapshot.
    Absence,
    Wipe,
    /// These two strike a leader that has nothing durable under way. That would hold up its other confirms, and so hide
    /// whether it knows when to stop.
    QuietPartition,
    QuietPause,
}

use Fault::*;

/// The last four need a whole cluster, so they cannot join another fault.
pub const FAULTS: [Fault; 14] = [
    Kill,
    Stop,
    ShortPause,
    LongPause,
    Partition,
    PartialPartition,
    OneWayPartition,
    Firewall,
    PowerCut,
    PowerCutOfAll,
    Absence,
    Wipe,
    QuietPartition,
    QuietPause,
];

pub struct Nemesis<'a> {
    nodes: &'a mut Nodes,
    recorder: &'a Recorder,
    load: &'a Load,
    random: Rng,
    separations: Vec<Separation>,
    /// For each fault, how often it has struck, and how often that was at a leader.
    pub counts: BTreeMap<Fault, [u32; 2]>,
    pub overlaps: u32,
}

impl<'a> Nemesis<'a> {
    pub fn new(nodes: &'a mut Nodes, recorder: &'a Recorder, load: &'a Load, random: Rng) -> Nemesis<'a> {
        Nemesis { nodes, recorder, load, random, separations: Vec::new(), counts: BTreeMap::new(), overlaps: 0 }
    }

    /// Every kind of fault comes once before any comes again.
    pub fn run(&mut self, rounds: usize) {
        self.wait_for_every_client();
        let mut deck = FAULTS;
        for round in 0..rounds {
            if round % deck.len() == 0 {
                self.random.shuffle(&mut deck);
            }
            println!("round {round}");
            match deck[round % deck.len()] {
                fault @ (QuietPartition | QuietPause) => self.play_quietly(fault),
                fault => self.play(fault, round % 3 == 2),
            }
            self.wait_for_every_client();
            self.nodes.assert_healthy();
        }
    }

    fn play(&mut self, fault: Fault, is_overlapped: bool) {
        let leader = self.nodes.leader();
        let victim = (leader + self.random.choice([0, 0, 0, 0, 1, 2]).unwrap()) % 3;
        self.strike(fault, victim);
        if is_overlapped {
            // A snapshot is soon over.
            self.linger(if matches!(fault, Absence | Wipe) { 0..400 } else { 0..1500 });
            let (second, first_choice) = (FAULTS[self.random.usize(..FAULTS.len() - 4)], self.random.usize(..3));
            if let Some(node) = (first_choice..).take(3).map(|it| it % 3).find(|&it| self.nodes.all[it].is_running()) {
                self.strike(second, node);
                self.overlaps += 1;
            }
            self.linger(0..1500);
        } else if matches!(fault, ShortPause | PowerCutOfAll) {
            self.linger(50..1200);
        } else {
            if matches!(fault, LongPause | Partition | PartialPartition | OneWayPartition | Firewall) {
                // Long enough for a node that misses the leader to call an election.
                self.linger(1200..1600);
            }
            self.wait_for_the_majority();
            self.linger(100..300);
        }
        self.heal();
        if fault == Wipe {
            self.nodes.all[victim].broker.wait_for_vote();
        }
    }

    fn play_quietly(&mut self, fault: Fault) {
        self.load.hush(true);
        self.linger(200..300);
        let leader = self.nodes.leader();
        self.strike(fault, leader);
        let since = self.recorder.now();
        wait_until("another leader to confirm", || self.recorder.has_confirmed(since, |it| it.node != leader));
        self.linger(200..300);
        self.heal();
        self.load.hush(false);
    }

    fn strike(&mut self, fault: Fault, victim: usize) {
        let was_leading = self.nodes.all[victim].is_leading();
        self.note(&format!("{fault:?} at node {victim}{}", if was_leading { ", which leads" } else { "" }));
        let counts = self.counts.entry(fault).or_default();
        *counts = [counts[0] + 1, counts[1] + u32::from(was_leading || fault == PowerCutOfAll)];
        let is_outward = self.random.bool();
        let links = others(victim).map(|other| if is_outward { (victim, other) } else { (other, victim) });
        match fault {
            Kill => self.nodes.all[victim].kill(),
            Stop => self.nodes.all[victim].stop(),
            ShortPause | LongPause | QuietPause => self.nodes.all[victim].pause(),
            Partition | QuietPartition => self.nodes.isolate(victim),
            PartialPartition => self.nodes.network.cut(victim, others(victim)[usize::from(is_outward)]),
            OneWayPartition => links.into_iter().for_each(|(from, to)| self.nodes.network.drop_packets(from, to)),
            Firewall => links.into_iter().for_each(|(from, to)| self.nodes.network.drop_calls(from, to)),
            PowerCut => self.nodes.cut_power(&[victim]),
            PowerCutOfAll => self.nodes.cut_power(&[0, 1, 2]),
            Absence => {
                self.nodes.all[victim].kill();
                self.wait_for_the_majority();
                self.linger(2000..3000);
                self.nodes.revive(victim);
            }
            Wipe => {
                self.nodes.all[victim].kill();
                // This shows that the others are whole.
                self.wait_for_the_majority();
                self.nodes.all[victim].wipe();
                self.nodes.revive(victim);
            }
        }
        if matches!(fault, ShortPause | LongPause | QuietPause | Partition | QuietPartition | OneWayPartition) {
            let (was_leading, from) = (self.nodes.all[victim].is_leading(), self.recorder.now());
            self.separations.push(Separation { node: victim, was_leading, from, until: Time::MAX });
        }
    }

    /// The nodes and the network come back in any order.
    fn heal(&mut self) {
        self.note("healing");
        let until = self.recorder.now();
        self.recorder.history().separations.extend(self.separations.drain(..).map(|it| Separation { until, ..it }));
        let mut parts = [Some(0), Some(1), Some(2), None];
        self.random.shuffle(&mut parts);
        for part in parts {
            match part {
                Some(node) => self.nodes.revive(node),
                None => self.nodes.network.heal(),
            }
        }
    }

    /// A single fault must not stop durable work.
    fn wait_for_the_majority(&mut self) {
        let since = self.recorder.now();
        wait_until("a confirm in spite of the fault", || {
            self.nodes.assert_none_has_ended();
            self.recorder
                .has_confirmed(since, |operation| operation.client == WORKER || operation.client.starts_with("to-"))
        });
    }

    /// There is a prober for each node, so every node serves again too.
    fn wait_for_every_client(&mut self) {
        let since = self.recorder.now();
        wait_for(|| {
            self.nodes.assert_none_has_ended();
            let stuck = clients().find(|&client| !self.recorder.has_confirmed(since, |it| it.client == client));
            stuck.map_or(Ok(()), |client| Err(format!("{client} has had no confirm since {since:?}")))
        });
        self.note("every client gets on");
    }

    fn linger(&mut self, millis: Range<u64>) {
        sleep(Duration::from_millis(self.random.u64(millis)));
    }

    /// With the time of the history, and that of the nodes' logs.
    fn note(&self, text: &str) {
        println!("  {:.3?} {:.3} {text}", self.recorder.now(), jiff::Timestamp::now());
    }
}
