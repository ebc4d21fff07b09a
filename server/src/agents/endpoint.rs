//! The route that agents connect to, and the task that keeps their connections in step with the model.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::extract::State;
use axum::extract::ws::WebSocketUpgrade;
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use deuteron_protocol::{Credential, Hello, NodeReport, negotiate};
use deuteron_topology::{Enrolment, Model};
use tokio::sync::watch;

use super::connection::Connections;
use super::socket::{End, Socket};
use crate::Config;
use crate::cloud::Cloud;
use crate::cluster::ClusterView;
use crate::presence::{AgentVersion, Presence};

const MAX_MESSAGE: usize = 4 << 20;
const READ_BUFFER: usize = 8 << 10;
/// Changes that come closer together than this reach an agent as one.
const PLAN_PAUSE: Duration = Duration::from_millis(20);

pub(crate) fn routes(cloud: Cloud, presence: Arc<Presence>, config: &Config) -> Router {
    let (models, view) = (cloud.store.watch(), cloud.cluster.view.clone());
    let connections = Arc::new(Connections::new(cloud, presence, config));
    tokio::spawn(follow(Arc::downgrade(&connections), models, view));
    Router::new().route("/agent", get(upgrade)).with_state(connections)
}

async fn follow(
    connections: Weak<Connections>,
    mut models: watch::Receiver<Model>,
    mut view: watch::Receiver<ClusterView>,
) {
    let (mut before, mut reports_before) = (models.borrow().clone(), Model::default());
    loop {
        tokio::select! {
            changed = models.changed() => if changed.is_err() { return },
            Ok(()) = view.changed() => {}
        }
        let Some(connections) = connections.upgrade() else { return };
        // Any server may have deleted a node. A report is published only once its node is stored.
        let reports = connections.presence.reports().borrow().clone();
        let model = models.borrow().clone();
        let reported = reports.changes_since(&reports_before).filter_map(|change| change.after?.downcast());
        let changed = model.changes_since(&before).filter_map(|change| change.record.id());
        let deleted = reported.map(NodeReport::node).chain(changed).filter(|&node| model.get(node).is_none());
        deleted.for_each(|node| connections.presence.forget(node));
        if model.changes_since(&before).any(|change| change.record.id::<Enrolment>().is_some()) {
            connections.enrolments.send_replace(());
        }
        (before, reports_before) = (model, reports);
        drop(connections.current_planner());
        drop(connections);
        tokio::time::sleep(PLAN_PAUSE).await;
    }
}

/// An agent with no version in common still gets its WebSocket, over which it is told why it is refused.
async fn upgrade(
    State(connections): State<Arc<Connections>>,
    Extension(credential): Extension<Credential>,
    headers: HeaderMap,
    upgrade: WebSocketUpgrade,
) -> Response {
    let version =
        Hello::from_headers(|name| headers.get(name).map(HeaderValue::as_bytes)).and_then(|agent| {
            Ok(AgentVersion { protocol: negotiate(&agent, &Hello::of_server())?, release: agent.release })
        });
    let upgrade =
        upgrade.max_message_size(MAX_MESSAGE).max_frame_size(MAX_MESSAGE).read_buffer_size(READ_BUFFER);
    let response = upgrade.on_upgrade(async move |socket| {
        let host = if let Credential::Certificate { host, .. } = &credential { host.as_str() } else { "" };
        let mut socket = Socket::new(socket, host.into());
        let Err(end) = match version {
            Ok(version) => connections.serve(&mut socket, &credential, version).await,
            Err(error) => Err(End::Refused(error.to_string())),
        };
        socket.close(end).await;
    });
    (AppendHeaders(Hello::of_server().headers()), response).into_response()
}
