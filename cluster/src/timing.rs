//! How long nodes wait for each other. A dead leader is replaced after a lease and an election time-out: 1.1 to 1.4 s.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

const HEARTBEAT_MS: u64 = 100;
const ELECTION_MS: (u64, u64) = (400, 700);

/// Followers vote for nobody else for so long after an answer. It is a little less than they grant, since clocks differ.
pub const LEASE: Duration = Duration::from_millis(ELECTION_MS.1 - 30);
/// A leader without its lease waits so long for answers, which may only be slow, before it lets its clients go.
pub const GIVE_UP: Duration = Duration::from_secs(2);
/// A node that has not been heard for so long counts as away.
pub const SILENCE: Duration = Duration::from_millis(1500);
/// How long clients are kept waiting for a leader before they are refused.
pub const ELECTION: Duration = Duration::from_secs(3);
/// An elected node whose engine takes no entry for so long lets another try.
pub const STANDSTILL: Duration = Duration::from_secs(2);
pub const HAND_OVER: Duration = Duration::from_secs(2);
pub const HANDSHAKE: Duration = Duration::from_secs(2);
/// For an answer to entries, which includes their sync.
pub const ANSWER: Duration = Duration::from_secs(3);
pub const LOOK_EVERY: Duration = Duration::from_millis(50);

pub fn raft_config() -> Config {
    Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS.0,
        election_timeout_max: ELECTION_MS.1,
        enable_pre_vote: Some(true),
        // A former leader would campaign at its start without a pre-vote, and so depose its successor.
        enable_leader_restore: Some(false),
        // A leader that is heard but cannot hear falls silent, so that the others can replace it.
        quorum_loss_probe_interval: Some(2 * ELECTION_MS.1),
        backoff: Some("20ms 40ms ...250ms".into()),
        // The engine decides when to checkpoint, and `purging` what to keep.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        // A transfer takes as long as its backlog needs, and fails when it stalls.
        install_snapshot_timeout: 7 * 24 * 3_600_000,
        // Otherwise an engine that replays would hold up heartbeats. Entries stop coming when it is far behind.
        enable_unbounded_state_machine_buffer: Some(true),
        broadcast_submitted_on_append: Some(true),
        // Damage to a node's very last batch looks like a torn write, so the node comes back without it.
        allow_log_reversion: Some(true),
        ..Config::default()
    }
}
