//! The values of a selector, with Java's rules for comparing and computing them.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::id;
use crate::value::Value;

#[derive(Clone, Copy)]
pub enum Operand<'a> {
    Null,
    Bool(bool),
    Long(i64),
    Double(f64),
    Text(&'a str),
    /// Text that may stand for a number or a boolean.
    Untyped(&'a str),
    /// Text that is spelled only when it is needed.
    Id(Value<'a>),
    /// Present, but of no JMS type.
    Other(Value<'a>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

use Operand::*;

impl<'a> Operand<'a> {
    #[inline]
    pub fn of(value: Value<'a>, is_untyped: bool) -> Operand<'a> {
        match value {
            Value::Null => Null,
            Value::String(text) | Value::Symbol(text) if is_untyped => Untyped(text),
            Value::String(text) | Value::Symbol(text) => Text(text),
            Value::Bool(value) => Bool(value),
            Value::Signed(number) | Value::Timestamp(number) => Long(number),
            Value::Unsigned(number) => number.try_into().map_or(Other(value), Long),
            Value::Float(number) => Double(number),
            _ => Other(value),
        }
    }

    pub fn or_else(self, other: impl FnOnce() -> Operand<'a>) -> Operand<'a> {
        if matches!(self, Null) { other() } else { self }
    }

    pub fn to_text(self) -> Option<Cow<'a, str>> {
        match self {
            Null => None,
            Text(text) | Untyped(text) => Some(text.into()),
            Bool(value) => Value::Bool(value).to_text(),
            Long(number) => Value::Signed(number).to_text(),
            Double(number) => Value::Float(number).to_text(),
            Id(value) | Other(value @ Value::Encoded(_)) => id::with_text(value, |text| text.to_owned().into()),
            Other(value) => value.to_text(),
        }
    }

    /// `None` unless this is text.
    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&str) -> T) -> Option<T> {
        match self {
            Text(text) | Untyped(text) => Some(read(text)),
            Id(value) => id::with_text(value, read),
            _ => None,
        }
    }

    pub fn boolean(self) -> Option<bool> {
        match self {
            Bool(value) => Some(value),
            Untyped(text) if text.eq_ignore_ascii_case("true") => Some(true),
            Untyped(text) if text.eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        }
    }

    /// A long, a double or null.
    fn number(self) -> Operand<'a> {
        match self {
            Long(_) | Double(_) => self,
            Other(Value::Unsigned(number)) => Double(number as f64),
            Untyped(text) => match text.trim().parse() {
                Ok(number) => Long(number),
                // Rust would take words such as "nan" and "inf" for numbers.
                Err(_) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()).map_or(Null, Double),
            },
            _ => Null,
        }
    }

    fn double(self) -> Option<f64> {
        match self {
            Long(number) => Some(number as f64),
            Double(number) => Some(number),
            _ => None,
        }
    }
}

impl Comparison {
    pub fn is_ordering(self) -> bool {
        !matches!(self, Comparison::Equal | Comparison::Unequal)
    }

    /// Unknown with a null, and false between unlike types.
    #[inline]
    pub fn apply(self, left: Operand, right: Operand) -> Option<bool> {
        let is_equal = match (left, right) {
            (Null, _) | (_, Null) => return None,
            _ if self.is_ordering() => return Some(self.of_numbers(left, right)),
            (Text(left) | Untyped(left), Text(right) | Untyped(right)) => Some(left == right),
            (Bool(value), other) | (other, Bool(value)) => other.boolean().map(|other| other == value),
            (Id(id), other) | (other, Id(id)) => id::with_text(id, |id| other.with_text(|text| text == id)).flatten(),
            _ => return Some(self.of_numbers(left, right)),
        };
        Some(is_equal == Some(self == Comparison::Equal))
    }

    fn of_numbers(self, left: Operand, right: Operand) -> bool {
        let order = match (left.number(), right.number()) {
            (Null, _) | (_, Null) => return false,
            (Long(left), Long(right)) => Some(left.cmp(&right)),
            (left, right) => left.double().partial_cmp(&right.double()),
        };
        match self {
            Comparison::Equal => order == Some(Ordering::Equal),
            Comparison::Unequal => order != Some(Ordering::Equal),
            Comparison::Less => order.is_some_and(Ordering::is_lt),
            Comparison::AtMost => order.is_some_and(Ordering::is_le),
            Comparison::Greater => order.is_some_and(Ordering::is_gt),
            Comparison::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}

impl Arithmetic {
    /// Null where Java would throw.
    pub fn apply(self, left: Operand, right: Operand) -> Operand<'static> {
        match (left.number(), right.number()) {
            (Long(left), Long(right)) => match self {
                Arithmetic::Add => Long(left.wrapping_add(right)),
                Arithmetic::Subtract => Long(left.wrapping_sub(right)),
                Arithmetic::Multiply => Long(left.wrapping_mul(right)),
                _ if right == 0 => Null,
                Arithmetic::Divide => Long(left.wrapping_div(right)),
                Arithmetic::Remainder => Long(left.wrapping_rem(right)),
            },
            (left, right) => left.double().zip(right.double()).map_or(Null, |(left, right)| {
                Double(match self {
                    Arithmetic::Add => left + right,
                    Arithmetic::Subtract => left - right,
                    Arithmetic::Multiply => left * right,
                    Arithmetic::Divide => left / right,
                    Arithmetic::Remainder => left % right,
                })
            }),
        }
    }
}
