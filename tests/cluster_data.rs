//! The data tools on a node's folder, and damage on a minority of the nodes.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::support::cluster::{Cluster, NAMES, peer_address};
use crate::support::{Broker, Folder, Frame, assert_mentions, numbered, numbers, run, sends, spillway, wait_until};

const CONFIG: &str = "journal = { file-size = '256KiB', compact-min-files = 0 }\n\
    address-settings.'#'.page-size-bytes = '256KiB'\n{cluster}extra-log = 0";
const PAGED: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Journal,
    Checkpoint,
    NodeFile,
    Page,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Harm {
    FlippedBit,
    Truncation,
    Loss,
}

/// All but a flipped bit in a page, which shows only when that is read.
fn harms_found_at_start(part: Part) -> impl Iterator<Item = Harm> {
    [Harm::FlippedBit, Harm::Truncation, Harm::Loss].into_iter().skip(usize::from(part == Part::Page))
}

/// The file under a path that holds the text, and where.
fn find(folder: &Folder, path: &str, text: &[u8]) -> Option<(PathBuf, Vec<u8>, usize)> {
    folder.files(path).into_iter().find_map(|(path, bytes)| {
        let at = bytes.windows(text.len()).position(|window| window == text)?;
        Some((path, bytes, at))
    })
}

/// In the journal, the message of this number is hit. Returns the file's path.
fn harm(folder: &Folder, part: Part, how: Harm, journaled: u64) -> String {
    let (path, text) = match part {
        Part::Journal => ("data/journal", numbered(journaled, 100)),
        Part::Checkpoint => ("data/checkpoint", b"SPILLCKP".into()),
        Part::NodeFile => ("data/node", b"SPILLNOD".into()),
        Part::Page => ("data/paging", numbered(PAGED / 2, 1000)[..100].into()),
    };
    let (path, mut bytes, at) = find(folder, path, &text).expect("no file holds it");
    bytes[at + text.len() - 1] ^= 1;
    match how {
        Harm::FlippedBit => fs::write(&path, bytes),
        Harm::Truncation => fs::write(&path, &bytes[..=at]),
        Harm::Loss => fs::remove_file(&path),
    }
    .unwrap();
    path.display().to_string()
}

fn copy_files(from: &Folder, path: &str, to: &Folder) {
    for (path, bytes) in from.files(path) {
        let path = to.path("").join(path.strip_prefix(from.path("")).unwrap());
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
}

fn copy_of(folder: &Folder) -> Folder {
    let copy = Folder::new("");
    copy_files(folder, "data", &copy);
    copy
}

fn lone_folder() -> Folder {
    let mut lone = Broker::start(&CONFIG.replace("{cluster}extra-log = 0", ""));
    lone.send_all(sends("q", 0..PAGED, 1000));
    lone.put_queue("empty", json!({})).ok();
    lone.stop();
    copy_of(&lone.folder)
}

/// Every node's checkpoint lists the seed's pages.
fn grow(seed: Folder) -> Cluster {
    let mut cluster = Cluster::plan(3, CONFIG);
    cluster.start_next_in(seed);
    (1..3).for_each(|_| _ = cluster.start_next());
    cluster.wait_until_formed();
    cluster
}

/// Sends this message and the next, whose batch says that the first was synced on `node`.
fn journal_two(leader: &Broker, node: &Broker, first: u64) {
    for number in first..first + 2 {
        leader.send_all(sends("q", number..number + 1, 100));
        wait_until("the node to have it", || find(&node.folder, "data/journal", &numbered(number, 100)).is_some());
    }
}

/// Starts a damaged node while the others have a leader. Returns once it votes again.
fn rebuild(cluster: &mut Cluster, node: usize, file: &str) {
    cluster.leader();
    cluster[node].start_again();
    assert_mentions(&cluster[node].log(), &[file, "moved the damaged files"]);
    cluster[node].wait_for_vote();
}

#[track_caller]
fn assert_holds(broker: &Broker, end: u64) {
    broker.queue("empty").ok();
    broker.assert_drains("q", 0..end);
}

#[test]
fn a_damaged_node_says_so_and_is_rebuilt_from_its_peers() {
    let rebuild_after_each_harm = |part| {
        let mut cluster = grow(lone_folder());
        let ([leader, node, _], mut next) = (cluster.roles(), PAGED);
        for how in harms_found_at_start(part) {
            journal_two(&cluster[leader], &cluster[node], next);
            cluster[node].kill();
            let file = harm(&cluster[node].folder, part, how, next);
            rebuild(&mut cluster, node, &file);
            next += 2;
        }
        cluster.elect(node);
        assert_holds(&cluster[node], next);
    };
    std::thread::scope(|scope| {
        for part in [Part::Journal, Part::Checkpoint, Part::NodeFile, Part::Page] {
            scope.spawn(move || rebuild_after_each_harm(part));
        }
    });
}

#[test]
fn beside_a_lagging_node_a_damaged_one_refuses_to_start_and_can_be_repaired() {
    let mut cluster = grow(lone_folder());
    let [leader, node, behind] = cluster.roles();
    cluster[behind].kill();
    journal_two(&cluster[leader], &cluster[node], PAGED);
    [leader, node].into_iter().for_each(|node| cluster[node].kill());
    cluster[behind].start_again();

    let refuses = |part, how| {
        // On copies, so that they all look for a leader at once.
        let folder = copy_of(&cluster[node].folder);
        cluster.configure(node, &folder);
        let config = fs::read_to_string(folder.path("spillway.toml")).unwrap();
        folder.write_config(&format!("{config}\nlisten = '{}'", peer_address()));
        let file = harm(&folder, part, how, PAGED);
        let before = folder.files("data");
        let refusal = run(&mut folder.serve(), "").failure();
        assert_mentions(&refusal, &[&file, "while the others have a leader", "spillway data repair"]);
        assert!(!refusal.contains("leading the cluster"), "{refusal}");
        let verified = folder.data("verify");
        assert_mentions(&verified.stdout, &[&file]);
        assert_mentions(&verified.failure(), &["better rebuilt"]);
        assert_mentions(&folder.data("restore").failure(), &[&file]);
        assert!(folder.files("data") == before, "{how:?} of {part:?} has led to changes");

        assert_mentions(&folder.data("repair").success(), &["is now a lone broker", "While its peers live"]);
        folder.write_config("");
        let lone = folder.start();
        let queues = lone.names("/queues");
        let salvaged = Vec::from_iter(queues.iter().flat_map(|queue| numbers(&lone.drain(queue))));
        let expected = match (part, how) {
            (Part::Journal, Harm::FlippedBit) => Vec::from_iter((0..PAGED).chain([PAGED + 1])),
            (Part::Journal, _) => Vec::from_iter(0..PAGED),
            (Part::Page, _) => vec![0, PAGED - 1, PAGED, PAGED + 1],
            _ => Vec::from_iter(0..PAGED + 2),
        };
        assert!(expected.iter().all(|number| salvaged.contains(number)), "{how:?} of {part:?}: {salvaged:?}");
    };
    std::thread::scope(|scope| {
        for part in [Part::Journal, Part::Checkpoint, Part::NodeFile, Part::Page] {
            harms_found_at_start(part).for_each(|how| _ = scope.spawn(move || refuses(part, how)));
        }
    });
    assert!(!cluster[behind].log().contains("leading the cluster"));
    cluster[leader].start_again();
    assert_eq!(cluster.leader(), leader);
    assert_holds(&cluster[leader], PAGED + 2);
}

#[test]
fn a_leader_that_reads_a_damaged_page_leaves_its_clients_to_the_others() {
    let mut cluster = grow(lone_folder());
    let old = cluster.leader();
    let file = harm(&cluster[old].folder, Part::Page, Harm::FlippedBit, 0);
    let mut consumer = cluster[old].connect();
    consumer.write(&Frame::subscribe("q", "client-individual").with("prefetch-count", PAGED));
    while consumer.try_read().is_ok_and(|frame| frame.command == "MESSAGE") {}
    assert_eq!(cluster[old].wait_for_exit().code(), Some(1));
    let log = cluster[old].log();
    assert_mentions(&log, &[&file, "while the others have a leader"]);
    assert!(!log.contains("from a backup"), "{log}");

    rebuild(&mut cluster, old, &file);
    cluster.elect(old);
    assert_holds(&cluster[old], PAGED);
}

#[test]
fn a_snapshot_that_is_cut_short_counts_whole_or_not_at_all() {
    let mut cluster = grow(lone_folder());
    let [leader, node, _] = cluster.roles();
    cluster[node].kill();
    cluster[leader].wait_for_node(node, |node| node["up"] == false);
    cluster[leader].send_all(sends("q", PAGED..8000, 1000));
    cluster[leader].purge_log();

    // As an install leaves it, with some pages moved.
    let half = copy_of(&cluster[node].folder);
    copy_files(&cluster[leader].folder, "data/paging", &half);
    let incoming = |file: &Path| half.path("data/incoming").join(file.file_name().unwrap());
    fs::create_dir_all(half.path("data/incoming")).unwrap();
    half.files("data/paging").keys().skip(10).for_each(|page| fs::rename(page, incoming(page)).unwrap());
    fs::copy(cluster[leader].folder.path("data/checkpoint"), incoming(Path::new("checkpoint"))).unwrap();
    let before = half.files("data");
    assert_mentions(&half.data("verify").success(), &["with 8000 messages"]);
    assert!(half.files("data") == before);
    let restored = copy_of(&half);
    restored.data("restore").success();
    assert_mentions(&restored.data("verify").success(), &["with 8000 messages"]);

    cluster[node].launch();
    cluster[node].wait_for_log("receiving a snapshot");
    cluster[node].kill();
    cluster[node].folder.data("verify").success();
    cluster[node].launch();
    let has_all = |node: &Broker| node.folder.bytes_in("data/paging") > 8_000_000;
    wait_until("the pages", || has_all(&cluster[node]));
    cluster[node].kill();
    assert_mentions(&cluster[node].folder.data("verify").success(), &["with 8000 messages"]);
    // A send now waits for the snapshot, so the snapshot must not wait for the send.
    cluster[node].start_again();
    cluster.elect(node);
    assert!(!cluster[node].log().contains("damaged"));
    assert_holds(&cluster[node], 8000);
}

#[test]
fn a_folder_serves_only_the_node_that_it_belongs_to() {
    let mut cluster = Cluster::start("");
    cluster[0].send_all(sends("q", 0..1, 10));
    (0..2).for_each(|node| cluster[node].kill());
    let folder = &cluster[0].folder;
    cluster.configure(1, folder);
    for note in [None, Some("a page is damaged")] {
        note.inspect(|note| fs::write(folder.path("data/damage.txt"), note).unwrap());
        let before = folder.files("data");
        assert_mentions(&run(&mut folder.serve(), "").failure(), &["belongs to the node \"a\", not \"b\""]);
        assert!(folder.files("data") == before);
    }
    // Nor does it pass for a lone broker's without its node file.
    folder.write_config("");
    fs::remove_file(folder.path("data/node")).unwrap();
    assert_mentions(&run(&mut folder.serve(), "").failure(), &["node is missing"]);
}

#[test]
fn the_tools_read_the_whole_log_but_for_what_another_leader_has_replaced() {
    let mut cluster = grow(lone_folder());
    let [old, first, second] = cluster.roles();
    cluster[old].subscriber("q", &[("prefetch-count", "1")]).consume(1);
    cluster[old].wait_for_queue("q", "consumer_count", 0);
    // The send must come within the lease that the last follower leaves, so little may lie between the two.
    cluster[first].kill();
    // Last, since a small send is not written while an earlier batch awaits its majority.
    let mut client = cluster[old].connect();
    client.request_all(sends("q", PAGED..PAGED + 1, 3_000_000));
    cluster[second].pause();
    client.submit(Frame::send("unsure", "never confirmed"));
    client.expect_error();
    wait_until("it to be written", || find(&cluster[old].folder, "data/journal", b"never confirmed").is_some());
    [old, second].into_iter().for_each(|node| cluster[node].kill());
    let (folder, before) = (&cluster[old].folder, cluster[old].folder.files("data"));
    let title = format!("the log of the node {:?}", NAMES[old]);
    assert_mentions(&folder.data("print").success(), &[&title, "\"unsure\"", "1000 messages"]);
    assert_mentions(&folder.data("verify").success(), &["intact, with 1001 messages"]);
    assert_mentions(&folder.data("repair").success(), &["nothing was changed", "data restore"]);
    let imported = Folder::new("");
    assert_mentions(&imported.data_with_input("import", &folder.data("export").success()).success(), &["1001"]);
    assert!(folder.files("data") == before);

    [first, second].into_iter().for_each(|node| cluster[node].start_again());
    let new = cluster.leader();
    cluster[old].start_again();
    journal_two(&cluster[new], &cluster[old], PAGED + 1);
    cluster[old].kill();
    let printed = cluster[old].folder.data("print").success();
    assert!(printed.contains("1002 messages") && !printed.contains("unsure"), "{printed}");
}

#[test]
fn a_survivor_or_a_backup_becomes_a_lone_broker_and_can_found_a_cluster() {
    let mut cluster = grow(lone_folder());
    let [leader, survivor, other] = cluster.roles();
    let backup = Folder::new("");
    let url = format!("http://{}", cluster[leader].admin);
    run(spillway().arg("backup").arg(backup.path("data")).args(["--url", &url]), "").success();
    assert_holds(&backup.start(), PAGED);

    cluster[other].kill();
    cluster[leader].send_all(sends("q", PAGED..2000, 1000));
    [leader, survivor].into_iter().for_each(|node| cluster[node].kill());
    let folder = copy_of(&cluster[survivor].folder);
    drop(cluster);
    assert_mentions(&folder.data("restore").success(), &["as a lone broker"]);
    let seed = copy_of(&folder);
    let lone = folder.start();
    lone.send_all(sends("q", 2000..2001, 100));
    let messages = lone.drain("q");
    assert_eq!(numbers(&messages), Vec::from_iter(0..2001));
    assert!(messages[2000].header("offset").parse::<u64>().unwrap() > 1 << 40);

    let mut cluster = grow(seed);
    let [_, node, _] = cluster.roles();
    cluster.elect(node);
    assert_holds(&cluster[node], 2000);
}

#[test]
fn a_node_that_never_joined_becomes_a_lone_broker_again() {
    let mut cluster = Cluster::plan(3, CONFIG);
    cluster.start_next_in(lone_folder());
    cluster[0].kill();
    let folder = copy_of(&cluster[0].folder);
    assert_mentions(&folder.data("print").success(), &["joined no cluster", "1000 messages"]);
    folder.data("restore").success();
    assert_holds(&folder.start(), PAGED);
}
