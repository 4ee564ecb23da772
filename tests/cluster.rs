//! A cluster forms, serves through any node, and loses nothing when nodes come and go.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use crate::support::amqp::*;
use crate::support::cluster::Cluster;
use crate::support::security::{Authority, TLS, grant_all, user};
use crate::support::{
    Broker, Client, Folder, Frame, WebSocket, assert_mentions, numbers, run, sends, sequenced, texts, transacted,
};

/// Small enough for a test to page, and to outrun the log.
const SMALL: &str =
    "global-max-size = '4MiB'\njournal = { file-size = '256KiB', compact-min-files = 2 }\n{cluster}extra-log = 0";

fn knock(node: &Broker) -> Client {
    let mut client = Client::open(&node.stomp);
    client.write(&Frame::new("CONNECT").with("accept-version", "1.2"));
    client
}

fn assert_no_quorum(node: &Broker) {
    knock(node).expect_error().assert_has(&[("error-code", "no-quorum"), ("retriable", "true")]);
}

#[test]
fn any_node_serves_every_protocol() {
    let mut cluster = Cluster::start("");
    let [leader, first, second] = cluster.roles();
    cluster[first].send_all(sends("q", 0..2000, 100).chain(sends("q", 2000..2001, 3_000_000)));
    assert_eq!(numbers(&cluster[second].subscriber("q", &[]).consume(2001)), Vec::from_iter(0..2001));

    let mut peer = cluster[first].peer();
    peer.sender(0, &target("other"));
    assert_eq!(peer.send(0, None, &data(b"over")), ACCEPTED);
    let mut browser = WebSocket::connect(&cluster[second].stomp);
    browser.send(&Frame::subscribe("other", "auto"));
    assert_eq!(browser.expect("MESSAGE").text(), "over");
    cluster[leader].wait_for_queue("q", "message_count", 0);
}

#[test]
fn a_former_leader_starts_no_election_that_it_cannot_win() {
    let mut cluster = Cluster::start("");
    let old = cluster.leader();
    let term = cluster[old].get("/cluster").field("term");
    // The leader first, so that it has no time to miss the others.
    (0..3).for_each(|next| cluster[(old + next) % 3].kill());
    cluster[old].start_again();
    assert_no_quorum(&cluster[old]);
    assert_eq!(cluster[old].get("/cluster").field("term"), term);
}

#[test]
fn all_that_is_durable_outlives_its_leader() {
    let mut cluster = Cluster::start(SMALL);
    let [old, follower, _] = cluster.roles();
    let node = &cluster[old];
    node.patch_settings("q", json!({"max-delivery-attempts": 7}));
    node.put_queue("declared", json!({"ring_size": 3})).ok();
    node.send_all(
        sequenced("q", 0..8000, 1000).chain(transacted(sends("large", 0..3, 700_000).chain([Frame::new("COMMIT")]))),
    );
    let once = || Frame::send("once", "x").with("_AMQ_DUPL_ID", "id");
    node.send_all([once(), Frame::send("later", "x").with("AMQ_SCHEDULED_DELAY", 3_600_000)]);
    node.send_all([Frame::send("fleeting", "x").with("persistent", "false")]);
    let mut consumer = node.subscriber("q", &[("prefetch-count", "1")]);
    consumer.consume(10);
    let failed = consumer.message();
    consumer.nack(&failed);
    let mut open = node.connect();
    open.request_all([
        Frame::transaction("BEGIN", "t"),
        Frame::send("large", vec![0; 2_000_000]).with("transaction", "t"),
    ]);

    let killed_at = Instant::now();
    cluster[old].kill();
    // A client that comes during the election waits for its end, unless that takes too long.
    let answer = knock(&cluster[follower]).try_read().unwrap();
    assert!(answer.command == "CONNECTED" || killed_at.elapsed() >= Duration::from_secs(3), "{answer:?}");
    let new = cluster.leader();
    cluster[follower].wait_for_confirm();
    cluster[follower].send_all(sequenced("q", 7990..8010, 1000).chain([once()]));
    let node = &cluster[new];
    let messages = node.drain("q");
    assert_eq!(numbers(&messages), Vec::from_iter(10..8010));
    assert_eq!(messages[0].header("JMSXDeliveryCount"), "2");
    node.assert_drains("large", 0..3);
    let counts = ["once", "later", "fleeting"].map(|name| node.queue(name).number("message_count"));
    assert_eq!((counts, node.queue("later").number("scheduled_count")), ([1, 1, 0], 1));
    assert_eq!(node.queue("declared").number("ring_size"), 3);
    assert_eq!(node.get("/addresses/q/settings").number("max-delivery-attempts/value"), 7);
}

#[test]
fn without_a_quorum_nothing_is_confirmed_or_delivered_and_with_one_it_goes_on() {
    let mut cluster = Cluster::start("");
    let [leader, first, second] = cluster.roles();
    let mut client = cluster[leader].connect();
    client.send("q", "confirmed");
    [first, second].into_iter().for_each(|node| cluster[node].kill());
    client.submit(Frame::send("unsure", "x"));
    client.expect_error().assert_has(&[("error-code", "no-quorum"), ("retriable", "true")]);
    assert_no_quorum(&cluster[leader]);

    cluster[first].start_again();
    cluster[first].wait_for_confirm();
    assert_eq!(texts(&cluster[first].subscriber("q", &[]).consume(1)), ["confirmed"]);
}

#[test]
fn a_leader_that_wakes_from_a_pause_confirms_and_delivers_nothing() {
    let mut cluster = Cluster::start("");
    let old = cluster.leader();
    let (mut producer, consumer) = (cluster[old].connect(), cluster[old].subscriber("q", &[]));
    cluster[old].pause();
    cluster.successor(old);
    producer.submit(Frame::send("q", "stale").with("persistent", "false"));
    cluster[old].signal(Signal::CONT);
    [producer, consumer]
        .iter_mut()
        .for_each(|client| client.expect("ERROR").assert_has(&[("error-code", "no-quorum")]));
}

#[test]
fn a_node_that_was_away_catches_up_by_log_or_by_snapshot() {
    for (config, needs_snapshot) in [("", false), (SMALL, true)] {
        let mut cluster = Cluster::start(config);
        let [leader, away, _] = cluster.roles();
        cluster[away].kill();
        cluster[leader].wait_for_node(away, |node| node["up"] == false);
        cluster[leader].send_all(sends("q", 0..10_000, 1000));
        if needs_snapshot {
            cluster[leader].purge_log()
        } else {
            cluster[leader].compact()
        }
        cluster[away].start_again();
        cluster[away].wait_for_vote();
        cluster.elect(away);
        assert_eq!(cluster[away].log().contains("receiving a snapshot"), needs_snapshot);
        cluster[away].assert_drains("q", 0..10_000);
    }
}

#[test]
fn a_wiped_node_is_rebuilt_but_does_not_vote_as_if_it_remembered() {
    let mut cluster = Cluster::start(SMALL);
    let [leader, wiped, behind] = cluster.roles();
    cluster[behind].kill();
    cluster[leader].send_all(sends("q", 0..6000, 1000));
    [leader, wiped].into_iter().for_each(|node| cluster[node].kill());
    cluster[wiped].wipe();
    [wiped, behind].into_iter().for_each(|node| cluster[node].start_again());
    assert_no_quorum(&cluster[behind]);

    cluster[leader].start_again();
    cluster[wiped].wait_for_vote();
    cluster[leader].send_all(sends("q", 6000..6001, 1000));
    cluster[leader].stop();
    let new = cluster.leader();
    cluster[new].assert_drains("q", 0..6001);
}

#[test]
fn a_stopping_leader_hands_over_and_a_rolling_restart_loses_nothing() {
    let mut cluster = Cluster::start("");
    for round in 0..3 {
        let [leader, follower, _] = cluster.roles();
        cluster[follower].send_all(sends("q", round * 100..round * 100 + 100, 100));
        cluster[leader].stop();
        assert_mentions(&cluster[leader].log(), &["handing over"]);
        cluster[leader].start_again();
        cluster.nodes.iter().for_each(Broker::wait_for_vote);
    }
    (0..3).for_each(|node| cluster[node].kill());
    (0..3).for_each(|node| cluster[node].start_again());
    let leader = cluster.leader();
    cluster[leader].assert_drains("q", 0..300);
}

#[test]
fn a_lone_broker_with_data_grows_into_a_cluster() {
    let mut lone = Broker::start("global-max-size = '2MiB'");
    lone.send_all(sends("q", 0..5000, 1000));
    lone.kill();
    let (mut cluster, folder) = (Cluster::plan(3, ""), Folder::new(""));
    fs::rename(lone.folder.path("data"), folder.path("data")).unwrap();
    (0..2).for_each(|_| _ = cluster.start_next());
    cluster[0].wait_for_log("a new cluster needs all its nodes");
    let seed = cluster.start_next_in(folder);
    cluster.wait_until_formed();
    assert_mentions(&cluster[seed].log(), &["founding a cluster"]);
    cluster[0].send_all(sends("q", 5000..5001, 1000));
    cluster[seed].kill();
    let leader = cluster.leader();
    cluster[leader].assert_drains("q", 0..5001);

    cluster[seed].folder.write_config("");
    assert_mentions(&run(&mut cluster[seed].folder.serve(), "").failure(), &["belongs to a cluster", "data restore"]);
}

#[test]
fn a_node_with_another_secret_is_refused() {
    let mut cluster = Cluster::start("");
    let [leader, stranger, _] = cluster.roles();
    cluster[stranger].kill();
    fs::write(cluster[stranger].folder.path("secret"), "something else, just as long").unwrap();
    cluster[stranger].start_again();
    [leader, stranger].into_iter().for_each(|node| _ = cluster[node].wait_for_log("different secrets"));
    assert_no_quorum(&cluster[stranger]);
}

#[test]
fn over_tls_a_client_keeps_its_identity_through_a_follower() {
    let (authority, users) = (Authority::generate(), "[users.ann]\nroles = ['all']\n".to_owned() + &user("bob", &[]));
    let config = format!("{TLS}{users}{}{{cluster}}ca-file = 'ca.pem'", grant_all("#", "all"));
    let mut cluster = Cluster::plan(3, &config);
    // The certificates name this host. The system hands out only higher ports by itself.
    let ports = (20_000 + std::process::id() % 1000 * 10..).map(|port| format!("localhost:{port}"));
    cluster.peers = ports.filter(|address| std::net::TcpListener::bind(address).is_ok()).take(3).collect();
    for _ in 0..3 {
        let folder = Folder::new("");
        authority.install(&folder);
        cluster.start_next_in(folder);
    }
    cluster.wait_until_formed();
    let [_, follower, _] = cluster.roles();
    for (name, answer) in [("ann", "RECEIPT"), ("bob", "ERROR")] {
        let mut client = authority.dial(&cluster[follower].stomp, Some(&authority.issue(name)));
        assert_eq!(client.ask(Frame::new("CONNECT").with("accept-version", "1.2")).unwrap().command, "CONNECTED");
        assert_eq!(client.ask(Frame::send("q", "x").with("receipt", "r")).unwrap().command, answer);
    }
}
