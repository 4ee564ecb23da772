//! The stored forms. Checksums are made to fit, so that the input reaches the decoders behind them.

use std::sync::Arc;

use spillway_broker::offline::fuzzing::{Checkpoint, records_of};
use spillway_journal::disk::{self, BLOCK, Disk, SimDisk};
use spillway_journal::{Batch, FORMAT_VERSION, Position, Recovery, Scanner, checksum};
use spillway_paging::{OffsetSet, Place};

use crate::choices::Choices;
use crate::export;
use crate::machine::empty_folder;

pub fn run(input: &[u8]) {
    let mut choices = Choices(input);
    let check = choices.pick(&[
        check_records,
        check_checkpoint,
        check_offsets,
        check_page,
        check_journal,
        export::check,
        export::check_edited,
        check_node_file,
        spillway_cluster::fuzzing::decode,
    ]);
    check(choices.0);
}

fn write(disk: &SimDisk, name: &str, bytes: &[u8], at: usize) {
    let mut blocks = disk::zeros(bytes.len());
    blocks[..bytes.len()].copy_from_slice(bytes);
    disk.open_or_create(name).unwrap().write_at(&blocks, at as u64).unwrap();
}

fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(checksum(&bytes).to_le_bytes());
    bytes
}

fn check_records(bytes: &[u8]) {
    records_of(bytes).map_while(Result::ok).for_each(|record| record.encode(&mut Batch::default()));
}

fn check_checkpoint(bytes: &[u8]) {
    let (disk, mut content) = (empty_folder(), [b"SPILLCKP", &FORMAT_VERSION.to_le_bytes()[..], bytes].concat());
    content.resize((content.len() + 4).next_multiple_of(BLOCK) - 4, 0);
    write(&disk, Checkpoint::FILE, &sealed(content), 0);
    if let Ok(Some(checkpoint)) = Checkpoint::load(&disk) {
        checkpoint.save(&disk).unwrap();
        Checkpoint::load(&disk).expect("a saved checkpoint can be read");
    }
}

fn check_node_file(bytes: &[u8]) {
    let (disk, mut content) = (empty_folder(), [b"SPILLNOD", &FORMAT_VERSION.to_le_bytes()[..], bytes].concat());
    content.resize(BLOCK - 4, 0);
    write(&disk, spillway_broker::replica::NODE_FILE, &sealed(content), 0);
    spillway_cluster::fuzzing::read_node_file(&disk);
}

/// The bitmap is decoded in C. Whatever that lets through must behave as a set.
fn check_offsets(bytes: &[u8]) {
    let Ok(mut set) = postcard::from_bytes::<OffsetSet>(&postcard::to_stdvec(bytes).unwrap()) else { return };
    let runs = Vec::from_iter(set.runs());
    assert!(runs.is_sorted_by(|low, high| low.end <= high.start));
    assert_eq!(runs.iter().map(|run| run.end - run.start).sum::<u64>(), set.len());
    let again: OffsetSet = postcard::from_bytes(&postcard::to_stdvec(&set).unwrap()).unwrap();
    assert_eq!(again.len(), set.len());
    runs.into_iter().for_each(|run| assert_eq!(set.remove_range(run.clone()), run.end - run.start));
    assert!(set.is_empty());
}

fn check_page(bytes: &[u8]) {
    let (disk, place) = (empty_folder(), Place { page: 1, at: 0, len: 40 + bytes.len() as u32 });
    let (version, one) = (FORMAT_VERSION.to_le_bytes(), 1_u64.to_le_bytes());
    let checked = [&version[..], &one, &one, &place.at.to_le_bytes(), &place.len.to_le_bytes(), bytes].concat();
    write(&disk, &place.file_name(1), &[b"SPILLPAG", &checksum(&checked).to_le_bytes()[..], &checked].concat(), 0);
    let damage = spillway_paging::survey(&disk, |_, _, _| {}).unwrap();
    assert_eq!(place.read(&disk, 1).is_ok(), damage.is_empty());
}

/// A file of up to eight batches, whose headers may claim anything.
fn check_journal(bytes: &[u8]) {
    let (disk, name, choices) = (empty_folder(), Position::START.file_name(), &mut Choices(bytes));
    let number = |choices: &mut Choices, usual: usize| match choices.near(usual as u32) {
        u32::MAX => u64::MAX.to_le_bytes(),
        number => u64::from(number).to_le_bytes(),
    };
    let (salt, count) = (7_u64.to_le_bytes(), choices.below(9));
    let (version, size) = (number(choices, 1), number(choices, (count + 1) * BLOCK));
    disk.create_folder(spillway_journal::FOLDER).unwrap();
    write(&disk, &name, &sealed([b"SPILLJNL", &version[..4], &number(choices, 1), &size, &salt].concat()), 0);
    for index in 1..=count {
        let (payload, sequence, synced) = (choices.bytes(), number(choices, index), number(choices, index - 1));
        let (len, sum) = (number(choices, payload.len()), number(choices, checksum(payload) as usize));
        let header = sealed([&salt[..], &sequence, &synced, &len[..4], &sum[..4]].concat());
        write(&disk, &name, &[&header, payload].concat(), index * BLOCK);
    }

    let disk = Arc::new(disk);
    let mut scanner = Scanner::new(disk.clone(), Position::START).unwrap();
    assert!((0..=count + 1).any(|_| matches!(scanner.next_batch(), Ok(None))), "the scan does not end");
    let Ok(mut recovery) = Recovery::start(disk, Position::START) else { return };
    while let Ok(batch) = recovery.next_batch() {
        if batch.is_none() {
            return drop(recovery.finish(64 << 10));
        }
    }
}
