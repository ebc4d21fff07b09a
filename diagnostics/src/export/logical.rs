//! What tenants build: networks, routers and ports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use deuteron_topology::{FloatingIp, Network, Port, PortRole, PortStatus, Record, Router, Subnet};
use uuid::Uuid;

use super::builder::GraphBuilder;
use super::{Relation, Status, Vertex};

const SEGMENT_ATTRIBUTES: [&str; 4] =
    ["provider:network_type", "provider:physical_network", "provider:segmentation_id", "segments"];

pub(super) fn draw(builder: &mut GraphBuilder) {
    builder.records().into_iter().for_each(|record| network(builder, record));
    builder.records().into_iter().for_each(|record| subnet(builder, record));
    builder.records().into_iter().for_each(|record| router(builder, record));
    let mut interfaces = BTreeMap::<(Uuid, Uuid), Vec<IpAddr>>::new();
    for port in builder.ports() {
        if builder.needs_ports && matches!(port.role(), PortRole::Guest | PortRole::OtherService) {
            self::port(builder, port);
        } else if let Some(router) = port.interface_of()
            && ["network_id", "device_id"].iter().all(|name| builder.shows(port, name))
        {
            let addresses = port.addresses().filter(|_| builder.shows(port, "fixed_ips"));
            interfaces.entry((port.network.uuid(), router.uuid())).or_default().extend(addresses);
        }
    }
    for ((network, router), addresses) in interfaces {
        builder.join(network, Relation::Interface, router, words(addresses));
    }
    builder.records().into_iter().for_each(|record| floating_ip(builder, record));
}

fn network(builder: &mut GraphBuilder, network: &Network) {
    let shows_segments = SEGMENT_ATTRIBUTES.iter().all(|name| builder.shows(network, name));
    builder.add(Vertex {
        summary: if shows_segments { network.summary() } else { String::new() },
        status: builder.disabled(network, network.admin_state_up),
        external: network.external && builder.shows(network, "router:external"),
        ..builder.outline(network)
    });
}

fn subnet(builder: &mut GraphBuilder, subnet: &Subnet) {
    let summary = words(builder.shows(subnet, "cidr").then_some(subnet.cidr));
    builder.add(Vertex { summary, ..builder.outline(subnet) });
    if builder.shows(subnet, "network_id") {
        builder.join(subnet.id.uuid(), Relation::Part, subnet.network.uuid(), String::new());
    }
}

fn router(builder: &mut GraphBuilder, router: &Router) {
    let gateway = router.gateway.as_ref().filter(|_| builder.shows(router, "external_gateway_info"));
    let port = gateway.and_then(|gateway| builder.model.get(gateway.port));
    builder.add(Vertex {
        summary: words(port.into_iter().flat_map(Port::addresses)),
        status: builder.disabled(router, router.admin_state_up),
        ..builder.outline(router)
    });
    if let Some(gateway) = gateway {
        let label = words(gateway.enable_snat.then_some("SNAT"));
        builder.join(router.id.uuid(), Relation::Gateway, gateway.network.uuid(), label);
    }
}

pub(super) fn port(builder: &mut GraphBuilder, port: &Port) {
    let shows = |name| builder.shows(port, name);
    let addresses = port.addresses().filter(|_| shows("fixed_ips")).map(|address| address.to_string());
    let status = shows("status").then_some(match port.status {
        PortStatus::Active => Status::Active,
        PortStatus::Down => Status::Down,
        PortStatus::Error => Status::Error,
    });
    let node = port.node().filter(|_| shows("binding:host_id"));
    let vertex = Vertex {
        summary: words(addresses.chain(shows("mac_address").then(|| port.mac.to_string()))),
        status: builder.disabled(port, port.admin_state_up).or(status),
        node: node.and_then(|node| builder.model.get(node)).map(|node| node.host().into()),
        ..builder.outline(port)
    };
    if shows("network_id") {
        builder.join(vertex.id, Relation::On, port.network.uuid(), String::new());
    }
    builder.add(vertex);
}

fn floating_ip(builder: &mut GraphBuilder, ip: &FloatingIp) {
    let summary = words(builder.shows(ip, "floating_ip_address").then_some(ip.address));
    builder.add(Vertex { summary, ..builder.outline(ip) });
    if let Some(target) = ip.target.filter(|_| builder.shows(ip, "port_id")) {
        let address = words(builder.shows(ip, "fixed_ip_address").then_some(target.address));
        builder.join(ip.id.uuid(), Relation::Translates, target.port.uuid(), address);
    } else if let Some(router) = ip.router() {
        builder.link(ip, "router_id", Relation::Through, router.uuid(), "");
    }
    if builder.shows(ip, "floating_network_id") {
        builder.join(ip.id.uuid(), Relation::On, ip.network.uuid(), String::new());
    }
}

pub(super) fn words(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}
