//! A cluster under load, while its nodes die, stall, lose power and lose each other.
//!
//! `CLUSTER_FAULTS` sets the number of faults, and `CLUSTER_SEED` picks them.

mod checks;
mod connection;
mod doctored;
mod history;
mod load;
mod nemesis;
mod network;
mod nodes;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use self::history::{History, Operation, Outcome, Recorder};
use self::load::{Load, QUEUES};
use self::nemesis::{FAULTS, Nemesis};
use self::nodes::{Nodes, others};
use crate::support::{Client, Frame, numbers, sends, variable, wait_until};

#[test]
fn faults_under_load_leave_one_history_with_all_that_was_confirmed() {
    let (mut nodes, recorder) = (Nodes::start(), Recorder::new());
    if let Err(panic) = catch_unwind(AssertUnwindSafe(|| survive_faults(&mut nodes, &recorder))) {
        keep_evidence(&nodes, &recorder.history());
        resume_unwind(panic);
    }
}

fn survive_faults(nodes: &mut Nodes, recorder: &Recorder) {
    let (seed, rounds) = (variable("CLUSTER_SEED", 1), variable("CLUSTER_FAULTS", FAULTS.len() as u64));
    let (mut random, load) = (Rng::with_seed(seed), Load::default());
    println!("seed {seed}");
    thread::scope(|scope| {
        let _running = load.start(scope, recorder, &mut random);
        let mut nemesis = Nemesis::new(nodes, recorder, &load, random);
        nemesis.run(rounds as usize);
        println!("faults [all, at a leader]: {:?}, of which {} joined another", nemesis.counts, nemesis.overlaps);
        let leader = nodes.leader();
        nodes.all[leader].broker.wait_for_address("paged", "paging", true);
        load.drain();
        wait_until("the producers to finish", || load.has_produced_all());
        // In this order, since the worker fills the last two.
        QUEUES.iter().for_each(|queue| wait_until(&format!("{queue} to be empty"), || is_empty(nodes, queue)));
    });
    nodes.assert_healthy();
    let history = recorder.history();
    report(nodes, &history, &load);
    let violations = checks::violations(&history);
    assert!(violations.is_empty(), "{} violations: {:#?}", violations.len(), &violations[..violations.len().min(20)]);
}

fn is_empty(nodes: &mut Nodes, queue: &str) -> bool {
    let leader = nodes.leader();
    let reply = nodes.all[leader].broker.api("GET", &format!("/queues/{queue}"), Value::Null);
    reply.status == 200 && reply.number("message_count") == 0
}

fn report(nodes: &Nodes, history: &History, load: &Load) {
    let kind = |operation: &Operation| match (&operation.sends[..], &operation.acks[..]) {
        ([], []) => "connects",
        ([], _) => "acknowledgements",
        ([(history::PROBES, _)], _) => "non-durable sends",
        (_, []) => "idempotent sends",
        _ => "transactions",
    };
    for name in ["connects", "idempotent sends", "non-durable sends", "acknowledgements", "transactions"] {
        let count = |outcome| history.operations.iter().filter(|it| kind(it) == name && it.outcome == outcome).count();
        let [confirmed, refused, unknown] = [Outcome::Confirmed, Outcome::Refused, Outcome::Unknown].map(count);
        println!("{name}: {confirmed} confirmed, {refused} refused, {unknown} unknown");
    }
    let [elections, snapshots] = ["leading the cluster", "the snapshot has arrived"].map(|text| nodes.count(text));
    let (large, deliveries) = (load.large_transactions.load(Relaxed), history.deliveries.len());
    println!("{large} large transactions, {deliveries} deliveries, {elections} elections, {snapshots} snapshots");
    assert!(large > 0 && snapshots > 0, "the load has not exercised what it is meant to");
}

fn keep_evidence(nodes: &Nodes, history: &History) {
    let folder = TempDir::with_prefix("spillway-evidence-").unwrap().keep();
    for (number, node) in nodes.all.iter().enumerate() {
        fs::write(folder.join(format!("node-{number}.log")), node.log()).unwrap();
    }
    let operations = history.operations.iter().enumerate().map(|(id, operation)| format!("{id} {operation:?}\n"));
    let deliveries = history.deliveries.iter().map(|delivery| format!("{:?} {delivery:?}\n", delivery.at));
    fs::write(folder.join("history"), String::from_iter(operations.chain(deliveries))).unwrap();
    println!("the logs and the history are in {}", folder.display());
}

#[test]
fn the_old_leader_that_starts_alone_serves_nobody_and_then_takes_the_others_history() {
    let mut nodes = Nodes::start();
    let old = nodes.leader();
    let [first, second] = others(old);
    let mut client = nodes.all[old].broker.connect();
    client.request_all(sends("q", 0..100, 100));
    // It is left with a send in its log that no other node has.
    nodes.isolate(old);
    client.submit(sends("q", 999..1000, 100).next().unwrap());
    client.expect_error().assert_has(&[("error-code", "no-quorum")]);
    nodes.all[old].kill();
    nodes.leader();
    nodes.all[first].broker.send_all(sends("q", 100..200, 100));

    nodes.revive(old);
    let alone = &nodes.all[old].broker;
    let mut client = Client::open(&alone.stomp);
    let requests = [
        Frame::new("CONNECT").with("accept-version", "1.2"),
        Frame::subscribe("q", "auto"),
        Frame::send("q", "stale").with("persistent", "false").with("receipt", "r"),
    ];
    client.write_raw(requests.map(|frame| frame.encode("1.2")).concat());
    assert_eq!(numbers(&nodes.all[second].broker.subscriber("q", &[]).consume(50)), Vec::from_iter(0..50));
    nodes.all[second].broker.send_all(sends("q", 200..300, 100));
    client.expect("ERROR").assert_has(&[("error-code", "no-quorum"), ("retriable", "true")]);
    client.expect_close();
    assert_eq!(alone.http("GET", "/readyz", &[], "").status, 503);

    nodes.network.heal();
    nodes.all[old].broker.wait_for_log("leads in term");
    nodes.all[old].broker.wait_for_readiness(200);
    // Only the two that confirm this can lead next, so the old leader must show its own copy.
    let leader = nodes.leader();
    let (kept, behind) = if leader == first { (first, second) } else { (second, first) };
    nodes.all[old].broker.wait_for_vote();
    nodes.all[behind].kill();
    nodes.all[kept].broker.send_all(sends("q", 300..301, 100));
    nodes.all[kept].kill();
    nodes.revive(behind);
    assert_eq!(nodes.leader(), old);
    nodes.all[old].broker.assert_drains("q", 50..301);
    nodes.assert_healthy();
}
