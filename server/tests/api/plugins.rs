//! A plugin from outside the crate, which uses each way of building on the others.

use axum::http::Method;
use deuteron_server::ApiError;
use deuteron_server::plugins::ml2::network::NETWORK_ID;
use deuteron_server::plugins::ml2::port::{DEVICE_ID, DEVICE_OWNER};
use deuteron_server::resource::{
    Attribute, Input, Names, PROJECT_ID, Registry, Result, Scalar, Step, Transaction, parse,
};
use deuteron_topology::{Id, Link, Meta, Port, Record, standard_record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const OWNER: &str = "network:probe";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Probe {
    id: Id<Probe>,
    meta: Meta,
}

impl Record for Probe {
    standard_record!(200, "probe");
}

fn register(registry: &mut Registry) {
    registry
        .extension("probe", "Probe", "Probes.")
        .declare(Names { path: "probes", singular: "probe", plural: "probes", not_found: "ProbeNotFound" })
        .with_defaults(|_, meta| Ok(Probe { id: Id::random(), meta }))
        .with_name()
        .with_standard_attributes()
        .action(Method::PUT, "plug", plug)
        .created(|_, probe| {
            assert_ne!(probe.meta.name, "faulty");
            Ok(())
        })
        .deleted(|tx, probe| {
            let named = tx.model().referrers::<Port>(Link::device(&probe.id.to_string()));
            let ports: Vec<_> = named.filter(|port| port.device_owner == OWNER).map(|port| port.id).collect();
            ports.into_iter().try_for_each(|port| tx.delete(port))
        });
    registry.route(Method::GET, "probes/*/echo/*", |_, captures, _| Step::ok(&json!(captures)));
    let is_probe = |port: &Port, model: &deuteron_topology::Model| {
        port.device_owner == OWNER && port.device_id.parse().is_ok_and(|id| model.get::<Probe>(id).is_some())
    };
    registry
        .extend::<Port>()
        .attributes([Attribute::derived("is_probe", move |port, model| is_probe(port, model).into())
            .searchable(Scalar::Bool)])
        .before_delete(move |tx, port| match is_probe(port, tx.model()) {
            true => Err(ApiError::conflict("ServicePortInUse", "Delete the probe.")),
            false => Ok(()),
        });
}

fn plug(tx: &mut Transaction, probe: Id<Probe>, body: &Value) -> Result<Value> {
    let input = Input::default()
        .with(NETWORK_ID, parse::id(&body["network_id"])?)
        .with(PROJECT_ID, String::new())
        .with(DEVICE_OWNER, OWNER.into())
        .with(DEVICE_ID, probe.to_string());
    Ok(json!({"id": tx.as_admin(|tx| tx.create::<Port>(&input))?}))
}

#[tokio::test]
async fn a_plugin_adds_a_resource_and_builds_on_ports() {
    let cloud = Cloud::start_in(TempDir::new().unwrap(), |_| {}, register).await;
    let member = cloud.member_of("p");
    let network = cloud.create("network", json!({"shared": true})).await;
    cloud.subnet(&network, "10.0.0.0/24").await;
    let probe = member.create("probe", json!({"tags": ["t"]})).await;
    let plug = path("probe", &probe) + "/plug";
    cloud.member_of("other").send("PUT", &plug, on(&network, json!({}))).await.refused(404, "ProbeNotFound");
    member.get(&plug).await.refused(405, "HTTPMethodNotAllowed");
    assert_eq!(member.get("probes/a/echo/b%2Fc").await.expect(200), json!(["a", "b/c"]));
    member.send("PUT", "probes/a/echo/b", "").await.refused(405, "HTTPMethodNotAllowed");
    member.get("probes/a/echo/b/c").await.refused(404, "HTTPNotFound");
    let port = member.send("PUT", &plug, on(&network, json!({}))).await.expect(200);

    let cloud = Cloud::start_in(cloud.stop().await, |_| {}, register).await;
    assert_eq!(cloud.list("probe", "tags=t").await, std::slice::from_ref(&probe));
    assert_eq!(addresses(&cloud.list("port", "is_probe=true").await[0]), ["10.0.0.2"]);
    cloud.delete("port", &port).await.refused(409, "ServicePortInUse");
    cloud.delete("probe", &probe).await.expect(204);
    assert!(cloud.list("port", "").await.is_empty());
}

#[tokio::test]
async fn a_panic_in_a_plugin_loses_only_its_own_write() {
    let cloud = Cloud::start_in(TempDir::new().unwrap(), |_| {}, register).await;
    cloud.post("probe", json!({"name": "faulty"})).await.refused(500, "HTTPInternalServerError");
    let probe = cloud.create("probe", json!({})).await;
    assert_eq!(cloud.list("probe", "").await, [probe]);
}
