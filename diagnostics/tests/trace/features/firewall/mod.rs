//! Firewalls in traces.

use deuteron_topology::features::firewall::*;
use deuteron_topology::features::packet_log::*;
use deuteron_topology::*;

use crate::fixture::{Fixture, INTERNET, assert_delivered, assert_dropped, json, named};

/// It lets in TCP port 80 and rejects port 81.
fn firewall(fixture: &mut Fixture, name: &str, port: Id<Port>) -> Id<FirewallGroup> {
    let rules = [("web", 80, FirewallAction::Allow), ("shut", 81, FirewallAction::Reject)];
    let rules = rules.map(|(name, port, action)| {
        fixture.put(|id, key| FirewallRule {
            id,
            meta: named(name),
            key,
            shared: false,
            enabled: true,
            action,
            family: Family::V4,
            protocol: Some(IpProtocol::Tcp),
            source: None,
            destination: None,
            source_port: None,
            destination_port: Some(PortRange::one(port)),
        })
    });
    let (meta, shared, rules) = (named("inward"), false, rules.into());
    let ingress =
        Some(fixture.put(|id, key| FirewallPolicy { id, meta, key, shared, audited: false, rules }));
    let (meta, admin_state_up) = (named(name), true);
    let group =
        fixture.put(|id, key| FirewallGroup { id, meta, key, admin_state_up, shared, ingress, egress: None });
    fixture.attach(port, group);
    group
}

#[test]
fn a_firewall_names_its_rule_or_says_why_it_has_none() {
    let mut fixture = Fixture::new();
    let [client, server, _] = fixture.guests.each_ref().map(|guest| guest.id);
    let group = firewall(&mut fixture, "wall", server);
    let (logged, watched, event) = (LoggedResource::FirewallGroup, Some(group.uuid()), LogEvent::All);
    fixture.put(|id, key| Log {
        id,
        key,
        enabled: true,
        logged,
        group: watched,
        port: None,
        event,
        meta: named(""),
    });
    let phrases = ["wall lets it in by firewall rule web: allow TCP", "wall lets it out, as the reply"];
    assert_delivered(&fixture.trace(client, server, 80), &phrases);

    let report = assert_dropped(fixture.trace(client, server, 81), "firewall", "wall rejects TCP port 81");
    assert_eq!([&report.records[0].name, &report.records[1].name], ["wall", "shut"]);
    assert!(report.commands[1].contains("add rule --insert-before shut inward allow-tcp-81"), "{report:?}");
    assert_dropped(
        fixture.trace(client, server, 82),
        "firewall",
        "no rule of firewall policy inward matches",
    );
    assert_dropped(fixture.trace(server, client, 80), "firewall", "no egress policy is set");
    fixture.change(group, |group| group.admin_state_up = false);
    assert_dropped(fixture.trace(client, server, 80), "firewall", "the group is down");
}

#[test]
fn of_two_firewalls_the_one_that_refused_is_named_to_those_who_may_read_it() {
    let mut fixture = Fixture::new();
    let (server, interface) = (fixture.guests[0].clone(), fixture.interface(fixture.inside).id);
    fixture.deployment.floating_ip(fixture.router, fixture.outside, &server);
    let own = firewall(&mut fixture, "wall", server.id);
    firewall(&mut fixture, "moat", interface);
    assert_delivered(&fixture.trace(INTERNET, server.id, 80), &["wall lets it in", "moat lets it in"]);
    assert_dropped(fixture.trace(INTERNET, server.id, 81), "firewall", "wall rejects");

    fixture.hidden = Some(vec![own.into()]);
    let trace = fixture.trace(INTERNET, server.id, 81);
    assert!(
        ["wall", "shut", "inward"].iter().all(|name| !json(&trace).contains(&format!("\"name\":\"{name}")))
    );
    let report = assert_dropped(trace, "firewall", "another project's firewall group rejects");
    assert!(report.commands.is_empty() && !report.text.contains("shut"), "{report:?}");
}
