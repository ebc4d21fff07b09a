//! Two tenants with the same addresses, each with a router, floating IPs and a load balancer, and a third with a VPN.

use std::net::{Ipv4Addr, SocketAddr};

use deuteron_tests::calls::Responder;
use deuteron_tests::site::Site;
use deuteron_tests::{Guest, Record, json, merged};

use super::{NODES, STABLE};
use crate::features::load_balancer::{Balancer, MEMBER_PORT};
use deuteron_tests::vpn::{self, HERE, Peer};

pub const NAMES: [&str; 2] = ["red", "blue"];

pub struct Tenant {
    pub name: &'static str,
    pub network: Record,
    /// One on each node, in their order.
    pub guests: Vec<Guest>,
    /// On the second stable node, and on a VLAN behind the same router.
    pub routed: Guest,
    /// On the first stable node, and on that VLAN.
    pub on_vlan: Guest,
    /// Those of the guests on the first stable node and on the first faulty one.
    pub floating_ips: [Ipv4Addr; 2],
    /// An HTTP listener with a monitor. All but the first of `guests` are its members.
    pub web: SocketAddr,
    _members: Vec<Responder>,
}

pub struct Tenants {
    pub all: [Tenant; 2],
    /// On a stable node, behind the router with the VPN.
    pub vpn_guest: Guest,
    _peer: Peer,
}

impl Tenant {
    fn boot(site: &Site, name: &'static str) -> Self {
        let api = site.api.in_project(name);
        let router =
            api.create("router", json!({"external_gateway_info": {"network_id": site.external.id()}}));
        let [network, vlan] = [("vxlan", "10.0.0.0/24"), ("vlan", "10.0.1.0/24")].map(|(kind, cidr)| {
            let network = api.show(&api.network(kind, cidr));
            site.interface(&router, "add", json!({"subnet_id": network["subnets"][0]}));
            network
        });
        let overlay = NODES.into_iter().map(|node| (&network, 0, node));
        let places = overlay.chain([(&vlan, 1, STABLE[1]), (&vlan, 1, STABLE[0])]);
        let mut guests: Vec<_> = std::thread::scope(|scope| {
            let boot = |(index, (network, subnet, node)): (usize, (&Record, u8, &'static str))| {
                let fields = json!({
                    "mac_address": format!("fa:16:3e:00:00:1{index}"),
                    "fixed_ips": [{"ip_address": format!("10.0.{subnet}.20{index}")}],
                });
                let port = api.port(network, fields);
                scope.spawn(move || site.boot(&format!("{name}{index}"), node, &port))
            };
            let boots = Vec::from_iter(places.enumerate().map(boot));
            boots.into_iter().map(|boot| boot.join().unwrap()).collect()
        });
        let (on_vlan, routed) = (guests.pop().unwrap(), guests.pop().unwrap());
        let floating_ips = [&guests[0], &guests[STABLE.len()]].map(|guest| {
            let fields = json!({"floating_network_id": site.external.id(), "port_id": guest.port.id()});
            api.create("floatingip", fields).text("floating_ip_address").parse().unwrap()
        });

        let members = &guests[1..];
        let _members = members.iter().map(|member| member.respond(MEMBER_PORT)).collect();
        let addresses = Vec::from_iter(members.iter().map(|member| member.ip()));
        let web = Balancer::on(&api, &network["subnets"][0]).serve("HTTP", 80, &addresses);
        let pace = json!({"delay": 1, "timeout": 1, "max_retries": 1, "max_retries_down": 2});
        api.create("healthmonitor", merged(pace, json!({"pool_id": web.pool.id(), "type": "HTTP"})));
        Self { name, network, guests, routed, on_vlan, floating_ips, web: web.address, _members }
    }

    pub fn all_guests(&self) -> impl Iterator<Item = &Guest> {
        self.guests.iter().chain([&self.routed, &self.on_vlan])
    }
}

impl Tenants {
    pub fn boot(site: &Site) -> Self {
        let all = NAMES.map(|name| Tenant::boot(site, name));
        let network = site.inside("vxlan", HERE);
        let vpn_guest = site.guest("vpn", STABLE[0], &network);
        vpn::connect(site, &network, 2);
        Self { all, vpn_guest, _peer: Peer::start(site, 2) }
    }

    pub fn has_port(&self, port: &Record) -> bool {
        let mut guests = self.all.iter().flat_map(Tenant::all_guests).chain([&self.vpn_guest]);
        guests.any(|guest| guest.port.id() == port.id())
    }
}
