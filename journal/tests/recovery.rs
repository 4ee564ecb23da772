use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use spillway_journal::disk::{BLOCK, Disk, SimDisk};
use spillway_journal::{Journal, Position, Recovery, StorageError};

const FILE_SIZE: u64 = 64 * 1024;

fn open(disk: &SimDisk) -> Result<(Journal, Vec<Vec<u8>>), StorageError> {
    let mut recovery = Recovery::start(Arc::new(disk.clone()), Position::START)?;
    let mut payloads = Vec::new();
    while let Some((_, payload)) = recovery.next_batch()? {
        payloads.extend((!payload.is_empty()).then(|| payload.to_vec()));
    }
    Ok((recovery.finish(FILE_SIZE)?, payloads))
}

fn submit(journal: &mut Journal, disk: &SimDisk, payload: &[u8]) {
    while !journal.make_room(payload.len()) {
        let prepared = journal.next_preparation().unwrap().run(disk).unwrap();
        journal.on_prepared(Some(prepared));
    }
    let mut batch = journal.new_batch();
    batch.put(payload);
    journal.submit(batch).unwrap();
}

fn append(journal: &mut Journal, disk: &SimDisk, payload: &[u8]) {
    submit(journal, disk, payload);
    while journal.in_flight() > 0 {
        if let Poll::Ready(result) = journal.poll_durable(&mut Context::from_waker(Waker::noop())) {
            result.unwrap();
        }
    }
}

/// A sealed journal of twenty two-block batches, in three files.
fn sealed_journal() -> SimDisk {
    let disk = SimDisk::new(0);
    let (mut journal, _) = open(&disk).unwrap();
    (0..20).for_each(|fill| append(&mut journal, &disk, &[fill; 5000]));
    append(&mut journal, &disk, &[]);
    disk
}

fn damage_in(disk: &SimDisk) -> String {
    match open(disk) {
        Err(StorageError::Damage(damage)) => damage.to_string(),
        other => panic!("damage went unreported: {:?}", other.map(|(_, payloads)| payloads.len())),
    }
}

#[test]
fn confirmed_batches_survive_repeated_power_cuts_with_tails_of_any_length() {
    for seed in 0..300 {
        let (disk, mut random) = (SimDisk::new(seed), fastrand::Rng::with_seed(seed));
        let (mut written, mut confirmed) = (Vec::<Vec<u8>>::new(), 0);
        for _ in 0..5 {
            let (mut journal, found) = open(&disk).unwrap();
            assert!(found.len() >= confirmed && written.starts_with(&found), "seed {seed}");
            written = found;
            confirmed = written.len() + random.usize(..4);
            for index in written.len()..confirmed + random.usize(..4) {
                let limit = if random.u8(..10) == 0 { 100_000 } else { 12_000 };
                written.push(vec![random.u8(..); random.usize(1..limit)]);
                (if index < confirmed { append } else { submit })(&mut journal, &disk, &written[index]);
            }
            disk.cut_power();
        }
    }
}

#[test]
fn a_flipped_bit_in_any_confirmed_block_is_reported_with_its_file() {
    for (name, blocks) in [("journal/000000000001.log", 15), ("journal/000000000003.log", 13)] {
        for block in 0..blocks {
            let disk = sealed_journal();
            let (file, at) = (disk.open(name).unwrap(), block * BLOCK as u64);
            let mut bytes = file.read(at, BLOCK).unwrap();
            bytes[9] ^= 1;
            file.write_at(&bytes, at).unwrap();
            assert!(damage_in(&disk).starts_with(name), "{name} block {block}");
        }
    }
}

#[test]
fn a_missing_or_truncated_file_is_reported_even_if_it_is_the_newest() {
    for number in 1..=3 {
        let name = format!("journal/{number:012}.log");
        let disk = sealed_journal();
        disk.open(&name).unwrap().truncate(3 * BLOCK as u64).unwrap();
        assert!(damage_in(&disk).starts_with(&format!("{name} is damaged: it is truncated")));
        disk.remove(&name).unwrap();
        assert!(damage_in(&disk).starts_with(&format!("{name} is missing")));
    }
}

#[test]
fn the_loss_of_a_file_shows_wherever_its_preparation_was_interrupted() {
    for (seed, fuse) in (0..20).flat_map(|seed| (0..9).map(move |fuse| (seed, fuse))) {
        let disk = SimDisk::new(seed);
        let (mut journal, _) = open(&disk).unwrap();
        disk.fail_after(Some(fuse));
        let prepared = journal.next_preparation().unwrap().run(&disk);
        disk.fail_after(None);
        match prepared {
            Ok(file) => journal.on_prepared(Some(file)),
            Err(_) => journal = open(&disk).unwrap().0,
        }
        (0..2).for_each(|fill| append(&mut journal, &disk, &[fill; 40_000]));
        disk.cut_power();
        disk.remove("journal/000000000002.log").unwrap();
        assert!(damage_in(&disk).contains("000000000002.log is missing"), "seed {seed}, fuse {fuse}");
    }
}
