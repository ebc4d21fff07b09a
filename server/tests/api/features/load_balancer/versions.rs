//! The version documents, as Neutron's clients and Octavia's read them.

use std::collections::HashMap;

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use deuteron_server::{KeystoneConfig, Login};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::harness::*;

async fn versions(client: &Client, path: &str) -> Vec<Value> {
    client.get(path).await.expect(200)["versions"].as_array().unwrap().clone()
}

fn current(versions: &[Value]) -> Vec<&str> {
    versions.iter().filter(|it| it["status"] == "CURRENT").map(id).collect()
}

#[tokio::test]
async fn both_roots_list_octavias_versions_in_order_and_link_to_what_is_served() {
    let cloud = Cloud::start().await;
    let wanted = Vec::from_iter((0..=16).map(|minor| format!("v2.{minor}")));
    for (path, link, currents) in [
        ("/", "/v2.0/", &["v2.0", "v2.16"][..]),
        ("/load-balancer", "/load-balancer/v2.0/", &["v2.16"]),
        ("/load-balancer/", "/load-balancer/v2.0/", &["v2.16"]),
    ] {
        let listed = versions(&cloud, path).await;
        assert_eq!(Vec::from_iter(listed.iter().map(id)), wanted);
        assert_eq!(current(&listed), currents);
        let links = json!([{"rel": "self", "href": format!("{}{link}", cloud.url)}]);
        assert!(listed.iter().all(|version| version["links"] == links), "{listed:?}");
        cloud.get(&format!("{link}lbaas/loadbalancers")).await.expect(200);
    }
    cloud.get("/load-balancer/v2.0/networks").await.expect(404);
}

#[tokio::test]
async fn pages_stay_below_the_load_balancers_root() {
    let cloud = Cloud::start().await;
    let subnet = cloud.subnet(&cloud.network().await, "10.0.0.0/24").await;
    let (path, body) =
        ("/load-balancer/v2/lbaas/loadbalancers", json!({"loadbalancer": {"vip_subnet_id": id(&subnet)}}));
    cloud.send("POST", path, &body).await.expect(201);
    cloud.send("POST", path, &body).await.expect(201);
    let page = cloud.get(&format!("{path}?limit=1")).await.expect(200);
    let next = page["loadbalancers_links"][0]["href"].as_str().unwrap().strip_prefix(&cloud.url).unwrap();
    assert!(next.starts_with("/load-balancer/v2.0/lbaas/loadbalancers?"), "{next}");
    assert_ne!(cloud.get(next).await.expect(200)["loadbalancers"][0], page["loadbalancers"][0]);
    assert!(cloud.get(&format!("{path}/{NO_SUCH_ID}")).await.expect(404)["faultstring"].is_string());
}

#[tokio::test]
async fn without_load_balancers_there_is_only_neutrons_version() {
    let cloud =
        Cloud::configured(|config| config.disabled_services = ["lbaasv2"].map(Into::into).into()).await;
    let links = json!([{"rel": "self", "href": format!("{}/v2.0/", cloud.url)}]);
    assert_eq!(versions(&cloud, "/").await, [json!({"id": "v2.0", "status": "CURRENT", "links": links})]);
    cloud.get("/load-balancer").await.expect(404);
}

/// Any token but `bad` is good, and is the `load-balancer` URL of its own catalogue, or `none`.
async fn keystone() -> KeystoneConfig {
    let log_in = async || (StatusCode::CREATED, [("x-subject-token", "own")]);
    let validate = async |headers: HeaderMap| {
        let token =
            json!({"expires_at": "2999-01-01T00:00:00Z", "user": {"id": "u"}, "project": {"id": "p"}});
        let status = if headers["x-subject-token"] == "bad" { StatusCode::NOT_FOUND } else { StatusCode::OK };
        (status, Json(json!({"token": token})))
    };
    let catalogue = async |headers: HeaderMap| {
        let service = |kind, url| json!({"type": kind, "endpoints": [{"interface": "public", "url": url}]});
        let mut services = vec![service("network", "http://cloud.test:9696/")];
        match headers["x-auth-token"].to_str().unwrap() {
            "failing" => return StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            "none" | "bad" => {}
            url => services.push(service("load-balancer", url)),
        }
        Json(json!({"catalog": services})).into_response()
    };
    let routes = Router::new()
        .route("/v3/auth/tokens", get(validate).post(log_in))
        .route("/v3/auth/catalog", get(catalogue));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let options =
        HashMap::from([("auth_url", &*url), ("username", "n"), ("password", "n"), ("project_name", "s")]);
    KeystoneConfig::new(Login::new(|key| options.get(key).map(|&value| value.into())).unwrap())
}

#[tokio::test]
async fn the_root_is_neutrons_alone_only_where_the_callers_catalogue_shows_it() {
    let keystone = keystone().await;
    let cloud = Cloud::configured(|config| config.keystone = Some(keystone)).await;
    assert_eq!(current(&versions(&cloud, "/").await), ["v2.0", "v2.16"]);
    for (host, token, last) in [
        ("cloud.test:9696", "http://cloud.test:9696/load-balancer", "v2.0"),
        ("cloud.test:9696", "none", "v2.0"),
        ("cloud.test:9696", "http://cloud.test:9696", "v2.16"),
        // A proxy may lead any other URL to this root.
        ("cloud.test:9696", "https://balancers.test", "v2.16"),
        ("proxy.test", "http://proxy.test/load-balancer", "v2.16"),
        ("cloud.test:9696", "failing", "v2.16"),
        ("cloud.test:9696", "bad", "v2.16"),
    ] {
        let client = cloud.with_header("host", host).with_header("x-auth-token", token);
        assert_eq!(versions(&client, "/").await.last().map(id), Some(last), "{host} with {token}");
        assert_eq!(versions(&client, "/load-balancer").await.last().map(id), Some("v2.16"));
    }
}
