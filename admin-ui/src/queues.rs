//! `/queues`

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use spillway_broker::{Listing, QueueReport};

use crate::Admin;
use crate::extract::{Name, Object, Ready, Search};
use crate::messages::Affected;
use crate::problem::{Problem, Reply};

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/queues", get(list))
        .route("/queues/{name}", get(show).put(create).delete(delete))
        .route("/queues/{name}/pause", post(|broker, name| set_paused(broker, name, true)))
        .route("/queues/{name}/resume", post(|broker, name| set_paused(broker, name, false)))
}

async fn list(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<QueueReport>> {
    Ok(Json(broker.queues(query).await?))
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

async fn set_paused(Ready(broker): Ready, Name(name): Name, paused: bool) -> Reply<Affected> {
    broker.set_paused(name.clone(), paused).await?;
    Ok(Json(Affected { count: broker.queue(name).await?.message_count }))
}
