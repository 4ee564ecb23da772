//! Every address setting. To add one, add a row to the table below.

use serde_json::Value;

use crate::FullPolicy::{self, Block, Drop, Fail, Page};
use crate::{BadValue, RateUnit, RoutingType, SettingError, SlowConsumerPolicy, read};

/// A row of the table, in a form that code can loop over.
pub(crate) struct Setting {
    pub name: &'static str,
    pub set: fn(&mut AddressSettings, &Value) -> Result<(), BadValue>,
    /// Gives the value in its one canonical spelling, which `set` accepts.
    pub get: fn(&AddressSettings) -> Value,
}

macro_rules! address_settings {
    ($($(#[$doc:meta])* $name:literal => $field:ident: $type:ty = $default:expr, $reader:expr;)+) => {
        /// The settings in force for one address. Sizes are in bytes and times in milliseconds.
        #[derive(Clone, Debug, PartialEq)]
        pub struct AddressSettings {
            $($(#[$doc])* pub $field: $type),+
        }

        impl Default for AddressSettings {
            fn default() -> Self {
                Self { $($field: $default),+ }
            }
        }

        pub(crate) const SETTINGS: &[Setting] = &[$(Setting {
            name: $name,
            set: |settings, value| $reader(value).map(|value| settings.$field = value),
            get: |settings| settings.$field.to_json(),
        }),+];
    };
}

address_settings! {
    "address-full-policy" => address_full_policy: FullPolicy = Page, read::one_of(FullPolicy::ALL);
    /// `None` stands for the value of `global-max-size`.
    "max-size-bytes" => max_size_bytes: Option<u64> = None, read::size_limit;
    "max-size-messages" => max_size_messages: Option<u64> = None, read::count_limit;
    "page-size-bytes" => page_size_bytes: u64 = 16 << 20, read::size_in(4 << 10..=1 << 30);
    "page-limit-bytes" => page_limit_bytes: Option<u64> = None, read::size_limit;
    "page-limit-messages" => page_limit_messages: Option<u64> = None, read::count_limit;
    "page-full-policy" => page_full_policy: FullPolicy = Fail, read::one_of(&[Fail, Block, Drop]);
    "disk-full-policy" => disk_full_policy: FullPolicy = Block, read::one_of(&[Block, Fail]);
    "max-delivery-attempts" => max_delivery_attempts: Option<u64> = Some(10), read::attempt_limit;
    /// `None` stands for `DLQ.<address>`.
    "dead-letter-address" => dead_letter_address: Option<String> = None, read::address;
    "redelivery-delay" => redelivery_delay: u64 = 0, read::time;
    "redelivery-delay-multiplier" => redelivery_delay_multiplier: f64 = 1.0, read::multiplier;
    /// `None` stands for ten times `redelivery_delay`.
    "max-redelivery-delay" => max_redelivery_delay: Option<u64> = None, read::time_limit;
    /// `None` drops what expires.
    "expiry-address" => expiry_address: Option<String> = None, read::address;
    /// The time to live of a message that brings none.
    "expiry-delay" => expiry_delay: Option<u64> = None, read::time_limit;
    /// 0 turns duplicate detection off.
    "id-cache-size" => id_cache_size: u64 = 20_000, read::count_in(0..=10_000_000);
    /// With neither, a message goes once it is consumed. With one, the other has no limit.
    "retention-bytes" => retention_bytes: Option<u64> = None, read::size_limit;
    "retention-time" => retention_time: Option<u64> = None, read::time_limit;
    "auto-create-queues" => auto_create_queues: bool = true, read::flag;
    "auto-delete-queues" => auto_delete_queues: bool = false, read::flag;
    "default-address-routing-type" => default_address_routing_type: RoutingType = RoutingType::Anycast,
        read::one_of(RoutingType::ALL);
    "default-last-value-key" => default_last_value_key: Option<String> = None, read::header_name;
    "default-last-value-queue" => default_last_value_queue: bool = false, read::flag;
    "default-ring-size" => default_ring_size: Option<u64> = None, read::positive_limit;
    "default-exclusive-queue" => default_exclusive_queue: bool = false, read::flag;
    "default-non-destructive" => default_non_destructive: bool = false, read::flag;
    "default-purge-on-no-consumers" => default_purge_on_no_consumers: bool = false, read::flag;
    "default-max-consumers" => default_max_consumers: Option<u64> = None, read::count_limit;
    "slow-consumer-threshold" => slow_consumer_threshold: Option<u64> = None, read::count_limit;
    "slow-consumer-threshold-measurement-unit" => slow_consumer_threshold_measurement_unit: RateUnit =
        RateUnit::PerSecond, read::one_of(RateUnit::ALL);
    "slow-consumer-check-period" => slow_consumer_check_period: u64 = 5000, read::time_of_at_least(100);
    "slow-consumer-policy" => slow_consumer_policy: SlowConsumerPolicy = SlowConsumerPolicy::Notify,
        read::one_of(SlowConsumerPolicy::ALL);
}

pub fn setting_names() -> impl Iterator<Item = &'static str> {
    SETTINGS.iter().map(|setting| setting.name)
}

impl Setting {
    pub fn named(key: &str) -> Result<&'static Self, SettingError> {
        let found = SETTINGS.iter().find(|setting| setting.name == key);
        found.ok_or_else(|| SettingError::unknown_key(key, setting_names()))
    }

    /// Whether this value could make messages leave an address unconsumed.
    pub fn discards(&self, value: &Value) -> bool {
        match self.name {
            "address-full-policy" | "page-full-policy" => value == Drop.as_str(),
            "max-delivery-attempts" | "expiry-delay" | "default-ring-size" => true,
            "default-last-value-key" | "default-last-value-queue" | "default-purge-on-no-consumers" => true,
            _ => false,
        }
    }
}

trait ToJson {
    fn to_json(&self) -> Value;
}

macro_rules! to_json {
    ($($type:ty: $value:ident => $json:expr;)+) => {
        $(impl ToJson for $type {
            fn to_json(&self) -> Value {
                let $value = self;
                $json
            }
        })+
    };
}

to_json! {
    bool: flag => (*flag).into();
    u64: number => (*number).into();
    f64: number => (*number).into();
    Option<u64>: limit => limit.map_or((-1).into(), Value::from);
    Option<String>: name => name.as_deref().unwrap_or_default().into();
    FullPolicy: policy => policy.as_str().into();
    RoutingType: routing => routing.as_str().into();
    RateUnit: unit => unit.as_str().into();
    SlowConsumerPolicy: policy => policy.as_str().into();
}
