//! The types of the fields of performatives, and the macro that makes a list of them a type.

use spillway_message::Malformed;
use spillway_message::value::{ARRAY, Items, MAP, Value, write_compound, write_counted};

pub trait Field<'a>: Sized {
    fn read(value: Value<'a>) -> Result<Self, Malformed>;
    fn write(&self, out: &mut Vec<u8>);

    /// It says what an absent field would, and so may be left out at the end of a list.
    fn is_default(&self) -> bool {
        false
    }
}

/// A described list.
pub trait Composite<'a>: Field<'a> {
    const CODE: u8;
    const NAME: &'static str;

    fn from_fields(fields: Items<'a>) -> Result<Self, Malformed>;

    #[inline]
    fn is_described_by(descriptor: Value) -> bool {
        match descriptor {
            Value::Unsigned(code) => code == u64::from(Self::CODE),
            descriptor => descriptor == Value::Symbol(Self::NAME),
        }
    }

    /// `None` if the value is of another type.
    #[inline]
    fn of(value: Value<'a>) -> Result<Option<Self>, Malformed> {
        match value.described() {
            Some((descriptor, Value::List(fields))) if Self::is_described_by(descriptor) => {
                Self::from_fields(fields).map(Some)
            }
            _ => Ok(None),
        }
    }

    #[inline]
    fn append_to(&self, out: &mut Vec<u8>) {
        self.write(out);
    }
}

/// For a field that takes any type, as [`Value::Encoded`].
pub fn encode<'a>(composite: &impl Composite<'a>) -> Vec<u8> {
    let mut out = Vec::new();
    composite.write(&mut out);
    out
}

macro_rules! composite {
    ($($(#[$meta:meta])* $name:ident $(<$life:lifetime>)? = $code:literal $symbol:literal { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct $name $(<$life>)? { $($(#[$doc])* pub $field: $type,)* }

        impl<'a> Composite<'a> for $name $(<$life>)? {
            const CODE: u8 = $code;
            const NAME: &'static str = concat!("amqp:", $symbol, ":list");

            #[inline]
            fn from_fields(mut _fields: Items<'a>) -> Result<Self, Malformed> {
                Ok($name { $($field: Field::read(_fields.next_field()?)?,)* })
            }
        }

        impl<'a> Field<'a> for $name $(<$life>)? {
            #[inline]
            fn read(value: Value<'a>) -> Result<Self, Malformed> {
                Self::of(value)?.ok_or(Malformed)
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                let defaults: &[bool] = &[$(self.$field.is_default()),*];
                let count = defaults.iter().rposition(|is_default| !is_default).map_or(0, |last| last as u32 + 1);
                out.extend_from_slice(&[0, 0x53, $code]);
                if count == 0 {
                    return out.push(0x45);
                }
                write_counted(out, LIST, |_out| {
                    let mut _used = 0..count;
                    $(if _used.next().is_some() {
                        self.$field.write(_out);
                    })*
                    count
                });
            }
        }
    )*};
}
pub(super) use composite;

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        if matches!(value, Value::Null) { Ok(None) } else { T::read(value).map(Some) }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.write(out),
            None => Value::Null.write(out),
        }
    }

    #[inline]
    fn is_default(&self) -> bool {
        self.is_none()
    }
}

/// Absent is false.
impl<'a> Field<'a> for bool {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        match value {
            Value::Bool(value) => Ok(value),
            Value::Null => Ok(false),
            _ => Err(Malformed),
        }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        Value::Bool(*self).write(out);
    }

    #[inline]
    fn is_default(&self) -> bool {
        !self
    }
}

macro_rules! unsigned {
    ($($type:ty = $code:literal),*) => {$(
        impl<'a> Field<'a> for $type {
            #[inline]
            fn read(value: Value<'a>) -> Result<Self, Malformed> {
                let Value::Unsigned(number) = value else { return Err(Malformed) };
                number.try_into().map_err(|_| Malformed)
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                out.push($code);
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}
unsigned!(u8 = 0x50, u16 = 0x60, u32 = 0x70, u64 = 0x80);

impl<'a> Field<'a> for &'a str {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        value.as_str().ok_or(Malformed)
    }

    fn write(&self, out: &mut Vec<u8>) {
        Value::String(self).write(out);
    }
}

impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        if let Value::Binary(bytes) = value { Ok(bytes) } else { Err(Malformed) }
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        Value::Binary(self).write(out);
    }
}

impl<'a> Field<'a> for Value<'a> {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        Ok(value)
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        Value::write(*self, out);
    }

    #[inline]
    fn is_default(&self) -> bool {
        matches!(self, Value::Null)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Symbol<'a>(pub &'a str);

impl<'a> Field<'a> for Symbol<'a> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        Field::read(value).map(Symbol)
    }

    fn write(&self, out: &mut Vec<u8>) {
        Value::Symbol(self.0).write(out);
    }
}

/// Any number of symbols.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symbols<'a> {
    Read(Value<'a>),
    Given(&'a [&'a str]),
}

impl Default for Symbols<'_> {
    fn default() -> Self {
        Symbols::Read(Value::Null)
    }
}

impl Symbols<'_> {
    pub fn contains(&self, name: &str) -> bool {
        match self {
            Symbols::Read(value) => value.symbols().any(|symbol| symbol == name),
            Symbols::Given(names) => names.contains(&name),
        }
    }
}

impl<'a> Field<'a> for Symbols<'a> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        Ok(Symbols::Read(value))
    }

    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            Symbols::Read(value) => value.write(out),
            Symbols::Given([]) => Value::Null.write(out),
            Symbols::Given(names) => write_counted(out, ARRAY, |out| {
                out.push(0xb3);
                for name in names {
                    out.extend_from_slice(&(name.len() as u32).to_be_bytes());
                    out.extend_from_slice(name.as_bytes());
                }
                names.len() as u32
            }),
        }
    }

    fn is_default(&self) -> bool {
        matches!(self, Symbols::Read(Value::Null) | Symbols::Given([]))
    }
}

/// A map whose keys are symbols.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Entries<'a> {
    Read(Items<'a>),
    Given(&'a [(&'a str, Value<'a>)]),
}

impl Default for Entries<'_> {
    fn default() -> Self {
        Entries::Read(Items::default())
    }
}

impl<'a> Entries<'a> {
    pub fn iter(self) -> impl Iterator<Item = (&'a str, Value<'a>)> {
        let (read, given) = match self {
            Entries::Read(items) => (items, &[][..]),
            Entries::Given(given) => (Items::default(), given),
        };
        read.entries().chain(given.iter().copied())
    }

    /// Null if it is absent.
    pub fn get(self, name: &str) -> Value<'a> {
        self.iter().find(|(key, _)| *key == name).map_or(Value::Null, |(_, value)| value)
    }
}

impl<'a> Field<'a> for Entries<'a> {
    #[inline]
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        match value {
            Value::Map(items) => Ok(Entries::Read(items)),
            Value::Null => Ok(Entries::default()),
            _ => Err(Malformed),
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match *self {
            _ if self.is_default() => Value::Null.write(out),
            Entries::Read(items) => write_compound(out, MAP, items.encoded().map(Value::Encoded)),
            Entries::Given(given) => {
                write_compound(out, MAP, given.iter().flat_map(|&(key, value)| [Value::Symbol(key), value]))
            }
        }
    }

    #[inline]
    fn is_default(&self) -> bool {
        match self {
            Entries::Read(items) => items.is_empty(),
            Entries::Given(given) => given.is_empty(),
        }
    }
}

impl<'a, T: Field<'a>> Field<'a> for Box<T> {
    fn read(value: Value<'a>) -> Result<Self, Malformed> {
        T::read(value).map(Box::new)
    }

    fn write(&self, out: &mut Vec<u8>) {
        T::write(self, out);
    }
}

impl<'a, T: Composite<'a>> Composite<'a> for Box<T> {
    const CODE: u8 = T::CODE;
    const NAME: &'static str = T::NAME;

    fn from_fields(fields: Items<'a>) -> Result<Self, Malformed> {
        T::from_fields(fields).map(Box::new)
    }
}
