//! `/bridges`

use axum::Json;
use spillway_broker::{BridgeReport, Listing};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Name, Ready};
use crate::lists::Window;
use crate::problem::{Problem, Reply};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_bridges)).routes(routes!(show_bridge))
}

/// List bridges
#[utoipa::path(get, path = "/bridges", params(Window),
    responses((status = OK, description = "A page", body = Listing<BridgeReport>)))]
async fn list_bridges(Ready(broker): Ready, window: Window) -> Reply<Listing<BridgeReport>> {
    let mut items = broker.bridges().await?;
    let total = items.len();
    items.retain(|bridge| window.after.as_ref().is_none_or(|after| bridge.name > *after));
    let next = (items.len() > window.limit).then(|| items[window.limit - 1].name.clone());
    items.truncate(window.limit);
    Ok(Json(Listing { items, next, total }))
}

/// Show a bridge
#[utoipa::path(get, path = "/bridges/{name}",
    responses((status = OK, description = "The bridge", body = BridgeReport)))]
async fn show_bridge(Ready(broker): Ready, Name(name): Name) -> Reply<BridgeReport> {
    let found = broker.bridges().await?.into_iter().find(|bridge| bridge.name == name);
    found.map(Json).ok_or_else(|| Problem::not_found(format!("there is no bridge {name:?}")))
}
