//! Shows that the newest fixture holds every kind of record and block, so that `tests/old_data.rs` covers them all.
//!
//! If a match here no longer compiles, the format has changed: see "Changing a format" in docs/storage.md.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use spillway_journal::disk::OsDisk;
use spillway_journal::{Batch, FORMAT_VERSION, Recovery};
use spillway_paging::BlockImage;
use spillway_settings::SettingsChange;

use super::{Checkpoint, records_of};
use crate::Backend;
use crate::state::{Record, Removal, Return};

const NEWEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0.1.0/lone.tar.gz");

fn number_of(record: &Record) -> u8 {
    match record {
        Record::Append { .. } => 0,
        Record::Remove { .. } => 1,
        Record::RemoveSet { .. } => 2,
        Record::Return { .. } => 3,
        Record::Lease { .. } => 4,
        Record::CreateAddress { .. } => 5,
        Record::DeleteAddress(_) => 6,
        Record::CreateQueue { .. } => 7,
        Record::DeleteQueue(_) => 8,
        Record::SetPaused(..) => 9,
        Record::SetBlocked(..) => 10,
        Record::ChangeSettings(..) => 11,
        Record::Stage { .. } => 12,
        Record::CommitStage(_) => 13,
        Record::Unstage { .. } => 14,
        Record::DropStage(_) => 15,
        Record::Remember { .. } => 16,
        Record::SetOptions(..) => 17,
        Record::Sequences { .. } => 18,
        Record::Forwarded { .. } => 19,
        Record::ForgetProducers { .. } => 20,
        Record::Trim { .. } => 21,
        Record::Recall { .. } => 22,
        Record::Explain { .. } => 23,
    }
}

/// The kinds within a record.
fn detail_of(record: &Record) -> Option<u8> {
    Some(match record {
        Record::Remove { why, .. } | Record::RemoveSet { why, .. } => match why {
            Removal::Acknowledged => 0,
            Removal::DeadLettered => 1,
            Removal::Purged => 2,
            Removal::Expired => 3,
            Removal::Replaced => 4,
            Removal::Displaced => 5,
            Removal::Filtered => 6,
            Removal::Moved => 7,
        },
        Record::Return { why, .. } => match why {
            Return::Seen => 8,
            Return::Failed { .. } => 9,
            Return::Doomed => 10,
            Return::Unseen => unreachable!("it is never journaled"),
        },
        Record::ChangeSettings(_, change) => match change {
            SettingsChange::Replace(_) => 11,
            SettingsChange::Merge { .. } => 12,
            SettingsChange::Delete => 13,
        },
        _ => return None,
    })
}

#[test]
fn the_newest_fixture_has_every_kind_of_record_and_block() {
    assert_eq!(FORMAT_VERSION, 1, "a new format needs new fixtures");
    let folder = tempfile::tempdir().unwrap();
    assert!(Command::new("tar").args(["-xmzf", NEWEST, "-C"]).arg(folder.path()).status().unwrap().success());
    let disk = Arc::new(OsDisk::open(folder.path(), Backend::Sync).unwrap());

    let checkpoint = Checkpoint::load(&*disk).unwrap().unwrap();
    let blocks = checkpoint.store.logs.iter().flat_map(|log| &log.blocks).map(|block| match block {
        BlockImage::Listed { .. } => 0,
        BlockImage::Inline(_) => 1,
    });
    assert_eq!(BTreeSet::from_iter(blocks), BTreeSet::from_iter(0..=1));

    let (mut journal, mut records) = (Recovery::start(disk, checkpoint.position).unwrap(), Vec::new());
    while let Some((_, batch)) = journal.next_batch().unwrap() {
        let mut written_again = Batch::default();
        for record in records_of(batch).map(Result::unwrap) {
            record.encode(&mut written_again);
            records.push(record);
        }
        assert!(written_again.payload() == batch, "records are no longer written as they were");
    }
    assert_eq!(BTreeSet::from_iter(records.iter().map(number_of)), BTreeSet::from_iter(0..=23));
    assert_eq!(BTreeSet::from_iter(records.iter().filter_map(detail_of)), BTreeSet::from_iter(0..=13));
}
