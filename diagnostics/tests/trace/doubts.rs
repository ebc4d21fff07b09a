//! What nodes report about themselves keeps a trace from claiming a delivery.

use deuteron_diagnostics::trace::{self, Request};
use deuteron_protocol::{Bridge, NodeReport};
use deuteron_topology::{Direction, Node, Remote, SecurityRule};

use crate::deployment::GATEWAYS;
use crate::fixture::{Fixture, INTERNET, assert_delivered, assert_dropped, assert_unknown, json};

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
    assert!(!json(&trace).contains("BFD"), "{trace:#?}");
}

#[test]
fn an_uplink_that_fails_its_probes_is_in_doubt() {
    let mut fixture = Fixture::new();
    let guest = fixture.guests[0].id;
    assert_unknown(&fixture.trace(guest, INTERNET, 80), true, "leaves the cloud");
    for node in fixture.deployment.nodes[..GATEWAYS].to_vec() {
        fixture.change(node, |node| _ = node.dead_physnets.insert("wire".into()));
    }
    assert_unknown(&fixture.trace(guest, INTERNET, 80), false, "fails its probes");
}

#[test]
fn a_port_whose_connections_are_used_up_is_in_doubt() {
    let mut fixture = Fixture::new();
    let group = Some(fixture.deployment.group());
    let (one, other) = (fixture.deployment.guest(fixture.inside, GATEWAYS, group), fixture.guests[1].clone());
    let rule = fixture.deployment.model.all::<SecurityRule>().next().unwrap().id;
    fixture.change(rule, |rule| (rule.direction, rule.remote) = (Direction::Egress, Remote::Anywhere));
    fixture.hidden = Some(Vec::new());
    let mut context = fixture.context();
    let node: &Node = context.model.get(one.node().unwrap()).unwrap();
    let slot =
        (0..=u16::MAX).find(|&it| context.port_in_slot(node.id, it.into()).is_some_and(|it| it.id == one.id));
    let bridges = [&context.switch((node.id, Bridge::Integration)).unwrap().report];
    let report = serde_json::json!({"host": node.host(), "facts": node.facts, "bridges": bridges, "full_slots": [slot]});
    let report: NodeReport = serde_json::from_value(report).unwrap();
    context.reports.put(report).unwrap();
    let request = Request { from: one.id.to_string(), to: other.id.to_string(), ..Request::default() };
    let trace = trace::trace(&context, &context.plan(&request).unwrap()).unwrap();
    assert_unknown(&trace, false, "all the connections that it may track");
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
