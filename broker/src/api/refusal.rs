//! Why the broker said no.

use spillway_journal::Damage;
use spillway_message::SelectorError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: Code,
    pub message: String,
    /// With [`Code::OutOfSequence`].
    pub expected_sequence: Option<u64>,
}

/// Stable names that clients may act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    AddressFull,
    Busy,
    ClientIdInUse,
    Conflict,
    Damaged,
    Deadlock,
    DiskFull,
    EndedByOperator,
    Fenced,
    Invalid,
    InvalidSelector,
    LimitExceeded,
    MalformedFrame,
    NoQuorum,
    NotAllowed,
    NotFound,
    NotImplemented,
    OffsetOutOfRange,
    OutOfSequence,
    SlowConsumer,
    Stopping,
    TimedOut,
    TooLarge,
}

impl Code {
    pub fn as_str(self) -> &'static str {
        match self {
            Code::AddressFull => "address-full",
            Code::Busy => "busy",
            Code::ClientIdInUse => "client-id-in-use",
            Code::Conflict => "conflict",
            Code::Damaged => "damaged",
            Code::Deadlock => "deadlock",
            Code::DiskFull => "disk-full",
            Code::EndedByOperator => "ended-by-operator",
            Code::Fenced => "fenced",
            Code::Invalid => "invalid",
            Code::InvalidSelector => "invalid-selector",
            Code::LimitExceeded => "limit-exceeded",
            Code::MalformedFrame => "malformed-frame",
            Code::NoQuorum => "no-quorum",
            Code::NotAllowed => "not-allowed",
            Code::NotFound => "not-found",
            Code::NotImplemented => "not-implemented",
            Code::OffsetOutOfRange => "offset-out-of-range",
            Code::OutOfSequence => "out-of-sequence",
            Code::SlowConsumer => "slow-consumer",
            Code::Stopping => "stopping",
            Code::TimedOut => "timed-out",
            Code::TooLarge => "too-large",
        }
    }

    /// Whether the same request may succeed later.
    pub fn retriable(self) -> bool {
        matches!(
            self,
            Code::AddressFull
                | Code::Busy
                | Code::Deadlock
                | Code::DiskFull
                | Code::EndedByOperator
                | Code::NoQuorum
                | Code::SlowConsumer
                | Code::Stopping
                | Code::TimedOut
        )
    }

    pub fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { code: self, message: message.into(), expected_sequence: None }
    }
}

impl From<SelectorError> for Refusal {
    fn from(error: SelectorError) -> Refusal {
        Code::InvalidSelector.because(error.to_string())
    }
}

impl From<Damage> for Refusal {
    fn from(damage: Damage) -> Refusal {
        Code::Damaged.because(damage.to_string())
    }
}

impl Refusal {
    pub fn stopping() -> Refusal {
        Code::Stopping.because("the broker is stopping")
    }

    pub fn no_quorum() -> Refusal {
        Code::NoQuorum.because("the cluster has no leader that this node can reach")
    }

    pub(crate) fn deposed() -> Refusal {
        Code::NoQuorum.because("the cluster's leader is changing; what was not confirmed may or may not be done")
    }

    pub(crate) fn not_found(kind: &str, name: &str) -> Refusal {
        Code::NotFound.because(format!("there is no {kind} {name:?}"))
    }
}
