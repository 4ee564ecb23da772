//! The messages of a queue: browse, purge, move, retry and rewind; and sending one to an address.

use std::collections::BTreeMap;

use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spillway_broker::{Action, Broker, Browsed, Destination, Listing, MessageState, Selection, Selector};

use crate::Admin;
use crate::extract::{Name, Object, Parameters, Ready, checked_limit};
use crate::problem::{Problem, Reply};

/// How much of a body a browse shows.
const SHOWN_BYTES: usize = 256 * 1024;

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/addresses/{name}/messages", post(send))
        .route("/queues/{name}/messages", get(browse))
        .route("/queues/{name}/purge", post(purge))
        .route("/queues/{name}/move", post(transfer))
        .route("/queues/{name}/retry", post(retry))
        .route("/queues/{name}/rewind", post(rewind))
}

/// How many messages an action concerned.
#[derive(Serialize)]
pub struct Affected {
    pub count: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewMessage {
    #[serde(default)]
    body: String,
    #[serde(default)]
    body_encoding: Encoding,
    /// As in a STOMP `SEND`. Numbers and booleans become text.
    #[serde(default)]
    headers: BTreeMap<String, Value>,
}

#[derive(Serialize)]
struct Sent {
    /// It was a resend of an idempotent producer.
    duplicate: bool,
}

async fn send(Ready(broker): Ready, Name(address): Name, body: Object) -> Reply<Sent> {
    let NewMessage { body, body_encoding, headers } = body.parse()?;
    let text_of = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
        _ => Err(Problem::invalid(format!("headers.{name}: expected text, a number or a boolean"))),
    };
    let headers: Vec<_> = headers.into_iter().map(text_of).collect::<Result<_, _>>()?;
    let body = match body_encoding {
        Encoding::Text => body.into_bytes(),
        Encoding::Base64 => BASE64_STANDARD.decode(body).map_err(|error| Problem::invalid(format!("body: {error}")))?,
    };
    let send = spillway_protocol::send_of(
        &address,
        &headers,
        &body,
        body_encoding == Encoding::Text,
        broker.max_message_size(),
    )?;
    Ok(Json(Sent { duplicate: !broker.send(send).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    selector: Option<String>,
    /// The offset after which the page begins.
    after: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize)]
struct Shown {
    offset: u64,
    /// As a STOMP consumer would get them.
    headers: BTreeMap<String, String>,
    body: String,
    body_encoding: Encoding,
    body_size: u64,
    /// `body` is only its start.
    body_truncated: bool,
    state: MessageState,
    /// How often it has been delivered, and the consumer that has it now.
    delivery_count: u64,
    consumer: Option<String>,
    /// Epoch milliseconds.
    received_at: u64,
    deliver_at: Option<u64>,
}

fn show(browsed: Browsed) -> Shown {
    let Browsed { offset, message, first_chunk, state, delivery_count, consumer } = browsed;
    let (headers, start) = spillway_protocol::headers_of(&message);
    let body_size = start.len() as u64 + message.large.map_or(0, |body| body.len);
    let mut bytes = [start, &first_chunk].concat();
    bytes.truncate(SHOWN_BYTES);
    let body_truncated = (bytes.len() as u64) < body_size;
    let (body, body_encoding) = match str::from_utf8(&bytes) {
        Ok(text) => (text.to_owned(), Encoding::Text),
        // The cut has gone through a character.
        Err(error) if body_truncated && error.error_len().is_none() => {
            (String::from_utf8_lossy(&bytes[..error.valid_up_to()]).into_owned(), Encoding::Text)
        }
        Err(_) => (BASE64_STANDARD.encode(&bytes), Encoding::Base64),
    };
    let (received_at, deliver_at) =
        (message.header.timestamp, Some(message.header.deliver_at).filter(|&time| time > 0));
    Shown {
        offset,
        headers,
        body,
        body_encoding,
        body_size,
        body_truncated,
        state,
        delivery_count,
        consumer,
        received_at,
        deliver_at,
    }
}

fn selector_of(text: Option<String>) -> Result<Option<Selector>, Problem> {
    Ok(Selector::parse(&text.unwrap_or_default()).map_err(spillway_broker::Refusal::from)?)
}

async fn browse(Ready(broker): Ready, Name(queue): Name, Parameters(page): Parameters<Page>) -> Reply<Listing<Shown>> {
    let selection = Selection {
        selector: selector_of(page.selector)?,
        offsets: None,
        limit: Some(checked_limit(page.limit)? as u64),
    };
    let Listing { items, next, total } =
        broker.browse(queue, selection, page.after.map_or(0, |after| after.saturating_add(1))).await?;
    Ok(Json(Listing { items: items.into_iter().map(show).collect(), next, total }))
}

/// The messages that meet all that is given, lowest offset first. Those that a consumer holds are left alone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    selector: Option<String>,
    offsets: Option<Vec<u64>>,
    limit: Option<u64>,
    /// Only for a move.
    target: Option<String>,
}

async fn act(broker: Broker, queue: String, choice: Choice, action: Action) -> Reply<Affected> {
    if choice.target.is_some() && !matches!(action, Action::Move(_)) {
        return Err(Problem::invalid("target: only a move takes one, so nothing was done"));
    }
    let offsets = choice.offsets.map(|offsets| offsets.into_iter().filter(|&offset| offset < u64::MAX).collect());
    let selection = Selection { selector: selector_of(choice.selector)?, offsets, limit: choice.limit };
    Ok(Json(Affected { count: broker.act(queue, selection, action).await? }))
}

async fn purge(Ready(broker): Ready, Name(queue): Name, body: Object) -> Reply<Affected> {
    act(broker, queue, body.parse()?, Action::Purge).await
}

async fn retry(Ready(broker): Ready, Name(queue): Name, body: Object) -> Reply<Affected> {
    act(broker, queue, body.parse()?, Action::Retry).await
}

async fn transfer(Ready(broker): Ready, Name(queue): Name, body: Object) -> Reply<Affected> {
    let choice: Choice = body.parse()?;
    let target = choice.target.as_deref().ok_or_else(|| Problem::invalid("target: a move needs one"))?;
    let action = Action::Move(Destination::parse(target));
    act(broker, queue, choice, action).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rewind {
    from_offset: Value,
}

async fn rewind(Ready(broker): Ready, Name(name): Name, body: Object) -> Reply<Affected> {
    let Rewind { from_offset } = body.parse()?;
    let start = from_offset.as_str().map_or_else(|| from_offset.to_string().parse(), str::parse)?;
    Ok(Json(Affected { count: broker.rewind(name, start).await? }))
}
