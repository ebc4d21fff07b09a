//! Traces, as a collector decodes them from OTLP.

use axum::Router;
use axum::body::Bytes;
use axum::http::HeaderMap;
use axum::routing::post;
use deuteron_server::TraceExport;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use prost::Message;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::harness::*;

const GLOBAL_ID: &str = "req-11111111-2222-4333-8444-555555555555";

fn exporting_to(listener: &TcpListener) -> TraceExport {
    let url = format!("http://{}/v1/traces", listener.local_addr().unwrap()).parse().unwrap();
    TraceExport { url, tls: Default::default(), service_name: "tested".into() }
}

fn attribute(attributes: &[KeyValue], key: &str) -> Option<String> {
    match attributes.iter().find(|pair| pair.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => Some(text),
        Value::IntValue(number) => Some(number.to_string()),
        other => panic!("{key} is {other:?}"),
    }
}

#[tokio::test]
async fn a_request_continues_its_callers_trace() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (export, (sender, mut exports)) = (exporting_to(&listener), mpsc::unbounded_channel());
    let collect = async move |headers: HeaderMap, body: Bytes| {
        assert_eq!(headers["content-type"], "application/x-protobuf");
        sender.send(ExportTraceServiceRequest::decode(body).unwrap()).unwrap();
    };
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(collect))).into_future());
    let cloud = Cloud::configured(|config| config.http.traces = Some(export)).await;

    let parent = |flags| format!("00-{}-{}-{flags}", "ab".repeat(16), "cd".repeat(8));
    let caller =
        cloud.with_header("traceparent", &parent("01")).with_header("x-openstack-request-id", GLOBAL_ID);
    let created = caller.post("network", json!({})).await;
    let malformed = cloud.with_header("traceparent", "00-x").with_header("x-openstack-request-id", "x");
    malformed.get(&format!("ports/{NO_SUCH_ID}?secret=1")).await.expect(404);
    cloud.with_header("traceparent", &parent("00")).get("subnets").await.expect(200);
    cloud.stop().await;

    let mut spans = Vec::new();
    for batch in std::iter::from_fn(|| exports.try_recv().ok()).flat_map(|export| export.resource_spans) {
        assert_eq!(attribute(&batch.resource.unwrap().attributes, "service.name").unwrap(), "tested");
        spans.extend(batch.scope_spans.into_iter().flat_map(|scope| scope.spans));
    }
    let names: Vec<_> = spans.iter().map(|span| &span.name).collect();
    assert_eq!(names, ["write to the database", "POST /v2.0/networks", "GET /v2.0/ports/{id}"]);
    let (write, create, show) = (&spans[0], &spans[1], &spans[2]);
    assert_eq!((&*create.trace_id, &*create.parent_span_id), (&[0xab; 16][..], &[0xcd; 8][..]));
    assert_eq!((&write.trace_id, &write.parent_span_id), (&create.trace_id, &create.span_id));
    assert_eq!(create.kind(), SpanKind::Server);
    for (key, value) in [
        ("http.response.status_code", "201"),
        ("openstack.request_id", created.headers["x-openstack-request-id"].to_str().unwrap()),
        ("openstack.global_request_id", GLOBAL_ID),
    ] {
        assert_eq!(attribute(&create.attributes, key).unwrap(), value);
    }
    assert!(show.trace_id != create.trace_id && show.parent_span_id.is_empty());
    assert_eq!(attribute(&show.attributes, "openstack.global_request_id"), None);
    assert_eq!(attribute(&show.attributes, "url.path").unwrap(), format!("/v2.0/ports/{NO_SUCH_ID}"));
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_requests_nor_the_stop() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let export = exporting_to(&silent);
    let cloud = Cloud::configured(|config| config.http.traces = Some(export)).await;
    // More than a batch, so that an export is under way.
    for _ in 0..600 {
        cloud.get("/").await.expect(200);
    }
    let _export = silent.accept().await.unwrap();
    cloud.network().await;
    cloud.stop().await;
}
