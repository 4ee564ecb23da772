//! The id of a delivery, `QUEUE-OFFSET`. It is the same at every delivery from one queue, and across restarts.

use spillway_broker::{Delivery, QueueId};

/// Spells ids without allocating.
#[derive(Default)]
pub struct MessageIds {
    text: String,
    /// The queue that `text` begins with, and where its offset starts.
    queue: Option<(QueueId, usize)>,
}

pub struct MessageId<'a> {
    pub whole: &'a str,
    pub offset: &'a str,
}

impl MessageIds {
    #[inline]
    pub fn of(&mut self, delivery: &Delivery) -> MessageId<'_> {
        let start = match self.queue {
            Some((queue, start)) if queue == delivery.queue => start,
            _ => {
                self.text.replace_range(.., itoa::Buffer::new().format(delivery.queue));
                self.text.push('-');
                self.queue.insert((delivery.queue, self.text.len())).1
            }
        };
        self.text.truncate(start);
        self.text.push_str(itoa::Buffer::new().format(delivery.offset));
        MessageId { whole: &self.text, offset: &self.text[start..] }
    }
}

#[inline]
pub fn parse(id: &str) -> Option<(QueueId, u64)> {
    let dash = id.bytes().position(|byte| byte == b'-')?;
    Some((id[..dash].parse().ok()?, id[dash + 1..].parse().ok()?))
}
