//! Puts the broker's errors into words.

use anyhow::anyhow;
use spillway_wire::amqp::{Error, Outcome, Rejected};

pub fn refusal(error: Error) -> anyhow::Error {
    let mut text = format!("{} ({}", error.description.unwrap_or("no reason given"), error.condition.0);
    if let Some(code) = error.info.get("error-code").to_text() {
        text = format!("{text}, {code}");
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
