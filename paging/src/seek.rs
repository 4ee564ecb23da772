//! Finds places in a log by time and by size, reading at most one block. Times must not fall as offsets rise.

use std::ops::Range;

use crate::block::Block;
use crate::{LogId, OffsetSet, Store, Unavailable};

/// The oldest messages of a log, which are to go.
pub struct Excess {
    /// They are below this offset.
    pub end: u64,
    /// When the first of the others arrived. `None` if there is none, or while its block is being read.
    pub next_timestamp: Option<u64>,
}

impl Store {
    /// The size of live messages. In a block that is not wholly among them, each counts as the average.
    pub fn measure(&self, id: LogId, range: Range<u64>) -> u64 {
        let log = &self.logs[&id];
        let first = log.block_of(range.start).map_or(range.start, |(key, _)| key);
        let share = |(&key, block): (&u64, &Block)| {
            let count = (range.end.min(block.end) - range.start.max(key)).min(block.live.count);
            block.live.bytes * count / block.live.count
        };
        log.blocks.range(first..range.end).map(share).sum()
    }

    /// The first of `among` that arrived at `time` or later.
    pub fn seek(&mut self, id: LogId, among: &OffsetSet, time: u64) -> Result<Option<u64>, Unavailable> {
        let blocks = self.logs[&id].blocks.iter().rev().skip_while(|(_, block)| block.timestamp >= time);
        let range = blocks.map(|(&key, block)| key..block.end).next().unwrap_or(0..0);
        let Some(first) = among.first_from(range.start).filter(|&first| first < range.end) else {
            return Ok(among.first_from(range.start));
        };
        // What is in memory of a block is its end, so a view that holds the first holds the rest.
        let view = self.read(id, first)?;
        let is_late = |offset: &u64| view.get(*offset).is_none_or(|message| message.header.timestamp >= time);
        Ok(among.runs_in(range.clone()).flatten().find(is_late).or(among.first_from(range.end)))
    }

    /// Those of `among`, the newest messages of a log, that arrived before `time` or are more than `max_bytes`.
    pub fn excess(&mut self, id: LogId, among: &OffsetSet, time: u64, max_bytes: u64) -> Excess {
        let Some(first) = among.first() else { return Excess { end: 0, next_timestamp: None } };
        let log = &self.logs[&id];
        let (start, _) = log.block_of(first).expect("a live message has a block");
        let mut bytes = log.live.bytes - log.blocks.range(..start).map(|(_, block)| block.live.bytes).sum::<u64>();
        let mut blocks = log.blocks.range(start..).peekable();
        let range = loop {
            let (&key, block) = blocks.next().expect("the last block is never passed");
            bytes -= block.live.bytes;
            if blocks.peek().is_none_or(|(_, next)| next.timestamp >= time && bytes < max_bytes) {
                break key..block.end;
            }
        };
        let mut excess = Excess { end: range.start, next_timestamp: None };
        let Some(Ok(view)) = among.first_from(range.start).map(|first| self.read(id, first)) else { return excess };
        let messages = || among.runs_in(range.clone()).flatten().map_while(|offset| Some((offset, view.get(offset)?)));
        // Not the block's own tally, since its older messages may be live only because a queue holds them.
        bytes += messages().map(|(_, message)| message.size()).sum::<u64>();
        for (offset, message) in messages() {
            if message.header.timestamp >= time && bytes <= max_bytes {
                excess.next_timestamp = Some(message.header.timestamp);
                break;
            }
            (excess.end, bytes) = (offset + 1, bytes - message.size());
        }
        excess
    }
}
