//! Bodies that tell which message they are, and whether they are intact.

use std::ops::Range;

use super::Frame;

/// `size` bytes (at least 32) that follow from `number` and `size` alone.
pub fn numbered(number: u64, size: usize) -> Vec<u8> {
    // The odd length keeps the pattern out of step with any block or chunk size.
    let mut body = format!("{number:015} {size:014} ").into_bytes().repeat(size.div_ceil(31));
    body.truncate(size);
    body
}

/// A SEND for each number.
pub fn sends(destination: &str, numbers: Range<u64>, size: usize) -> impl Iterator<Item = Frame> {
    numbers.map(move |number| Frame::send(destination, numbered(number, size)))
}

/// Sends of the idempotent producer `p`, each with its number as its sequence.
pub fn sequenced(destination: &str, numbers: Range<u64>, size: usize) -> impl Iterator<Item = Frame> {
    let number = |(frame, sequence): (Frame, u64)| frame.with("producer-id", "p").with("producer-sequence", sequence);
    sends(destination, numbers.clone(), size).zip(numbers).map(number)
}

/// BEGIN, and the frames as parts of that transaction, which is `t`.
pub fn transacted(frames: impl IntoIterator<Item = Frame>) -> impl Iterator<Item = Frame> {
    [Frame::new("BEGIN")].into_iter().chain(frames).map(|frame| frame.with("transaction", "t"))
}

/// The number of a message, after checking its whole body.
#[track_caller]
pub fn number(message: &Frame) -> u64 {
    let digits = message.body.get(..15).and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    match digits {
        Some(number) if message.body == numbered(number, message.body.len()) => number,
        _ => panic!("not an intact numbered message: {message:?}"),
    }
}

pub fn numbers(messages: &[Frame]) -> Vec<u64> {
    messages.iter().map(number).collect()
}

pub fn texts(messages: &[Frame]) -> Vec<&str> {
    messages.iter().map(Frame::text).collect()
}

/// The same bytes for the same size, with every value among them.
pub fn random_bytes(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(size as u64).fill(&mut bytes);
    bytes
}
