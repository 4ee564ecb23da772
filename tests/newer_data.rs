//! A folder that a later version has written to is refused as that, and stays as it is.

use std::fs;
use std::path::Path;

use crc_fast::crc32_iscsi;

use crate::support::cluster::Cluster;
use crate::support::{Folder, assert_mentions, run};

const TOOLS: [&str; 5] = ["verify", "print", "export", "repair", "restore"];

/// Gives the last file under `name` the version 1000 and a checksum to match. Returns its path.
fn make_newer(folder: &Folder, name: &str) -> String {
    let files = folder.files(&format!("data/{name}")).into_iter().filter(|(_, bytes)| bytes.starts_with(b"SPILL"));
    // Pages of all addresses are numbered in one series.
    let number = |path: &Path| path.to_str().unwrap().rsplit(['-', '/']).next().unwrap().to_owned();
    let (path, mut bytes) = files.max_by_key(|(path, _)| number(path)).unwrap();
    let (version_at, summed, sum_at) = match &bytes[..8] {
        b"SPILLJNL" => (8, 0..36, 36),
        b"SPILLPAG" => (12, 12..number_at(&bytes, 36), 8),
        _ => (8, 0..bytes.len() - 4, bytes.len() - 4),
    };
    put(&mut bytes, version_at, 1000);
    let sum = crc32_iscsi(&bytes[summed]);
    put(&mut bytes, sum_at, sum);
    fs::write(&path, bytes).unwrap();
    path.display().to_string()
}

fn number_at(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

fn put(bytes: &mut [u8], at: usize, number: u32) {
    bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
}

#[track_caller]
fn assert_refused_by_all(folder: &Folder, cause: &[&str]) {
    let names = || Vec::from_iter(fs::read_dir(folder.path("data")).unwrap().map(|entry| entry.unwrap().path()));
    let before = (names(), folder.files("data"));
    for tool in TOOLS.map(Some).into_iter().chain([None]) {
        let error = tool.map_or_else(|| run(&mut folder.serve(), ""), |tool| folder.data(tool)).failure();
        assert_mentions(&error, &[cause, &["Use a newer Spillway"]].concat());
        assert!(!error.contains("damage"), "{error}");
        assert!((names(), folder.files("data")) == before, "{tool:?} has changed the folder: {error}");
    }
}

#[test]
fn a_lone_broker_and_the_tools_refuse_any_newer_file() {
    for name in ["checkpoint", "journal", "paging"] {
        let folder = Folder::new("").with_fixture("0.1.0/lone");
        // With this, a start would restore it.
        fs::write(folder.path("data/backup"), "").unwrap();
        let file = make_newer(&folder, name);
        assert_refused_by_all(&folder, &[&file, "format version 1000"]);
    }
}

#[test]
fn a_node_refuses_any_newer_file_although_its_peers_could_rebuild_it() {
    let mut cluster = Cluster::start("");
    cluster[0].kill();
    cluster.leader();
    for name in ["node", "checkpoint", "incoming/checkpoint", "journal", "paging"] {
        let folder = Folder::new("").with_fixture("0.1.0/node");
        cluster.configure(0, &folder);
        // With this, a start would set the files aside.
        fs::write(folder.path("data/damage.txt"), "").unwrap();
        if name.starts_with("incoming") {
            fs::create_dir(folder.path("data/incoming")).unwrap();
            fs::copy(folder.path("data/checkpoint"), folder.path("data/incoming/checkpoint")).unwrap();
        }
        let file = make_newer(&folder, name);
        assert_refused_by_all(&folder, &[&file, "format version 1000"]);
    }
}

#[test]
fn a_newer_lone_broker_does_not_become_a_node() {
    let (cluster, folder) = (Cluster::plan(1, ""), Folder::new("").with_fixture("0.1.0/lone"));
    cluster.configure(0, &folder);
    let file = make_newer(&folder, "checkpoint");
    assert_refused_by_all(&folder, &[&file, "format version 1000"]);
}

#[test]
fn an_unknown_kind_of_record_is_not_taken_for_damage() {
    let mut broker = Folder::new("").start();
    broker.connect().send("q", "hello");
    broker.kill();
    let (path, mut bytes) = broker.folder.files("data/journal").pop_first().unwrap();
    let batch = &mut bytes[4096..];
    batch[36] = 127;
    let sum = crc32_iscsi(&batch[36..36 + number_at(batch, 24)]);
    put(batch, 28, sum);
    let sum = crc32_iscsi(&batch[..32]);
    put(batch, 32, sum);
    fs::write(&path, bytes).unwrap();
    assert_refused_by_all(&broker.folder, &[path.to_str().unwrap(), "a kind of record"]);
}

#[test]
fn a_flipped_bit_in_a_version_is_damage() {
    for (name, start) in [("checkpoint", &b"SPILLCKP"[..]), ("journal", b"SPILLJNL"), ("paging", b"SPILLPAG")] {
        let folder = Folder::new("").with_fixture("0.1.0/lone");
        for (path, mut bytes) in folder.files(&format!("data/{name}")) {
            if bytes.starts_with(start) {
                bytes[if name == "paging" { 13 } else { 9 }] ^= 1;
                fs::write(path, bytes).unwrap();
            }
        }
        assert_mentions(&folder.data("verify").failure(), &["is damaged"]);
    }
}
