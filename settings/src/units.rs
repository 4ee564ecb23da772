//! Sizes and times as people write them.

use std::fmt;

use crate::BadValue;

pub(crate) const SIZE: &str = "a size such as 65536 or \"10MiB\" (units: K, M, G, T)";
pub(crate) const TIME: &str = "a time such as 500 (milliseconds) or \"30s\" (units: ms, s, m, h, d)";

/// Reads a number of bytes. K, M, G and T are powers of 1024 in every spelling.
pub fn parse_size(text: &str) -> Result<u64, BadValue> {
    let bytes_per = |unit: &str| match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "ki" | "kib" => Some(1 << 10),
        "m" | "mb" | "mi" | "mib" => Some(1 << 20),
        "g" | "gb" | "gi" | "gib" => Some(1 << 30),
        "t" | "tb" | "ti" | "tib" => Some(1 << 40),
        _ => None,
    };
    parse_quantity(text, bytes_per).ok_or_else(|| BadValue::new(SIZE, &text.into()))
}

/// Reads a number of milliseconds.
pub fn parse_duration(text: &str) -> Result<u64, BadValue> {
    let millis_per = |unit: &str| match unit {
        "" | "ms" => Some(1),
        "s" | "sec" | "second" | "seconds" => Some(1000),
        "m" | "min" | "minute" | "minutes" => Some(60_000),
        "h" | "hour" | "hours" => Some(3_600_000),
        "d" | "day" | "days" => Some(86_400_000),
        _ => None,
    };
    parse_quantity(text, millis_per).ok_or_else(|| BadValue::new(TIME, &text.into()))
}

/// The result fits an `i64`, so it can be written in TOML and two of them can be added safely.
fn parse_quantity(text: &str, scale_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim();
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let scale = scale_of(&unit.trim_start().to_ascii_lowercase())?;
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    // Bytes and milliseconds have no fractions, so the writer of "1.000" probably meant a thousand.
    if scale == 1 && !decimals.is_empty() {
        return None;
    }
    let digits: u128 = format!("{whole}{decimals}").parse().ok()?;
    let amount = digits.checked_mul(scale.into())? / 10u128.checked_pow(decimals.len().try_into().ok()?)?;
    i64::try_from(amount).ok().map(i64::unsigned_abs)
}

/// An amount of storage or memory, shown as `64 MiB` or `1.5 GiB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
        let power = (self.0.max(1).ilog(1024) as usize).min(UNITS.len() - 1);
        let scale = 1u64 << (10 * power);
        let decimals = usize::from(!self.0.is_multiple_of(scale));
        f.pad(&format!("{:.decimals$} {}", self.0 as f64 / scale as f64, UNITS[power]))
    }
}
