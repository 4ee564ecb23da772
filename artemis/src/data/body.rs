//! Turns the body of a Core message into the AMQP section that Qpid JMS would have sent, as a stream.
//!
//! No length in the input decides how much is allocated. Core's numbers are big-endian, as AMQP's are.

use std::io::{self, BufRead, BufWriter, ErrorKind, Read, Seek, SeekFrom, Write};
use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail};
use spillway_message::value::{LIST, MAP};

use super::property::code;

const DATA: [u8; 3] = [0, 0x53, 0x75];
const SEQUENCE: [u8; 3] = [0, 0x53, 0x76];
const VALUE: [u8; 3] = [0, 0x53, 0x77];
const NULL: u8 = 0x40;
const BOOLEAN: u8 = 0x56;
const BINARY: u8 = 0xb0;
const STRING: u8 = 0xb1;
/// Java's serialisation of null, which is how Qpid JMS sends an object message without an object.
const NULL_OBJECT: &[u8] = &[0xac, 0xed, 0, 5, 0x70];

/// Numbered as in the annotation `x-opt-jms-msg-type`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Object,
    Map,
    Bytes,
    Stream,
    Text,
}

impl FromStr for Kind {
    type Err = ();

    fn from_str(name: &str) -> Result<Kind, ()> {
        Ok(match name {
            "default" => Kind::Plain,
            "object" => Kind::Object,
            "map" => Kind::Map,
            "bytes" => Kind::Bytes,
            "stream" => Kind::Stream,
            "text" => Kind::Text,
            _ => return Err(()),
        })
    }
}

/// The section in which a message came over AMQP, before Artemis made a Core message of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Absent,
    Data,
    Value,
    Other,
}

impl Encoding {
    pub fn numbered(number: i64) -> Encoding {
        match number {
            1 => Encoding::Absent,
            2 => Encoding::Data,
            4..=8 => Encoding::Value,
            _ => Encoding::Other,
        }
    }
}

/// Returns the JMS type of what it wrote.
pub fn convert(
    kind: Kind,
    encoding: Option<Encoding>,
    core: &mut dyn BufRead,
    amqp: &mut (impl Write + Seek),
) -> Result<u8> {
    let mut converter = Converter { core, amqp: BufWriter::new(amqp) };
    let kind = converter.body(kind, encoding).map_err(|error| match error.downcast_ref().map(io::Error::kind) {
        Some(ErrorKind::UnexpectedEof) => anyhow!("its body is cut short, or is not of the message's type"),
        _ => error.context("its body"),
    })?;
    converter.amqp.flush()?;
    Ok(kind as u8)
}

struct Converter<'a, W: Write> {
    core: &'a mut dyn BufRead,
    amqp: BufWriter<W>,
}

impl<W: Write + Seek> Converter<'_, W> {
    fn body(&mut self, kind: Kind, encoding: Option<Encoding>) -> Result<Kind> {
        let is_empty = self.is_at_end()?;
        let value_or = |section| if encoding == Some(Encoding::Value) { &VALUE } else { section };
        match kind {
            Kind::Plain if is_empty => {}
            Kind::Bytes if is_empty && encoding == Some(Encoding::Absent) => {}
            Kind::Plain | Kind::Bytes => {
                self.put(value_or(&DATA))?;
                self.sized(BINARY, |this| Ok(io::copy(this.core, &mut this.amqp).map(drop)?))?;
                return Ok(Kind::Bytes);
            }
            Kind::Object if is_empty => {
                self.put(&[&DATA[..], &[0xa0, NULL_OBJECT.len() as u8], NULL_OBJECT].concat())?
            }
            Kind::Object => {
                self.put(value_or(&DATA))?;
                self.bytes()?;
            }
            Kind::Text if is_empty || !self.is_present()? => self.put(&[&VALUE[..], &[NULL]].concat())?,
            Kind::Text => {
                let (section, code) = if encoding == Some(Encoding::Data) { (DATA, BINARY) } else { (VALUE, STRING) };
                self.put(&section)?;
                self.simple_string(code)?;
            }
            Kind::Map => {
                let entries = if !is_empty && self.is_present()? { self.length()? } else { 0 };
                self.put(&VALUE)?;
                self.compound(MAP, |this| {
                    for _ in 0..entries {
                        this.simple_string(STRING)?;
                        this.value(|this| this.simple_string(STRING))?;
                    }
                    Ok(2 * u64::from(entries))
                })?;
            }
            Kind::Stream => {
                self.put(value_or(&SEQUENCE))?;
                self.compound(LIST, |this| {
                    let mut count = 0;
                    while !this.is_at_end()? {
                        this.value(Self::nullable_string)?;
                        count += 1;
                    }
                    Ok(count)
                })?;
            }
        }
        Ok(kind)
    }

    /// A value of a map or a stream, which differ only in their strings.
    fn value(&mut self, string: fn(&mut Self) -> Result<()>) -> Result<()> {
        match self.take::<1>()? {
            [0] => self.put(&[NULL]),
            [2] => self.is_present().and_then(|is_true| self.put(&[BOOLEAN, is_true.into()])),
            [3] => self.fixed::<1>(code::BYTE),
            [4] => self.bytes(),
            [5] => self.fixed::<2>(code::SHORT),
            [6] => self.fixed::<4>(code::INT),
            [7] => self.fixed::<8>(code::LONG),
            [8] => self.fixed::<4>(code::FLOAT),
            [9] => self.fixed::<8>(code::DOUBLE),
            [10] => string(self),
            [11] => self.take().and_then(|[high, low]| self.put(&[code::CHAR, 0, 0, high, low])),
            [other] => bail!("a value has the unknown type {other}"),
        }
    }

    fn fixed<const N: usize>(&mut self, code: u8) -> Result<()> {
        let bytes = self.take::<N>()?;
        self.put(&[code])?;
        self.put(&bytes)
    }

    fn bytes(&mut self) -> Result<()> {
        let len = self.length()?;
        self.put(&[BINARY])?;
        self.put(&len.to_be_bytes())?;
        let copied = io::copy(&mut self.core.take(len.into()), &mut self.amqp)?;
        if copied < len.into() { Err(cut_short()) } else { Ok(()) }
    }

    /// A length in bytes, and UTF-16 with the low byte first.
    fn simple_string(&mut self, code: u8) -> Result<()> {
        let mut left = self.length()? as usize;
        self.sized(code, |this| {
            let mut decoder = encoding_rs::UTF_16LE.new_decoder_without_bom_handling();
            let mut text = [0; 2048];
            while left > 0 {
                let ahead = this.core.fill_buf()?;
                if ahead.is_empty() {
                    return Err(cut_short());
                }
                let piece = &ahead[..left.min(ahead.len()).min(text.len() / 2)];
                let (_, read, written, _) = decoder.decode_to_utf8(piece, &mut text, piece.len() == left);
                this.core.consume(read);
                this.put(&text[..written])?;
                left -= read;
            }
            Ok(())
        })
    }

    /// Its length in UTF-16 units decides among three encodings.
    fn nullable_string(&mut self) -> Result<()> {
        if !self.is_present()? {
            return self.put(&[NULL]);
        }
        let units: Result<Vec<u16>> = match self.length()? {
            len @ 0..9 => (0..len).map(|_| self.take().map(u16::from_be_bytes)).collect(),
            len @ 9..0xfff => {
                let _len_in_bytes = self.take::<2>()?;
                (0..len).map(|_| self.java_utf8_unit()).collect()
            }
            _ => return self.simple_string(STRING),
        };
        let text = String::from_utf16_lossy(&units?);
        self.sized(STRING, |this| this.put(text.as_bytes()))
    }

    /// Java's kind of UTF-8 encodes each half of a surrogate pair by itself.
    fn java_utf8_unit(&mut self) -> Result<u16> {
        let [first] = self.take()?;
        let (bits, more) = match first {
            0..0x80 => (first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            0xe0..0xf0 => (first & 0x0f, 2),
            _ => bail!("a string is malformed"),
        };
        (0..more).try_fold(bits.into(), |unit: u16, _| Ok(unit << 6 | u16::from(self.take::<1>()?[0] & 0x3f)))
    }

    fn compound(&mut self, code: u8, write_items: impl FnOnce(&mut Self) -> Result<u64>) -> Result<()> {
        self.sized(code, |this| this.preceded_by(write_items))
    }

    fn sized(&mut self, code: u8, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.put(&[code])?;
        self.preceded_by(|this| {
            let start = this.amqp.stream_position()?;
            write(this)?;
            Ok(this.amqp.stream_position()? - start)
        })
    }

    /// Leaves room for a number, and fills in what `write` returns.
    fn preceded_by(&mut self, write: impl FnOnce(&mut Self) -> Result<u64>) -> Result<()> {
        let start = self.amqp.stream_position()?;
        self.put(&[0; 4])?;
        let number = u32::try_from(write(self)?).ok().context("it is over 4 GiB, which AMQP cannot carry")?;
        self.amqp.seek(SeekFrom::Start(start))?;
        self.put(&number.to_be_bytes())?;
        Ok(self.amqp.seek(SeekFrom::End(0)).map(drop)?)
    }

    fn is_at_end(&mut self) -> Result<bool> {
        Ok(self.core.fill_buf()?.is_empty())
    }

    fn is_present(&mut self) -> Result<bool> {
        Ok(self.take()? != [0])
    }

    fn length(&mut self) -> Result<u32> {
        self.take().map(u32::from_be_bytes)
    }

    fn take<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.core.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    fn put(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.amqp.write_all(bytes)?)
    }
}

fn cut_short() -> anyhow::Error {
    io::Error::from(ErrorKind::UnexpectedEof).into()
}
