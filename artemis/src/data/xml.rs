//! Walks the elements of an export. Nothing is kept but the tag at hand.

use std::io::{BufRead, Read, Write};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};
use quick_xml::Reader;
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, Event};

use super::input::Input;

const CUT_SHORT: &str = "the input stops before </activemq-journal>, so the export is not whole";
const CDATA: &[u8] = b"<![CDATA[";

pub struct Tag {
    start: BytesStart<'static>,
    pub line: u64,
}

impl Tag {
    pub fn name(&self) -> &str {
        self.start.name().into_inner()
    }

    /// Artemis writes tabs and line ends into values as they are, so XML's rule of making them spaces is not applied.
    pub fn optional(&self, name: &str) -> Result<Option<String>> {
        let Some(attribute) = self.start.try_get_attribute(name)? else { return Ok(None) };
        Ok(Some(unescape(&attribute.value).with_context(|| format!("the attribute {name}"))?.into_owned()))
    }

    pub fn required(&self, name: &str) -> Result<String> {
        self.optional(name)?.with_context(|| format!("<{}> has no attribute {name}", self.name()))
    }

    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<T> {
        let text = self.required(name)?;
        text.parse().map_err(|_| anyhow!("{name} is {text:?}, which is not {expected}"))
    }
}

pub struct Xml<R> {
    reader: Reader<Input<DecodeReaderBytes<R, Vec<u8>>>>,
    markup: Vec<u8>,
    /// The line that an error is about.
    pub line: u64,
}

enum Step {
    Start(Tag),
    End,
    Eof,
}

impl<R: Read> Xml<R> {
    pub fn new(source: R) -> Xml<R> {
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
        let mut reader = Reader::from_reader(Input::new(text));
        reader.config_mut().expand_empty_elements = true;
        Xml { reader, markup: Vec::new(), line: 1 }
    }

    pub fn root(&mut self) -> Result<Tag> {
        self.next()?.context(CUT_SHORT)
    }

    /// The next element inside the current one, or none at its end.
    pub fn next(&mut self) -> Result<Option<Tag>> {
        match self.step()? {
            Step::Start(tag) => Ok(Some(tag)),
            Step::End => Ok(None),
            Step::Eof => bail!(CUT_SHORT),
        }
    }

    pub fn child(&mut self, name: &str) -> Result<Option<Tag>> {
        match self.next()? {
            Some(tag) if tag.name() != name => bail!("expected <{name}>, found <{}>", tag.name()),
            found => Ok(found),
        }
    }

    pub fn expect(&mut self, name: &str) -> Result<Tag> {
        self.child(name)?.with_context(|| format!("<{name}> is missing"))
    }

    pub fn end(&mut self) -> Result<()> {
        self.next()?.map_or(Ok(()), |tag| bail!("<{}> does not belong here", tag.name()))
    }

    pub fn finish(&mut self) -> Result<()> {
        ensure!(matches!(self.step()?, Step::Eof), "more follows the end of the export");
        Ok(())
    }

    fn step(&mut self) -> Result<Step> {
        loop {
            self.markup.clear();
            let input = self.reader.get_mut();
            (self.line, input.taken) = (input.line, 0);
            match self.reader.read_event_into(&mut self.markup).map_err(|error| anyhow!("{error}"))? {
                Event::Start(start) => return Ok(Step::Start(Tag { start: start.into_owned(), line: self.line })),
                Event::End(_) => return Ok(Step::End),
                Event::Eof => return Ok(Step::Eof),
                Event::Comment(_) | Event::Decl(_) | Event::PI(_) => {}
                Event::Text(text) if text.trim().is_empty() => {}
                Event::Text(text) => {
                    self.line += text[..text.len() - text.trim_start().len()].matches('\n').count() as u64;
                    let start: String = text.trim().chars().take(60).collect();
                    bail!("unexpected text {start:?}. Export with --output, which keeps Artemis's log out of the XML");
                }
                _ => bail!("expected a tag"),
            }
        }
    }

    /// Decodes the rest of a `<body>`. It goes past the parser, which would collect each CDATA section whole,
    /// and an AMQP message has only one whatever its size.
    pub fn base64_body(&mut self, out: &mut impl Write) -> Result<()> {
        loop {
            let input = self.reader.get_mut();
            while input.peek(1)?.first().is_some_and(u8::is_ascii_whitespace) {
                input.consume(1);
            }
            self.line = input.line;
            if !input.skip(CDATA)? {
                let rest = input.peek(CDATA.len())?;
                ensure!(rest.len() >= CDATA.len(), CUT_SHORT);
                ensure!(rest.starts_with(b"</"), "a <body> may hold only CDATA sections");
                return self.end();
            }
            while !input.skip(b"]]>")? {
                let ahead = input.peek(4)?;
                ensure!(ahead.len() >= 4, CUT_SHORT);
                // Base64 comes in fours. Where fewer are left, taking four shows the decoder what is wrong.
                let len = (memchr::memchr(b']', ahead).unwrap_or(ahead.len()) & !3).max(4);
                let bytes = BASE64_URL_SAFE.decode(&ahead[..len]).ok().context("its body is not URL-safe base64")?;
                out.write_all(&bytes)?;
                input.consume(len);
            }
        }
    }
}
