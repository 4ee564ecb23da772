//! `/address-settings`, and the settings in force for an address.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use serde_json::{Map, Value};
use spillway_broker::{Broker, Code, Listing};
use spillway_settings::{Explained, MatchSettings, Overrides, SettingsChange, SettingsTable, check_match};

use crate::Admin;
use crate::extract::{Name, Object, Ready, Window};
use crate::problem::{Problem, Reply};

type Settings = Map<String, Value>;

pub fn routes() -> Router<Admin> {
    Router::new()
        .route("/address-settings", get(list))
        .route("/address-settings/{match}", get(show).put(replace).patch(merge).delete(delete))
        .route("/addresses/{name}/settings", get(explain))
}

#[derive(Serialize)]
struct Item {
    #[serde(rename = "match")]
    pattern: String,
    #[serde(flatten)]
    settings: Settings,
}

async fn list(Ready(broker): Ready, window: Window) -> Reply<Listing<Item>> {
    let list = move |table: &SettingsTable| {
        let mut matches = table.matches(window.after.as_deref());
        let item =
            |(pattern, found): (&str, &MatchSettings)| Item { pattern: pattern.into(), settings: found.to_json() };
        let items: Vec<_> = matches.by_ref().take(window.limit).map(item).collect();
        let next = matches.next().and(items.last()).map(|last| last.pattern.clone());
        Listing { items, next, total: table.matches(None).count() }
    };
    Ok(Json(broker.with_settings(list).await?))
}

async fn show(Ready(broker): Ready, Name(pattern): Name) -> Reply<Settings> {
    Ok(Json(find(&broker, pattern).await?.to_json()))
}

async fn replace(Ready(broker): Ready, Name(pattern): Name, Object(body): Object) -> Reply<Settings> {
    change(&broker, pattern, SettingsChange::Replace(Overrides::from_json(&body)?)).await
}

async fn merge(Ready(broker): Ready, Name(pattern): Name, Object(body): Object) -> Reply<Settings> {
    change(&broker, pattern, SettingsChange::from_patch(&body)?).await
}

async fn delete(Ready(broker): Ready, Name(pattern): Name) -> Result<StatusCode, Problem> {
    if find(&broker, pattern.clone()).await?.api.is_none() {
        let detail = format!("{pattern:?} is set only in the configuration file; remove it there and send SIGHUP");
        return Err(Problem::refused(Code::Conflict, detail));
    }
    broker.change_settings(pattern, SettingsChange::Delete).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The address need not exist, so that a match can be checked before the first send.
async fn explain(Ready(broker): Ready, Name(address): Name) -> Reply<BTreeMap<&'static str, Explained>> {
    check_name(&address)?;
    Ok(Json(broker.with_settings(move |table| table.explain(&address)).await?))
}

async fn change(broker: &Broker, pattern: String, change: SettingsChange) -> Reply<Settings> {
    check_name(&pattern)?;
    broker.change_settings(pattern.clone(), change).await?;
    Ok(Json(find(broker, pattern).await?.to_json()))
}

async fn find(broker: &Broker, pattern: String) -> Result<MatchSettings, Problem> {
    let missing = Problem::not_found(format!("nothing is set for the match {pattern:?}"));
    broker.with_settings(move |table| table.get(&pattern).cloned()).await?.ok_or(missing)
}

fn check_name(name: &str) -> Result<(), Problem> {
    check_match(name).map_err(|problem| Problem::invalid(problem.to_string()))
}
