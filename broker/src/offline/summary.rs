//! What a folder holds, for a person to read. No page is read for it.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use serde_json::Value;

use super::Contents;
use super::contents::Source;
use crate::state::{AddressId, Intake, Queue};

impl Display for Contents {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "journal: {} batches to replay, {}", self.batch_count, self.batches.origin())?;
        for (pattern, values) in self.state.settings.api() {
            writeln!(out, "settings {pattern:?}: {}", Value::from(values.to_json()))?;
        }
        let mut addresses = Vec::from_iter(&self.state.addresses);
        addresses.sort_unstable_by_key(|(_, address)| &address.definition.name);
        for (&id, address) in addresses {
            let (name, next) = (&address.definition.name, address.next_offset.max(address.leased_until));
            let blocked = if address.is_blocked_by_hand { ", blocked" } else { "" };
            writeln!(out, "address {name:?} (id {id}): next offset {next}, {} pages{blocked}", self.page_count(id))?;
            if address.producers.len() > 0 {
                let (producers, bridges) = (address.producers.by_id.len(), address.producers.forwarders.len());
                writeln!(out, "  {producers} idempotent producers, {bridges} sources of bridges")?;
            }
            address.holders.iter().try_for_each(|id| write_queue(out, *id, &self.state.queues[id]))?;
        }
        let mut stages = Vec::from_iter(&self.state.stages);
        stages.sort_unstable_by_key(|(id, _)| **id);
        for (id, stage) in stages {
            let (kind, unit) =
                if stage.is_committed { ("committed transaction", "sends") } else { ("large body", "chunks") };
            writeln!(out, "{kind} {}: {} {unit}", id.0, stage.entries.len())?;
        }
        self.damage.iter().try_for_each(|damage| writeln!(out, "damage: {damage}"))
    }
}

impl Contents {
    fn page_count(&self, address: AddressId) -> usize {
        let pages = self.blocks.get(&address).into_iter().flatten().filter_map(|block| match block.source {
            Source::Page(place) => Some(place.page),
            Source::Checkpoint(_) => None,
        });
        BTreeSet::from_iter(pages).len()
    }
}

fn write_queue(out: &mut Formatter, id: u64, queue: &Queue) -> fmt::Result {
    let Queue { definition, backlog, .. } = queue;
    match definition.intake {
        Intake::Routed => write!(out, "  queue {:?} (id {id}, {})", definition.name, definition.routing)?,
        Intake::Replay => write!(out, "  queue {:?} (id {id}, replay)", definition.name)?,
        Intake::Retention => write!(out, "  retention (id {id})")?,
    }
    write!(out, ": {} messages", backlog.len())?;
    if let Some(first) = backlog.first() {
        write!(out, " from offset {first}")?;
    }
    for (count, state) in [(backlog.waiting.len(), "delayed"), (backlog.doomed.len(), "to be dead-lettered")] {
        if count > 0 {
            write!(out, ", {count} {state}")?;
        }
    }
    writeln!(out, "{}", if queue.is_paused { ", paused" } else { "" })
}
