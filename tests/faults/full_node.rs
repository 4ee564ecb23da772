//! Nodes of a cluster whose disks are really full.

use std::fs;
use std::ops::Range;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::full_disk::consume_one_by_one;
use crate::support::cluster::{Cluster, NAMES};
use crate::support::{Broker, Folder, assert_mentions, sends, wait_until};
use crate::volume::Volume;

/// The last node is on the volume.
fn start(size: usize, volume: &Volume, config: &str) -> Cluster {
    let (mut cluster, folder) = (Cluster::plan(size, &format!("min-disk-free = '4MiB'\n{config}")), Folder::new(""));
    fs::create_dir_all(volume.data()).and_then(|()| symlink(volume.data(), folder.path("data"))).unwrap();
    (1..size).for_each(|_| _ = cluster.start_next());
    cluster.start_next_in(folder);
    cluster.wait_until_formed();
    cluster
}

/// In entries that fit the smallest journal files here.
fn send_large(node: &Broker, numbers: Range<u64>) {
    let mut producer = node.connect();
    numbers.step_by(5).for_each(|first| producer.request_all(sends("q", first..first + 5, 50_000)));
}

fn ask_to_lead(cluster: &Cluster, node: usize) {
    cluster[0].api("POST", "/cluster/transfer-leader", json!({"name": NAMES[node]}));
}

fn let_the_first_lead(cluster: &mut Cluster) {
    wait_until("the first node to lead", || {
        ask_to_lead(cluster, 0);
        cluster.leader() == 0
    });
}

#[test]
fn a_node_that_is_elected_but_cannot_apply_its_log_passes_the_lead_on() {
    let volume = Volume::new(64);
    let mut cluster = start(3, &volume, "journal.file-size = '8MiB'\nglobal-max-size = '2MiB'");
    let_the_first_lead(&mut cluster);
    // So that its journal has room for the rest, and only its pages have none.
    send_large(&cluster[0], 0..30);
    wait_until("journal files", || cluster[2].metric("journal_bytes") > 20e6);
    volume.fill();
    send_large(&cluster[0], 30..200);

    wait_until("it to be elected, and to give up", || {
        ask_to_lead(&cluster, 2);
        cluster[2].log().contains("passing the lead on")
    });
    cluster[0].wait_for_confirm();
    volume.remove_filling();
    cluster.elect(2);
    cluster[2].assert_drains("q", 0..200);
}

#[test]
fn a_node_recycles_its_journal_on_a_disk_without_a_free_byte() {
    let volume = Volume::new(64);
    let cluster = start(1, &volume, "journal.file-size = '1MiB'");
    // Their acknowledgements take more journal than the reserve could give.
    cluster[0].send_all(sends("q", 0..3000, 500));
    volume.fill();
    consume_one_by_one(&cluster[0], 0..3000);
}

#[test]
fn a_follower_without_a_free_byte_goes_on_taking_removals() {
    let volume = Volume::new(64);
    let mut cluster = start(2, &volume, "journal.file-size = '64KiB'");
    let_the_first_lead(&mut cluster);
    cluster[0].send_all(sends("q", 0..150, 100));
    // The first file is larger than the rest.
    cluster[0].send_all(sends("other", 0..300, 4000));
    volume.fill();
    // A leader that is kept waiting may refuse one.
    wait_until("an empty queue", || {
        let purged = cluster[0].api("POST", "/queues/q/purge", json!({"limit": 1}));
        purged.status == 200 && purged.number("count") == 0
    });
    assert_mentions(&cluster[1].log(), &["the disk is full"]);
}

#[test]
fn a_node_whose_pages_leave_no_room_for_a_snapshot_gives_them_up() {
    let volume = Volume::new(48);
    let config = "journal.file-size = '256KiB'\naddress-settings.q.max-size-bytes = '64KiB'\n{cluster}extra-log = 0";
    let mut cluster = start(3, &volume, config);
    let_the_first_lead(&mut cluster);
    send_large(&cluster[0], 0..440);
    wait_until("its pages", || {
        cluster[2].folder.bytes_in("data/paging") > 21_000_000 && cluster[2].metric("journal_compactions_total") > 3.0
    });
    cluster[2].kill();
    cluster[0].wait_for_node(2, |node| node["up"] == false);
    send_large(&cluster[0], 440..560);
    cluster[0].act("q", "purge", json!({"limit": 120}));
    cluster[0].purge_log();

    cluster[2].launch();
    assert_eq!(cluster[2].wait_for_exit().code(), Some(1));
    assert_mentions(&cluster[2].log(), &["no room for a snapshot", "Start this node again"]);
    cluster[2].start_again();
    cluster[2].wait_for_vote();
    assert_mentions(&cluster[2].log(), &["damaged is deleted"]);
    cluster.elect(2);
    cluster[2].assert_drains("q", 120..560);
}
