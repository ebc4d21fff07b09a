//! A cloud in memory with no quotas, in which a project has a routed network.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use deuteron_topology::{Datapath, NodeFacts, TunnelType};
use serde_json::{Value as Json, json};

use crate::fuzzing::Session;
use crate::resource::{Endpoint, Reply};
use crate::{Config, PlacementConfig, ServiceEndpoint, agents};

#[derive(Clone)]
pub struct Site {
    pub session: Session,
    /// In a path or a body, `<name>` stands for the id.
    ids: BTreeMap<&'static str, String>,
    nodes: usize,
}

/// The `n`th of many addresses that no prefix joins.
pub fn address(first_byte: u8, n: usize) -> Ipv4Addr {
    Ipv4Addr::from_bits((u32::from(first_byte) << 24) + 2 * n as u32 + 2)
}

/// The `n`th of many /28s.
pub fn prefix(first_byte: u8, n: usize) -> String {
    format!("{}/28", Ipv4Addr::from_bits((u32::from(first_byte) << 24) + 32 * n as u32))
}

pub fn body(reply: &Reply) -> Json {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

impl Site {
    pub fn new() -> Self {
        let mut config = Config::new(PathBuf::new());
        config.quotas = crate::default_quotas();
        config.quotas.0.values_mut().for_each(|limit| *limit = -1);
        config.placement =
            Some(PlacementConfig::new(None, ServiceEndpoint::Fixed("http://unused".parse().unwrap())));
        (config.max_dns_nameservers, config.max_subnet_host_routes) = (1000, 1000);
        config.max_allowed_address_pair = 1000;
        let mut site = Self { session: Session::empty(&config), ids: BTreeMap::new(), nodes: 0 };
        site.add_node();
        site.add("outside", "networks", json!({"router:external": true}));
        site.add(
            "public",
            "subnets",
            json!({"network_id": "<outside>", "ip_version": 4, "cidr": "198.18.0.0/16"}),
        );
        site.add("network", "networks", json!({}));
        site.add(
            "subnet",
            "subnets",
            json!({"network_id": "<network>", "ip_version": 4, "cidr": "10.0.0.0/16"}),
        );
        site.add("router", "routers", json!({"external_gateway_info": {"network_id": "<outside>"}}));
        site.send("PUT", "routers/<router>/add_router_interface", &json!({"subnet_id": "<subnet>"}));
        site.add(
            "port",
            "ports",
            json!({"network_id": "<network>", "fixed_ips": [{"ip_address": "10.0.0.10"}]}),
        );
        super::of_features().filter_map(|it| it.setup).for_each(|setup| setup(&mut site));
        site
    }

    pub fn add_node(&mut self) {
        self.nodes += 1;
        let facts = NodeFacts {
            local_ip: Some(address(100, self.nodes).into()),
            tunnel_types: [TunnelType::Vxlan].into(),
            vxlan_udp_port: NodeFacts::default_vxlan_port(),
            bridge_mappings: [].into(),
            integration_bridge: "br-int".into(),
            datapath: Datapath::Netdev,
            gateway: self.nodes == 1,
            availability_zone: NodeFacts::default_zone(),
            capabilities: Default::default(),
        };
        let host = format!("node{}", self.nodes);
        self.session.write(|tx| agents::store_report(tx, host, facts)).unwrap().unwrap();
    }

    pub fn endpoints(&self) -> impl Iterator<Item = &dyn Endpoint> {
        self.session.registry.endpoints()
    }

    /// The singular and the plural of the collection at `path`.
    pub fn names(&self, path: &str) -> (&'static str, &'static str) {
        let fits = |pattern: &str| match pattern.split_once('*') {
            Some((start, end)) => path.starts_with(start) && path.ends_with(end),
            None => pattern == path,
        };
        let names = self.endpoints().map(|it| it.names()).find(|names| fits(names.path)).expect(path);
        (names.singular, names.plural)
    }

    /// Gives the request ready to be sent, so that making it is not counted.
    pub fn prepare(&mut self, method: &str, path: &str, body: &Json) -> impl FnOnce() -> Reply {
        let fill = |text| {
            self.ids.iter().fold(text, |text: String, (name, id)| text.replace(&format!("<{name}>"), id))
        };
        let (path, body) =
            (fill(path.into()), if body.is_null() { String::new() } else { fill(body.to_string()) });
        move || {
            self.session.send(method, &path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
        }
    }

    pub fn send(&mut self, method: &str, path: &str, sent: &Json) -> Json {
        body(&self.prepare(method, path, sent)())
    }

    pub fn add(&mut self, name: &'static str, path: &str, record: Json) {
        let id = self.many(path, 1, |_| record.clone()).remove(0);
        self.ids.insert(name, id);
    }

    /// Gives their ids.
    pub fn many(&mut self, path: &str, count: usize, record: impl Fn(usize) -> Json) -> Vec<String> {
        let (_, plural) = self.names(path);
        let made = self.send("POST", path, &json!({plural: Vec::from_iter((0..count).map(record))}));
        made[plural].as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().into()).collect()
    }

    pub fn ports(&mut self, count: usize) -> Vec<String> {
        self.many("ports", count, |_| json!({"network_id": "<network>", "fixed_ips": []}))
    }
}
