//! Makes a data folder from lines, and refuses any that would leave it inconsistent.

use std::collections::HashSet;
use std::io::{self, ErrorKind};

use serde_json::{Map, Value};
use smallvec::smallvec;
use spillway_journal::Position;
use spillway_journal::disk::Disk;
use spillway_message::{Header, Message};
use spillway_paging::{LogId, Store};
use spillway_settings::{Overrides, check_match};

use super::lines::{Base64, Bodies, Line, NOT_IN_BROKER_LINE, VERSION, fields_of, outline};
use super::{Error, config, ensure};
use crate::IdMap;
use crate::state::{Intake, Record, STAGING, State, Target};
use crate::storage::{Checkpoint, run_tasks};

/// Leaves room to count on from any id or offset.
const MAX_NUMBER: u64 = 1 << 62;

pub struct Builder<'a> {
    disk: &'a dyn Disk,
    state: State,
    store: Store,
    /// The definitions, until the first message needs them.
    outline: Option<Checkpoint>,
    names: HashSet<(&'static str, String)>,
    kinds: IdMap<u64, &'static str>,
    next_offsets: IdMap<LogId, u64>,
    bodies: Bodies,
}

impl<'a> Builder<'a> {
    pub fn new(disk: &'a dyn Disk) -> Builder<'a> {
        let (state, store) = State::new(&config());
        let (names, kinds, next_offsets, bodies) = Default::default();
        Builder { disk, outline: Some(outline(&state)), state, store, names, kinds, next_offsets, bodies }
    }

    pub fn add(&mut self, line: Line) -> Result<(), Error> {
        match line {
            Line::Spillway { version } => {
                ensure(version == VERSION, || format!("this is format {version}, and this program reads {VERSION}"))?;
            }
            Line::Broker(fields) => self.set_fields(fields)?,
            Line::Settings { pattern, values } => {
                check_match(&pattern).map_err(invalid)?;
                self.outline()?.settings.push((pattern, Overrides::from_json(&values).map_err(invalid)?));
            }
            Line::Address(image) => {
                self.define("address", image.id, &image.definition.name)?;
                ensure(image.definition.lifetime.is_durable(), || {
                    "the address's lifetime is not a durable one".into()
                })?;
                check_number(image.next_offset)?;
                ensure(image.producers.are_valid(), || "a producer's next sequence is not from 1 to 2^63".into())?;
                self.outline()?.addresses.push(*image);
            }
            Line::Queue(image) => {
                match image.definition.intake {
                    Intake::Retention => {
                        self.define("retention of", image.id, &image.definition.address.to_string())?
                    }
                    _ => self.define("queue", image.id, &image.definition.name)?,
                }
                self.expect("address", image.definition.address)?;
                ensure(image.definition.is_durable(), || "the queue's lifetime is not a durable one".into())?;
                image.backlog.check().map_err(invalid)?;
                self.outline()?.queues.push(*image);
            }
            Line::Staged { stage, offset, committed, timestamp, bytes: Base64(bytes) } => {
                check_number(stage.0.get())?;
                let kind = if committed { "transaction" } else { "body" };
                self.kinds.entry(stage.0.get()).or_insert(kind);
                self.expect(kind, stage.0.get())?;
                self.advance(STAGING, offset)?;
                let message = Message::new(Header::durable_at(timestamp), bytes);
                if committed {
                    ensure(self.bodies.is_whole_send(&message), || "the send is malformed, or its body is".into())?;
                } else {
                    self.bodies.add(stage, &message);
                }
                self.apply(Record::Stage { stage, offset, message })?;
                if committed {
                    self.apply(Record::CommitStage(stage))?;
                }
            }
            Line::Message { address, offset, queues, header, large, sections: Base64(sections) } => {
                let (target, message) = (Target { address, offset, queues }, Message { header, sections, large });
                self.check_message(&target, &message)?;
                self.apply(Record::Append { targets: smallvec![target], message })?;
            }
            Line::End {} => {}
        }
        Ok(())
    }

    /// `adjust` has the last word on the state.
    pub fn finish(mut self, adjust: impl FnOnce(&mut State)) -> io::Result<()> {
        self.end_definitions();
        // Delays and delivery counts came with the queue, also those of messages that never followed.
        self.state.queues.values_mut().for_each(|queue| queue.backlog.forget_absent());
        super::restore::renew_incarnations(&mut self.state);
        adjust(&mut self.state);
        let position = spillway_journal::create_empty(self.disk)?;
        save(&mut self.state, &mut self.store, self.disk, position)
    }

    fn outline(&mut self) -> Result<&mut Checkpoint, Error> {
        self.outline.as_mut().ok_or_else(|| invalid("definitions must come before all messages"))
    }

    fn end_definitions(&mut self) {
        if let Some(outline) = self.outline.take() {
            outline.restore(&mut self.state, &mut self.store, 0);
        }
    }

    fn set_fields(&mut self, given: Map<String, Value>) -> Result<(), Error> {
        let outline = self.outline()?;
        let mut fields = fields_of(outline);
        for (name, value) in given {
            let is_known = fields.contains_key(&name) && !NOT_IN_BROKER_LINE.contains(&name.as_str());
            ensure(is_known, || format!("unknown field `{name}`"))?;
            fields.insert(name, value);
        }
        *outline = serde_json::from_value(fields.into()).map_err(invalid)?;
        check_number(outline.last_id.max(outline.next_staging_offset))
    }

    fn define(&mut self, kind: &'static str, id: u64, name: &str) -> Result<(), Error> {
        check_number(id)?;
        ensure(id != STAGING && self.kinds.insert(id, kind).is_none(), || format!("the id {id} is taken"))?;
        ensure(!name.is_empty() && !name.contains("::"), || format!("{name:?} is not a valid name"))?;
        ensure(self.names.insert((kind, name.to_owned())), || format!("the {kind} {name:?} is defined twice"))
    }

    fn expect(&self, kind: &str, id: u64) -> Result<(), Error> {
        ensure(self.kinds.get(&id) == Some(&kind), || format!("no earlier line defines the {kind} {id}"))
    }

    fn advance(&mut self, log: LogId, offset: u64) -> Result<(), Error> {
        check_number(offset)?;
        let next = std::mem::replace(self.next_offsets.entry(log).or_default(), offset + 1);
        ensure(offset >= next, || format!("offsets must rise, and {offset} follows {}", next - 1))
    }

    fn check_message(&mut self, target: &Target, message: &Message) -> Result<(), Error> {
        self.end_definitions();
        let Target { address, offset, queues } = target;
        self.expect("address", *address)?;
        self.advance(*address, *offset)?;
        ensure(!queues.is_empty(), || "the message is in no queue".into())?;
        for id in queues {
            let is_bound = self.state.queues.get(id).is_some_and(|queue| queue.definition.address == *address);
            ensure(is_bound, || format!("the address {address} has no queue {id}"))?;
        }
        let Header { durable, priority, .. } = message.header;
        ensure(durable, || "the message is not durable".into())?;
        ensure(priority <= Header::MAX_PRIORITY, || format!("the priority {priority} is not from 0 to 9"))?;
        ensure(self.bodies.is_whole(message), || "the staged lines above do not hold its whole body".into())
    }

    fn apply(&mut self, record: Record) -> io::Result<()> {
        self.end_definitions();
        self.state.apply(&mut self.store, record, 0);
        write_pages(&mut self.state, &mut self.store, self.disk)
    }
}

/// Writes a checkpoint, in the order that compaction does.
pub fn save(state: &mut State, store: &mut Store, disk: &dyn Disk, position: Position) -> io::Result<()> {
    let (image, capture) = store.capture();
    write_pages(state, store, disk)?;
    if store.is_written(&capture) != Some(true) {
        return Err(no_space(disk));
    }
    capture.sync_pages(disk)?;
    Checkpoint::capture(state, image, position).save(disk)
}

fn write_pages(state: &mut State, store: &mut Store, disk: &dyn Disk) -> io::Result<()> {
    run_tasks(state, store, disk)?;
    while store.next_event().is_some() {}
    if store.is_out_of_space() { Err(no_space(disk)) } else { Ok(()) }
}

fn no_space(disk: &dyn Disk) -> io::Error {
    io::Error::new(ErrorKind::StorageFull, format!("there is no space left in {}", disk.describe("")))
}

fn check_number(number: u64) -> Result<(), Error> {
    ensure(number < MAX_NUMBER, || format!("{number} is too large for an id or offset"))
}

fn invalid(problem: impl ToString) -> Error {
    Error::Invalid(problem.to_string())
}
