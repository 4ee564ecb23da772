//! A stopped node's log, for the data tools. Every entry after the checkpoint counts, since the last may have been
//! confirmed though the node never heard so.

use std::sync::Arc;

use spillway_broker::offline::{Batches, Error, Piece, Scan};
use spillway_broker::replica::NODE_FILE;
use spillway_journal::disk::Disk;
use spillway_journal::{Damage, StorageError};

use crate::log::{self, Head, Index, Place};
use crate::types::{Mark, len_of};

/// How many entries are read at once.
const PORTION: usize = 32;

struct Tail {
    disk: Arc<dyn Disk>,
    origin: String,
    stretches: Vec<Stretch>,
}

/// Entries without a gap between them, and the damage that ends them.
#[derive(Default)]
struct Stretch {
    places: Vec<(Place, usize)>,
    damage: Vec<Damage>,
}

/// An [`OpenLog`](spillway_broker::offline::OpenLog).
pub fn open_log(disk: Arc<dyn Disk>, mark: Option<&[u8]>) -> Result<Box<dyn Batches>, Error> {
    let (head, mut damage) = match Head::load(&*disk) {
        Ok(Some(head)) => (Some(head), Vec::new()),
        Ok(None) => (None, vec![Damage::missing(&*disk, NODE_FILE)]),
        Err(StorageError::Damage(damage)) => (None, vec![damage]),
        Err(other) => return Err(other.into()),
    };
    let (index, mut mark) = (scan(&disk, head.as_ref(), &mut damage)?, Mark::decode(mark)?);
    // A snapshot may have overtaken entries of a leader that lost.
    let is_overtaken =
        mark.last.is_some_and(|last| index.range(last.index..last.index + 1).any(|slot| slot.entry.log_id != last));

    let (mut stretches, mut stretch) = (Vec::new(), Stretch::default());
    for slot in index.range(mark.next_index()..u64::MAX).filter(|_| !is_overtaken) {
        if slot.entry.log_id.index != mark.next_index() {
            damage.extend(damage.is_empty().then(|| log::unreadable(&*disk)));
            stretch.damage.append(&mut damage);
            stretches.push(std::mem::take(&mut stretch));
            mark.resume_at(&slot.entry);
        }
        if mark.advance(&slot.entry) {
            stretch.places.extend(slot.place.map(|place| (place, len_of(&slot.entry))));
        }
    }
    damage.extend((damage.is_empty() && index.purged > mark.last).then(|| log::unreadable(&*disk)));
    stretches.push(Stretch { damage, ..stretch });

    let node = head.map_or("a node".to_owned(), |head| format!("the node {:?}", head.name));
    let (term, last) = mark.last.map_or((0, 0), |last| (last.leader_id.term, last.index));
    let origin = format!("from the log of {node}, which ends in term {term} at entry {last}");
    Ok(Box::new(Tail { disk, origin, stretches }))
}

/// Without its head, the log starts somewhere after files that are rightly gone, or that a lone broker wrote.
fn scan(disk: &Arc<dyn Disk>, head: Option<&Head>, damage: &mut Vec<Damage>) -> Result<Index, Error> {
    let (mut index, from) = match head {
        Some(head) => (Index::after(head), head.from),
        None => (Index::default(), spillway_journal::oldest_position(&**disk)?),
    };
    Scan::new(disk.clone(), from)?.read(&mut |piece| {
        let found = match piece {
            Piece::Batch(start, batch) => {
                index.replay(start, batch).is_none().then(|| Damage::at(&**disk, &start.file_name(), start.offset))
            }
            Piece::Gap(found) => Some(found),
        };
        match head {
            Some(_) => damage.extend(found),
            None => index.purged = None,
        }
        Ok(())
    })?;
    Ok(index)
}

impl Batches for Tail {
    fn read(&self, visit: &mut dyn FnMut(Piece) -> Result<(), Error>) -> Result<(), Error> {
        for Stretch { places, damage } in &self.stretches {
            for portion in places.chunks(PORTION) {
                let mut loaded = portion.iter().zip(log::read(&*self.disk, portion)?);
                loaded.try_for_each(|((place, _), records)| visit(Piece::Batch(place.batch, &records)))?;
            }
            damage.iter().try_for_each(|damage| visit(Piece::Gap(damage.clone())))?;
        }
        Ok(())
    }

    fn origin(&self) -> String {
        self.origin.clone()
    }
}
