//! Builds a new folder from all that is intact, and only then puts it in the place of the damaged one.

use std::fs;
use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::folder::{self, PARTS, UNFINISHED};
use super::restore::leap_ahead;
use super::{Contents, Error, Findings, OpenLog, Progress, now};
use crate::replica::{DAMAGE_NOTE, INCOMING, NODE_FILE};

const WORKSHOP: &str = "repair.tmp";
const GAP_NOTE: &str = "what the damaged parts of the checkpoint and journal recorded cannot be listed: sends and admin \
    changes in them are lost, and messages that they acknowledged may be redelivered, or listed as lost";
const NODE_NOTE: &str = "this was a node of a cluster, and is now a lone broker. While its peers live, do not serve it: \
    start the node on an empty folder, and they rebuild it with nothing lost";

pub struct Repaired {
    pub findings: Findings,
    /// What had to be assumed, and what may follow from it.
    pub notes: Vec<String>,
    pub originals: PathBuf,
}

/// Leaves a folder without damage as it is, and returns `None`.
pub fn repair(path: &Path, open_log: OpenLog, progress: Progress) -> Result<Option<Repaired>, Error> {
    let contents = Contents::open(path, open_log)?;
    if contents.damage.is_empty() && contents.verify(progress)?.is_sound() {
        return Ok(None);
    }
    let workshop = path.join(WORKSHOP);
    if workshop.exists() {
        fs::remove_dir_all(&workshop)?;
    }
    let findings = folder::create(&workshop, |disk| {
        let mut builder = Builder::new(&**disk);
        let findings = contents.read(progress, &mut |line| builder.add(line))?;
        // What was lost may have had any number.
        builder.finish(leap_ahead)?;
        Ok(findings)
    })?;

    let (disk, originals) = (&*contents.disk, format!("originals-{}", now()));
    disk.create_folder(&originals)?;
    folder::mark(disk, UNFINISHED)?;
    for part in PARTS.into_iter().chain([INCOMING, DAMAGE_NOTE, NODE_FILE]) {
        if folder::has(disk, part)? {
            disk.rename(part, &format!("{originals}/{part}"))?;
        }
    }
    disk.sync_folder(&originals)?;
    PARTS.iter().try_for_each(|part| disk.rename(&format!("{WORKSHOP}/{part}"), part))?;
    folder::unmark(disk, UNFINISHED)?;
    fs::remove_dir(workshop)?;

    let (is_node, mut notes) = (contents.is_node(), contents.notes);
    notes.extend((!contents.damage.is_empty()).then(|| GAP_NOTE.to_owned()));
    notes.extend(is_node.then(|| NODE_NOTE.to_owned()));
    Ok(Some(Repaired { findings, notes, originals: path.join(originals) }))
}
