//! `/queues`

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use spillway_broker::{Listing, QueueReport};

use crate::Admin;
use crate::extract::{Name, Object, Ready, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/queues", get(list))
        .route("/queues/{name}", get(show).put(create).delete(delete))
        .route("/queues/{name}/purge", post(purge))
        .route("/queues/{name}/rewind", post(rewind))
        .route("/queues/{name}/pause", post(|broker, name| set_paused(broker, name, true)))
        .route("/queues/{name}/resume", post(|broker, name| set_paused(broker, name, false)))
}

/// How many messages an action concerned.
#[derive(Serialize)]
struct Affected {
    count: u64,
}

async fn list(Ready(broker): Ready, window: Window) -> Reply<Listing<QueueReport>> {
    Ok(Json(broker.queues(window.after, window.limit).await?))
}

async fn show(Ready(broker): Ready, Name(name): Name) -> Reply<QueueReport> {
    Ok(Json(broker.queue(name).await?))
}

async fn create(
    Ready(broker): Ready,
    Name(name): Name,
    body: Object,
) -> Result<(StatusCode, Json<QueueReport>), Problem> {
    let created = broker.create_queue(name.clone(), body.parse()?).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(broker.queue(name).await?)))
}

async fn delete(Ready(broker): Ready, Name(name): Name) -> Result<StatusCode, Problem> {
    broker.delete_queue(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn purge(Ready(broker): Ready, Name(name): Name, body: Object) -> Reply<Affected> {
    body.expect_empty("a purge takes the whole queue, so nothing was removed")?;
    Ok(Json(Affected { count: broker.purge(name).await? }))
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

async fn set_paused(Ready(broker): Ready, Name(name): Name, paused: bool) -> Reply<Affected> {
    broker.set_paused(name.clone(), paused).await?;
    Ok(Json(Affected { count: broker.queue(name).await?.message_count }))
}
