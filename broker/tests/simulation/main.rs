//! Runs the real engine, journal and paging on the simulated disk, against a plain model.
//!
//! `SPILLWAY_SEEDS=5000` runs that many seeds, and `SPILLWAY_SEED=17` replays one.

mod client;
mod machine;
mod model;
mod races;
mod scenario;

use std::panic::catch_unwind;

use scenario::Scenario;

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn nothing_confirmed_is_lost_duplicated_or_brought_back() {
    let seeds = variable("SPILLWAY_SEED").map_or(0..variable("SPILLWAY_SEEDS").unwrap_or(300), |seed| seed..seed + 1);
    for seed in seeds {
        assert!(catch_unwind(|| Scenario::run(seed)).is_ok(), "replay this failure with SPILLWAY_SEED={seed}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(Scenario::run(seed), Scenario::run(seed), "seed {seed}");
    }
}

#[test]
fn a_message_that_falls_due_during_a_purge_that_a_crash_undoes_is_delivered() {
    Scenario::run(438);
}
