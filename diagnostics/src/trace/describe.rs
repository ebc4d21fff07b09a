//! Phrases that both steps and drop reports use.

use std::net::SocketAddr;

use deuteron_ofcontroller::compiler::Cookie;
use deuteron_ofcontroller::pipeline::matching::{TCP, UDP};
use deuteron_topology::{Direction, Port, Remote, SecurityRule};

use crate::trace::context::Context;
use crate::trace::interpreter::Translation;
use crate::trace::packet::{Headers, Transport};
use crate::trace::switch::{Drift, Switch};

/// Such as `TCP port 22 from 10.0.0.0/8`.
pub fn rule(context: &Context, rule: &SecurityRule) -> String {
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
        Remote::Group(group) => format!("members of {}", context.name(group)),
        Remote::AddressGroup(group) => context.name(group),
    };
    format!("{name}{detail} {} {remote}", if rule.direction == Direction::Ingress { "from" } else { "to" })
}

/// What follows the network of a port that has a parent.
pub fn tag(context: &Context, port: &Port) -> String {
    port.parent_port
        .map(|it| format!(", as VLAN {} of {}", it.vlan, context.name(it.port)))
        .unwrap_or_default()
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

pub fn drift(context: &Context, switch: &Switch, drift: Drift) -> String {
    let bridge = format!("{} on {}", switch.report.name, context.host(switch.node));
    match drift {
        Drift::Foreign(flow) => match Cookie(flow.cookie).override_id() {
            Some(id) => format!("{bridge} has an operator's override {id}: {flow}"),
            None => format!("{bridge} has a flow that the controller did not put there: {flow}"),
        },
        Drift::Missing(flow) => {
            let record = Cookie(flow.cookie).record(&context.model);
            let owner = record.map(|record| format!(" of {}", context.name(record))).unwrap_or_default();
            format!("{bridge} lacks a flow{owner}: {flow}")
        }
    }
}

/// Such as `changes the destination from 10.0.0.5:80 to 10.0.0.7:8080`.
pub fn dnat(&Translation { packet, before, is_reply }: &Translation) -> Option<String> {
    let after = packet.headers()?;
    Some(if is_reply {
        let source = |it: Headers| SocketAddr::new(it.source, it.ports().0);
        format!("changes the source back from {} to {}", source(before), source(after))
    } else {
        let destination = |it: Headers| SocketAddr::new(it.destination, it.ports().1);
        format!("changes the destination from {} to {}", destination(before), destination(after))
    })
}
