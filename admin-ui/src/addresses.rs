//! `/addresses`

use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use spillway_broker::{AddressReport, Listing, ProducerReport};

use crate::Admin;
use crate::extract::{Name, Object, Ready, Search, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/addresses", get(list))
        .route("/addresses/{name}", get(show).put(create).delete(delete))
        .route("/addresses/{name}/producers", get(producers))
        .route("/addresses/{name}/producers/{id}", get(producer))
        .route("/addresses/{name}/block", post(|broker, name| set_blocked(broker, name, true)))
        .route("/addresses/{name}/unblock", post(|broker, name| set_blocked(broker, name, false)))
}

async fn list(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<AddressReport>> {
    Ok(Json(broker.addresses(query).await?))
}

async fn show(Ready(broker): Ready, Name(name): Name) -> Reply<AddressReport> {
    Ok(Json(broker.address(name).await?))
}

async fn create(
    Ready(broker): Ready,
    Name(name): Name,
    body: Object,
) -> Result<(StatusCode, Json<AddressReport>), Problem> {
    body.expect_empty("an address has only a name; its settings are under /api/v1/address-settings")?;
    let status = if broker.create_address(name.clone()).await? { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(broker.address(name).await?)))
}

async fn delete(Ready(broker): Ready, Name(name): Name) -> Result<StatusCode, Problem> {
    broker.delete_address(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn producers(Ready(broker): Ready, Name(name): Name, window: Window) -> Reply<Listing<ProducerReport>> {
    Ok(Json(broker.producers(name, window.after, window.limit).await?))
}

async fn producer(Ready(broker): Ready, Name((name, id)): Name<(String, String)>) -> Reply<ProducerReport> {
    Ok(Json(broker.producer(name, id).await?))
}

async fn set_blocked(Ready(broker): Ready, Name(name): Name, blocked: bool) -> Reply<AddressReport> {
    broker.set_blocked(name.clone(), blocked).await?;
    Ok(Json(broker.address(name).await?))
}
