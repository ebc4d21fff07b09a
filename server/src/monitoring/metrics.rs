//! `/metrics`, in the text of OpenMetrics.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use deuteron_topology::Node;
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use super::Monitor;
use super::probe::TIMEOUT;
use crate::access::{Caller, OwnedBy};
use crate::error::{ApiError, Result};
use crate::http::OPERATOR_RULE;
use crate::identity::{Call, Client};
use crate::request_id::RequestIds;
use deuteron_store::OutboxStats;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn scrape(
    State(monitor): State<Arc<Monitor>>,
    Extension(ids): Extension<RequestIds>,
    Extension(client): Extension<Client>,
    headers: HeaderMap,
) -> Result<Response, Response> {
    // Metrics name hosts and show how busy they are, which is no tenant's business.
    if !has_token(&headers, monitor.config.http.metrics_token.as_deref()) {
        let credentials =
            monitor.http_state.identity.identify(Call::get("/metrics"), &headers, client, Some(&ids)).await;
        let credentials = credentials.map_err(IntoResponse::into_response)?;
        let caller = Caller::new(credentials, monitor.http_state.policy.clone(), Some(ids));
        caller.enforce(OPERATOR_RULE, &OwnedBy("")).map_err(IntoResponse::into_response)?;
    }
    Ok(monitor.text().await.map(|text| ([(header::CONTENT_TYPE, CONTENT_TYPE)], text)).into_response())
}

fn has_token(headers: &HeaderMap, token: Option<&str>) -> bool {
    let offered = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    // How long digests take to compare says nothing of the token.
    offered.zip(token).is_some_and(|((scheme, offered), token)| {
        scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(offered) == Sha256::digest(token)
    })
}

impl Monitor {
    /// A part that does not answer is left out, for the rest is needed most just then.
    async fn text(&self) -> Result<String> {
        let of_components = async {
            let mut registries = Vec::new();
            for component in &self.components {
                registries
                    .push((component.name, timeout(TIMEOUT, (component.metrics)()).await.ok().flatten()));
            }
            registries
        };
        let (mut parts, outbox_stats) =
            tokio::join!(of_components, timeout(TIMEOUT, self.store.outbox_stats()));
        parts.push(("database", outbox_stats.ok().and_then(Result::ok).map(outbox)));

        let (mut own, answering) = (self.own(), Family::<_, Gauge>::default());
        for (part, registry) in &parts {
            answering.get_or_create(&[("part", *part)]).set(registry.is_some().into());
        }
        own.register("part_up", "Whether a part of the server answered this scrape", answering);

        let mut text = String::new();
        let mut registries = [own].into_iter().chain(parts.into_iter().filter_map(|(_, registry)| registry));
        registries
            .try_for_each(|registry| encode_registry(&mut text, &registry))
            .and_then(|()| encode_eof(&mut text))
            .map_err(ApiError::internal)?;
        Ok(text)
    }

    fn own(&self) -> Registry {
        let (mut registry, model) = (Registry::with_prefix("deuteron"), self.store.snapshot());
        // A gauge, as readers of Prometheus's older text know no other type for it.
        let build = Family::<_, Gauge>::default();
        build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
        registry.register("build_info", "The version", build);
        self.http_state.requests.register(&mut registry);
        for (name, help, value) in [
            ("revision", "The number of the newest commit", model.revision().0),
            ("writes_waiting", "Writes that wait for the database", self.store.queue_length() as i64),
            ("agents", "Agents on record", model.all::<Node>().count() as i64),
            ("agents_connected", "Agents connected to this server", self.presence.connected().len() as i64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        registry
    }
}

fn outbox(outbox_stats: Vec<OutboxStats>) -> Registry {
    let (waiting, dropped) = (Family::<_, Gauge>::default(), Family::<_, Counter>::default());
    for backlog in outbox_stats {
        let labels = [("destination", backlog.destination)];
        waiting.get_or_create(&labels).set(backlog.bytes);
        dropped.get_or_create(&labels).inc_by(backlog.dropped.unsigned_abs());
    }
    let mut registry = Registry::with_prefix("deuteron_outbox");
    registry.register("backlog_bytes", "From the oldest undelivered message to the newest", waiting);
    registry.register("dropped_messages", "Messages lost because the outbox was full", dropped);
    registry
}
