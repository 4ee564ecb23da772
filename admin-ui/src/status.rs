//! The broker as a whole: probes, its report and its journal.

use axum::Json;
use spillway_broker::{BrokerReport, JournalReport};

use crate::extract::Ready;
use crate::problem::Reply;

pub async fn index() -> &'static str {
    concat!(
        "Spillway ",
        env!("CARGO_PKG_VERSION"),
        "\n\n",
        "REST API  /api/v1/broker, /api/v1/addresses, /api/v1/queues, /api/v1/address-settings\n",
        "Metrics   /metrics\n",
        "Probes    /healthz, /readyz\n",
    )
}

pub async fn healthy() -> &'static str {
    "ok\n"
}

pub async fn ready(_: Ready) -> &'static str {
    "ready\n"
}

pub async fn broker(Ready(broker): Ready) -> Reply<BrokerReport> {
    Ok(Json(broker.report().await?))
}

pub async fn compact(Ready(broker): Ready) -> Reply<JournalReport> {
    broker.compact().await?;
    Ok(Json(broker.report().await?.journal))
}
