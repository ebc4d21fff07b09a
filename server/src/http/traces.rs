//! Exports a span for each request to an OpenTelemetry collector.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::extract::Request;
use axum::http::HeaderMap;
use axum::middleware::Next;
use axum::response::Response;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_otlp::{Protocol, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter};

use super::metrics::method_name;
use crate::config::TraceExport;
use crate::request_id::RequestIds;
use crate::tls::TlsError;

const EXPORT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the last spans may hold up a server that is stopping.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer text from a client is cut, which bounds the memory of the spans that wait.
const MAX_TEXT: usize = 512;

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("cannot export traces; check the OTEL_* variables")]
    Exporter(#[from] opentelemetry_otlp::ExporterBuildError),
}

pub(crate) struct Traces {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Traces {
    pub fn start(export: &TraceExport) -> Result<Self, TraceError> {
        let http = export.tls.for_url(export.url.as_str()).blocking_http()?.timeout(EXPORT_TIMEOUT);
        // A blocking client cannot be built on a thread of the runtime.
        let http = std::thread::spawn(|| http.build()).join();
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_http_client(
                http.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(TlsError::Http)?,
            )
            .with_endpoint(export.url.as_str())
            .build()?;
        let resource = Resource::builder()
            .with_service_name(export.service_name.clone())
            .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(LoggingExporter { exporter, is_failing: false.into() })
            .build();
        Ok(Self { tracer: provider.tracer("deuteron"), provider })
    }

    /// Sends what is still waiting.
    pub async fn stop(&self) {
        let provider = self.provider.clone();
        drop(tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await);
    }

    pub(super) async fn record(
        &self,
        request: Request,
        route: Option<Arc<str>>,
        ids: &RequestIds,
        client: IpAddr,
        next: Next,
    ) -> Response {
        let (method, path) = (method_name(request.method()), request.uri().path());
        let mut attributes = vec![
            KeyValue::new("http.request.method", method),
            KeyValue::new("url.path", path.chars().take(MAX_TEXT).collect::<String>()),
            KeyValue::new("client.address", client.to_string()),
            KeyValue::new("openstack.request_id", ids.own.clone()),
        ];
        attributes.extend(ids.global.clone().map(|id| KeyValue::new("openstack.global_request_id", id)));
        let name = route.as_ref().map_or(method.into(), |route| format!("{method} {route}"));
        attributes.extend(route.map(|route| KeyValue::new("http.route", route)));

        let parent = parent(request.headers()).with_value(self.tracer.clone());
        let span = self.tracer.span_builder(name).with_kind(SpanKind::Server).with_attributes(attributes);
        let context = parent.with_span(span.start_with_context(&self.tracer, &parent));
        let response = next.run(request).with_context(context.clone()).await;
        let (span, status) = (context.span(), response.status());
        span.set_attribute(KeyValue::new("http.response.status_code", i64::from(status.as_u16())));
        if status.is_server_error() {
            span.set_status(Status::error(""));
        }
        span.end();
        response
    }
}

fn parent(headers: &HeaderMap) -> Context {
    let field = |name: &str| {
        let value = headers.get(name)?.to_str().ok().filter(|value| value.len() <= MAX_TEXT)?;
        Some((name.to_owned(), value.to_owned()))
    };
    let fields: HashMap<_, _> = ["traceparent", "tracestate"].into_iter().filter_map(field).collect();
    TraceContextPropagator::new().extract_with_context(&Context::new(), &fields)
}

/// Says in the log when exports start to fail, and when they work again.
#[derive(Debug)]
struct LoggingExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for LoggingExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.exporter.export(batch).await;
        match (self.is_failing.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            (false, Err(error)) => tracing::warn!("traces are lost until the collector takes them: {error}"),
            (true, Ok(())) => tracing::info!("the collector takes traces again"),
            _ => {}
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.exporter.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
