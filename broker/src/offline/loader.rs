//! Makes a data folder from the queues and messages of another broker, giving them their ids and offsets.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::num::NonZeroU64;
use std::path::Path;

use smallvec::SmallVec;
use spillway_message::{CHUNK_SIZE, Header, LargeBody, Selector, StageId};
use spillway_settings::{Overrides, RoutingType, SettingsTable};

use super::builder::Builder;
use super::lines::{Base64, Line};
use super::{Error, config, folder};
use crate::state::{AddressDefinition, AddressId, Lifetime, Local, QueueDefinition, QueueOptions, State};
use crate::storage::{AddressImage, QueueImage};
use crate::{Config, IdMap, QueueId, QueueSpec};

/// This much of a large body stays with its message, which is enough to tell its kind and length.
const BODY_START: u64 = 64;

pub struct NewQueue<'a> {
    pub name: &'a str,
    pub address: &'a str,
    pub routing: RoutingType,
    pub filter: Option<Selector>,
    /// The client whose own messages it leaves out.
    pub no_local: Option<String>,
    /// What the configuration file will declare for it.
    pub declared: Option<&'a QueueSpec>,
}

pub struct Loader<'a> {
    builder: Builder<'a>,
    settings: SettingsTable,
    last_id: u64,
    addresses: HashMap<String, AddressId>,
    bindings: IdMap<QueueId, AddressId>,
    next_offsets: IdMap<AddressId, u64>,
    next_staging_offset: u64,
}

/// Lets `fill` load a new or empty folder. If it fails, nothing is left of its work.
pub fn load<T>(
    path: &Path,
    address_settings: Vec<(String, Overrides)>,
    fill: impl FnOnce(&mut Loader) -> Result<T, Error>,
) -> Result<T, Error> {
    let settings = State::new(&Config { address_settings, ..config() }).0.settings;
    folder::create(path, |disk| {
        let (builder, (addresses, bindings, next_offsets)) = (Builder::new(&**disk), Default::default());
        let mut loader =
            Loader { builder, settings, last_id: 0, addresses, bindings, next_offsets, next_staging_offset: 0 };
        let filled = fill(&mut loader)?;
        loader.builder.finish(|state| state.last_id = loader.last_id)?;
        Ok(filled)
    })
}

impl Loader<'_> {
    /// An address that is there already stays as it is.
    pub fn add_address(&mut self, name: &str, routing: Option<RoutingType>) -> Result<u64, Error> {
        if let Some(&id) = self.addresses.get(name) {
            return Ok(id);
        }
        let (id, (large, duplicate_ids, producers)) = (self.new_id().get(), Default::default());
        let definition = AddressDefinition { name: name.to_owned(), routing, lifetime: Lifetime::Declared };
        let image =
            AddressImage { id, definition, is_blocked_by_hand: false, next_offset: 0, large, duplicate_ids, producers };
        self.builder.add(Line::Address(Box::new(image)))?;
        self.addresses.insert(name.to_owned(), id);
        Ok(id)
    }

    pub fn add_queue(&mut self, queue: NewQueue) -> Result<QueueId, Error> {
        let (address, id) = (self.add_address(queue.address, Some(queue.routing))?, self.new_id().get());
        let settings = self.settings.resolve(queue.address);
        let mut definition = QueueDefinition::new(queue.name, address, queue.routing, Lifetime::Declared, &settings);
        if let Some(spec) = queue.declared {
            // Its other options come when the broker starts, and until then no default may drop its messages.
            // Last values are only noted as messages arrive, so that key is needed now.
            let standard_key = spec.last_value.map(|_| QueueOptions::DEFAULT_LAST_VALUE_KEY.to_owned());
            let key = spec.last_value_key.clone().or(definition.options.last_value_key).or(standard_key);
            let last_value_key = key.filter(|_| spec.last_value != Some(false));
            definition.options = QueueOptions { last_value_key, ..QueueOptions::default() };
        }
        (definition.options.filter, definition.options.no_local) = (queue.filter, queue.no_local.map(Local::Client));
        let image = QueueImage { id, definition, is_paused: false, backlog: Default::default() };
        self.builder.add(Line::Queue(Box::new(image)))?;
        self.bindings.insert(id, address);
        Ok(id)
    }

    /// `sections` are those before the body, and `body` yields the `len` bytes of the rest.
    /// The message is stored once for each address among its queues, and a large body once for them all.
    pub fn add_message(
        &mut self,
        queues: &[QueueId],
        header: Header,
        mut sections: Vec<u8>,
        mut body: impl Read,
        len: u64,
    ) -> Result<(), Error> {
        let is_large = len > CHUNK_SIZE as u64;
        let start = sections.len();
        sections.resize(start + if is_large { BODY_START } else { len } as usize, 0);
        body.read_exact(&mut sections[start..])?;
        let large = is_large.then(|| self.stage(body, len - BODY_START, header.timestamp)).transpose()?;

        let mut targets = BTreeMap::<AddressId, SmallVec<_>>::new();
        queues.iter().for_each(|&queue| targets.entry(self.bindings[&queue]).or_default().push(queue));
        let sections = bytes::Bytes::from(sections.into_boxed_slice());
        for (address, queues) in targets {
            let offset = advance(self.next_offsets.entry(address).or_default());
            let sections = Base64(sections.clone());
            self.builder.add(Line::Message { address, offset, queues, header, large, sections })?;
        }
        Ok(())
    }

    fn stage(&mut self, mut body: impl Read, len: u64, timestamp: u64) -> Result<LargeBody, Error> {
        let stage = StageId(self.new_id());
        for start in (0..len).step_by(CHUNK_SIZE) {
            let mut chunk = vec![0; (len - start).min(CHUNK_SIZE as u64) as usize];
            body.read_exact(&mut chunk)?;
            let (offset, bytes) = (advance(&mut self.next_staging_offset), Base64(chunk.into()));
            self.builder.add(Line::Staged { stage, offset, committed: false, timestamp, bytes })?;
        }
        Ok(LargeBody { stage, len })
    }

    fn new_id(&mut self) -> NonZeroU64 {
        NonZeroU64::MIN.saturating_add(advance(&mut self.last_id))
    }
}

fn advance(counter: &mut u64) -> u64 {
    std::mem::replace(counter, *counter + 1)
}
