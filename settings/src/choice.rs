//! Settings that are one of a few names: written in upper case, read in any case.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{BadValue, read};

macro_rules! choice {
    ($(#[$doc:meta])* $type:ident { $($variant:ident = $name:literal),+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
        pub enum $type {
            $(#[schema(rename = $name)] $variant),+
        }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),+
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $type {
            type Err = BadValue;

            fn from_str(text: &str) -> Result<Self, BadValue> {
                read::one_of(Self::ALL)(&text.into())
            }
        }

        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.as_str())
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
            }
        }
    };
}

choice! {
    /// What happens to a send that finds a limit reached.
    FullPolicy { Page = "PAGE", Block = "BLOCK", Drop = "DROP", Fail = "FAIL" }
}

choice! {
    /// Whether a message goes to one of an address's queues or to all of them.
    RoutingType { Anycast = "ANYCAST", Multicast = "MULTICAST" }
}

choice! {
    /// What happens to a consumer that stays below `slow-consumer-threshold`.
    SlowConsumerPolicy { Notify = "NOTIFY", Kill = "KILL" }
}

choice! {
    /// The span of time that a rate counts messages over.
    RateUnit {
        PerSecond = "MESSAGES_PER_SECOND",
        PerMinute = "MESSAGES_PER_MINUTE",
        PerHour = "MESSAGES_PER_HOUR",
        PerDay = "MESSAGES_PER_DAY"
    }
}

impl RateUnit {
    pub fn millis(self) -> u64 {
        match self {
            Self::PerSecond => 1000,
            Self::PerMinute => 60_000,
            Self::PerHour => 3_600_000,
            Self::PerDay => 86_400_000,
        }
    }
}
