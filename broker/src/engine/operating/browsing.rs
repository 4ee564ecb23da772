//! Shows an operator a page of a queue's messages, and changes nothing.

use bytes::Bytes;
use spillway_message::Message;

use super::sweeps::{Pause, Reach, Sweep};
use crate::api::handle::Reply;
use crate::engine::Engine;
use crate::state::STAGING;
use crate::{Browsed, Code, Listing, MessageState};

/// A page ends once it holds this much.
const PAGE_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Page {
    items: Vec<Browsed>,
    bytes: usize,
}

impl Engine {
    pub(crate) fn browse(&mut self, mut sweep: Sweep, mut page: Page, done: Reply<Listing<Browsed>>) {
        match self.browse_round(&mut sweep, &mut page) {
            Err(Pause::Refused(refusal)) => _ = done.send(Err(refusal)),
            _ if done.is_closed() || self.is_stopping => {}
            Err(Pause::Io) => self.after_io(move |engine| engine.browse(sweep, page, done)),
            Ok(()) if !sweep.is_done() && page.bytes < PAGE_BYTES => {
                self.later(move |engine| engine.browse(sweep, page, done));
            }
            Ok(()) => {
                let backlog = &self.state.queues[&sweep.queue].backlog;
                let has_more = sweep.next < sweep.end && backlog.count_in(sweep.next..sweep.end) > 0;
                let next = page.items.last().filter(|_| has_more).map(|last| last.offset.to_string());
                _ = done.send(Ok(Listing { items: page.items, next, total: backlog.len() as usize }));
            }
        }
    }

    fn browse_round(&mut self, sweep: &mut Sweep, page: &mut Page) -> Result<(), Pause> {
        if self.is_deleted(sweep) {
            return Err(Code::NotFound.because("the queue was deleted meanwhile").into());
        }
        let (selected, end) = self.next_selected(sweep, Reach::All)?;
        for (offset, message) in selected {
            if page.bytes >= PAGE_BYTES || sweep.room() == 0 {
                return Ok(());
            }
            let first_chunk = self.first_chunk(&message)?;
            let queue = &self.state.queues[&sweep.queue];
            let backlog = &queue.backlog;
            let state = if backlog.scheduled.contains(offset) || backlog.waiting.contains(offset) {
                MessageState::Scheduled
            } else if backlog.undelivered().any(|set| set.contains(offset)) {
                MessageState::Ready
            } else {
                MessageState::Delivering
            };
            let is_delivering = state == MessageState::Delivering;
            let holder = is_delivering.then(|| self.holder_of(&queue.consumers, offset)).flatten();
            page.bytes += message.sections.len() + first_chunk.len();
            page.items.push(Browsed {
                offset,
                message: Message { sections: Bytes::copy_from_slice(&message.sections), ..message },
                first_chunk,
                state,
                delivery_count: backlog.delivery_count(offset) - u64::from(!is_delivering),
                consumer: holder.map(|holder| holder.id),
            });
            (sweep.next, sweep.count) = (offset + 1, sweep.count + 1);
        }
        sweep.next = end;
        Ok(())
    }

    fn first_chunk(&mut self, message: &Message) -> Result<Bytes, Pause> {
        let first = message.large.and_then(|body| self.state.stages.get(&body.stage)?.entries.first());
        let Some(first) = first else { return Ok(Bytes::new()) };
        let view = self.store.read(STAGING, first)?;
        Ok(view.get(first).map(|chunk| Bytes::copy_from_slice(&chunk.sections)).unwrap_or_default())
    }
}
