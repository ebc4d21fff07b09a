//! The routes that free a node for planned work. They state the wish, and the controller makes the moves.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::{get, post};
use axum::{Extension, Json};
use deuteron_protocol::drain::{DrainRequest, DrainStatus, Rebalanced};
use deuteron_topology::{Appliance, HandoverStep, Label, Model, Node, Port, RecordRef, Router};

use crate::access::Caller;
use crate::cloud::Cloud;
use crate::error::{ApiError, Result};
use crate::plugins::l3::scheduler;
use crate::presence::Presence;

const MAX_BODY: usize = 1 << 10;

pub(crate) fn routes(cloud: Cloud, presence: Arc<Presence>) -> axum::Router {
    let rebalance = async move |State(cloud): State<Cloud>, Extension(caller): Extension<Caller>| {
        let ready = presence.ready();
        let moved = cloud.write(caller, move |tx| scheduler::rebalance(tx, &ready)).await?;
        Ok::<_, ApiError>(Json(Rebalanced { moved }))
    };
    let routes = axum::Router::new()
        .route("/nodes/{host}/drain", get(show).post(set))
        .route("/gateways/rebalance", post(rebalance));
    routes.layer(DefaultBodyLimit::max(MAX_BODY)).with_state(cloud)
}

async fn show(State(cloud): State<Cloud>, Path(host): Path<String>) -> Result<Json<DrainStatus>> {
    cloud.cluster.catch_up().await?;
    let model = cloud.store.snapshot();
    Ok(Json(status(&model, find(&model, &host)?)))
}

async fn set(
    State(cloud): State<Cloud>,
    Extension(caller): Extension<Caller>,
    Path(host): Path<String>,
    body: Bytes,
) -> Result<Json<DrainStatus>> {
    let DrainRequest { draining } = serde_json::from_slice(&body).map_err(ApiError::malformed)?;
    if cloud.cluster.has_older_server() {
        let message = "An older server would put the work back. Upgrade every server first.";
        return Err(ApiError::conflict("UpgradeInProgress", message));
    }
    let status = cloud.write(caller, move |tx| {
        tx.change(find(tx.model(), &host)?.id, |node| {
            node.is_draining = draining;
            node.copied.retain(|_, _| draining);
        })?;
        Ok(status(tx.model(), find(tx.model(), &host)?))
    });
    let status = status.await?;
    tracing::info!(host = status.host, "a node {}", if draining { "drains" } else { "no longer drains" });
    Ok(Json(status))
}

fn find<'a>(model: &'a Model, host: &str) -> Result<&'a Node> {
    model.get(Node::id_of(host)).ok_or_else(|| {
        let message =
            format_args!("No node has the name {host:?}. `openstack network agent list` shows the hosts.");
        ApiError::not_found("NodeNotFound", message)
    })
}

fn status(model: &Model, node: &Node) -> DrainStatus {
    let routers = Vec::from_iter(model.referrers::<Router>(node.id));
    let ports = Vec::from_iter(model.referrers::<Port>(node.id).filter(|port| port.node() == Some(node.id)));
    let appliances =
        Vec::from_iter(ports.iter().filter_map(|port| model.referrers::<Appliance>(port.id).next()));
    let has_successor = |router: &Router| {
        router
            .gateway_nodes()
            .iter()
            .filter_map(|it| model.get(it.node))
            .any(|it| it.id != node.id && !it.is_draining)
    };
    let stuck_routers =
        routers.iter().filter(|router| !has_successor(router)).map(|it| RecordRef::from(it.id));
    let (active, others): (Vec<&Appliance>, Vec<_>) =
        appliances.iter().partition(|it| it.node(model) == Some(node.id));
    let is_finishing =
        |it: &&&Appliance| it.handover.as_ref().is_some_and(|it| it.step == HandoverStep::Finishing);
    let stuck_appliances = active.iter().filter(|it| it.candidates(model).iter().all(|&it| it == node.id));
    let stuck = stuck_routers.chain(stuck_appliances.map(|it| it.owner_record()));
    DrainStatus {
        host: node.host().into(),
        draining: node.is_draining,
        routers: routers.len(),
        appliances: appliances.len(),
        finishing: others.iter().filter(is_finishing).count(),
        stuck: stuck.filter_map(|record| Some(Label::of(model.stored(record)?).to_string())).collect(),
        ports: ports.len() - appliances.len(),
    }
}
