//! `/queues`

use axum::Json;
use axum::http::StatusCode;
use spillway_broker::{Listing, QueueReport, QueueSpec};
use utoipa_axum::routes;

use crate::Routes;
use crate::actions::Affected;
use crate::extract::{Name, Object, Ready};
use crate::lists::{Matching, Search, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_queues))
        .routes(routes!(show_queue, put_queue, delete_queue))
        .routes(routes!(pause_queue))
        .routes(routes!(resume_queue))
}

/// List queues
#[utoipa::path(get, path = "/queues", params(Window, Search, Matching),
    responses((status = OK, description = "A page", body = Listing<QueueReport>)))]
async fn list_queues(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<QueueReport>> {
    Ok(Json(broker.queues(query).await?))
}

/// Show a queue
#[utoipa::path(get, path = "/queues/{name}", responses((status = OK, description = "The queue", body = QueueReport)))]
async fn show_queue(Ready(broker): Ready, Name(name): Name) -> Reply<QueueReport> {
    Ok(Json(broker.queue(name).await?))
}

/// Create a queue, or replace its options
#[utoipa::path(put, path = "/queues/{name}", request_body = QueueSpec, responses(
    (status = CREATED, description = "It is new", body = QueueReport),
    (status = OK, description = "It was there", body = QueueReport)))]
async fn put_queue(
    Ready(broker): Ready,
    Name(name): Name,
    body: Object,
) -> Result<(StatusCode, Json<QueueReport>), Problem> {
    let created = broker.create_queue(name.clone(), body.parse()?).await?;
    Ok((if created { StatusCode::CREATED } else { StatusCode::OK }, Json(broker.queue(name).await?)))
}

/// Delete a queue with its messages, and end its consumers
#[utoipa::path(delete, path = "/queues/{name}", responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_queue(Ready(broker): Ready, Name(name): Name) -> Result<StatusCode, Problem> {
    broker.delete_queue(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stop delivery from a queue
#[utoipa::path(post, path = "/queues/{name}/pause",
    responses((status = OK, description = "How many messages it holds", body = Affected)))]
async fn pause_queue(Ready(broker): Ready, Name(name): Name) -> Reply<Affected> {
    broker.set_paused(name.clone(), true).await?;
    Ok(Json(Affected { count: broker.queue(name).await?.message_count }))
}

/// Restart delivery from a queue
#[utoipa::path(post, path = "/queues/{name}/resume",
    responses((status = OK, description = "How many messages it holds", body = Affected)))]
async fn resume_queue(Ready(broker): Ready, Name(name): Name) -> Reply<Affected> {
    broker.set_paused(name.clone(), false).await?;
    Ok(Json(Affected { count: broker.queue(name).await?.message_count }))
}
