//! The broker as a whole: probes, its report and its journal.

use axum::Json;
use axum::extract::State;
use spillway_access::Denied;
use spillway_broker::{AlarmReport, BrokerReport, Code, JournalReport, Listing};
use utoipa_axum::routes;

use crate::extract::Ready;
use crate::lists::Window;
use crate::problem::{Problem, Reply};
use crate::{Admin, Routes};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show_broker)).routes(routes!(list_alarms)).routes(routes!(compact_journal))
}

pub fn probes() -> Routes {
    Routes::new().routes(routes!(is_healthy)).routes(routes!(is_ready))
}

/// Succeed while the process runs
#[utoipa::path(get, path = "/healthz",
    responses((status = OK, description = "It runs", body = String)))]
async fn is_healthy() -> &'static str {
    "ok\n"
}

/// Succeed while clients can be served
#[utoipa::path(get, path = "/readyz",
    responses((status = OK, description = "It serves", body = String)))]
async fn is_ready(State(admin): State<Admin>) -> Result<&'static str, Problem> {
    match admin.cluster()? {
        Some(cluster) if !cluster.has_leader() => Err(Problem::refused(Code::NoQuorum, Denied::NoQuorum.to_string())),
        _ => Ok("ready\n"),
    }
}

/// Show the broker, its journal and its disk
#[utoipa::path(get, path = "/broker",
    responses((status = OK, description = "The broker", body = BrokerReport)))]
async fn show_broker(Ready(broker): Ready) -> Reply<BrokerReport> {
    Ok(Json(broker.report().await?))
}

/// List the current alarms, the gravest first
#[utoipa::path(get, path = "/alarms", params(Window),
    responses((status = OK, description = "A page", body = Listing<AlarmReport>)))]
async fn list_alarms(Ready(broker): Ready, window: Window) -> Reply<Listing<AlarmReport>> {
    // The cursor counts items, since alarms have no names.
    let skipped = window.after.map_or(Ok(0), |after| after.parse::<usize>());
    let skipped = skipped.map_err(|_| Problem::invalid("after: expected the `next` of the page before"))?;
    let alarms = broker.alarms().await?;
    let (total, end) = (alarms.len(), skipped.saturating_add(window.limit));
    let items = alarms.into_iter().skip(skipped).take(window.limit).collect();
    Ok(Json(Listing { items, next: (end < total).then(|| end.to_string()), total }))
}

/// Compact the journal
#[utoipa::path(post, path = "/journal/compact",
    responses((status = OK, description = "It is done", body = JournalReport)))]
async fn compact_journal(Ready(broker): Ready) -> Reply<JournalReport> {
    broker.compact().await?;
    Ok(Json(broker.report().await?.journal))
}
