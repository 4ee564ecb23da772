//! Reads the XML of `artemis data exp` into a new data folder, one message at a time.

mod bindings;
mod body;
mod head;
mod input;
mod property;
mod xml;

use std::io::{BufRead, BufReader, Read, Seek};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use flate2::read::ZlibDecoder;
use spillway_broker::QueueSpec;
use spillway_broker::offline::{self, Loader};
use spillway_settings::Overrides;
use tempfile::SpooledTempFile;

use self::bindings::Bindings;
use self::head::Head;
use self::property::Property;
use self::xml::{Tag, Xml};

/// A larger body waits in a nameless file in the data folder, since AMQP wants its length first.
const MAX_BODY_IN_MEMORY: usize = 4 << 20;
const MAX_PROPERTIES: usize = 100_000;

#[derive(Default)]
pub struct ImportedData {
    pub messages: u64,
    /// What was renamed or left out.
    pub notes: Vec<String>,
}

/// Whether input that starts so is XML rather than JSON Lines. Only XML may be in UTF-16.
pub fn is_xml(start: &[u8]) -> bool {
    let (encoding, mark) = encoding_rs::Encoding::for_bom(start).unwrap_or((encoding_rs::UTF_8, 0));
    encoding.decode_without_bom_handling(&start[mark..start.len().min(4096)]).0.trim_start().starts_with('<')
}

/// `declared` and `address_settings` are those of the configuration that will serve the folder.
pub fn import_data(
    folder: &Path,
    input: impl Read,
    declared: &[(String, QueueSpec)],
    address_settings: Vec<(String, Overrides)>,
) -> Result<ImportedData> {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    Ok(offline::load(folder, address_settings, |loader| {
        let mut import = Import { xml: Xml::new(input), folder, now, messages: 0, left_out: 0 };
        import.read(loader, declared).map_err(|error| {
            offline::Error::Invalid(format!("line {}: {error:#}. Nothing was imported", import.xml.line))
        })
    })?)
}

struct Import<'a, R> {
    xml: Xml<R>,
    folder: &'a Path,
    now: u64,
    messages: u64,
    left_out: u64,
}

impl<R: Read> Import<'_, R> {
    fn read(&mut self, loader: &mut Loader, declared: &[(String, QueueSpec)]) -> Result<ImportedData> {
        let root = self.xml.root()?;
        ensure!(
            root.name() == "activemq-journal",
            "the XML of `artemis data exp` starts with <activemq-journal>, and this with <{}>",
            root.name()
        );
        self.xml.expect("bindings")?;
        let mut bindings = Bindings::read(&mut self.xml, loader, declared)?;
        self.xml.expect("messages")?;
        while let Some(tag) = self.xml.child("message")? {
            let id = tag.optional("id")?.unwrap_or_default();
            self.read_message(&tag, &bindings, loader).with_context(|| format!("message {id}"))?;
        }
        self.xml.end()?;
        self.xml.finish()?;
        if self.left_out > 0 {
            let count = self.left_out;
            bindings.notes.push(format!("left out {count} messages of deleted queues and of MQTT's session store"));
        }
        Ok(ImportedData { messages: self.messages, notes: bindings.notes })
    }

    fn read_message(&mut self, tag: &Tag, bindings: &Bindings, loader: &mut Loader) -> Result<()> {
        let mut head = Head::of(tag)?;
        let (mut queues, mut core) = (Vec::new(), None);
        while let Some(part) = self.xml.next()? {
            match part.name() {
                "properties" => {
                    while let Some(property) = self.xml.child("property")? {
                        ensure!(head.properties.len() < MAX_PROPERTIES, "it has over {MAX_PROPERTIES} properties");
                        head.properties.push(Property::of(&property)?);
                        self.xml.end()?;
                    }
                }
                "queues" => {
                    while let Some(queue) = self.xml.child("queue")? {
                        queues.extend(bindings.find(&queue.required("name")?)?);
                        self.xml.end()?;
                    }
                }
                "body" if core.is_none() => self.xml.base64_body(core.insert(self.spool()))?,
                other => bail!("<{other}> does not belong here"),
            }
        }
        // What goes wrong from here on is about the whole message.
        self.xml.line = tag.line;
        let mut core = core.context("it has no <body>")?;
        queues.sort_unstable_by_key(|queue| queue.id);
        queues.dedup_by_key(|queue| queue.id);
        if queues.is_empty() {
            self.left_out += 1;
            return Ok(());
        }

        let len = core.stream_position()?;
        core.rewind()?;
        let mut core: Box<dyn BufRead> = if head.is_compressed() {
            Box::new(BufReader::new(ZlibDecoder::new(core)))
        } else {
            // Artemis goes on with its export when it cannot read the file of a large body.
            let size = head.large_size().unwrap_or(0);
            ensure!(len >= size, "its body has {len} bytes, and should have {size}");
            Box::new(BufReader::new(core))
        };
        let mut amqp = self.spool();
        let jms_type = body::convert(head.kind, head.original_encoding(), &mut core, &mut amqp)?;
        let len = amqp.stream_position()?;
        amqp.rewind()?;

        let (header, sections) = head.convert(jms_type, &queues, bindings, self.now);
        let ids: Vec<_> = queues.iter().map(|queue| queue.id).collect();
        loader.add_message(&ids, header, sections, amqp, len)?;
        self.messages += 1;
        Ok(())
    }

    fn spool(&self) -> SpooledTempFile {
        tempfile::spooled_tempfile_in(MAX_BODY_IN_MEMORY, self.folder)
    }
}
