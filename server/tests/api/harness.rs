use std::ops::Deref;
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use deuteron_protocol::{Feed, StatusUpdate};
use deuteron_server::resource::Registry;
use deuteron_server::{Config, Server};
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use crate::features;

pub const NO_SUCH_ID: &str = "11111111-2222-4333-8444-555555555555";

/// A running server. It is also an admin's client.
pub struct Cloud {
    admin: Client,
    pub feed: Feed,
    pub updates: watch::Sender<Vec<StatusUpdate>>,
    folder: TempDir,
    stop: oneshot::Sender<()>,
    serving: JoinHandle<std::io::Result<()>>,
}

pub fn database_in(folder: &TempDir) -> PathBuf {
    folder.path().join("state/db")
}

impl Cloud {
    pub async fn start() -> Self {
        Self::configured(|_| {}).await
    }

    pub async fn configured(configure: impl FnOnce(&mut Config)) -> Self {
        Self::start_in(TempDir::new().unwrap(), configure, |_| {}).await
    }

    pub async fn start_in(
        folder: TempDir,
        configure: impl FnOnce(&mut Config),
        plugin: impl FnOnce(&mut Registry),
    ) -> Self {
        let mut config = Config::new(database_in(&folder));
        config.quotas = deuteron_server::default_quotas();
        config.quotas.0.values_mut().for_each(|limit| *limit = -1);
        configure(&mut config);
        let server = Server::open_with(config, plugin).await.unwrap();
        let (feed, updates) = (server.feed(), watch::Sender::default());
        server.store_status_updates(updates.subscribe());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (stop, stopped) = oneshot::channel();
        let operator_routes = Router::new().route("/hello", get(async || "{}"));
        let serving = tokio::spawn(server.serve(listener, operator_routes, async { drop(stopped.await) }));
        deuteron_server::tls::install_provider();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { admin: Client { http, url, headers: HeaderMap::new() }, feed, updates, folder, stop, serving }
    }

    pub fn database(&self) -> PathBuf {
        database_in(&self.folder)
    }

    pub async fn stop(self) -> TempDir {
        drop(self.stop);
        self.serving.await.unwrap().unwrap();
        self.folder
    }

    pub async fn restart(self) -> Self {
        Self::start_in(self.stop().await, |_| {}, |_| {}).await
    }

    /// Fails if any record differs after `requests`.
    pub async fn unchanged_by<T>(&self, requests: impl Future<Output = T>) -> T {
        let before = self.feed.model.borrow().clone();
        let answer = requests.await;
        let after = self.feed.model.borrow().clone();
        assert_eq!(after.changes_since(&before).map(|change| change.record).collect::<Vec<_>>(), []);
        answer
    }
}

impl Deref for Cloud {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.admin
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    pub url: String,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn refused(self, status: u16, kind: &str) {
        let error = &self.body["NeutronError"];
        assert_eq!((self.status, error["type"].as_str()), (status, Some(kind)), "{}", self.body);
        assert!(error["message"].is_string() && error["detail"].is_string(), "{error}");
    }
}

/// `kind` is always a singular, such as "port".
impl Client {
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn member_of(&self, project: &str) -> Self {
        self.with_header("x-project-id", project).with_header("x-roles", "member,reader")
    }

    /// A path is below `/v2.0/` unless it starts with a slash.
    pub fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let url = format!("{}{}{path}", self.url, if path.starts_with('/') { "" } else { "/v2.0/" });
        self.http.request(method.parse().unwrap(), url).headers(self.headers.clone())
    }

    pub async fn send(&self, method: &str, path: &str, body: impl ToString) -> Answer {
        let response = self.request(method, path).body(body.to_string()).send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let body = response.bytes().await.unwrap();
        Answer {
            status,
            headers,
            body: if body.is_empty() { Value::Null } else { serde_json::from_slice(&body).unwrap() },
        }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, kind: &str, attributes: Value) -> Answer {
        self.send("POST", &collection(kind), json!({kind: attributes})).await
    }

    pub async fn put(&self, kind: &str, record: &Value, attributes: Value) -> Answer {
        self.send("PUT", &path(kind, record), json!({kind: attributes})).await
    }

    pub async fn delete(&self, kind: &str, record: &Value) -> Answer {
        self.send("DELETE", &path(kind, record), "").await
    }

    pub async fn create(&self, kind: &str, attributes: Value) -> Value {
        self.post(kind, attributes).await.expect(201)[kind].take()
    }

    pub async fn update(&self, kind: &str, record: &Value, attributes: Value) -> Value {
        self.put(kind, record, attributes).await.expect(200)[kind].take()
    }

    pub async fn show(&self, kind: &str, record: &Value) -> Value {
        self.get(&path(kind, record)).await.expect(200)[kind].take()
    }

    pub async fn list(&self, kind: &str, query: &str) -> Vec<Value> {
        let body = self.get(&format!("{}?{query}", collection(kind))).await.expect(200);
        body[collection(kind).rsplit('/').next().unwrap().replace('-', "_")].as_array().unwrap().clone()
    }

    pub async fn network(&self) -> Value {
        self.create("network", json!({})).await
    }

    pub async fn subnet(&self, network: &Value, cidr: &str) -> Value {
        self.create("subnet", subnet_on(network, cidr, json!({}))).await
    }

    pub async fn port(&self, network: &Value, attributes: Value) -> Value {
        self.create("port", on(network, attributes)).await
    }
}

pub fn id(record: &Value) -> &str {
    record["id"].as_str().unwrap()
}

/// One that lies below another record has that record's kind in `<>`.
pub fn collection(kind: &str) -> String {
    let others = features::ALL.iter().flat_map(|feature| feature.other_collections).copied();
    let mut of_features = features::kinds().map(|it| (it.name, it.collection)).chain(others);
    match of_features.find(|&(name, _)| name == kind) {
        Some((_, path)) => path.into(),
        None if kind == "service_profile" => "service_profiles".into(),
        None => format!("{kind}s").replace("policys", "policies").replace('_', "-"),
    }
}

pub fn path(kind: &str, record: &Value) -> String {
    format!("{}/{}", collection(kind), id(record))
}

pub fn on(network: &Value, mut attributes: Value) -> Value {
    attributes["network_id"] = network["id"].clone();
    attributes
}

pub fn subnet_on(network: &Value, cidr: &str, mut attributes: Value) -> Value {
    attributes["cidr"] = cidr.into();
    attributes["ip_version"] = if cidr.contains(':') { 6 } else { 4 }.into();
    on(network, attributes)
}

pub fn addresses(port: &Value) -> Vec<&str> {
    port["fixed_ips"].as_array().unwrap().iter().map(|ip| ip["ip_address"].as_str().unwrap()).collect()
}

pub fn names(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["name"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_has(record: &Value, attributes: Value) {
    for (name, value) in attributes.as_object().unwrap() {
        assert_eq!(record.get(name), Some(value), "{name} of {record}");
    }
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), poll).await.expect("the condition never held");
}
