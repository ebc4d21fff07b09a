//! What tenants build: networks, routers and ports.

use std::collections::BTreeMap;
use std::net::IpAddr;

use uuid::Uuid;

use super::sketch::Sketch;
use super::{Relation, Status, Vertex};
use deuteron_topology::{FloatingIp, Network, Port, PortRole, PortStatus, Record, Router, Subnet};

const SEGMENT_ATTRIBUTES: [&str; 4] =
    ["provider:network_type", "provider:physical_network", "provider:segmentation_id", "segments"];

pub(super) fn draw(sketch: &mut Sketch) {
    sketch.records().into_iter().for_each(|record| network(sketch, record));
    sketch.records().into_iter().for_each(|record| subnet(sketch, record));
    sketch.records().into_iter().for_each(|record| router(sketch, record));
    let mut interfaces = BTreeMap::<(Uuid, Uuid), Vec<IpAddr>>::new();
    for port in sketch.records::<Port>() {
        if sketch.needs_ports && matches!(port.role(), PortRole::Guest | PortRole::OtherService) {
            guest(sketch, port);
        } else if let Some(router) = port.interface_of()
            && ["network_id", "device_id"].iter().all(|name| sketch.shows(port, name))
        {
            let addresses = port.addresses().filter(|_| sketch.shows(port, "fixed_ips"));
            interfaces.entry((port.network.uuid(), router.uuid())).or_default().extend(addresses);
        }
    }
    for ((network, router), addresses) in interfaces {
        sketch.join(network, Relation::Interface, router, words(addresses));
    }
    sketch.records().into_iter().for_each(|record| floating_ip(sketch, record));
}

fn network(sketch: &mut Sketch, network: &Network) {
    let shows_segments = SEGMENT_ATTRIBUTES.iter().all(|name| sketch.shows(network, name));
    sketch.add(Vertex {
        summary: if shows_segments { network.summary() } else { String::new() },
        status: disabled(sketch, network, network.admin_state_up),
        external: network.external && sketch.shows(network, "router:external"),
        ..sketch.outline(network)
    });
}

fn subnet(sketch: &mut Sketch, subnet: &Subnet) {
    let summary = words(sketch.shows(subnet, "cidr").then_some(subnet.cidr));
    sketch.add(Vertex { summary, ..sketch.outline(subnet) });
    if sketch.shows(subnet, "network_id") {
        sketch.join(subnet.id.uuid(), Relation::Part, subnet.network.uuid(), String::new());
    }
}

fn router(sketch: &mut Sketch, router: &Router) {
    let gateway = router.gateway.as_ref().filter(|_| sketch.shows(router, "external_gateway_info"));
    let port = gateway.and_then(|gateway| sketch.model.get(gateway.port));
    sketch.add(Vertex {
        summary: words(port.into_iter().flat_map(Port::addresses)),
        status: disabled(sketch, router, router.admin_state_up),
        ..sketch.outline(router)
    });
    if let Some(gateway) = gateway {
        let label = words(gateway.enable_snat.then_some("SNAT"));
        sketch.join(router.id.uuid(), Relation::Gateway, gateway.network.uuid(), label);
    }
}

fn guest(sketch: &mut Sketch, port: &Port) {
    let shows = |name| sketch.shows(port, name);
    let addresses = port.addresses().filter(|_| shows("fixed_ips")).map(|address| address.to_string());
    let status = shows("status").then_some(match port.status {
        PortStatus::Active => Status::Active,
        PortStatus::Down => Status::Down,
        PortStatus::Error => Status::Error,
    });
    let node = port.node().filter(|_| shows("binding:host_id"));
    let vertex = Vertex {
        summary: words(addresses.chain(shows("mac_address").then(|| port.mac.to_string()))),
        status: disabled(sketch, port, port.admin_state_up).or(status),
        node: node.and_then(|node| sketch.model.get(node)).map(|node| node.host().into()),
        ..sketch.outline(port)
    };
    if shows("network_id") {
        sketch.join(vertex.id, Relation::On, port.network.uuid(), String::new());
    }
    sketch.add(vertex);
}

fn floating_ip(sketch: &mut Sketch, ip: &FloatingIp) {
    let summary = words(sketch.shows(ip, "floating_ip_address").then_some(ip.address));
    sketch.add(Vertex { summary, ..sketch.outline(ip) });
    if let Some(target) = ip.target.filter(|_| sketch.shows(ip, "port_id")) {
        sketch.join(ip.id.uuid(), Relation::Translates, target.port.uuid(), String::new());
    }
    if sketch.shows(ip, "floating_network_id") {
        sketch.join(ip.id.uuid(), Relation::On, ip.network.uuid(), String::new());
    }
}

pub(super) fn disabled(sketch: &Sketch, record: &impl Record, is_up: bool) -> Option<Status> {
    (!is_up && sketch.shows(record, "admin_state_up")).then_some(Status::Disabled)
}

fn words(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}
