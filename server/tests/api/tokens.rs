//! `auth_strategy = keystone`, against a mock that can fail in the ways a real Keystone may.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{RawQuery, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use deuteron_server::{KeystoneConfig, Login};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_tungstenite::connect_async;

use crate::harness::*;

#[derive(Default)]
struct Keystone {
    logins: u32,
    validations: u32,
    /// The server's own tokens up to this one are refused.
    revoked: u32,
    last_request_id: String,
}

type Shared = Arc<Mutex<Keystone>>;

async fn log_in(State(keystone): State<Shared>) -> Response {
    let mut keystone = keystone.lock().unwrap();
    keystone.logins += 1;
    (StatusCode::CREATED, [("x-subject-token", keystone.logins.to_string())]).into_response()
}

/// A good token is the name of its role.
async fn validate(State(keystone): State<Shared>, RawQuery(query): RawQuery, headers: HeaderMap) -> Response {
    let [own, token] = ["x-auth-token", "x-subject-token"].map(|name| headers[name].to_str().unwrap());
    keystone.lock().unwrap().validations += 1;
    keystone.lock().unwrap().last_request_id = headers["x-openstack-request-id"].to_str().unwrap().into();
    if own.parse::<u32>().unwrap() <= keystone.lock().unwrap().revoked {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let mut body = json!({
        "expires_at": "2999-01-01T00:00:00.000000Z",
        "user": {"id": "u"}, "project": {"id": "p"}, "roles": [{"name": token}, {"name": "reader"}],
    });
    match token {
        "admin" | "member" | "service" => {}
        "expired" if query.unwrap().contains("allow_expired=1") => {
            body["expires_at"] = "2001-01-01T00:00:00Z".into()
        }
        "confined" if headers.contains_key("openstack-identity-access-rules") => {
            let rule = |service, path| json!({"service": service, "method": "GET", "path": path});
            body["application_credential"] = json!({"access_rules": [
                rule("network", "/v2.0/networks"), rule("network", "/v2.0/ports/{id}"),
                rule("network", "/deuteron/v1/hello"), rule("compute", "/**"), rule("load-balancer", "/**"),
            ]});
        }
        "of-a-domain" => body["project"] = json!(null),
        "garbled" => body = json!([]),
        "failing" => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        _ if token.starts_with("slow") => std::future::pending().await,
        _ => return StatusCode::NOT_FOUND.into_response(),
    }
    Json(json!({"token": body})).into_response()
}

async fn start(timeout: Duration) -> (Cloud, Shared) {
    start_with(|settings| settings.timeout = timeout).await
}

async fn start_with(configure: impl FnOnce(&mut KeystoneConfig)) -> (Cloud, Shared) {
    let (keystone, listener) = (Shared::default(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes =
        Router::new().route("/v3/auth/tokens", get(validate).post(log_in)).with_state(keystone.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let options =
        HashMap::from([("auth_url", &*url), ("username", "n"), ("password", "n"), ("project_name", "s")]);
    let login = Login::new(|key| options.get(key).map(|&value| value.into())).unwrap();
    let mut settings = KeystoneConfig { timeout: Duration::from_secs(60), ..KeystoneConfig::new(login) };
    configure(&mut settings);
    let cloud = Cloud::configured(|config| {
        config.keystone = Some(settings);
        config.http.metrics_token = Some("scraper".into());
        config.http.is_behind_proxy = true;
    });
    (cloud.await, keystone)
}

#[tokio::test]
async fn metrics_are_for_admins_and_the_scraper_and_health_for_all() {
    let (cloud, _) = start(Duration::from_secs(60)).await;
    for (header, value, status) in [
        ("x-roles", "admin", 401),
        ("x-auth-token", "member", 403),
        ("x-auth-token", "admin", 200),
        ("authorization", "Bearer scrape", 401),
        ("authorization", "Bearer scraper", 200),
    ] {
        assert_eq!(crate::monitoring::metrics(&cloud.with_header(header, value)).await.0, status, "{value}");
    }
    cloud.with_header("authorization", "Bearer scraper").get("networks").await.expect(401);
    cloud.get("/healthz").await.expect(200);
    cloud.get("/readyz").await.expect(200);
}

#[tokio::test]
async fn only_tokens_say_who_is_calling() {
    let (cloud, keystone) = start(Duration::from_secs(60)).await;
    let with = |token: &str| cloud.with_header("x-auth-token", token);
    cloud.get("/").await.expect(200);
    for path in ["networks", "extensions", "/v2.0/", "/deuteron/v1/hello"] {
        let answer = cloud
            .with_header("x-roles", "admin")
            .with_header("x-identity-status", "Confirmed")
            .get(path)
            .await;
        assert!(
            answer.headers["www-authenticate"]
                .to_str()
                .unwrap()
                .starts_with("Keystone uri=\"http://127.0.0.1:")
        );
        assert_has(&answer.expect(401)["error"], json!({"code": 401, "title": "Unauthorized"}));
    }

    let member = with("member").with_header("x-roles", "admin").with_header("x-project-id", "other");
    assert_eq!(member.network().await["project_id"], "p");
    member.get("/deuteron/v1/hello").await.expect(403);
    assert_eq!(keystone.lock().unwrap().validations, 1);
    for _ in 0..2 {
        with("unknown").get("networks").await.expect(401);
    }
    with(&"x".repeat(3000)).get("networks").await.expect(401);
    assert_eq!(keystone.lock().unwrap().validations, 2);
    with("admin").get("/deuteron/v1/hello").await.expect(200);
    with("of-a-domain").get("networks").await.expect(403);

    let port = member.port(&member.network().await, json!({"device_owner": "compute:nova"})).await;
    member.delete("port", &port).await.expect(403);
    member.with_header("x-service-token", "service").delete("port", &port).await.expect(204);
    for (user, service, status) in [
        ("member", "member", 401),
        ("member", "unknown", 401),
        ("expired", "service", 200),
        ("member", "", 200),
        ("expired", "", 401),
    ] {
        with(user).with_header("x-service-token", service).get("networks").await.expect(status);
    }
    // It is in the cache by now.
    with("expired").get("networks").await.expect(401);

    connect_async(format!("{}/deuteron/v1/agent", cloud.url.replace("http", "ws"))).await.unwrap();
    with("admin").with_header("x-forwarded-for", "192.0.2.1").get("/deuteron/v1/agent").await.expect(403);
}

#[tokio::test]
async fn access_rules_confine_a_credential_unless_a_service_passes_the_request_on() {
    let (cloud, _) = start_with(|_| {}).await;
    let confined = cloud.with_header("x-auth-token", "confined");
    for (path, status) in [
        ("networks?name=a", 200),
        ("ports/a", 404),
        ("lbaas/loadbalancers", 200),
        ("/deuteron/v1/hello", 403),
        ("ports", 401),
        ("ports/a/tags", 401),
    ] {
        assert_eq!(confined.get(path).await.status, status, "{path}");
    }
    confined.post("network", json!({})).await.expect(401);
    for (service, status) in [("service", 200), ("", 401), ("member", 401), ("unknown", 401)] {
        assert_eq!(
            confined.with_header("x-service-token", service).get("ports").await.status,
            status,
            "{service}"
        );
    }

    let (cloud, _) = start_with(|settings| {
        (settings.service_token_roles_required, settings.service_type) = (false, "other".into())
    })
    .await;
    for (service, status) in [("", 401), ("member", 200), ("confined", 401)] {
        let client = cloud.with_header("x-auth-token", "confined").with_header("x-service-token", service);
        assert_eq!(client.get("networks").await.status, status, "{service}");
    }
}

#[tokio::test]
async fn keystones_trouble_is_a_503() {
    let (cloud, keystone) = start(Duration::from_secs(60)).await;
    let status = async |token| cloud.with_header("x-auth-token", token).get("networks").await.status;
    assert_eq!((status("failing").await, status("garbled").await), (503, 503));
    keystone.lock().unwrap().revoked = 1;
    assert_eq!(status("member").await, 200);
    keystone.lock().unwrap().revoked = u32::MAX;
    assert_eq!((status("admin").await, status("member").await), (503, 200));
    assert_eq!(keystone.lock().unwrap().logins, 3);

    let (cloud, _) = start(Duration::from_millis(100)).await;
    cloud.with_header("x-auth-token", "slow").get("networks").await.expect(503);
}

#[tokio::test]
async fn keystone_is_told_the_global_request_id_or_else_the_requests_own() {
    let (cloud, keystone) = start(Duration::from_secs(60)).await;
    let global = format!("req-{NO_SUCH_ID}");
    for (token, sent) in [("admin", &*global), ("member", "malformed")] {
        let client = cloud.with_header("x-auth-token", token).with_header("x-openstack-request-id", sent);
        let answer = client.get("networks").await;
        let own = answer.headers["x-openstack-request-id"].to_str().unwrap();
        assert_ne!(own, sent);
        assert_eq!(keystone.lock().unwrap().last_request_id, if sent == global { sent } else { own });
    }
}

#[tokio::test]
async fn equal_validations_are_merged_and_clients_take_turns() {
    let (cloud, keystone) = start(Duration::from_secs(60)).await;
    let from = |hops: &str, token: &str| {
        cloud.with_header("x-forwarded-for", hops).with_header("x-auth-token", token)
    };
    let mut pending = tokio::task::JoinSet::new();
    let validations = || keystone.lock().unwrap().validations;
    for _ in 0..100 {
        pending.spawn(from("192.0.2.1", "slow").request("GET", "networks").send());
    }
    eventually(async || validations() > 0).await;
    from("192.0.2.1", "member").get("networks").await.expect(200);
    assert_eq!(validations(), 2);

    // The first hop is the client's own word, and the addresses of a /64 are one client.
    for number in 0..100 {
        let client = from(&format!("198.51.100.{number}, 2001:db8::{number}"), &format!("slow-{number}"));
        pending.spawn(client.request("GET", "networks").send());
    }
    eventually(async || validations() >= 2 + 16).await;
    from("192.0.2.2", "admin").get("networks").await.expect(200);
    assert_eq!(validations(), 2 + 16 + 1);
}
