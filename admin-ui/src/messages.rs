//! Sends a message to an address, and browses those of a queue.

use std::collections::BTreeMap;

use axum::{Extension, Json};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spillway_broker::{Browsed, Listing, MessageState, Refusal, Selection, Selector};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::Routes;
use crate::audit::{Audit, Count};
use crate::extract::{Name, Object, Parameters, Ready};
use crate::lists::checked_limit;
use crate::login::{Caller, Role};
use crate::problem::{Problem, Reply};

/// How much of a body a browse shows.
const SHOWN_BYTES: usize = 256 * 1024;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(send_message)).routes(routes!(browse_messages))
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Deserialize, ToSchema)]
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

#[derive(Serialize, ToSchema)]
struct Sent {
    /// It was a resend of an idempotent producer.
    duplicate: bool,
}

/// Send a message
#[utoipa::path(post, path = "/addresses/{name}/messages", request_body = NewMessage,
    responses((status = OK, description = "It is durable", body = Sent)))]
async fn send_message(Ready(broker): Ready, Name(address): Name, body: Object) -> Reply<Sent> {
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
    let send = spillway_protocol::send_of(&broker, &address, &headers, &body, body_encoding == Encoding::Text)?;
    Ok(Json(Sent { duplicate: !broker.send(send).await? }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Page {
    selector: Option<String>,
    /// The offset after which the page begins.
    after: Option<u64>,
    /// How many messages: 100 unless given, and never more than 1000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Message)]
struct Shown {
    offset: u64,
    /// As a STOMP consumer would get them.
    headers: BTreeMap<String, String>,
    /// Null for a viewer, as is its encoding.
    body: Option<String>,
    body_encoding: Option<Encoding>,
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

fn show(browsed: Browsed, with_body: bool) -> Shown {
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
        body: with_body.then_some(body),
        body_encoding: with_body.then_some(body_encoding),
        body_size,
        body_truncated: with_body && body_truncated,
        state,
        delivery_count,
        consumer,
        received_at,
        deliver_at,
    }
}

pub fn selector_of(text: Option<String>) -> Result<Option<Selector>, Problem> {
    Ok(Selector::parse(&text.unwrap_or_default()).map_err(Refusal::from)?)
}

/// Show a queue's messages by offset, without consuming them
#[utoipa::path(get, path = "/queues/{name}/messages", params(Page),
    responses((status = OK, description = "A page", body = Listing<Shown>)))]
async fn browse_messages(
    Ready(broker): Ready,
    Name(queue): Name,
    Parameters(page): Parameters<Page>,
    Extension(caller): Extension<Caller>,
    Extension(audit): Extension<Audit>,
) -> Result<(Extension<Count>, Json<Listing<Shown>>), Problem> {
    let selection = Selection {
        selector: selector_of(page.selector)?,
        offsets: None,
        limit: Some(checked_limit(page.limit)? as u64),
    };
    let Listing { items, next, total } =
        broker.browse(queue, selection, page.after.map_or(0, |after| after.saturating_add(1))).await?;
    let with_bodies = caller.role == Role::Admin;
    audit.event((with_bodies && !items.is_empty()).then_some("read bodies"));
    let items: Vec<_> = items.into_iter().map(|item| show(item, with_bodies)).collect();
    Ok((Extension(Count(items.len() as u64)), Json(Listing { items, next, total })))
}
