//! AMQP 1.0 values, read from borrowed bytes.
//!
//! Nothing here allocates: a compound value is its bytes, and is read only when iterated or [checked](check).

use std::borrow::Cow;

use bytes::{Buf, BufMut};

use crate::Malformed;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Timestamp(i64),
    Binary(&'a [u8]),
    String(&'a str),
    Symbol(&'a str),
    List(Items<'a>),
    Map(Items<'a>),
    /// Any other type, with its constructor.
    Encoded(&'a [u8]),
}

/// The elements of a list, or the keys and values of a map in turn. Ends early at a malformed element.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a>(&'a [u8]);

impl<'a> Value<'a> {
    #[inline]
    pub fn read(input: &mut &'a [u8]) -> Result<Value<'a>, Malformed> {
        let whole = *input;
        let code = input.try_get_u8()?;
        if code == 0 {
            *input = whole;
            return skip(input).map(Value::Encoded);
        }
        let mut data = payload(code, input)?;
        let text = |data| str::from_utf8(data).map_err(|_| Malformed);
        let items =
            |mut data: &'a [u8]| (count(code, &mut data)? <= data.len()).then_some(Items(data)).ok_or(Malformed);
        Ok(match code {
            0xa1 | 0xb1 => Value::String(text(data)?),
            0xa3 | 0xb3 => Value::Symbol(text(data)?),
            0xa0 | 0xb0 => Value::Binary(data),
            0x40 => Value::Null,
            0x41 | 0x42 => Value::Bool(code == 0x41),
            0x56 => Value::Bool(data[0] != 0),
            0x43 | 0x44 => Value::Unsigned(0),
            0x50 | 0x52 | 0x53 => Value::Unsigned(data.get_u8().into()),
            0x60 => Value::Unsigned(data.get_u16().into()),
            0x70 => Value::Unsigned(data.get_u32().into()),
            0x80 => Value::Unsigned(data.get_u64()),
            0x51 | 0x54 | 0x55 => Value::Signed(data.get_i8().into()),
            0x61 => Value::Signed(data.get_i16().into()),
            0x71 => Value::Signed(data.get_i32().into()),
            0x81 => Value::Signed(data.get_i64()),
            0x72 => Value::Float(data.get_f32().into()),
            0x82 => Value::Float(data.get_f64()),
            0x83 => Value::Timestamp(data.get_i64()),
            0x45 => Value::List(Items::default()),
            0xc0 | 0xd0 => Value::List(items(data)?),
            0xc1 | 0xd1 => Value::Map(items(data)?),
            _ => Value::Encoded(&whole[..whole.len() - input.len()]),
        })
    }

    /// Writes a number in its widest type, and the elements of a list or map as they came.
    #[inline]
    pub fn write(self, out: &mut Vec<u8>) {
        let mut fixed = |code: u8, bytes: [u8; 8]| {
            out.push(code);
            out.extend_from_slice(&bytes);
        };
        match self {
            Value::Null => out.push(0x40),
            Value::Bool(value) => out.push(if value { 0x41 } else { 0x42 }),
            Value::Unsigned(value) => fixed(0x80, value.to_be_bytes()),
            Value::Signed(value) => fixed(0x81, value.to_be_bytes()),
            Value::Float(value) => fixed(0x82, value.to_be_bytes()),
            Value::Timestamp(value) => fixed(0x83, value.to_be_bytes()),
            Value::Binary(data) => variable(out, 0xa0, data),
            Value::String(text) => variable(out, 0xa1, text.as_bytes()),
            Value::Symbol(text) => variable(out, 0xa3, text.as_bytes()),
            Value::List(items) => write_compound(out, LIST, items.encoded().map(Value::Encoded)),
            Value::Map(items) => write_compound(out, MAP, items.encoded().map(Value::Encoded)),
            Value::Encoded(bytes) => out.extend_from_slice(bytes),
        }
    }

    #[inline]
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Value::String(text) | Value::Symbol(text) => Some(text),
            _ => None,
        }
    }

    /// The descriptor and the value of a described type.
    #[inline]
    pub fn described(self) -> Option<(Value<'a>, Value<'a>)> {
        let Value::Encoded([0, rest @ ..]) = self else { return None };
        let mut items = Items(rest);
        Some((items.next()?, items.next()?))
    }

    /// A field that holds one symbol or an array of them.
    pub fn symbols(self) -> impl Iterator<Item = &'a str> {
        let elements = |code: u8, mut rest: &'a [u8]| {
            let mut data = payload(code, &mut rest).ok()?;
            count(code, &mut data).ok()?;
            let code = data.try_get_u8().ok().filter(|code| code & !0x10 == 0xa3)?;
            Some(std::iter::from_fn(move || str::from_utf8(payload(code, &mut data).ok()?).ok()))
        };
        let array = match self {
            Value::Encoded([code @ (0xe0 | 0xf0), rest @ ..]) => elements(*code, rest),
            _ => None,
        };
        self.as_str().into_iter().chain(array.into_iter().flatten())
    }

    /// The value as a text protocol shows it; binary is hexadecimal. Null and compound values have no text.
    #[inline]
    pub fn to_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Value::String(text) | Value::Symbol(text) => text.into(),
            Value::Bool(value) => value.to_string().into(),
            Value::Unsigned(value) => value.to_string().into(),
            Value::Signed(value) | Value::Timestamp(value) => value.to_string().into(),
            Value::Float(value) => value.to_string().into(),
            Value::Binary(data) => data.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
            Value::Encoded([UUID, bytes @ ..]) => {
                let dash = |index| if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" };
                bytes
                    .iter()
                    .enumerate()
                    .map(|(index, byte)| format!("{}{byte:02x}", dash(index)))
                    .collect::<String>()
                    .into()
            }
            Value::Encoded(&[0x73, a, b, c, d]) => char::from_u32(u32::from_be_bytes([a, b, c, d]))?.to_string().into(),
            Value::Null | Value::List(_) | Value::Map(_) | Value::Encoded(_) => return None,
        })
    }
}

impl<'a> Iterator for Items<'a> {
    type Item = Value<'a>;

    #[inline]
    fn next(&mut self) -> Option<Value<'a>> {
        Value::read(&mut self.0).inspect_err(|_| self.0 = &[]).ok()
    }
}

impl<'a> Items<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next field of a list. Those past its end are null.
    #[inline]
    pub fn next_field(&mut self) -> Result<Value<'a>, Malformed> {
        if self.0.is_empty() { Ok(Value::Null) } else { Value::read(&mut self.0) }
    }

    /// The entries of a map whose keys are text.
    #[inline]
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        self.entries_where(|_| true).filter_map(|(key, value)| Some((str::from_utf8(key).ok()?, value)))
    }

    /// The entries of a map whose keys are text and pass `is_wanted`, with the keys' bytes. Others are skipped without
    /// being decoded. One whose value cannot be read is skipped too, so that it hides none that follow.
    #[inline]
    pub fn entries_where(mut self, is_wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        std::iter::from_fn(move || {
            loop {
                if let [code @ (0xa1 | 0xa3 | 0xb1 | 0xb3), rest @ ..] = self.0 {
                    self.0 = rest;
                    let (key, mut rest) = (payload(*code, &mut self.0).ok()?, self.0);
                    if is_wanted(key)
                        && let Ok(value) = Value::read(&mut rest)
                    {
                        self.0 = rest;
                        return Some((key, value));
                    }
                } else {
                    skip(&mut self.0).ok()?;
                }
                skip(&mut self.0).ok()?;
            }
        })
    }

    /// The value under a text key, or null.
    #[inline]
    pub fn get(self, name: &str) -> Value<'a> {
        self.entries_where(|key| key == name.as_bytes()).next().map_or(Value::Null, |(_, value)| value)
    }

    /// The element at `index` of a list, or null.
    pub fn field(mut self, index: usize) -> Value<'a> {
        (0..index)
            .try_for_each(|_| skip(&mut self.0).map(drop))
            .and_then(|()| Value::read(&mut self.0))
            .unwrap_or_default()
    }

    /// Each element with its constructor, so that it can be written again in its own type.
    pub fn encoded(mut self) -> impl Iterator<Item = &'a [u8]> {
        std::iter::from_fn(move || skip(&mut self.0).ok())
    }
}

pub const LIST: u8 = 0xd0;
pub const MAP: u8 = 0xd1;
pub const ARRAY: u8 = 0xf0;
pub(crate) const UUID: u8 = 0x98;
pub const MAX_DEPTH: usize = 32;

#[inline]
pub fn write_compound<'a>(out: &mut Vec<u8>, code: u8, items: impl IntoIterator<Item = Value<'a>>) {
    write_counted(out, code, |out| items.into_iter().map(|item| item.write(out)).fold(0, |count, ()| count + 1));
}

/// Writes a list, map or array. `write_items` returns how many it wrote.
#[inline]
pub fn write_counted(out: &mut Vec<u8>, code: u8, write_items: impl FnOnce(&mut Vec<u8>) -> u32) {
    out.push(code);
    let start = out.len();
    out.put_u64(0);
    let count = write_items(out);
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    out[start + 4..start + 8].copy_from_slice(&count.to_be_bytes());
}

/// Writes the constructor and length of a binary, string or symbol, given its short code.
#[inline]
pub(crate) fn write_length(out: &mut Vec<u8>, code: u8, len: usize) {
    match u8::try_from(len) {
        Ok(len) => out.extend_from_slice(&[code, len]),
        Err(_) => {
            out.push(code | 0x10);
            out.put_u32(len as u32);
        }
    }
}

#[inline]
fn variable(out: &mut Vec<u8>, code: u8, data: &[u8]) {
    write_length(out, code, data.len());
    out.extend_from_slice(data);
}

/// The bytes of an encoded string or symbol, not checked for UTF-8.
#[inline]
pub(crate) fn text_bytes(mut encoded: &[u8]) -> Option<&[u8]> {
    let code = encoded.try_get_u8().ok().filter(|code| matches!(code, 0xa1 | 0xa3 | 0xb1 | 0xb3))?;
    payload(code, &mut encoded).ok()
}

/// Takes the bytes that follow a constructor. Its high half says how many there are.
#[inline]
fn payload<'a>(code: u8, input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let len = match code >> 4 {
        0x4 => 0,
        width @ 0x5..=0x9 => 1 << (width - 5),
        0xa | 0xc | 0xe => input.try_get_u8()? as usize,
        0xb | 0xd | 0xf => input.try_get_u32()? as usize,
        _ => return Err(Malformed),
    };
    input.split_off(..len).ok_or(Malformed)
}

/// Takes the count of a list, map or array from the front of its payload.
#[inline]
fn count(code: u8, data: &mut &[u8]) -> Result<usize, Malformed> {
    Ok(if code & 0x10 == 0 { data.try_get_u8()?.into() } else { data.try_get_u32()? as usize })
}

/// Takes one value, whose sizes and counts must add up at every level, of which there are at most [`MAX_DEPTH`].
#[inline]
pub fn check(input: &mut &[u8]) -> Result<(), Malformed> {
    let code = constructor(input, 0)?;
    check_payload(code, input, 0)
}

/// Takes a constructor with its descriptors, and returns its code.
#[inline]
fn constructor(input: &mut &[u8], depth: usize) -> Result<u8, Malformed> {
    for _ in depth..MAX_DEPTH {
        match input.try_get_u8()? {
            0 => _ = payload(input.try_get_u8()?, input)?,
            code => return Ok(code),
        }
    }
    Err(Malformed)
}

#[inline]
fn check_payload(code: u8, input: &mut &[u8], depth: usize) -> Result<(), Malformed> {
    let data = payload(code, input)?;
    if code < 0xc0 { Ok(()) } else { check_elements(code, data, depth + 1) }
}

fn check_elements(code: u8, mut data: &[u8], depth: usize) -> Result<(), Malformed> {
    let count = count(code, &mut data)?;
    if code < 0xe0 {
        (0..count).try_for_each(|_| check_payload(constructor(&mut data, depth)?, &mut data, depth))?;
    } else if count > 0 || !data.is_empty() {
        let element = constructor(&mut data, depth)?;
        // Elements without bytes would let a few bytes stand for billions.
        if count > data.len() + usize::from(u8::MAX) {
            return Err(Malformed);
        }
        (0..count).try_for_each(|_| check_payload(element, &mut data, depth))?;
    }
    let is_odd_map = code & 0xef == 0xc1 && count % 2 == 1;
    if data.is_empty() && !is_odd_map { Ok(()) } else { Err(Malformed) }
}

/// Takes one whole value, without looking inside it.
#[inline]
pub(crate) fn skip<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Malformed> {
    let whole = *input;
    let mut values_left = 1usize;
    while values_left > 0 {
        match input.try_get_u8()? {
            // A described value is two values: the descriptor and what it describes.
            0 => values_left += 1,
            code => {
                payload(code, input)?;
                values_left -= 1;
            }
        }
    }
    Ok(&whole[..whole.len() - input.len()])
}
