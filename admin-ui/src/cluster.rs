//! `/cluster`

use std::time::{Duration, Instant};

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use spillway_cluster::{Cluster, Member, Status};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::extract::{Name, Object};
use crate::problem::{Problem, Reply};
use crate::{Admin, Routes};

/// How long an elected successor has to begin serving, before a transfer is answered without it.
const SETTLING: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(show_cluster)).routes(routes!(add_node, remove_node)).routes(routes!(transfer_leader))
}

/// What is left out comes from the node's entry in the leader's configuration.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewNode {
    /// `host:port`, for the other nodes.
    peer: Option<String>,
    /// `host:port`, for AMQP clients.
    advertise: Option<String>,
    zone: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Successor {
    /// Without it, the follower that has most of the log.
    name: Option<String>,
}

fn cluster_of(admin: &Admin) -> Result<Cluster, Problem> {
    admin.cluster()?.ok_or_else(|| Problem::not_found("this broker is in no cluster; see [cluster] in the manual"))
}

/// Show the nodes, their roles and how far behind they are
#[utoipa::path(get, path = "/cluster",
    responses((status = OK, description = "The cluster; a lone broker has no nodes", body = Status)))]
async fn show_cluster(State(admin): State<Admin>) -> Reply<Status> {
    let Some(cluster) = admin.cluster()? else { return Ok(Json(Status::default())) };
    Ok(Json(cluster.status().await))
}

/// Add a node that is running and empty
#[utoipa::path(put, path = "/cluster/nodes/{name}", request_body = NewNode,
    responses((status = NO_CONTENT, description = "It is a member, and gets its vote once it has caught up")))]
async fn add_node(State(admin): State<Admin>, Name(name): Name, body: Object) -> Result<StatusCode, Problem> {
    let (cluster, NewNode { peer, advertise, zone }) = (cluster_of(&admin)?, body.parse()?);
    let check = |field: &str, text: Option<&String>, is_valid: fn(&str) -> bool, form: &str| match text {
        Some(text) if !is_valid(text) => Err(Problem::invalid(format!("{field}: expected {form}"))),
        _ => Ok(()),
    };
    check("name", Some(&name), Member::is_name, Member::NAME_FORM)?;
    check("peer", peer.as_ref(), Member::is_address, Member::ADDRESS_FORM)?;
    check("advertise", advertise.as_ref(), Member::is_address, Member::ADDRESS_FORM)?;
    check("zone", zone.as_ref(), Member::is_name, Member::NAME_FORM)?;

    let known = cluster.configured(&name);
    let unknown = || Problem::invalid(format!("peer: needed, since the leader's [cluster] has no node {name:?}"));
    let peer = peer.or_else(|| Some(known.as_ref()?.peer.clone())).ok_or_else(unknown)?;
    let known = known.unwrap_or_default();
    cluster.add(Member { name, peer, advertise: advertise.or(known.advertise), zone: zone.or(known.zone) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Remove a node, unless those that stay and are up would be no majority
#[utoipa::path(delete, path = "/cluster/nodes/{name}",
    responses((status = NO_CONTENT, description = "It is no member any more, and can be stopped")))]
async fn remove_node(State(admin): State<Admin>, Name(name): Name) -> Result<StatusCode, Problem> {
    cluster_of(&admin)?.remove(name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Hand the lead to another node, which closes all messaging connections
#[utoipa::path(post, path = "/cluster/transfer-leader", request_body = Successor,
    responses((status = OK, description = "The cluster, as the former leader sees it", body = Status)))]
async fn transfer_leader(State(admin): State<Admin>, Name(()): Name<()>, body: Object) -> Reply<Status> {
    let (cluster, Successor { name }) = (cluster_of(&admin)?, body.parse()?);
    cluster.transfer_leader(name.clone()).await?;
    let deadline = Instant::now() + SETTLING;
    loop {
        let status = cluster.status().await;
        let is_settled = status.leader.is_some() && (status.leader != status.node || status.leader == name);
        if is_settled || Instant::now() >= deadline {
            return Ok(Json(status));
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
