//! openraft's own tests of a log and a state machine, on a real folder and a real engine.

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use spillway_broker::replica::Replica;
use spillway_broker::{Backend, offline};
use tempfile::TempDir;
use tokio::runtime::Handle;

use crate::feeder::Feeder;
use crate::folder::{self, Folder};
use crate::log::Log;
use crate::machine::Machine;
use crate::types::Types;

struct NewFolder;

impl StoreBuilder<Types, Log, Machine, TempDir> for NewFolder {
    async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
        let (path, config) = (TempDir::new().unwrap(), offline::config());
        let Folder { disk, log, writer, .. } = folder::open(path.path(), Backend::Auto, "a", &config).unwrap();
        let (broker, replica) = Replica::new(disk.clone(), config);
        let (feeder, feeding) = Feeder::new(replica, disk, log.clone(), Handle::current());
        tokio::spawn(writer.run());
        tokio::spawn(feeding);
        Ok((path, log.clone(), Machine { broker, feeder, log }))
    }
}

#[tokio::test]
async fn the_journal_and_the_engine_pass_the_storage_suite() {
    Suite::test_all(NewFolder).await.unwrap();
}
