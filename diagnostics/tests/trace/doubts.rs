//! What nodes report about themselves keeps a trace from claiming a delivery.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use deuteron_diagnostics::trace::{self, Request};
use deuteron_server::AgentState;
use deuteron_topology::{AddressPair, Port, Remote, Router, SecurityRule};
use serde_json::json;

use crate::deployment::GATEWAYS;
use crate::fixture::{Fixture, INTERNET, assert_delivered, assert_dropped, assert_unknown};

#[test]
fn a_tunnel_to_a_node_that_is_down_is_in_doubt() {
    let mut fixture = Fixture::new();
    let [one, other, third] = fixture.guests.clone();
    fixture.change(other.node().unwrap(), |node| node.is_down = true);
    assert_unknown(&fixture.trace(one.id, other.id, 80), false, "answers no BFD");
    assert_delivered(&fixture.trace(one.id, third.id, 80), &[]);
    fixture.hidden = Some(Vec::new());
    let trace = fixture.trace(other.id, one.id, 80);
    assert_unknown(&trace, false, "a fault in the cloud");
    assert!(!crate::fixture::json(&trace).contains("BFD"), "{trace:#?}");
}

#[test]
fn an_uplink_that_fails_its_probes_is_in_doubt() {
    let mut fixture = Fixture::new();
    let guest = fixture.guests[0].id;
    assert_unknown(&fixture.trace(guest, INTERNET, 80), true, "leaves the cloud");
    for node in fixture.deployment.nodes.clone().into_iter().take(GATEWAYS) {
        fixture.change(node, |node| _ = node.dead_physnets.insert("wire".into()));
    }
    assert_unknown(&fixture.trace(guest, INTERNET, 80), false, "fails its probes");
}

#[test]
fn a_silent_upstream_router_puts_a_packet_for_the_outside_in_doubt() {
    let fixture = Fixture::new();
    let router = fixture.deployment.model.all::<Router>().next().unwrap();
    let mut context = fixture.context();
    context.silent_upstreams.insert(router.gateway.as_ref().unwrap().network);
    let request =
        Request { from: fixture.guests[0].id.to_string(), to: INTERNET.to_string(), ..Request::default() };
    let trace = trace::trace(&context, &context.plan(&request).unwrap()).unwrap();
    assert_unknown(&trace, false, "needs the upstream router");
}

#[test]
fn an_address_under_a_wide_pair_is_not_said_to_be_nobodys() {
    let mut fixture = Fixture::new();
    let [one, other, _] = fixture.guests.clone();
    let IpAddr::V4(own) = crate::fixture::address(&other) else { panic!("no IPv4") };
    let spare = Ipv4Addr::from_bits(own.to_bits() + 100);
    assert_dropped(fixture.trace(one.id, spare, 80), "no_such_host", "no port");
    let pair = AddressPair { prefix: "0.0.0.0/0".parse().unwrap(), is_bare: false, mac: other.mac };
    fixture.change(other.id, |port| port.security.address_pairs.push(pair));
    assert_unknown(&fixture.trace(one.id, spare, 80), false, "an address pair lets");
}

#[test]
fn a_next_hop_that_nothing_is_known_to_have_is_in_doubt() {
    let mut fixture = Fixture::new();
    let router = fixture.deployment.model.all::<Router>().next().unwrap();
    let (id, gateway) =
        (router.id, fixture.deployment.model.get(router.gateway.as_ref().unwrap().port).unwrap());
    let IpAddr::V4(own) = crate::fixture::address(gateway) else { panic!("no IPv4") };
    let route =
        json!({"destination": format!("{INTERNET}/32"), "nexthop": Ipv4Addr::from_bits(own.to_bits() + 100)});
    fixture.change(id, |router| router.routes.push(serde_json::from_value(route).unwrap()));
    assert_unknown(&fixture.trace(fixture.guests[0].id, INTERNET, 80), false, "the route's next hop");
}

#[test]
fn what_an_agent_measures_puts_a_packet_in_doubt() {
    let mut fixture = Fixture::new();
    let (group, one) = (fixture.deployment.group(), fixture.guests[1].clone());
    let other = fixture.deployment.guest(fixture.inside, GATEWAYS, Some(group));
    let rule = fixture.deployment.model.all::<SecurityRule>().next().unwrap().id;
    fixture.change(rule, |rule| rule.remote = Remote::Anywhere);
    let trace_with = |health: serde_json::Value| {
        let mut context = fixture.context();
        let health = Some(Arc::new(serde_json::from_value(health).unwrap()));
        context.agents =
            Some([(other.node().unwrap(), AgentState { health, ..AgentState::default() })].into());
        let request = Request { from: one.id.to_string(), to: other.id.to_string(), ..Request::default() };
        trace::trace(&context, &context.plan(&request).unwrap()).unwrap()
    };
    let interface = |port: &Port, state: &str| json!({"interfaces": [{"name": "tap", "bridge": "tbr-1", "port": port.id, "state": state}]});
    let table = |is_full| json!({"conntrack": {"size": 9, "entries": 9, "is_full": is_full, "zones": [], "others": 0}});
    let uplink = |physnet: Option<&str>| json!({"uplinks": [{"name": "eth0", "physnet": physnet, "state": "no_carrier"}]});
    for (health, headline) in [
        (interface(&other, "unread"), "does not read its interface"),
        (interface(&other, "down"), "interface is down"),
        (table(true), "which is full"),
        (uplink(None), "eth0 has no link"),
    ] {
        assert_unknown(&trace_with(health), false, headline);
    }
    for health in [interface(&fixture.guests[2], "unread"), table(false), uplink(Some("wire"))] {
        assert_delivered(&trace_with(health), &[]);
    }
}

#[test]
fn a_disabled_gateway_port_is_named_as_the_cause_of_a_missing_route() {
    let mut fixture = Fixture::new();
    let gateway = fixture.deployment.model.get(fixture.router).unwrap().gateway.as_ref().unwrap().port;
    fixture.change(gateway, |port| port.admin_state_up = false);
    let trace = fixture.trace(fixture.guests[0].id, INTERNET, 80);
    let report = assert_dropped(trace, "port_disabled", "the gateway port of router");
    assert_eq!(report.commands, [format!("openstack port set --enable {gateway}")]);
}
