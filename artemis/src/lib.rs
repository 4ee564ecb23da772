//! Moves a broker from Apache Artemis: its `broker.xml`, and the XML that `artemis data exp` writes.

mod config;
mod data;
mod names;

pub use config::import_config;
pub use data::{import_data, is_xml};
