//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// Only a failing test waits this long, so it can be generous to a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Polls until `probe` gives a value. Its error says what it saw instead, and ends up in the panic.
#[track_caller]
pub fn wait_for<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Ok(value) => return value,
            Err(state) => assert!(Instant::now() < deadline, "gave up waiting: {state}"),
        }
        sleep(Duration::from_millis(5));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(|| if condition() { Ok(()) } else { Err(what.into()) });
}

pub fn epoch_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}
