//! Power cuts that really discard what is unsynced.
//!
//! `POWER_CUTS` sets the number of cuts under load for each journal type, and `POWER_SEED` picks their moments.

use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::Frame;
use crate::support::{Broker, PATIENCE, Workload, assert_mentions, io_uring_or_fallback, sends, variable};
use crate::volume::Volume;

const NO_LIMIT: &str = "min-disk-free = 0";

/// Spins, because what follows a change of names is over within a millisecond.
fn spin_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::yield_now();
    }
}

fn expect_failure(broker: &mut Broker) {
    assert_eq!(broker.wait_for_exit().code(), Some(1));
    assert_mentions(&broker.log(), &["Nothing more can be confirmed"]);
}

fn survives_cuts(journal_type: &str) {
    let seed = variable("POWER_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let cuts = variable("POWER_CUTS", 12);
    let volume = Volume::new(256 + 16 * cuts);
    let mut broker = volume.start(&format!("{NO_LIMIT}\n{}", Workload::config(journal_type)));
    let workload = Workload::new();
    for cut in 0..cuts {
        let watched = random.choice([None, Some("."), Some("journal"), Some("paging")]).unwrap();
        let (confirms, switch) = (random.usize(..500), volume.power_switch());
        println!("seed {seed}, cut {cut}: after {confirms} confirms and a change in {watched:?}");
        workload.run(&mut broker, &mut random, |broker| {
            if cut == 0 {
                workload.wait_for_paging_and_compaction(broker);
            }
            workload.wait_for_confirms(confirms);
            if let Some(part) = watched {
                let before = volume.names_in(part);
                spin_until("a file to be created, renamed or removed", || volume.names_in(part) != before);
            }
            switch.cut();
            // The clients go on, so a confirm for a write that failed would show as a loss.
            expect_failure(broker);
        });
        volume.restore_power();
        if random.u8(..4) == 0 {
            let switch = volume.power_switch();
            broker.launch();
            thread::sleep(Duration::from_micros(random.u64(..40_000)));
            switch.cut();
            broker.kill_if_running();
            volume.restore_power();
        }
        broker.start_again();
    }
    workload.check_what_is_left(&broker);
}

#[test]
fn cuts_under_load_lose_nothing_confirmed_on_the_sync_journal() {
    survives_cuts("sync");
}

#[test]
fn cuts_under_load_lose_nothing_confirmed_on_the_io_uring_journal() {
    survives_cuts(io_uring_or_fallback());
}

#[test]
fn a_cut_at_any_step_of_the_first_start_leaves_a_folder_that_works() {
    for names in 2..=8 {
        let volume = Volume::new(64);
        let switch = volume.power_switch();
        let mut broker = volume.launch(NO_LIMIT);
        spin_until("the first files", || volume.names_in("").len() >= names);
        switch.cut();
        broker.kill_if_running();
        volume.restore_power();
        broker.start_again();
        broker.connect().request_all(sends("q", 0..3, 100));
        broker.kill_and_restart();
        broker.assert_drains("q", 0..3);
    }
}

#[test]
fn a_cut_just_after_the_first_confirm_keeps_the_message_and_its_new_queue() {
    for journal_type in ["sync", io_uring_or_fallback()] {
        let volume = Volume::new(1024);
        let switch = volume.power_switch();
        let mut broker = volume.start(&format!("journal.type = '{journal_type}'"));
        broker.patch_settings("q", json!({"max-delivery-attempts": 3}));
        broker.connect().request_all(sends("q", 0..1, 100));
        switch.cut();
        broker.kill_if_running();
        volume.restore_power();
        broker.start_again();
        assert_eq!(broker.get("/address-settings/q").number("max-delivery-attempts"), 3);
        broker.assert_drains("q", 0..1);
    }
}

#[test]
fn a_write_that_fails_is_not_confirmed_and_ends_the_broker() {
    for journal_type in ["sync", io_uring_or_fallback()] {
        let volume = Volume::new(64);
        let mut broker = volume.start(&format!("{NO_LIMIT}\njournal.type = '{journal_type}'"));
        let mut producer = broker.connect();
        producer.send("q", "stored");
        volume.power_switch().cut();
        let reply = producer.try_write(&Frame::send("q", "lost").with("receipt", 1)).and_then(|()| producer.try_read());
        assert!(!reply.is_ok_and(|frame| frame.command == "RECEIPT"));
        expect_failure(&mut broker);
    }
}
