//! A running broker's part in a backup.

use super::Engine;
use crate::offline::Backup;
use crate::{Broker, Refusal};

/// While it lives, no page file is removed.
struct PageHold(Broker);

impl PageHold {
    fn new(broker: Broker) -> PageHold {
        broker.0.call(|engine: &mut Engine| engine.store.hold_removals());
        PageHold(broker)
    }
}

impl Drop for PageHold {
    fn drop(&mut self) {
        self.0.0.call(|engine| engine.store.allow_removals());
    }
}

impl Broker {
    /// Holds all that was confirmed before this call.
    pub async fn backup(&self) -> Result<Backup, Refusal> {
        // Held first, so that this checkpoint and every later one keep all the pages that they list.
        let hold = PageHold::new(self.clone());
        self.compact().await?;
        let disk = self.ask_in_any_role(|engine, reply| _ = reply.send(Ok(engine.disk.clone()))).await?;
        Ok(Backup::new(disk, hold))
    }
}
