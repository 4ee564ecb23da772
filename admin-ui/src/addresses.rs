//! `/addresses`

use axum::Json;
use axum::http::StatusCode;
use spillway_broker::{AddressReport, Listing, ProducerReport};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Name, Object, Ready};
use crate::lists::{Matching, Search, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_addresses))
        .routes(routes!(show_address, put_address, delete_address))
        .routes(routes!(list_producers))
        .routes(routes!(show_producer))
        .routes(routes!(block_address))
        .routes(routes!(unblock_address))
}

/// List addresses
#[utoipa::path(get, path = "/addresses", params(Window, Search, Matching),
    responses((status = OK, description = "A page", body = Listing<AddressReport>)))]
async fn list_addresses(Ready(broker): Ready, Search(query): Search) -> Reply<Listing<AddressReport>> {
    Ok(Json(broker.addresses(query).await?))
}

/// Show an address
#[utoipa::path(get, path = "/addresses/{name}", responses((status = OK, description = "The address", body = AddressReport)))]
async fn show_address(Ready(broker): Ready, Name(name): Name) -> Reply<AddressReport> {
    Ok(Json(broker.address(name).await?))
}

/// Create an address
#[utoipa::path(put, path = "/addresses/{name}", responses(
    (status = CREATED, description = "It is new", body = AddressReport),
    (status = OK, description = "It was there", body = AddressReport)))]
async fn put_address(
    Ready(broker): Ready,
    Name(name): Name,
    body: Object,
) -> Result<(StatusCode, Json<AddressReport>), Problem> {
    body.expect_empty("an address has only a name; its settings are under /api/v1/address-settings")?;
    let status = if broker.create_address(name.clone()).await? { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, Json(broker.address(name).await?)))
}

/// Delete an address with its queues and their messages
#[utoipa::path(delete, path = "/addresses/{name}", responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_address(Ready(broker): Ready, Name(name): Name) -> Result<StatusCode, Problem> {
    broker.delete_address(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List an address's idempotent producers
#[utoipa::path(get, path = "/addresses/{name}/producers", params(Window),
    responses((status = OK, description = "A page", body = Listing<ProducerReport>)))]
async fn list_producers(Ready(broker): Ready, Name(name): Name, window: Window) -> Reply<Listing<ProducerReport>> {
    Ok(Json(broker.producers(name, window.after, window.limit).await?))
}

/// Show an idempotent producer
#[utoipa::path(get, path = "/addresses/{name}/producers/{id}",
    responses((status = OK, description = "The producer", body = ProducerReport)))]
async fn show_producer(Ready(broker): Ready, Name((name, id)): Name<(String, String)>) -> Reply<ProducerReport> {
    Ok(Json(broker.producer(name, id).await?))
}

/// Make an address's producers wait
#[utoipa::path(post, path = "/addresses/{name}/block",
    responses((status = OK, description = "The address", body = AddressReport)))]
async fn block_address(Ready(broker): Ready, Name(name): Name) -> Reply<AddressReport> {
    broker.set_blocked(name.clone(), true).await?;
    Ok(Json(broker.address(name).await?))
}

/// Let an address's producers go on
#[utoipa::path(post, path = "/addresses/{name}/unblock",
    responses((status = OK, description = "The address", body = AddressReport)))]
async fn unblock_address(Ready(broker): Ready, Name(name): Name) -> Reply<AddressReport> {
    broker.set_blocked(name.clone(), false).await?;
    Ok(Json(broker.address(name).await?))
}
