//! What an operator does to the messages of a queue: purge, move, retry and rewind.

use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spillway_broker::{Action, Broker, Destination, Selection, Start, Swept};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::Routes;
use crate::audit::Count;
use crate::extract::{Name, Object, Ready};
use crate::messages::selector_of;
use crate::problem::Problem;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(purge_messages))
        .routes(routes!(move_messages))
        .routes(routes!(retry_messages))
        .routes(routes!(rewind_queue))
}

/// How many messages an action concerned.
#[derive(Serialize, ToSchema)]
pub struct Affected {
    pub count: u64,
}

impl IntoResponse for Affected {
    fn into_response(self) -> Response {
        (Extension(Count(self.count)), Json(self)).into_response()
    }
}

/// The messages that meet all that is given, lowest offset first. Those that a consumer holds are left alone.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Choice {
    selector: Option<String>,
    offsets: Option<Vec<u64>>,
    limit: Option<u64>,
}

/// A choice of messages, as for a purge, and where they go.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Move {
    selector: Option<String>,
    offsets: Option<Vec<u64>>,
    limit: Option<u64>,
    /// A destination as in a send: `NAME`, `/queue/NAME`, `/topic/NAME` or `ADDRESS::QUEUE`.
    target: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rewind {
    /// `first`, `next`, a number or an RFC 3339 time.
    from_offset: Value,
}

/// Remove messages
#[utoipa::path(post, path = "/queues/{name}/purge", request_body = Choice,
    responses((status = OK, description = "How many were removed", body = Affected)))]
async fn purge_messages(Ready(broker): Ready, Name(queue): Name, body: Object) -> Result<Affected, Problem> {
    act(broker, queue, body.parse()?, Action::Purge).await
}

/// Move messages to another destination
#[utoipa::path(post, path = "/queues/{name}/move", request_body = Move,
    responses((status = OK, description = "How many were moved", body = Affected)))]
async fn move_messages(Ready(broker): Ready, Name(queue): Name, body: Object) -> Result<Affected, Problem> {
    let Move { selector, offsets, limit, target } = body.parse()?;
    act(broker, queue, Choice { selector, offsets, limit }, Action::Move(Destination::parse(&target))).await
}

/// Send messages back to the queues that they came from
#[utoipa::path(post, path = "/queues/{name}/retry", request_body = Choice,
    responses((status = OK, description = "How many went back", body = Affected)))]
async fn retry_messages(Ready(broker): Ready, Name(queue): Name, body: Object) -> Result<Affected, Problem> {
    act(broker, queue, body.parse()?, Action::Retry).await
}

/// Put retained messages back into a queue
#[utoipa::path(post, path = "/queues/{name}/rewind", request_body = Rewind,
    responses((status = OK, description = "How many were added", body = Affected)))]
async fn rewind_queue(Ready(broker): Ready, Name(name): Name, body: Object) -> Result<Affected, Problem> {
    let Rewind { from_offset } = body.parse()?;
    let start = from_offset.as_str().map_or_else(|| from_offset.to_string().parse::<Start>(), str::parse);
    let start = start.map_err(|refusal| Problem::invalid(refusal.message.replacen("from-offset", "from_offset", 1)))?;
    Ok(Affected { count: broker.rewind(name, start).await? })
}

async fn act(broker: Broker, queue: String, choice: Choice, action: Action) -> Result<Affected, Problem> {
    // A set is built fastest in order, and cannot hold the very last number.
    let offsets = choice.offsets.map(|mut offsets| {
        offsets.sort_unstable();
        offsets.into_iter().filter(|&offset| offset < u64::MAX).collect()
    });
    let selection = Selection { selector: selector_of(choice.selector)?, offsets, limit: choice.limit };
    match broker.act(queue, selection, action).await? {
        Swept { count, stopped_by: None } => Ok(Affected { count }),
        Swept { count, stopped_by: Some(refusal) } => Err(Problem::from(refusal).after(count)),
    }
}
