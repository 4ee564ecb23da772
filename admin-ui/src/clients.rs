//! `/connections`, `/consumers` and `/transactions`

use axum::Json;
use axum::http::StatusCode;
use spillway_broker::{ConnectionReport, ConsumerReport, Listing, TransactionReport};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Name, Ready};
use crate::lists::{OfConnection, OfQueue, Search, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_connections))
        .routes(routes!(close_connection))
        .routes(routes!(list_consumers))
        .routes(routes!(close_consumer))
        .routes(routes!(list_transactions))
        .routes(routes!(roll_back_transaction))
}

/// List connections
#[utoipa::path(get, path = "/connections", params(Window, Search, OfConnection),
    responses((status = OK, description = "A page", body = Listing<ConnectionReport>)))]
async fn list_connections(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<ConnectionReport>> {
    Ok(Json(broker.connections(query).await?))
}

/// List consumers
#[utoipa::path(get, path = "/consumers", params(Window, Search, OfConnection, OfQueue),
    responses((status = OK, description = "A page", body = Listing<ConsumerReport>)))]
async fn list_consumers(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<ConsumerReport>> {
    Ok(Json(broker.consumers(query).await?))
}

/// List the open transactions that have sent or acknowledged something
#[utoipa::path(get, path = "/transactions", params(Window, Search, OfConnection),
    responses((status = OK, description = "A page", body = Listing<TransactionReport>)))]
async fn list_transactions(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<TransactionReport>> {
    Ok(Json(broker.transactions(query).await?))
}

/// Close a connection
#[utoipa::path(delete, path = "/connections/{id}",
    responses((status = NO_CONTENT, description = "What it held is back in its queues")))]
async fn close_connection(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.close_connection(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Close a consumer, and over STOMP its connection
#[utoipa::path(delete, path = "/consumers/{id}",
    responses((status = NO_CONTENT, description = "What it held is back in its queue")))]
async fn close_consumer(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.close_consumer(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Roll back a transaction, and over STOMP close its connection
#[utoipa::path(delete, path = "/transactions/{id}",
    responses((status = NO_CONTENT, description = "It can no longer commit")))]
async fn roll_back_transaction(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.roll_back(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
