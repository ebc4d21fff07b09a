//! What a lab consists of: its nodes, their addresses and everyone's configuration.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

const MAX_SERVERS: u32 = 9;
const MAX_NODES: u8 = 250;
const MAX_PHYSNETS: u8 = 16;

/// What the user asks of `lab up`.
pub struct Options {
    pub nodes: u32,
    pub compute_only: u32,
    pub physnets: u32,
    pub servers: u32,
    pub port: u16,
    pub database: Option<String>,
    pub config_files: Vec<PathBuf>,
    /// What those files name on the host's loopback. The nodes reach it by TCP and UDP.
    pub loopback_services: Vec<SocketAddr>,
    /// `None` takes the kernel's where there is one.
    pub datapath: Option<Datapath>,
    /// Whether the userspace datapath takes unfinished checksums and long segments.
    pub tso: bool,
}

impl Options {
    /// The nodes asked for, or why there can be no such lab.
    pub(crate) fn checked_nodes(&self) -> Result<Vec<Node>> {
        ensure!((1..=MAX_SERVERS).contains(&self.servers), "--servers must be from 1 to {MAX_SERVERS}");
        ensure!(
            self.servers == 1 || self.database.as_ref().is_some_and(|url| !url.starts_with("sqlite")),
            "several --servers need a --database on PostgreSQL, MariaDB or MySQL"
        );
        ensure!((1..=MAX_NODES.into()).contains(&self.nodes), "--nodes must be from 1 to {MAX_NODES}");
        ensure!(self.compute_only <= self.nodes, "--compute-only cannot exceed --nodes ({})", self.nodes);
        ensure!(
            (1..=MAX_PHYSNETS.into()).contains(&self.physnets),
            "--physnets must be from 1 to {MAX_PHYSNETS}"
        );
        let highest = 65_536 - self.servers;
        ensure!((1..=highest).contains(&self.port.into()), "--port must be from 1 to {highest}");
        let node = |number: u32| Node {
            name: format!("node{number}"),
            number: number as u8,
            physnet_count: if number + self.compute_only <= self.nodes { self.physnets as u8 } else { 0 },
        };
        Ok((1..=self.nodes).map(node).collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", parse_err_ty = String, parse_err_fn = unknown_datapath)]
pub enum Datapath {
    Kernel,
    Userspace,
}

fn unknown_datapath(_: &str) -> String {
    "expected `kernel` or `userspace`".into()
}

impl Datapath {
    /// Its name in a bridge's `datapath_type`.
    pub fn ovs_name(self) -> &'static str {
        match self {
            Self::Kernel => "system",
            Self::Userspace => "netdev",
        }
    }
}

/// All that `lab up` decided, kept for the commands that follow.
#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Sets this lab's namespaces apart from every other's.
    pub namespace_prefix: String,
    /// Whether the folder itself goes when the lab does.
    pub made_dir: bool,
    pub datapath: Datapath,
    #[serde(default)]
    pub tso: bool,
    pub nodes: Vec<Node>,
    pub physnet_count: u8,
    pub servers: Vec<Server>,
    pub database: Option<String>,
    pub config_files: Vec<PathBuf>,
    pub loopback_services: BTreeSet<SocketAddr>,
}

impl Plan {
    pub fn physnets(&self) -> impl Iterator<Item = Physnet> {
        (1..=self.physnet_count).map(Physnet)
    }

    /// The addresses of the host's loopback that every node reaches on its own, by TCP.
    pub fn relayed(&self) -> BTreeSet<SocketAddr> {
        self.loopback_services
            .iter()
            .copied()
            .chain(self.servers.iter().flat_map(Server::addresses))
            .collect()
    }

    pub fn server_config(&self) -> String {
        let list = |suffix: &str| {
            self.physnets().map(|physnet| physnet.name() + suffix).collect::<Vec<_>>().join(",")
        };
        format!(
            "[deuteron]\nmetadata_address = {METADATA_ADDRESS}\n\n\
             [ml2_type_flat]\nflat_networks = {}\n\n[ml2_type_vlan]\nnetwork_vlan_ranges = {}\n\n\
             [quotas]\nquota_network = -1\nquota_subnet = -1\nquota_port = -1\nquota_router = -1\n\
             quota_floatingip = -1\nquota_security_group = -1\nquota_security_group_rule = -1\n\
             quota_firewall_group = -1\nquota_firewall_policy = -1\nquota_firewall_rule = -1\n\
             quota_loadbalancer = -1\nquota_vpnservice = -1\n",
            list(""),
            list(":1:4094")
        )
    }
}

/// Not the standard address, so that no lab packet can be meant for a real metadata service.
pub const METADATA_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 254);

#[derive(Serialize, Deserialize)]
pub struct Server {
    pub name: String,
    pub api_port: u16,
    pub openflow_port: u16,
}

impl Server {
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.api_port)
    }

    pub(crate) fn addresses(&self) -> [SocketAddr; 2] {
        [self.api_port, self.openflow_port].map(|port| (Ipv4Addr::LOCALHOST, port).into())
    }
}

/// One hypervisor, with its own Open vSwitch and agent.
#[derive(Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    number: u8,
    physnet_count: u8,
}

impl Node {
    pub fn tunnel_ip(&self) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, self.number)
    }

    /// The bridges that the controller programs.
    pub fn bridges(&self) -> Vec<String> {
        ["br-int".into(), "br-tun".into()].into_iter().chain(self.physnets().map(Physnet::bridge)).collect()
    }

    pub(crate) fn physnets(&self) -> impl Iterator<Item = Physnet> {
        (1..=self.physnet_count).map(Physnet)
    }

    pub(crate) fn is_gateway(&self) -> bool {
        self.physnet_count > 0
    }

    pub(crate) fn agent_config(&self, datapath: Datapath) -> String {
        let mappings: Vec<_> =
            self.physnets().map(|physnet| format!("{}:{}", physnet.name(), physnet.bridge())).collect();
        format!("[ovs]\ndatapath_type = {}\nbridge_mappings = {}\n", datapath.ovs_name(), mappings.join(","))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Physnet(pub u8);

impl Physnet {
    pub fn name(self) -> String {
        format!("physnet{}", self.0)
    }

    pub fn bridge(self) -> String {
        if self.0 == 1 { "br-ex".into() } else { format!("br-ex{}", self.0) }
    }

    /// The interface by which a node is on this network.
    pub fn uplink(self) -> String {
        format!("eth{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_nodes_are_compute_only() {
        let options = Options {
            nodes: 3,
            compute_only: 1,
            physnets: 2,
            servers: 1,
            port: 9696,
            database: None,
            config_files: vec![],
            loopback_services: vec![],
            datapath: None,
            tso: false,
        };
        let nodes = options.checked_nodes().unwrap();
        assert_eq!(nodes[1].bridges(), ["br-int", "br-tun", "br-ex", "br-ex2"]);
        assert_eq!(
            nodes[1].agent_config(Datapath::Userspace),
            "[ovs]\ndatapath_type = netdev\nbridge_mappings = physnet1:br-ex,physnet2:br-ex2\n"
        );
        assert_eq!(nodes[2].bridges(), ["br-int", "br-tun"]);
        assert!(!nodes[2].is_gateway());
    }
}
