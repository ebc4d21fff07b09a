//! Continues a request's OpenTelemetry trace in the work that it causes.

use std::collections::HashMap;

use axum::http::{HeaderMap, HeaderName};
use opentelemetry::Context;
use opentelemetry::context::FutureExt;
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{SpanKind, TraceContextExt, Tracer};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracer;

/// Gives `work` a span of its own, if it is part of a request that is traced.
pub(crate) async fn in_span<T>(name: &'static str, work: impl Future<Output = T>) -> T {
    let parent = Context::current();
    let Some(tracer) = parent.get::<SdkTracer>() else { return work.await };
    let span = tracer.span_builder(name).with_kind(SpanKind::Client).start_with_context(tracer, &parent);
    work.with_context(parent.with_span(span)).await
}

/// The headers that let another service continue the current trace.
pub(crate) fn propagation_headers() -> HeaderMap {
    let mut fields = HashMap::<String, String>::new();
    TraceContextPropagator::new().inject_context(&Context::current(), &mut fields);
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    fields
        .filter_map(|(name, value)| Some((HeaderName::try_from(name).ok()?, value.try_into().ok()?)))
        .collect()
}
