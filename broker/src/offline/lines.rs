//! Everything durable, as a sequence of lines. Definitions are the checkpoint's own, so a new field carries over.

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::{Map, Value};
use smallvec::SmallVec;
use spillway_journal::Position;
use spillway_message::{CHUNK_SIZE, Header, LargeBody, Message, StageId};
use spillway_paging::StoreImage;

use crate::engine::unwrap_send;
use crate::state::{AddressId, State};
use crate::storage::{AddressImage, Checkpoint, QueueImage};
use crate::{IdMap, QueueId};

pub const VERSION: u32 = 1;
/// The fields of a checkpoint that have lines of their own, or mean nothing in another folder.
pub const NOT_IN_BROKER_LINE: [&str; 7] = ["position", "mark", "store", "settings", "addresses", "queues", "stages"];

/// In the order in which they come.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Line {
    Spillway {
        version: u32,
    },
    Broker(Map<String, Value>),
    Settings {
        #[serde(rename = "match")]
        pattern: String,
        values: Map<String, Value>,
    },
    Address(Box<AddressImage>),
    /// Without its lanes: each message names its queues.
    Queue(Box<QueueImage>),
    /// A chunk of a large body, or a send of a committed transaction.
    Staged {
        stage: StageId,
        offset: u64,
        committed: bool,
        timestamp: u64,
        bytes: Base64,
    },
    Message {
        address: AddressId,
        offset: u64,
        queues: SmallVec<[QueueId; 2]>,
        header: Header,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        large: Option<LargeBody>,
        sections: Base64,
    },
    /// Tells a whole export from one that was cut short.
    End {},
}

/// A checkpoint of everything but the messages.
pub fn outline(state: &State) -> Checkpoint {
    Checkpoint::capture(state, StoreImage::default(), Position::START)
}

pub fn fields_of(checkpoint: &Checkpoint) -> Map<String, Value> {
    serde_json::to_value(checkpoint).and_then(serde_json::from_value).expect("a checkpoint is a JSON object")
}

/// The lines that come before the messages.
pub fn definitions(state: &State) -> impl Iterator<Item = Line> {
    use std::mem::take;
    let mut rest = outline(state);
    let (settings, mut addresses, mut queues) =
        (take(&mut rest.settings), take(&mut rest.addresses), take(&mut rest.queues));
    rest.stages.clear();
    let mut broker = fields_of(&rest);
    broker.retain(|name, _| !NOT_IN_BROKER_LINE.contains(&name.as_str()));
    addresses.sort_unstable_by_key(|image| image.id);
    addresses.iter_mut().for_each(|image| image.large.clear());
    queues.sort_unstable_by_key(|image| image.id);
    queues.iter_mut().for_each(|image| image.backlog.lanes.clear());
    [Line::Spillway { version: VERSION }, Line::Broker(broker)]
        .into_iter()
        .chain(settings.into_iter().map(|(pattern, values)| Line::Settings { pattern, values: values.to_json() }))
        .chain(addresses.into_iter().map(|image| Line::Address(Box::new(image))))
        .chain(queues.into_iter().map(|image| Line::Queue(Box::new(image))))
}

/// The chunks that have gone by, as a count and a length for each stage.
#[derive(Default)]
pub struct Bodies(IdMap<StageId, (u64, u64)>);

impl Bodies {
    pub fn add(&mut self, stage: StageId, chunk: &Message) {
        let (count, len) = self.0.entry(stage).or_default();
        *count += 1;
        *len += chunk.sections.len() as u64;
    }

    pub fn is_whole(&self, message: &Message) -> bool {
        message
            .large
            .is_none_or(|LargeBody { stage, len }| self.0.get(&stage) == Some(&(len.div_ceil(CHUNK_SIZE as u64), len)))
    }

    pub fn is_whole_send(&self, entry: &Message) -> bool {
        // The restart that publishes it forgets a message that is not durable, and its body.
        unwrap_send(entry).is_ok_and(|(_, message)| !message.header.durable || self.is_whole(&message))
    }
}

pub struct Base64(pub Bytes);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&Base64Display::new(&self.0, &BASE64_STANDARD))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Base64, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        decoded.map(|bytes| Base64(bytes.into())).map_err(|error| de::Error::custom(format!("bad base64 ({error})")))
    }
}
