//! The parts of the server's API that a lab uses.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use reqwest::Url;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::daemon::Daemon;
use crate::{Lab, Server, Session};

#[derive(Deserialize)]
pub struct SwitchState {
    pub node: String,
    pub bridge: String,
    pub connected: bool,
    pub in_sync: bool,
    /// Set if another server programs it.
    pub server: Option<String>,
}

#[derive(Deserialize)]
pub struct Agent {
    pub host: String,
    pub alive: bool,
}

#[derive(Deserialize)]
pub struct Port {
    pub id: Uuid,
    pub network_id: Uuid,
    pub mac_address: String,
    pub admin_state_up: bool,
    pub status: String,
    pub device_owner: String,
    pub fixed_ips: Vec<FixedIp>,
    #[serde(rename = "binding:vif_type")]
    pub vif_type: String,
    #[serde(rename = "binding:host_id")]
    pub host: String,
    #[serde(rename = "binding:profile")]
    pub profile: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct FixedIp {
    pub subnet_id: Uuid,
    pub ip_address: IpAddr,
}

#[derive(Deserialize)]
pub struct Network {
    pub admin_state_up: bool,
    pub mtu: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Subnet {
    pub cidr: IpNet,
    pub enable_dhcp: bool,
    pub gateway_ip: Option<IpAddr>,
    pub dns_nameservers: Vec<IpAddr>,
    pub host_routes: Vec<Route>,
    pub ipv6_address_mode: Option<Ipv6Mode>,
    pub ipv6_ra_mode: Option<Ipv6Mode>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ipv6Mode {
    #[serde(rename = "slaac")]
    Slaac,
    #[serde(rename = "dhcpv6-stateless")]
    Stateless,
    #[serde(rename = "dhcpv6-stateful")]
    Stateful,
}

#[derive(Serialize, Deserialize)]
pub struct Route {
    pub destination: IpNet,
    pub nexthop: IpAddr,
}

pub struct Api {
    client: Client,
    url: String,
    name: String,
    server: Daemon,
    session: Arc<Session>,
}

/// A client for plain HTTP on loopback, which loads no certificates.
pub fn plain_http() -> ClientBuilder {
    // This fails only if a provider is in place already.
    #[expect(deprecated, reason = "ring lacks only post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().tls_certs_only([])
}

impl Lab {
    /// Of the first server that runs.
    pub(crate) fn api(&self) -> Result<Api> {
        self.api_of(self.running_servers().next().unwrap_or(&self.servers()[0]))
    }

    pub(crate) fn api_of(&self, server: &Server) -> Result<Api> {
        let client = plain_http().timeout(self.timeout).build()?;
        Ok(Api {
            client,
            url: server.url(),
            name: server.name.clone(),
            server: self.server(server),
            session: self.session.clone(),
        })
    }
}

impl Api {
    pub fn switches(&self) -> Result<Vec<SwitchState>> {
        self.answer(self.client.get(format!("{}/deuteron/v1/switches", self.url)), "switches")
    }

    pub fn join_token(&self, host: &str) -> Result<String> {
        let request = self.client.post(format!("{}/deuteron/v1/join-tokens", self.url));
        self.answer(request.json(&json!({"host": host, "seconds": 3600})), "token")
    }

    pub fn agents(&self) -> Result<Vec<Agent>> {
        self.answer(self.client.get(format!("{}/v2.0/agents", self.url)), "agents")
    }

    pub fn show<T: DeserializeOwned>(&self, kind: &str, id: Uuid) -> Result<T> {
        self.answer(self.client.get(format!("{}/v2.0/{kind}s/{id}", self.url)), kind)
    }

    pub fn find_port(&self, id_or_name: &str) -> Result<Port> {
        for key in ["id", "name"] {
            if key == "id" && Uuid::parse_str(id_or_name).is_err() {
                continue;
            }
            let url = Url::parse_with_params(&format!("{}/v2.0/ports", self.url), [(key, id_or_name)])?;
            let mut ports: Vec<Port> = self.answer(self.client.get(url), "ports")?;
            match ports.len() {
                0 => {}
                1 => return Ok(ports.remove(0)),
                count => bail!("{count} ports are named {id_or_name:?}: give an id"),
            }
        }
        bail!("no port has the id or name {id_or_name:?}")
    }

    pub fn bind(&self, port: Uuid, host: &str, instance: Uuid) -> Result<Port> {
        self.update(
            port,
            json!({"binding:host_id": host, "device_owner": "compute:nova", "device_id": instance}),
        )
    }

    /// Frees the port, if it still exists and is the instance's.
    pub fn unbind(&self, port: Uuid, instance: Uuid) -> Result<()> {
        let url = format!("{}/v2.0/ports?id={port}&device_id={instance}", self.url);
        for port in self.answer::<Vec<Port>>(self.client.get(url), "ports")? {
            self.update(port.id, json!({"binding:host_id": "", "device_owner": "", "device_id": ""}))?;
        }
        Ok(())
    }

    pub fn set_profile(&self, port: Uuid, profile: &Map<String, Value>) -> Result<()> {
        self.update(port, json!({"binding:profile": profile})).map(drop)
    }

    pub fn add_binding(&self, port: Uuid, host: &str) -> Result<()> {
        let request = self.client.post(self.bindings(port));
        self.send(request.json(&json!({"binding": {"host": host, "vnic_type": "normal"}}))).map(drop)
    }

    pub fn activate_binding(&self, port: Uuid, host: &str) -> Result<()> {
        self.send(self.client.put(format!("{}/{host}/activate", self.bindings(port)))).map(drop)
    }

    pub fn delete_binding(&self, port: Uuid, host: &str) -> Result<()> {
        self.send(self.client.delete(format!("{}/{host}", self.bindings(port)))).map(drop)
    }

    fn bindings(&self, port: Uuid) -> String {
        format!("{}/v2.0/ports/{port}/bindings", self.url)
    }

    fn update(&self, port: Uuid, changes: Value) -> Result<Port> {
        let request = self.client.put(format!("{}/v2.0/ports/{port}", self.url));
        self.answer(request.json(&json!({"port": changes})), "port")
    }

    fn answer<T: DeserializeOwned>(&self, request: RequestBuilder, key: &str) -> Result<T> {
        let body: Value = self.send(request)?.json()?;
        T::deserialize(&body[key]).with_context(|| format!("cannot read the server's {key}"))
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        // Whatever listens on the port of a stopped server is not ours.
        ensure!(self.server.is_running(), "{0} is down: run `deuteron lab start {0}` first", self.name);
        let response =
            self.session.send(request).with_context(|| format!("cannot ask the server at {}", self.url))?;
        let status = response.status();
        if !status.is_success() {
            bail!("the server answered {status}: {}", response.text()?);
        }
        Ok(response)
    }
}
