//! Address settings, and the vocabulary they are written in: wildcard patterns, sizes and times.

mod address;
mod choice;
mod error;
mod overrides;
mod pattern;
mod permissions;
pub mod read;
mod table;
mod units;

pub use address::{AddressSettings, setting_names};
pub use choice::{FullPolicy, RateUnit, RoutingType, SlowConsumerPolicy};
pub use error::{BadValue, SettingError, nearest_name};
pub use overrides::{Overrides, SettingsChange};
pub use pattern::{PatternMap, is_pattern};
pub use permissions::{Grants, Permission, Permissions};
pub use table::{DEAD_LETTER_PREFIX, Explained, MatchSettings, SettingsTable, Source, check_match, wildcard_may_reach};
pub use units::{ByteSize, parse_duration, parse_size};
