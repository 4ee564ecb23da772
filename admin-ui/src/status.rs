//! The broker as a whole: probes, its report and its journal.

use axum::Json;
use spillway_broker::{AlarmReport, BrokerReport, JournalReport, Listing};

use crate::extract::{Ready, Window};
use crate::problem::{Problem, Reply};

pub async fn healthy() -> &'static str {
    "ok\n"
}

pub async fn ready(_: Ready) -> &'static str {
    "ready\n"
}

pub async fn broker(Ready(broker): Ready) -> Reply<BrokerReport> {
    Ok(Json(broker.report().await?))
}

/// The cursor counts items, since alarms have no names.
pub async fn alarms(Ready(broker): Ready, window: Window) -> Reply<Listing<AlarmReport>> {
    let skipped = window.after.map_or(Ok(0), |after| after.parse::<usize>());
    let skipped = skipped.map_err(|_| Problem::invalid("after: expected the `next` of the page before"))?;
    let alarms = broker.alarms().await?;
    let (total, end) = (alarms.len(), skipped.saturating_add(window.limit));
    let items = alarms.into_iter().skip(skipped).take(window.limit).collect();
    Ok(Json(Listing { items, next: (end < total).then(|| end.to_string()), total }))
}

pub async fn compact(Ready(broker): Ready) -> Reply<JournalReport> {
    broker.compact().await?;
    Ok(Json(broker.report().await?.journal))
}
