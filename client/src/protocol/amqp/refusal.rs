//! Puts the broker's errors into words.

use anyhow::anyhow;
use spillway_wire::amqp::{Error, Outcome, Rejected};

pub fn refusal(error: Error) -> anyhow::Error {
    let mut text = format!("{} ({}", error.description.unwrap_or("no reason given"), error.condition.0);
    // Artemis refuses a client id that is in use with no more than the name of the field.
    for detail in ["error-code", "invalid-field"].into_iter().filter_map(|key| error.info.get(key).to_text()) {
        text = format!("{text}, {detail}");
    }
    anyhow!("the broker refused: {})", text.replace(char::is_control, " "))
}

/// For a delivery that the broker settled without accepting it.
pub fn not_accepted(outcome: Option<Outcome>) -> anyhow::Error {
    match outcome {
        Some(Outcome::Rejected(Rejected { error: Some(error) })) => refusal(error),
        Some(Outcome::Rejected(_)) => anyhow!("the broker refused: no reason given (rejected)"),
        Some(_) => anyhow!("the broker refused: it did not route the message (released)"),
        None => anyhow!("the broker settled a message without saying whether it took it"),
    }
}
