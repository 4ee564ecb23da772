//! `/connections`, `/consumers` and `/transactions`

use axum::http::StatusCode;
use axum::routing::{delete, get};
use axum::{Json, Router};
use spillway_broker::{ConnectionReport, ConsumerReport, Listing, TransactionReport};

use crate::Admin;
use crate::extract::{Name, Ready, Search};
use crate::problem::{Problem, Reply};

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/connections", get(connections))
        .route("/connections/{id}", delete(close_connection))
        .route("/consumers", get(consumers))
        .route("/consumers/{id}", delete(close_consumer))
        .route("/transactions", get(transactions))
        .route("/transactions/{id}", delete(roll_back))
}

async fn connections(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<ConnectionReport>> {
    Ok(Json(broker.connections(query).await?))
}

async fn consumers(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<ConsumerReport>> {
    Ok(Json(broker.consumers(query).await?))
}

async fn transactions(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<TransactionReport>> {
    Ok(Json(broker.transactions(query).await?))
}

async fn close_connection(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.close_connection(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn close_consumer(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.close_consumer(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn roll_back(Ready(broker): Ready, Name(id): Name) -> Result<StatusCode, Problem> {
    broker.roll_back(id).await?;
    Ok(StatusCode::NO_CONTENT)
}
