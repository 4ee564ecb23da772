//! Starting and stopping.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::support::{Broker, Folder, Frame, assert_mentions, run, sends};

#[track_caller]
fn assert_one_error_line(stderr: &str, parts: &[&str]) {
    let lines = Vec::from_iter(stderr.lines().filter(|line| !line.contains(" INFO ")));
    assert_eq!(lines.len(), 1, "{stderr}");
    assert_mentions(lines[0], parts);
}

#[test]
fn a_port_in_use_is_one_clear_line() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in ["--stomp", "--admin"] {
        let folder = Folder::new("listen = { stomp = '127.0.0.1:0', amqp = '127.0.0.1:0', admin = '127.0.0.1:0' }");
        let stderr = run(folder.serve_bare().args([flag, &address]), "").failure();
        assert_one_error_line(&stderr, &[&address, "in use"]);
    }
}

#[test]
fn a_second_broker_on_the_same_folder_is_one_clear_line_and_harms_nothing() {
    let mut broker = Broker::start("");
    broker.connect().request_all(sends("q", 0..5, 100));
    let stderr = run(&mut broker.folder.serve(), "").failure();
    assert_one_error_line(&stderr, &[broker.folder.path("data").to_str().unwrap(), "another"]);

    broker.connect().request_all(sends("q", 5..10, 100));
    broker.kill_and_restart();
    broker.assert_drains("q", 0..10);
}

#[test]
fn a_data_folder_that_cannot_be_made_is_one_clear_line() {
    let folder = Folder::new("");
    std::fs::write(folder.path("data"), "a file").unwrap();
    assert_one_error_line(&run(&mut folder.serve(), "").failure(), &[folder.path("data").to_str().unwrap()]);
}

#[test]
fn sigterm_and_sigint_stop_cleanly_whatever_the_clients_are_doing() {
    for signal in [Signal::TERM, Signal::INT] {
        let mut broker = Broker::with_settings("full", "address-full-policy = 'BLOCK'\nmax-size-messages = 1");
        let [mut blocked, mut not_reading, mut in_transaction, mut mid_frame] = [(); 4].map(|()| broker.connect());
        blocked.request_all(sends("q", 0..200, 100_000).chain(sends("full", 0..1, 100)));
        blocked.write(&Frame::send("full", "never admitted"));
        not_reading.subscribe("q", "client");
        in_transaction.request(Frame::transaction("BEGIN", "t"));
        in_transaction.request(Frame::send("q", "never committed").with("transaction", "t"));
        mid_frame.write_raw("SEND\ndestination:q\n\nnever fini");

        broker.signal(signal);
        assert_eq!(broker.wait_for_exit().code(), Some(0), "{signal:?}");
        broker.start_again();
        broker.assert_drains("q", 0..200);
        broker.assert_drains("full", 0..1);
    }
}

#[test]
fn an_ordinary_run_logs_no_warning() {
    let mut broker = Broker::start("journal.type = 'sync'");
    for first in [0, 10] {
        broker.connect().request_all(sends("q", first..first + 10, 100));
        broker.assert_drains("q", first..first + 10);
        broker.stop();
        assert!(broker.log().lines().all(|line| line.contains(" INFO ")), "{}", broker.log());
        broker.start_again();
    }
}
