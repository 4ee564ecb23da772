//! Gives each outgoing STOMP frame a WebSocket message of its own, which simple clients rely on.

use memchr::{memchr, memchr_iter};

use spillway_access::Port;

use super::Subprotocol;

#[derive(Default)]
pub struct StompMessages {
    /// Inside a body: how much of its `content-length` is still to come. The next NUL after that ends the frame.
    counted: Option<usize>,
}

impl Subprotocol for StompMessages {
    const TITLE: &str = "STOMP";
    const PORT: Port = Port::Stomp;
    const NAMES: &[&str] = &["v12.stomp", "v11.stomp", "v10.stomp"];
    const PREFERS_TEXT: bool = true;

    fn message_end(&mut self, output: &[u8]) -> Option<usize> {
        let skipped = match self.counted.take() {
            Some(counted) => counted,
            None if output[0] == b'\n' => return Some(1),
            None => counted_length(output),
        };
        let end = output.get(skipped..).and_then(|rest| memchr(0, rest)).map(|nul| skipped + nul + 1);
        if end.is_none() {
            self.counted = Some(skipped.saturating_sub(output.len()));
        }
        end
    }
}

/// The length of a frame's head, which is always written whole, plus its `content-length` if it has one.
fn counted_length(frame: &[u8]) -> usize {
    let (mut start, mut content_length) = (0, None);
    for end in memchr_iter(b'\n', frame) {
        let line = &frame[start..end];
        start = end + 1;
        if line.is_empty() {
            break;
        }
        content_length =
            content_length.or_else(|| str::from_utf8(line.strip_prefix(b"content-length:")?).ok()?.parse().ok());
    }
    start.saturating_add(content_length.unwrap_or(0))
}
