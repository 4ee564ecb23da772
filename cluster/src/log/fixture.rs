//! Shows that the newest fixture of a node holds every kind of change, and that each is still written as it was.
//!
//! A change holds types of openraft. If a new version lays them out otherwise, convert them: the format stays.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;

use openraft::EntryPayload;
use spillway_journal::Recovery;
use spillway_journal::disk::{Backend, OsDisk};

use super::format::{Change, Head};

const NEWEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/0.1.0/node.tar.gz");

/// If this no longer compiles, see "Changing a format" in docs/storage.md.
fn kind_of(change: &Change) -> u8 {
    match change {
        Change::Append(entry) => match entry.payload {
            EntryPayload::Blank => 0,
            EntryPayload::Normal(_) => 1,
            EntryPayload::Membership(_) => 2,
        },
        Change::Vote(_) => 3,
        Change::TruncateFrom(_) => 4,
        Change::Purge(_) => 5,
    }
}

#[test]
fn the_newest_fixture_has_every_kind_of_change() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Command::new("tar").args(["-xmzf", NEWEST, "-C"]).arg(folder.path()).status().unwrap().success());
    let disk = Arc::new(OsDisk::open(folder.path(), Backend::Sync).unwrap());
    let head = Head::load(&*disk).unwrap().unwrap();

    let (mut journal, mut kinds) = (Recovery::start(disk, head.from).unwrap(), BTreeSet::new());
    while let Some((_, batch)) = journal.next_batch().unwrap() {
        let (mut rest, mut written_again) = (batch, Vec::new());
        while !rest.is_empty() {
            let (change, records) = Change::decode(&mut rest).unwrap();
            kinds.insert(kind_of(&change));
            written_again.extend([&postcard::to_stdvec(&change).unwrap(), records].concat());
        }
        assert!(written_again == batch, "changes are no longer written as they were");
    }
    assert_eq!(kinds, BTreeSet::from_iter(0..=5));
}
