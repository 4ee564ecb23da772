//! Writes frames. Whatever a header holds, it cannot end its line or its frame.

use super::Version;

/// Appends one frame to a buffer. End it with [`body`](Self::body) or [`start_body`](Self::start_body).
#[must_use]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    version: Version,
    escapes: bool,
}

impl<'a> FrameWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>, version: Version, command: &str) -> FrameWriter<'a> {
        out.extend_from_slice(command.as_bytes());
        out.push(b'\n');
        FrameWriter::resume(out, version, command)
    }

    /// Goes on with a frame of which `out` has the command, and perhaps headers.
    #[inline]
    pub fn resume(out: &'a mut Vec<u8>, version: Version, command: &str) -> FrameWriter<'a> {
        FrameWriter { out, version, escapes: version.escapes(command) }
    }

    #[inline]
    pub fn header(&mut self, name: &str, value: &str) -> &mut Self {
        self.text(name, true);
        self.out.push(b':');
        self.text(value, false);
        self.out.push(b'\n');
        self
    }

    /// A header that the caller knows to need no escaping.
    // With the name a constant, copying it needs no call.
    #[inline(always)]
    pub fn plain(&mut self, name: &'static str, value: &str) -> &mut Self {
        debug_assert!(!value.bytes().any(is_special));
        self.out.extend_from_slice(name.as_bytes());
        self.out.push(b':');
        self.out.extend_from_slice(value.as_bytes());
        self.out.push(b'\n');
        self
    }

    /// A header of which only the value may need escaping.
    #[inline(always)]
    pub fn known(&mut self, name: &'static str, value: &str) -> &mut Self {
        self.plain(name, "").out.pop();
        self.text(value, false);
        self.out.push(b'\n');
        self
    }

    #[inline(always)]
    pub fn number(&mut self, name: &'static str, value: u64) -> &mut Self {
        self.plain(name, itoa::Buffer::new().format(value))
    }

    /// Ends the frame. A body that may hold a NUL needs a `content-length` header first.
    #[inline]
    pub fn body(&mut self, body: &[u8]) {
        self.start_body();
        self.out.extend_from_slice(body);
        self.out.push(0);
    }

    /// Ends the headers. The caller appends the body and a NUL.
    #[inline]
    pub fn start_body(&mut self) {
        self.out.push(b'\n');
    }

    #[inline]
    fn text(&mut self, text: &str, is_name: bool) {
        // No early exit, so that the check is vectorised.
        if text.bytes().fold(false, |found, byte| found | is_special(byte)) {
            self.escaped(text, is_name);
        } else {
            self.out.extend_from_slice(text.as_bytes());
        }
    }

    #[cold]
    fn escaped(&mut self, text: &str, is_name: bool) {
        for byte in text.bytes() {
            match byte {
                // Where a version cannot carry a character, a visible stand-in keeps the framing intact.
                0 => self.out.extend_from_slice("\u{fffd}".as_bytes()),
                b'\n' => self.out.extend_from_slice(b"\\n"),
                b':' if self.escapes || is_name => self.out.extend_from_slice(b"\\c"),
                b'\\' if self.escapes => self.out.extend_from_slice(b"\\\\"),
                b'\r' if self.version == Version::V1_2 => self.out.extend_from_slice(b"\\r"),
                _ => self.out.push(byte),
            }
        }
    }
}

#[inline]
fn is_special(byte: u8) -> bool {
    (byte == 0) | (byte == b'\n') | (byte == b'\r') | (byte == b':') | (byte == b'\\')
}
