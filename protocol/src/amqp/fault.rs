//! A refusal as an AMQP error.

use spillway_broker::{Code, Refusal};
use spillway_message::value::Value;
use spillway_wire::amqp::{Entries, Error, FrameError, Symbol};

/// With the rest of an error, this fits in the smallest frame that a client may ask for.
const MAX_DESCRIPTION: usize = 280;

#[derive(Clone, Debug)]
pub struct Fault {
    condition: &'static str,
    pub refusal: Refusal,
}

impl Fault {
    pub fn new(condition: &'static str, refusal: Refusal) -> Fault {
        Fault { condition, refusal }
    }

    /// `key` is the limit that the frame was held to.
    #[cold]
    pub fn of_frame(error: FrameError, key: &str) -> Fault {
        let mut fault = Fault::from(error);
        if fault.refusal.code == Code::TooLarge {
            fault.refusal.message += &format!(" (limits.{key})");
        }
        fault
    }

    /// A fenced client that reconnects would fence its successor, and failover stops only at this condition.
    pub fn of_connection(refusal: Refusal) -> Fault {
        if refusal.code == Code::Fenced { Fault::new("amqp:unauthorized-access", refusal) } else { refusal.into() }
    }

    /// The client has broken a rule of the protocol.
    pub fn violation(condition: &'static str, what: impl Into<String>) -> Fault {
        Fault::new(condition, Code::Invalid.because(what))
    }
}

/// Lends `write` the error that a fault is on the wire.
pub fn with_error<T>(fault: Option<&Fault>, write: impl FnOnce(Option<Error>) -> T) -> T {
    let Some(Fault { condition, refusal: Refusal { code, message, expected_sequence } }) = fault else {
        return write(None);
    };
    let mut info = vec![("error-code", Value::String(code.as_str())), ("retriable", Value::Bool(code.retriable()))];
    info.extend((*code == Code::ClientIdInUse).then_some(("invalid-field", Value::Symbol("container-id"))));
    info.extend(expected_sequence.map(|expected| ("expected-sequence", Value::Signed(expected as i64))));
    write(Some(Error {
        condition: Symbol(condition),
        description: Some(&message[..message.floor_char_boundary(MAX_DESCRIPTION)]),
        info: Entries::Given(&info),
    }))
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Fault {
        let condition = match refusal.code {
            Code::AddressFull
            | Code::Busy
            | Code::Deadlock
            | Code::DiskFull
            | Code::LimitExceeded
            | Code::SlowConsumer
            | Code::TimedOut => "amqp:resource-limit-exceeded",
            Code::ClientIdInUse | Code::Invalid | Code::InvalidSelector => "amqp:invalid-field",
            Code::Conflict => "amqp:resource-locked",
            Code::Damaged => "amqp:internal-error",
            Code::Fenced | Code::OffsetOutOfRange | Code::OutOfSequence => "amqp:precondition-failed",
            Code::MalformedFrame => "amqp:decode-error",
            Code::NotAllowed => "amqp:unauthorized-access",
            Code::NotFound => "amqp:not-found",
            Code::NotImplemented => "amqp:not-implemented",
            Code::EndedByOperator | Code::NoQuorum | Code::Stopping => "amqp:connection:forced",
            Code::TooLarge => "amqp:link:message-size-exceeded",
        };
        Fault::new(condition, refusal)
    }
}

impl From<FrameError> for Fault {
    fn from(error: FrameError) -> Fault {
        let (condition, code) = match error {
            FrameError::TooLarge { .. } => ("amqp:connection:framing-error", Code::TooLarge),
            FrameError::Framing => ("amqp:connection:framing-error", Code::MalformedFrame),
            FrameError::Malformed => ("amqp:decode-error", Code::MalformedFrame),
        };
        Fault::new(condition, code.because(error.to_string()))
    }
}
