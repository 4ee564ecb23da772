//! Lets go of the log that a checkpoint covers, but for what a node that is away or behind is likely to need.

use std::sync::Arc;

use spillway_broker::replica::Ration;

use crate::node::Node;
use crate::status::{is_heard, matched};
use crate::types::{Metrics, Raft};

/// A node that is up but behind, as while it takes a snapshot, holds back this much. Without that it might never catch up.
const MAX_HELD_BACK: u64 = 16 << 30;

pub async fn purge_after_checkpoints(node: Arc<Node>, raft: Raft) {
    let (mut checkpointed, mut rations) = (node.log.checkpointed().subscribe(), node.log.rations());
    loop {
        // What was kept for other nodes goes as soon as the disk is full.
        tokio::select! {
            _ = checkpointed.changed() => {}
            _ = rations.changed() => {}
        }
        let covered = checkpointed.borrow_and_update().last;
        // The engine may be ahead of what Raft has been told is applied.
        _ = raft.wait(None).metrics(|metrics| metrics.last_applied >= covered, "applied").await;
        _ = raft.trigger().snapshot().await;
        let Ok(metrics) = raft.wait(None).metrics(|metrics| metrics.snapshot >= covered, "snapshot").await else {
            return;
        };
        if let Some(last) = last_to_purge(&node, &metrics) {
            _ = raft.trigger().purge_log(last).await;
        }
    }
}

fn last_to_purge(node: &Node, metrics: &Metrics) -> Option<u64> {
    if *node.log.rations().borrow() != Ration::Ample
        || node.disk.free_space().is_ok_and(|free| free < 2 * node.min_disk_free)
    {
        return node.log.last_beyond(0);
    }
    let followers = metrics.replication.iter().flatten().map(|(&id, _)| id).filter(|&id| is_heard(metrics, id));
    let unneeded =
        followers.map(|id| matched(metrics, id)).chain([node.log.last_beyond(node.settings.extra_log)]).min();
    unneeded.flatten().max(node.log.last_beyond(MAX_HELD_BACK.max(node.settings.extra_log)))
}
