//! The decoders of a node's files and frames, for `fuzz/`.

use futures_util::FutureExt;
use spillway_journal::Position;
use spillway_journal::disk::Disk;

use crate::log::{Head, Index};
use crate::peer::{self, Card, Request};
use crate::types::Mark;

pub fn read_node_file(disk: &dyn Disk) {
    _ = Head::load(disk);
}

pub fn decode(bytes: &[u8]) {
    Index::default().replay(Position::START, bytes);
    _ = Mark::decode(Some(bytes));
    let frame = [&(bytes.len() as u32).to_le_bytes(), bytes].concat();
    peer::read::<Request>(&mut &frame[..]).now_or_never();
    peer::read::<Card>(&mut &frame[..]).now_or_never();
    peer::read_append(&mut &frame[..]).now_or_never();
}
