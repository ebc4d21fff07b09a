//! Counts and times the API's requests. Every label's values come from a list of our own.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::{Method, StatusCode};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::paths::{Paths, RESOURCE_PATHS};
use super::route_labels::RouteLabels;
use crate::resource;

const SECONDS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0];

#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct CountLabels {
    method: &'static str,
    route: Arc<str>,
    status: u16,
}

/// A histogram is many series, so it takes only the class of a status.
#[derive(Clone, Debug, Hash, PartialEq, Eq, EncodeLabelSet)]
struct DurationLabels {
    method: &'static str,
    route: Arc<str>,
    status: &'static str,
}

pub(crate) struct RequestMetrics {
    patterns: RouteLabels,
    counts: Family<CountLabels, Counter>,
    durations: Family<DurationLabels, Histogram>,
}

impl RequestMetrics {
    pub fn new(registry: &resource::Registry) -> Self {
        Self {
            patterns: RouteLabels::of(registry),
            counts: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        }
    }

    /// Such as `/v2.0/ports/{id}`. `None` for a path that is not served.
    pub(super) fn route(&self, request: &Request, paths: &Paths) -> Option<Arc<str>> {
        match request.extensions().get::<MatchedPath>()?.as_str() {
            path if path == RESOURCE_PATHS || paths.api_of(path).is_some() => {
                self.patterns.find(paths.split(request.uri().path())?.1).cloned()
            }
            matched => Some(matched.into()),
        }
    }

    pub fn record(&self, method: &Method, route: Option<Arc<str>>, status: StatusCode, took: Duration) {
        let (method, route) = (method_name(method), route.unwrap_or_else(|| "other".into()));
        self.counts
            .get_or_create(&CountLabels { method, route: route.clone(), status: status.as_u16() })
            .inc();
        let status = match status.as_u16() {
            ..200 => "1xx",
            200..300 => "2xx",
            300..400 => "3xx",
            400..500 => "4xx",
            500.. => "5xx",
        };
        self.durations.get_or_create(&DurationLabels { method, route, status }).observe(took.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("api_requests", "Requests answered", self.counts.clone());
        let help = "From a request's head to its answer's";
        registry.register("api_request_duration_seconds", help, self.durations.clone());
    }
}

pub(crate) fn method_name(method: &Method) -> &'static str {
    let known = ["GET", "POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS"];
    known.into_iter().find(|&name| method == name).unwrap_or("_OTHER")
}
