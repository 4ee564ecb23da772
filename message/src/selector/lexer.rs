//! Splits a selector into tokens.

use super::SelectorError;
use super::operand::Operand;

#[derive(Clone, PartialEq)]
pub enum Token<'a> {
    /// An operator, or a keyword in upper case.
    Symbol(&'static str),
    Name(String),
    Text(String),
    /// Not yet read, since its range depends on a sign before it.
    Number(&'a str),
    End,
}

const KEYWORDS: [&str; 11] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];
const OPERATORS: [&str; 14] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "%", "(", ")", ","];

/// The tokens of `rest`, which ends `text`, each with its offset. The last is `End`.
pub fn tokens<'a>(text: &str, mut rest: &'a str, hyphens: bool) -> Result<Vec<(usize, Token<'a>)>, SelectorError> {
    let mut tokens = Vec::new();
    loop {
        rest = rest.trim_start();
        let offset = text.len() - rest.len();
        let error = |expected| SelectorError::new(text, offset, expected);
        if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment.split_once("*/").ok_or_else(|| error("*/ to close this comment"))?.1;
        } else if let Some(first) = rest.chars().next() {
            let (token, len) = token(rest, first, hyphens).map_err(error)?;
            tokens.push((offset, token));
            rest = &rest[len..];
        } else {
            tokens.push((offset, Token::End));
            return Ok(tokens);
        }
    }
}

fn token(rest: &str, first: char, hyphens: bool) -> Result<(Token<'_>, usize), &'static str> {
    let is_letter = |c: char| c.is_alphabetic() || matches!(c, '_' | '$' | '¢'..='¥' | '₠'..='₿');
    Ok(match first {
        '\'' => quoted(rest, "'").map(|(text, len)| (Token::Text(text), len))?,
        '"' => quoted(rest, "\"").map(|(name, len)| (Token::Name(name), len))?,
        '0'..='9' | '.' => {
            let is_hex = rest.starts_with("0x") || rest.starts_with("0X");
            let is_exponent_sign = |at, c| matches!(c, '+' | '-') && !is_hex && rest[..at].ends_with(['e', 'E']);
            let is_part = |at, c: char| c.is_ascii_alphanumeric() || c == '.' || c == '_' || is_exponent_sign(at, c);
            let len = rest.char_indices().find(|&(at, c)| !is_part(at, c)).map_or(rest.len(), |(at, _)| at);
            (Token::Number(&rest[..len]), len)
        }
        _ if is_letter(first) => {
            let len = rest.find(|c| !(is_letter(c) || c.is_numeric() || hyphens && c == '-')).unwrap_or(rest.len());
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(&rest[..len]));
            (keyword.map_or_else(|| Token::Name(rest[..len].into()), Token::Symbol), len)
        }
        _ => {
            let operator = OPERATORS.into_iter().find(|operator| rest.starts_with(operator));
            operator
                .map(|operator| (Token::Symbol(operator), operator.len()))
                .ok_or("a name, a literal or an operator")?
        }
    })
}

/// A doubled quote stands for one.
fn quoted(input: &str, quote: &str) -> Result<(String, usize), &'static str> {
    let (mut content, mut rest) = (String::new(), &input[1..]);
    loop {
        let (piece, after) = rest.split_once(quote).ok_or("a quote to close this one")?;
        content.push_str(piece);
        let Some(more) = after.strip_prefix(quote) else { return Ok((content, input.len() - after.len())) };
        content.push_str(quote);
        rest = more;
    }
}

/// Reads a Java literal.
pub fn number(literal: &str, is_negative: bool) -> Option<Operand<'static>> {
    let literal = literal.to_ascii_lowercase().replace('_', "");
    let sign = if is_negative { -1 } else { 1 };
    if !literal.starts_with("0x") && literal.contains(['.', 'e', 'f', 'd']) {
        let number: f64 = match literal.strip_suffix('f') {
            Some(digits) => digits.parse::<f32>().ok()?.into(),
            None => literal.strip_suffix('d').unwrap_or(&literal).parse().ok()?,
        };
        return number.is_finite().then_some(Operand::Double(number * sign as f64));
    }
    let bits = |digits, radix| Some((u64::from_str_radix(digits, radix).ok()? as i64).wrapping_mul(sign));
    let digits = literal.strip_suffix('l').unwrap_or(&literal);
    let number = match digits.as_bytes() {
        [b'0', b'x', ..] => bits(&digits[2..], 16),
        [b'0', b'b', ..] => bits(&digits[2..], 2),
        [b'0', ..] => bits(digits, 8),
        _ => (digits.parse::<i128>().ok()? * i128::from(sign)).try_into().ok(),
    };
    number.map(Operand::Long)
}
