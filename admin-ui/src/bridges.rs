//! `/bridges`

use axum::routing::get;
use axum::{Json, Router};
use spillway_broker::{BridgeReport, Listing};

use crate::Admin;
use crate::extract::{Name, Ready, Window};
use crate::problem::{Problem, Reply};

pub fn routes() -> Router<Admin> {
    Router::new().route("/bridges", get(list)).route("/bridges/{name}", get(show))
}

async fn list(Ready(broker): Ready, window: Window) -> Reply<Listing<BridgeReport>> {
    let mut items = broker.bridges().await?;
    let total = items.len();
    items.retain(|bridge| window.after.as_ref().is_none_or(|after| bridge.name > *after));
    let next = (items.len() > window.limit).then(|| items[window.limit - 1].name.clone());
    items.truncate(window.limit);
    Ok(Json(Listing { items, next, total }))
}

async fn show(Ready(broker): Ready, Name(name): Name) -> Reply<BridgeReport> {
    let found = broker.bridges().await?.into_iter().find(|bridge| bridge.name == name);
    found.map(Json).ok_or_else(|| Problem::not_found(format!("there is no bridge {name:?}")))
}
