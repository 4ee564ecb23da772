//! `/address-settings`, and the settings in force for an address.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use serde::Serialize;
use serde_json::{Map, Value};
use spillway_broker::{Broker, Code, Listing};
use spillway_settings::{Explained, MatchSettings, Overrides, SettingsChange, SettingsTable, check_match};
use utoipa_axum::routes;

use crate::Routes;
use crate::extract::{Name, Object, Ready};
use crate::lists::Window;
use crate::problem::{Problem, Reply};

type Settings = Map<String, Value>;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_settings))
        .routes(routes!(show_settings, put_settings, patch_settings, delete_settings))
        .routes(routes!(explain_settings))
}

#[derive(Serialize)]
struct Item {
    #[serde(rename = "match")]
    pattern: String,
    #[serde(flatten)]
    settings: Settings,
}

/// List each match with the keys that it sets
#[utoipa::path(get, path = "/address-settings", params(Window),
    responses((status = OK, description = "A page", body = ref("#/components/schemas/MatchSettingsListing"))))]
async fn list_settings(Ready(broker): Ready, window: Window) -> Reply<Listing<Item>> {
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

/// Show the keys that a match sets: the file's, with the API's on top
#[utoipa::path(get, path = "/address-settings/{match}",
    responses((status = OK, description = "The keys", body = ref("#/components/schemas/Settings"))))]
async fn show_settings(Ready(broker): Ready, Name(pattern): Name) -> Reply<Settings> {
    Ok(Json(find(&broker, pattern).await?.to_json()))
}

/// Replace what the API has set for a match
#[utoipa::path(put, path = "/address-settings/{match}", request_body = ref("#/components/schemas/Settings"),
    responses((status = OK, description = "The keys that it sets now", body = ref("#/components/schemas/Settings"))))]
async fn put_settings(Ready(broker): Ready, Name(pattern): Name, Object(body): Object) -> Reply<Settings> {
    change(&broker, pattern, SettingsChange::Replace(Overrides::from_json(&body)?)).await
}

/// Change some keys of a match
#[utoipa::path(patch, path = "/address-settings/{match}", request_body = ref("#/components/schemas/SettingsPatch"),
    responses((status = OK, description = "The keys that it sets now", body = ref("#/components/schemas/Settings"))))]
async fn patch_settings(Ready(broker): Ready, Name(pattern): Name, Object(body): Object) -> Reply<Settings> {
    change(&broker, pattern, SettingsChange::from_patch(&body)?).await
}

/// Remove what the API has set for a match
#[utoipa::path(delete, path = "/address-settings/{match}",
    responses((status = NO_CONTENT, description = "The file's values apply again")))]
async fn delete_settings(Ready(broker): Ready, Name(pattern): Name) -> Result<StatusCode, Problem> {
    if find(&broker, pattern.clone()).await?.api.is_none() {
        let detail = format!("{pattern:?} is set only in the configuration file; remove it there");
        return Err(Problem::refused(Code::Conflict, detail));
    }
    broker.change_settings(pattern, SettingsChange::Delete).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Show every setting in force for an address, with its origin
///
/// The address need not exist, so that a match can be checked before the first send.
#[utoipa::path(get, path = "/addresses/{name}/settings",
    responses((status = OK, description = "The settings", body = ref("#/components/schemas/EffectiveSettings"))))]
async fn explain_settings(Ready(broker): Ready, Name(address): Name) -> Reply<BTreeMap<&'static str, Explained>> {
    check_name("name", &address)?;
    Ok(Json(broker.with_settings(move |table| table.explain(&address)).await?))
}

async fn change(broker: &Broker, pattern: String, change: SettingsChange) -> Reply<Settings> {
    check_name("match", &pattern)?;
    broker.change_settings(pattern.clone(), change).await?;
    Ok(Json(find(broker, pattern).await?.to_json()))
}

async fn find(broker: &Broker, pattern: String) -> Result<MatchSettings, Problem> {
    let missing = Problem::not_found(format!("nothing is set for the match {pattern:?}"));
    broker.with_settings(move |table| table.get(&pattern).cloned()).await?.ok_or(missing)
}

fn check_name(field: &str, name: &str) -> Result<(), Problem> {
    check_match(name).map_err(|problem| Problem::invalid(format!("{field}: {problem}")))
}
