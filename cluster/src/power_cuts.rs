//! The log, a snapshot's install and a restore, on a simulated disk that loses power at any point.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::TypeConfigExt;
use openraft::{EntryPayload, LogIdOptionExt, RaftLogReader};
use spillway_broker::offline::{self, Contents};
use spillway_broker::replica::{self, NODE_FILE};
use spillway_journal::StorageError;
use spillway_journal::disk::{Disk, SimDisk};

use crate::log::{Head, Log, Writer};
use crate::open_log;
use crate::types::{Entry, LogId, Mark, Proposal, Types, Vote, records_of};

fn log_id(term: u64, index: u64) -> LogId {
    openraft::testing::log_id::<Types>(term, 1, index)
}

fn mark_at(index: u64) -> Mark {
    Mark::at(log_id(index, index), Default::default())
}

fn shared(disk: &SimDisk) -> Arc<dyn Disk> {
    Arc::new(disk.clone())
}

fn make_node(disk: &SimDisk) {
    let from = replica::convert(&shared(disk), &offline::config()).unwrap();
    Head { id: 1, name: "a".into(), vote: None, purged: None, from }.save(disk).unwrap();
}

/// Under a checkpoint that allows any purge.
fn open(disk: &SimDisk) -> Result<(Log, Writer), StorageError> {
    Log::open(shared(disk), Head::load(disk)?.expect("it was saved"), mark_at(1 << 60), 64 << 10)
}

#[derive(Clone, Default)]
struct Model {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: Vec<(LogId, Bytes)>,
}

impl Model {
    async fn of(log: &mut Log) -> io::Result<Model> {
        let mut entries = log.try_get_log_entries(..).await?;
        log.load(&mut entries).await?;
        let entries = entries.iter().map(|entry| (entry.log_id, records_of(entry).unwrap().clone())).collect();
        Ok(Model { vote: log.read_vote().await?, purged: log.get_log_state().await?.last_purged_log_id, entries })
    }

    fn next_index(&self) -> u64 {
        self.entries.last().map(|(id, _)| *id).or(self.purged).next_index()
    }

    /// The node file may have a vote or purge ahead of the journal, so each part may be of another moment.
    fn assert_is_among(&self, allowed: &[Model], seed: u64) {
        let has_entries = |model: &Model| {
            model.entries.iter().filter(|(id, _)| id.index >= self.purged.next_index()).eq(&self.entries)
        };
        assert!(allowed.iter().any(|model| model.vote == self.vote), "seed {seed}: the vote");
        assert!(allowed.iter().any(|model| model.purged == self.purged), "seed {seed}: the purge");
        assert!(allowed.iter().any(has_entries), "seed {seed}: the entries");
    }
}

/// Works until the disk fails. `allowed` keeps the last state that was reported durable, and those after it.
async fn work(log: &mut Log, random: &mut Rng, term: &mut u64, allowed: &mut Vec<Model>) -> io::Result<()> {
    loop {
        let mut model = allowed[allowed.len() - 1].clone();
        let (first, next) = (model.purged.next_index(), model.next_index());
        let outcome = match random.u8(..10) {
            0 => {
                *term += 1;
                model.vote = Some(Vote::new(*term, 1));
                Some(log.save_vote(&Vote::new(*term, 1)).await)
            }
            1 => {
                *term += 1;
                model.entries.truncate(random.usize(..=model.entries.len()));
                Some(log.truncate_after(model.entries.last().map(|(id, _)| *id).or(model.purged)).await)
            }
            2 => {
                // Beyond the end, as after a snapshot.
                let index = random.u64(first..next + 2);
                let last = model.entries.get((index - first) as usize).map_or(log_id(*term, index), |(id, _)| *id);
                model.entries.retain(|(id, _)| id.index > index);
                model.purged = Some(last);
                log.purge(last).await.map(|()| None)?
            }
            kind => {
                let new = Vec::from_iter((next..next + random.u64(1..4)).map(|index| {
                    let len = [0, 100, 5000, 140_000][random.usize(..10) / 3];
                    (log_id(*term, index), Bytes::from(vec![random.u8(1..); len]))
                }));
                model.entries.extend(new.clone());
                let entry =
                    |(log_id, records)| Entry { log_id, payload: EntryPayload::Normal(Proposal::new(1, records)) };
                let (done, durable) = Types::oneshot();
                log.append(new.into_iter().map(entry), IOFlushed::signal(done)).await?;
                if kind < 6 { Some(durable.await.map_err(io::Error::other).flatten()) } else { None }
            }
        };
        if let Some(Ok(())) = outcome {
            allowed.clear();
        }
        allowed.push(model);
        outcome.transpose()?;
    }
}

#[test]
fn the_log_keeps_all_that_it_has_reported_durable() {
    for seed in 0..40 {
        let (disk, mut random) = (SimDisk::new(seed), Rng::with_seed(seed));
        let (mut allowed, mut term) = (vec![Model::default()], 1);
        make_node(&disk);
        for _ in 0..20 {
            let changes = [10, 100][random.usize(..2)];
            disk.fail_after(Some(random.u64(..changes)));
            // Dropping the runtime waits for its blocking jobs.
            let ended = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
                let (mut log, writer) = open(&disk).map_err(io::Error::other)?;
                let found = Model::of(&mut log).await?;
                found.assert_is_among(&allowed, seed);
                allowed = vec![found];
                tokio::spawn(writer.run());
                work(&mut log, &mut random, &mut term, &mut allowed).await
            });
            assert!(disk.has_failed(), "seed {seed}: {ended:?}");
            // Or only the process is killed.
            if random.u8(..4) > 0 { disk.cut_power() } else { disk.fail_after(None) }
        }
    }
}

#[test]
fn a_journal_that_is_gone_does_not_pass_for_a_new_one() {
    let disk = SimDisk::new(0);
    make_node(&disk);
    disk.list("journal").unwrap().iter().for_each(|name| disk.remove(&format!("journal/{name}")).unwrap());
    assert!(matches!(open(&disk), Err(StorageError::Damage(_))));
}

/// A node with one large message in a page of each of its addresses. Their names are the same in every version.
fn node_with_pages(seed: u64, version: u64) -> SimDisk {
    let mut lines = vec![r#"{"spillway":{"version":1}}"#.to_owned()];
    let ids = || (1..=2 + version).map(|number| (2 * number, 2 * number + 1));
    for (address, queue) in ids() {
        lines.push(format!(
            r#"{{"address":{{"id":{address},"definition":{{"name":"{address}","routing":null,"lifetime":"Declared"}},
            "is_blocked_by_hand":false,"next_offset":1,"large":{{}}}}}}"#
        ));
        lines.push(format!(
            r#"{{"queue":{{"id":{queue},"definition":{{"name":"{queue}","address":{address},"routing":"ANYCAST",
            "lifetime":"Declared"}},"is_paused":false,"backlog":{{"lanes":[],"scheduled":[],"waiting":[],"doomed":[],
            "delayed":{{}},"attempts":[],"seen":[],"last_values":{{}},"superseded":[],"reasons":{{}},"recalled_below":0,
            "floor":0,"releases":[]}}}}}}"#
        ));
    }
    let sections = version.to_string().repeat(48_000);
    lines.extend(ids().map(|(address, queue)| {
        format!(
            r#"{{"message":{{"address":{address},"offset":0,"queues":[{queue}],"header":{{"durable":true,"untyped":false,
            "grouped":false,"priority":4,"timestamp":1,"expires":0,"deliver_at":0}},"sections":"{sections}"}}}}"#
        )
    }));
    lines.push(r#"{"end":{}}"#.into());
    let (disk, text) = (SimDisk::new(seed), String::from_iter(lines.iter().map(|line| line.replace('\n', "") + "\n")));
    disk.create_folder("paging").unwrap();
    offline::fuzzing::import(&disk, text.as_bytes()).unwrap();
    make_node(&disk);
    replica::set_mark(&disk, mark_at(version).encode()).unwrap();
    disk
}

fn archive_of(disk: &SimDisk) -> Vec<u8> {
    let (mut archive, pages) = (tar::Builder::new(Vec::new()), disk.list("paging").unwrap());
    assert!(pages.len() > 1);
    for name in pages.iter().map(|page| format!("paging/{page}")).chain(["checkpoint".into()]) {
        let (bytes, mut header) = (disk.open(&name).unwrap().read(0, 1 << 16).unwrap(), tar::Header::new_gnu());
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

fn messages_of(disk: &SimDisk) -> Vec<String> {
    let mut export = Vec::new();
    Contents::load_any(shared(disk), open_log).unwrap().export(&mut export, &|_, _| {}).unwrap();
    String::from_utf8(export).unwrap().lines().filter(|line| line.starts_with(r#"{"message"#)).map(Into::into).collect()
}

/// Lets `change` fail one step later each time, until it succeeds.
fn fail_at_every_step(change: impl Fn(&SimDisk) -> Result<(), offline::Error>, check: impl Fn(&SimDisk, bool)) {
    for step in 0.. {
        let mut is_done = false;
        for seed in 0..4 {
            let disk = node_with_pages(4 * step + seed, 1);
            disk.fail_after(Some(step));
            is_done = change(&disk).inspect_err(|error| assert!(disk.has_failed(), "{error}")).is_ok();
            if seed == 0 {
                // The disk works again, and the node tidies up before it stops.
                disk.fail_after(None);
                replica::discard_snapshot(&disk).unwrap();
            }
            disk.cut_power();
            check(&disk, is_done);
        }
        if is_done {
            return;
        }
    }
}

#[test]
fn a_snapshot_is_installed_whole_or_not_at_all() {
    let (old, new) = (node_with_pages(0, 1), node_with_pages(0, 2));
    let (archive, versions) = (archive_of(&new), [messages_of(&old), messages_of(&new)]);
    let install = |disk: &SimDisk| {
        replica::receive_snapshot(disk, &archive[..])?;
        Ok(replica::install_snapshot(disk)?)
    };
    fail_at_every_step(install, |disk, is_done| {
        let seen_by_tools = messages_of(disk);
        let version = Mark::decode(replica::inspect(disk).unwrap().mark.as_deref()).unwrap().last.unwrap().index;
        assert!(version == 2 || !is_done);
        assert!([seen_by_tools, messages_of(disk)].iter().all(|found| *found == versions[version as usize - 1]));
    });
}

#[test]
fn a_restore_that_is_cut_short_can_be_done_again() {
    let expected = messages_of(&node_with_pages(0, 1));
    let restore = |disk: &SimDisk| offline::fuzzing::restore(&shared(disk), open_log).map(drop);
    fail_at_every_step(restore, |disk, is_done| {
        assert!(messages_of(disk) == expected);
        if !is_done {
            restore(disk).unwrap();
        }
        assert!(disk.open(NODE_FILE).is_err() && messages_of(disk) == expected);
    });
}
