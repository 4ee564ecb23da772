//! The one stored form of a message: a small fixed header beside AMQP 1.0 sections.
//!
//! Protocols convert at their edge. Sections are read lazily, and a body is never parsed.

mod message;
mod sections;
mod selector;
pub mod value;

pub use message::{Header, LargeBody, Malformed, Message, StageId};
pub use sections::{BodyKind, Properties, Sections, SectionsWriter, Transferred, annotation, property};
pub use selector::{Selector, SelectorError, with_jms_id};

/// The size of the pieces in which a larger body is stored and streamed.
pub const CHUNK_SIZE: usize = 256 * 1024;
