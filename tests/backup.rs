//! `spillway backup` and `spillway data restore`.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use serde_json::Value;

use crate::support::{
    Broker, Folder, assert_mentions, numbers, random_bytes, run, sends, sequenced, spillway, wait_until,
};

const PAGING: &str = "max-size-bytes = '64KiB'\npage-size-bytes = '1MiB'";

fn backup(admin: &str, to: &Folder) -> Command {
    let mut command = spillway();
    command.arg("backup").arg(to.path("data")).args(["--url", &format!("http://{admin}")]);
    command
}

fn next_offset(broker: &Broker) -> u64 {
    broker.connect().send("q", "new");
    broker.drain("q").last().unwrap().header("offset").parse().unwrap()
}

#[test]
fn a_backup_under_load_holds_all_that_was_confirmed_before_it() {
    let (broker, folder) = (Broker::with_settings("q", PAGING), Folder::new(""));
    let mut client = broker.connect();
    client.send("large", random_bytes(2_000_000));
    let (confirmed, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let (before, outcome) = thread::scope(|scope| {
        scope.spawn(|| {
            for first in (0..50_000).step_by(50).take_while(|_| !is_done.load(SeqCst)) {
                client.request_all(sends("q", first..first + 50, 1000));
                confirmed.store(first + 50, SeqCst);
            }
        });
        wait_until("a backlog", || confirmed.load(SeqCst) >= 3000);
        let result = (confirmed.load(SeqCst), run(&mut backup(&broker.admin, &folder), ""));
        is_done.store(true, SeqCst);
        result
    });
    outcome.success();
    folder.data("verify").success();

    let copy = folder.start();
    let held = numbers(&copy.drain("q"));
    assert!(held.len() as u64 >= before && held.iter().copied().eq(0..held.len() as u64));
    assert!(copy.drain("large")[0].body == random_bytes(2_000_000));
    assert!(next_offset(&copy) > 1 << 40);
}

#[test]
fn a_backup_holds_what_is_retained_and_the_numbers_of_producers() {
    let config = format!("[address-settings.q]\n{PAGING}\nretention-time = '1h'");
    let (broker, folder) = (Broker::start(&config), Folder::new(&config));
    broker.send_all(sequenced("q", 0..300, 1000));
    broker.subscriber("q", &[]).consume(300);
    run(&mut backup(&broker.admin, &folder), "").success();

    let copy = folder.start();
    copy.send_all(sequenced("q", 290..310, 1000));
    copy.assert_replays("q", "first", 0..310);
    copy.assert_replays("q", 1 << 30, 300..310);
    copy.assert_drains("q", 300..310);
}

#[test]
fn each_restore_of_one_copy_numbers_further_ahead() {
    let mut broker = Broker::start("");
    broker.connect().send("q", "old");
    broker.kill();
    let (files, mut last) = (broker.folder.files("data"), 0);
    for _ in 0..2 {
        std::fs::remove_dir_all(broker.folder.path("data")).unwrap();
        std::fs::create_dir_all(broker.folder.path("data/journal")).unwrap();
        files.iter().for_each(|(path, bytes)| std::fs::write(path, bytes).unwrap());
        broker.folder.data("restore").success();
        broker.start_again();
        assert_eq!(broker.queue("q").number("message_count"), 1);
        let offset = next_offset(&broker);
        assert!(offset > last + 100);
        last = offset;
        broker.kill();
    }
}

#[test]
fn pages_are_kept_for_a_backup_until_its_client_goes() {
    let broker = Broker::with_settings("q", PAGING);
    broker.connect().request_all(sends("q", 0..1000, 30_000));
    let mut socket = TcpStream::connect(&broker.admin).unwrap();
    socket.write_all(b"POST /api/v1/backup HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
    socket.read_exact(&mut [0; 1000]).unwrap();
    broker.api("POST", "/queues/q/purge", Value::Null).ok();
    broker.compact();
    assert!(broker.folder.bytes_in("data/paging") > 29_000_000);
    drop(socket);
    wait_until("the pages to go", || broker.folder.bytes_in("data/paging") == 0);
}

#[test]
fn an_interrupted_backup_cannot_pass_for_a_whole_one() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let admin = listener.local_addr().unwrap().to_string();

    let (folder, answer) = (Folder::new(""), b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
    thread::scope(|scope| {
        let failing = scope.spawn(|| run(&mut backup(&admin, &folder), "").failure());
        let (mut socket, _) = listener.accept().unwrap();
        socket.read_exact(&mut [0; 4]).unwrap();
        socket.write_all(answer).unwrap();
        assert_mentions(&failing.join().unwrap(), &["incomplete"]);
    });
    assert!(!folder.path("data").exists());

    let mut killed = backup(&admin, &folder).spawn().unwrap();
    let _socket = listener.accept().unwrap();
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert_mentions(&run(&mut folder.serve(), "").failure(), &["interrupted"]);
    assert_mentions(&folder.data("verify").failure(), &["interrupted"]);
}
