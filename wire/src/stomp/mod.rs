//! STOMP 1.0, 1.1 and 1.2 frames.

mod decode;
mod encode;

pub use decode::{Decoder, FrameError, Head, Item, MAX_HEAD_BYTES};
pub use encode::FrameWriter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub const ALL: [Version; 3] = [Version::V1_0, Version::V1_1, Version::V1_2];

    pub fn as_str(self) -> &'static str {
        match self {
            Version::V1_0 => "1.0",
            Version::V1_1 => "1.1",
            Version::V1_2 => "1.2",
        }
    }

    pub fn parse(text: &str) -> Option<Version> {
        Version::ALL.into_iter().find(|version| version.as_str() == text)
    }

    /// The handshake is never escaped, because the version is not yet agreed.
    fn escapes(self, command: &str) -> bool {
        self != Version::V1_0 && !matches!(command, "CONNECT" | "STOMP" | "CONNECTED")
    }
}
