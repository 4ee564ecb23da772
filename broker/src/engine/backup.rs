//! A running broker's part in a backup.

use std::sync::Arc;

use spillway_journal::disk::Disk;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::{Completion, Engine};
use crate::offline::Backup;
use crate::{Broker, Refusal};

/// While it lives, the engine that has given it removes no page file. That engine's successors know nothing of it.
struct PageHold {
    broker: Broker,
    /// Stands for that engine.
    giver: UnboundedSender<Completion>,
}

impl Drop for PageHold {
    fn drop(&mut self) {
        let giver = self.giver.clone();
        self.broker.0.call(move |engine| {
            if engine.complete.same_channel(&giver) {
                engine.store.allow_removals();
            }
        });
    }
}

/// A backup whose checkpoint is being written.
pub struct PendingBackup {
    hold: PageHold,
    disk: Arc<dyn Disk>,
    checkpoint: oneshot::Receiver<Result<(), Refusal>>,
}

impl PendingBackup {
    /// Says at any later time whether its pages are still held. If not, a missing one is no damage.
    pub fn is_held(&self) -> impl Fn() -> bool + use<> {
        let giver = self.hold.giver.clone();
        move || !giver.is_closed()
    }

    pub async fn ready(self) -> Result<Backup, Refusal> {
        self.checkpoint.await.unwrap_or_else(|_| Err(self.hold.broker.0.ended()))?;
        Ok(Backup::new(self.disk, self.hold))
    }
}

impl Engine {
    pub(super) fn begin_backup(&mut self) -> PendingBackup {
        // Held first, so that this checkpoint and every later one keep all the pages that they list.
        self.store.hold_removals();
        let hold = PageHold { broker: Broker(self.shared.clone()), giver: self.complete.clone() };
        let (reply, checkpoint) = oneshot::channel();
        self.request_checkpoint(reply);
        PendingBackup { hold, disk: self.disk.clone(), checkpoint }
    }
}

impl Broker {
    /// Holds all that was confirmed before this call.
    pub async fn backup(&self) -> Result<Backup, Refusal> {
        self.ask_in_any_role(|engine, reply| _ = reply.send(Ok(engine.begin_backup()))).await?.ready().await
    }
}
