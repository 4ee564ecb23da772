//! `kill -9` at random moments under load, while the broker pages and compacts.
//!
//! `CRASH_ROUNDS` sets the number of kills for each journal type, and `CRASH_SEED` the seed that picks the moments.

use std::thread;
use std::time::Duration;

use crate::support::{Broker, Workload, io_uring_or_fallback, variable};

fn survives_kills(journal_type: &str) {
    let seed = variable("CRASH_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed);
    let mut broker = Broker::start(&Workload::config(journal_type));
    assert_eq!(broker.get("/broker").field("journal/backend") == "io-uring", journal_type == "io-uring");
    let workload = Workload::new();

    workload.run(&mut broker, &mut random, |broker| {
        workload.wait_for_paging_and_compaction(broker);
        broker.kill();
    });
    for round in 1..variable("CRASH_ROUNDS", 40) {
        println!("seed {seed}, round {round}");
        if random.u8(..4) == 0 {
            broker.launch();
            thread::sleep(Duration::from_micros(random.u64(..30_000)));
            broker.kill();
        }
        broker.start_again();
        let (confirms, jitter) = (random.usize(..1000), Duration::from_micros(random.u64(..5000)));
        workload.run(&mut broker, &mut random, |broker| {
            workload.wait_for_confirms(confirms);
            thread::sleep(jitter);
            broker.kill();
        });
    }
    broker.start_again();
    workload.check_what_is_left(&broker);
}

#[test]
fn kills_lose_nothing_confirmed_on_the_sync_journal() {
    survives_kills("sync");
}

#[test]
fn kills_lose_nothing_confirmed_on_the_io_uring_journal() {
    survives_kills(io_uring_or_fallback());
}
