//! Moves a broker from Apache Artemis: its `broker.xml`, and the XML that `artemis data exp` writes.

mod config;
mod data;
mod names;

pub use config::{ImportedConfig, import_config};
pub use data::{ImportedData, import_data, is_xml};
