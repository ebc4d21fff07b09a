//! A lab with an external network and a router on it.

use std::net::Ipv4Addr;
use std::ops::Deref;

use reqwest::Method;
use serde_json::{Value, json};

use crate::frame;
use crate::{Guest, Lab, Link, Record, wait_until};

/// The external subnet's gateway.
pub const UPSTREAM: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
/// An address of `outside` that is reached only through [`UPSTREAM`].
pub const INTERNET: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub struct Site {
    lab: Lab,
    pub external: Record,
    pub router: Record,
}

impl Site {
    /// node1 and node2 are gateways, and node3 has tunnels alone.
    pub fn up() -> Self {
        Self::on(Lab::up("--nodes 3 --compute-only 1"), json!({}))
    }

    /// `subnet` holds further fields of the external subnet.
    pub fn on(lab: Lab, mut subnet: Value) -> Self {
        lab.exec("outside", &format!("ip address add {INTERNET}/32 dev lo"));
        let fields = json!({
            "router:external": true,
            "provider:network_type": "flat",
            "provider:physical_network": "physnet1",
        });
        let external = lab.api.create("network", fields);
        subnet["enable_dhcp"] = false.into();
        lab.api.subnet(&external, "203.0.113.0/24", subnet);
        let router =
            lab.api.create("router", json!({"external_gateway_info": {"network_id": external.id()}}));
        Self { lab, external, router }
    }

    /// Also waits for BFD to be up and at full pace, as after a node has returned.
    pub fn settle(&self) {
        self.wait_for_bfd(|port| port != "echo-up");
    }

    /// Also waits for the slow session by which each node knows that it has not just started.
    pub fn settle_fully(&self) {
        self.wait_for_bfd(|_| true);
    }

    fn wait_for_bfd(&self, is_awaited: impl Fn(&str) -> bool) {
        // A session starts slowly, and speeds up only once both ends agree.
        let is_starting = |session: &str| {
            is_awaited(session.split(' ').next().unwrap())
                && (session.contains("Approx 1000ms") || session.contains("Forwarding: false"))
        };
        self.lab.settle();
        for node in self.parts.nodes() {
            wait_until("BFD is up", || {
                !self.exec(&node.name, "ovs-appctl bfd/show").split("---- ").any(is_starting)
            });
        }
        // A new echo gets its flows only once it is up.
        self.lab.settle();
    }

    /// One more router with a gateway.
    pub fn add_router(&self) -> Record {
        self.api.create("router", json!({"external_gateway_info": {"network_id": self.external.id()}}))
    }

    /// A network behind the site's first router.
    pub fn inside(&self, network_type: &str, cidr: &str) -> Record {
        self.behind(&self.router, network_type, cidr)
    }

    pub fn vlan_on(&self, physnet: &str, cidr: &str) -> Record {
        let fields = json!({"provider:network_type": "vlan", "provider:physical_network": physnet, "provider:segmentation_id": 7});
        let network = self.api.create("network", fields);
        self.api.add_interface(&self.router, &self.api.subnet(&network, cidr, json!({})));
        network
    }

    pub fn behind(&self, router: &Record, network_type: &str, cidr: &str) -> Record {
        let network = self.api.show(&self.api.network(network_type, cidr));
        self.interface(router, "add", json!({"subnet_id": network["subnets"][0]}));
        network
    }

    /// `verb` is `add` or `remove`.
    #[track_caller]
    pub fn interface(&self, router: &Record, verb: &str, named: Value) {
        let path = format!("/v2.0/routers/{}/{verb}_router_interface", router.id());
        let (status, answer) = self.api.request(Method::PUT, &path, Some(named));
        assert_eq!(status, 200, "{answer}");
    }

    pub fn floating_ip(&self, port: &Record) -> (Record, Ipv4Addr) {
        let fields = json!({"floating_network_id": self.external.id(), "port_id": port.id()});
        let record = self.api.create("floatingip", fields);
        let address = record.text("floating_ip_address").parse().unwrap();
        (record, address)
    }

    /// What each node with the physical network sends to it.
    pub fn uplinks(&self) -> Vec<(String, Link)> {
        let nodes = self.parts.nodes().iter().filter(|node| node.bridges().contains(&"br-ex".into()));
        nodes
            .map(|node| (node.name.clone(), self.host("wire").link(&format!("{}-eth1", node.name))))
            .collect()
    }

    /// Pulls the cable of a node's uplink, or puts it back.
    pub fn set_carrier(&self, node: &str, is_up: bool) {
        self.exec("wire", &format!("ip link set {node}-eth1 {}", if is_up { "up" } else { "down" }));
    }

    /// The same for the cable of its tunnel network.
    pub fn set_tunnel_carrier(&self, node: &str, is_up: bool) {
        self.exec("wire", &format!("ip link set {node}-eth0 {}", if is_up { "up" } else { "down" }));
    }

    /// Leaves the uplink its carrier, but takes it off the physical network, or puts it back.
    pub fn set_upstream(&self, node: &str, is_joined: bool) {
        let master = if is_joined { "master physnet1" } else { "nomaster" };
        self.exec("wire", &format!("ip link set {node}-eth1 {master}"));
    }

    /// The first router's gateways as the server has them, the active one first.
    pub fn gateways(&self) -> Vec<String> {
        let (_, answer) =
            self.api.request(Method::GET, &format!("/v2.0/routers/{}/l3-agents", self.router.id()), None);
        answer["agents"]
            .as_array()
            .unwrap()
            .iter()
            .map(|agent| agent["host"].as_str().unwrap().into())
            .collect()
    }

    /// The one node by which a guest's packets leave.
    pub fn exit_of(&self, guest: &Guest) -> String {
        let (mut uplinks, socket) = (self.uplinks(), guest.udp((guest.ip(), 0)));
        let mut exits = Vec::new();
        wait_until("a packet leaves", || {
            socket.send_to(b"<exit>", (INTERNET, 9)).unwrap();
            for (node, link) in &mut uplinks {
                if link.received().iter().any(|frame| frame::has_mark(frame, "exit")) {
                    exits.push(node.clone());
                }
            }
            !exits.is_empty()
        });
        assert_eq!(exits.len(), 1, "{} leaves by {exits:?}", guest.name);
        exits.remove(0)
    }
}

/// A router's first address on the external network.
pub fn gateway_ip(router: &Record) -> Ipv4Addr {
    router["external_gateway_info"]["external_fixed_ips"][0]["ip_address"].as_str().unwrap().parse().unwrap()
}

impl Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}
