//! Which addresses and queues there are, and the settings, retention and alarms of each.

pub mod alarms;
pub mod retention;
mod settings;
mod temporaries;
pub mod topology;
