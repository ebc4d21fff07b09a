//! The addresses that routers have on an external network. Nobody is asked for their MACs.

use std::net::IpAddr;

use deuteron_topology::{Id, Mac, Network, Port, PortRole, Subnet, address_number};

use super::Context;
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::router_ports::RouterPorts;

/// The MAC that gateway nodes have for `address`, if it is a working gateway's or floating IP's.
pub fn external_mac(context: &Context, network: Id<Network>, address: IpAddr) -> Option<Mac> {
    let (model, view) = (context.model(), context.compiler.view());
    let subnet = model.referrers::<Subnet>(network).find(|subnet| subnet.cidr.contains(&address))?;
    let holder = model.holder(Subnet::addresses(subnet.id).claim(address_number(address)))?;
    let port: &Port = model.get(holder.id()?)?;
    match port.role() {
        PortRole::FloatingIp => FloatingIpSite::of(&view, port.floating_ip(model)?).map(|site| site.mac),
        PortRole::RouterGateway => {
            let router_ports = RouterPorts::of(&view, port.gateway_of(model)?);
            router_ports.external().filter(|router_port| router_port.port.id == port.id).map(|_| port.mac)
        }
        _ => None,
    }
}
