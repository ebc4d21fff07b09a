//! Phrases that both steps and diagnoses use.

use deuteron_topology::features::firewall::FirewallRule;
use deuteron_topology::{Direction, Port, Record, Remote, SecurityRule};

use crate::trace::scene::Scene;
use crate::trace::walk::{Deviation, Headers, Switch, Transport};
use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::matching::{TCP, UDP};

/// Such as `TCP port 22 from 10.0.0.0/8`.
pub fn rule(scene: &Scene, rule: &SecurityRule) -> String {
    let protocol = rule.protocol.as_ref().map_or(0, |protocol| protocol.number);
    let is_icmp = protocol == rule.family.pick(1, 58);
    let name = match protocol {
        0 => format!("all {}", rule.family.pick("IPv4", "IPv6")),
        TCP => "TCP".into(),
        UDP => "UDP".into(),
        _ if is_icmp => rule.family.pick("ICMP", "ICMPv6").into(),
        number => format!("protocol {number}"),
    };
    let detail = match (rule.port_range_min, rule.port_range_max) {
        (Some(kind), Some(code)) if is_icmp => format!(" type {kind} code {code}"),
        (Some(kind), None) if is_icmp => format!(" type {kind}"),
        (Some(first), Some(last)) if first != last => format!(" ports {first} to {last}"),
        (Some(port), _) => format!(" port {port}"),
        (None, _) => String::new(),
    };
    let remote = match rule.remote {
        Remote::Anywhere => "anywhere".into(),
        Remote::Prefix(prefix) => prefix.to_string(),
        Remote::Group(group) => format!("members of {}", scene.name(group)),
        Remote::AddressGroup(group) => scene.name(group),
    };
    format!("{name}{detail} {} {remote}", if rule.direction == Direction::Ingress { "from" } else { "to" })
}

/// What follows a firewall's verdict, if the viewer may read the rule.
pub fn by_firewall_rule(scene: &Scene, rule: &FirewallRule) -> String {
    if scene.sees(rule.id) {
        format!(" by {}: {}", scene.name(rule.id), rule.summary())
    } else {
        String::new()
    }
}

/// What follows the network of a subport.
pub fn tag(scene: &Scene, port: &Port) -> String {
    port.parent_port.map(|it| format!(", as VLAN {} of {}", it.vlan, scene.name(it.port))).unwrap_or_default()
}

/// Such as `TCP port 22`.
pub fn traffic(headers: Headers) -> String {
    match headers.transport {
        Transport::Tcp { to, .. } => format!("TCP port {to}"),
        Transport::Udp { to, .. } => format!("UDP port {to}"),
        Transport::Icmp { .. } if headers.is_opening() => "ping".into(),
        Transport::Icmp { .. } => "the answer to a ping".into(),
        Transport::Other { protocol } => format!("protocol {protocol}"),
    }
}

pub fn deviation(scene: &Scene, switch: &Switch, deviation: Deviation) -> String {
    let bridge = format!("{} on {}", switch.report.name, scene.host(switch.node));
    match deviation {
        Deviation::Foreign(flow) => match Cookie(flow.cookie).override_id() {
            Some(id) => format!("{bridge} has an operator's override {id}: {flow}"),
            None => format!("{bridge} has a flow that the controller did not put there: {flow}"),
        },
        Deviation::Missing(flow) => {
            let record = Cookie(flow.cookie).record(&scene.model);
            let owner = record.map(|record| format!(" of {}", scene.name(record))).unwrap_or_default();
            format!("{bridge} lacks a flow{owner}: {flow}")
        }
    }
}
