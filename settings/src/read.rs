//! Readers that turn a user's value into a setting's type.
//!
//! Values from TOML, JSON and the environment all arrive as a [`Value`]. The environment has only
//! text, so every reader takes `"10"` as it takes `10`.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::units::{SIZE, TIME};
use crate::{BadValue, ByteSize, parse_duration, parse_size};

/// Parses the value's text, and says what was `expected` if that gives nothing.
pub fn parsed<T>(value: &Value, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Result<T, BadValue> {
    let result = match value {
        Value::String(text) => parse(text.trim()),
        // Some programs write every number with a decimal point.
        Value::Number(number) => parse(number.to_string().trim_end_matches(".0")),
        Value::Bool(flag) => parse(&flag.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    };
    result.ok_or_else(|| BadValue::new(expected, value))
}

/// As [`parsed`], with -1 for `None`.
fn optional(value: &Value, expected: &str, parse: fn(&str) -> Option<u64>) -> Result<Option<u64>, BadValue> {
    parsed(value, &format!("{expected}, or -1"), |text| if text == "-1" { Some(None) } else { parse(text).map(Some) })
}

pub fn flag(value: &Value) -> Result<bool, BadValue> {
    parsed(value, "true or false", |text| text.to_ascii_lowercase().parse().ok())
}

pub fn one_of<T: Copy + Display>(choices: &[T]) -> impl Fn(&Value) -> Result<T, BadValue> {
    move |value| {
        let names: Vec<_> = choices.iter().map(T::to_string).collect();
        parsed(value, &format!("one of {}", names.join(", ")), |text| {
            names.iter().position(|name| name.eq_ignore_ascii_case(text)).map(|index| choices[index])
        })
    }
}

pub fn size_in(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Result<u64, BadValue> {
    move |value| {
        let size = parsed(value, SIZE, |text| parse_size(text).ok())?;
        let (least, most) = (ByteSize(*range.start()), ByteSize(*range.end()));
        match size {
            _ if range.contains(&size) => Ok(size),
            _ if most.0 == u64::MAX => Err(BadValue::new(format!("a size of at least {least}"), value)),
            _ => Err(BadValue::new(format!("a size from {least} to {most}"), value)),
        }
    }
}

pub fn count_in(range: RangeInclusive<u64>) -> impl Fn(&Value) -> Result<u64, BadValue> {
    move |value| {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        parsed(value, &expected, |text| text.parse().ok().filter(|count| range.contains(count)))
    }
}

pub(crate) fn size_limit(value: &Value) -> Result<Option<u64>, BadValue> {
    optional(value, SIZE, |text| parse_size(text).ok())
}

pub fn count_limit(value: &Value) -> Result<Option<u64>, BadValue> {
    optional(value, "a whole number", |text| text.parse::<i64>().ok()?.try_into().ok())
}

pub fn positive_limit(value: &Value) -> Result<Option<u64>, BadValue> {
    optional(value, "a whole number of at least 1", |text| {
        text.parse().ok().filter(|&count| count > 0).map(i64::unsigned_abs)
    })
}

pub(crate) fn attempt_limit(value: &Value) -> Result<Option<u64>, BadValue> {
    let attempts: i64 = parsed(value, "a whole number, or -1", |text| text.parse().ok())?;
    Ok((attempts > 0).then_some(attempts.unsigned_abs()))
}

pub(crate) fn time(value: &Value) -> Result<u64, BadValue> {
    parsed(value, TIME, |text| parse_duration(text).ok())
}

pub fn time_of_at_least(least: u64) -> impl Fn(&Value) -> Result<u64, BadValue> {
    move |value| match time(value)? {
        millis if millis >= least => Ok(millis),
        _ => Err(BadValue::new(format!("a time of at least {least} milliseconds, such as \"5s\""), value)),
    }
}

pub(crate) fn time_limit(value: &Value) -> Result<Option<u64>, BadValue> {
    optional(value, TIME, |text| parse_duration(text).ok())
}

pub(crate) fn multiplier(value: &Value) -> Result<f64, BadValue> {
    parsed(value, "a number of at least 1", |text| text.parse().ok().filter(|n: &f64| n.is_finite() && *n >= 1.0))
}

pub(crate) fn address(value: &Value) -> Result<Option<String>, BadValue> {
    match value.as_str() {
        Some("") => Ok(None),
        None if *value == -1 => Ok(None),
        Some(name) if !crate::is_pattern(name) && crate::check_match(name).is_ok() => Ok(Some(name.into())),
        _ => Err(BadValue::new("an address name without wildcards, or \"\" for none", value)),
    }
}

pub fn header_name(value: &Value) -> Result<Option<String>, BadValue> {
    let name = value.as_str().ok_or_else(|| BadValue::new("a header's name, or \"\" for none", value))?;
    Ok((!name.is_empty()).then(|| name.into()))
}
