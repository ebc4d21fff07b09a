//! A firewall group filters at a guest's own port, after the security groups and on the same conntrack entry. The
//! group of a router's interface filters there too, for what the guest sends to that interface or gets from it,
//! because no other place sees both directions.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::{Direction, Family, Network, Node, Port, Router, Scope, service};

use super::layout::REJECTION_METERS;
use super::layout::{
    APPLY_FIREWALLS, AT_FIREWALL, BETWEEN_ROUTERS, DENY, FROM_UNKNOWN_HOST, FirewallDrop, FirewallPunt,
    FirewallTable, GROUPS_DONE, REJECTED, SKIP_GROUPS, TO_UNKNOWN_HOST, TRACK,
};
use super::policy;
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::pipeline::matching::{MatchExt, actions, any, at_slot, clear, in_router, on_network, set_flag};
use crate::pipeline::ports::Filtering;
use crate::pipeline::register::{
    ALLOWED, AT_GATEWAY, ENTRY, FILTERING, INBOUND, INGRESS_RULES, LOGGED, MAC, MAC_FOUND, NETWORK, REASON,
    REVERSED, RULE, SUBJECT, TRYING_REMOTES, Tag,
};
use crate::pipeline::{Table, punt, resubmit, stages};

/// The bits that all nodes' own MACs share.
const NODE_MACS: u64 = 0xffff_ff00_0000;
/// Each group has a meter, so that whoever floods a guest cannot use up what its DHCP needs.
const REJECTIONS_A_SECOND: u32 = 100;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
    rules.each(group);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    view.has_any::<FirewallGroup>(node.id).then_some(())?;
    let mut flows = out.br_int(Scope::of(node.id));
    SKIP_GROUPS.divert(&mut flows, any().flagged(GROUPS_DONE), [set_flag(ALLOWED), set_flag(LOGGED)]);
    // The security groups get no second try.
    let filter = vec![
        set_flag(TRYING_REMOTES),
        set_flag(LOGGED),
        resubmit(FirewallTable::PortFirewall),
        resubmit(FirewallTable::RouterFirewall),
    ];
    APPLY_FIREWALLS.run_once(&mut flows, AT_FIREWALL, Filtering::Stateful.matches().flagged(ALLOWED), filter);
    flows.flow(FirewallTable::FirewallPolicies, 200, any().unflagged(ALLOWED), []);
    flows.flow(
        FirewallTable::FirewallPolicies,
        0,
        any(),
        [clear(ALLOWED), clear(RULE), resubmit(FirewallTable::FirewallLog)],
    );
    for table in [FirewallTable::FirewallPart, FirewallTable::FirewallRules] {
        flows.flow(table, 0, any(), [clear(RULE)]);
    }

    DENY.divert(&mut flows, any().flagged(AT_FIREWALL), FirewallDrop::Firewall.actions());
    Some(())
}

fn apply_group(group: &FirewallGroup) -> [Action; 2] {
    [Action::load(SUBJECT, Tag::of(group)), resubmit(FirewallTable::FirewallPolicies)]
}

/// Gives `packets` the `actions` in `table`. A port that is not stateful sends them through conntrack first. Where
/// two of these calls cover the same packets, the higher `level` wins.
fn filter(
    flows: &mut FlowWriter,
    (table, level): (FirewallTable, u16),
    packets: Match,
    actions: Vec<Action>,
) {
    let track = [
        Action::load(FILTERING, Filtering::Stateful as u8),
        set_flag(GROUPS_DONE),
        stages::BEFORE_ACL.resume(),
    ];
    for untracked in [Filtering::Open, Filtering::Stateless] {
        TRACK.level(level).divert(flows, packets.clone().bits(FILTERING, untracked as u8), track.clone());
    }
    flows.flow(table, 90 + level, packets, actions);
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let group = view.get(port.attached.get::<FirewallGroup>()?)?;
    if let Some(router) = port.interface_of() {
        return interface(view, view.get(router)?, port, group, out);
    }
    let node_binding = port.node_binding()?;
    let mut flows = out.br_int(Scope::of(node_binding.node));
    filter(
        &mut flows,
        (FirewallTable::PortFirewall, 20),
        at_slot(node_binding.slot),
        apply_group(group).into(),
    );
    Some(())
}

fn interface(
    view: &View,
    router: &Router,
    port: &Port,
    group: &FirewallGroup,
    out: &mut Output,
) -> Option<()> {
    let network = view.get(port.network)?;
    let (mut flows, place) = (out.br_int(Scope::of(network.id)), (FirewallTable::RouterFirewall, 10));
    let (sent, received) =
        (|| on_network(network.key).unflagged(INBOUND), || on_network(network.key).flagged(INBOUND));
    filter(&mut flows, place, sent().with(Field::EthDst, port.mac), apply_group(group).into());
    filter(&mut flows, place, received().with(Field::EthSrc, port.mac), apply_group(group).into());
    // What is for the interface itself is not routed.
    for address in port.addresses().chain([IpAddr::from(port.mac.link_local())]) {
        let family = Family::from(address);
        let outgoing = on_network(network.key).ip(family).tracked(0, 0).unflagged(INGRESS_RULES);
        flows.flow(FirewallTable::RouterFirewall, 200, outgoing.within(opened_to(family), address), []);
    }

    // Between two routers there is no port at which to filter.
    let interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
    for other in interfaces.iter().filter(|other| other.device_id != port.device_id) {
        for (from, to) in [(port.mac, other.mac), (other.mac, port.mac)] {
            let between = on_network(network.key).with(Field::EthSrc, from).with(Field::EthDst, to);
            BETWEEN_ROUTERS.divert(&mut flows, between, FirewallDrop::Firewall.actions());
        }
    }
    if network.is_provider() {
        // On a provider network, routers send from their node's MAC, which does not tell them apart.
        let groups = interfaces.iter().filter_map(|it| view.get(it.attached.get::<FirewallGroup>()?));
        let routed = received().masked(Field::EthSrc, service::MAC, NODE_MACS);
        filter(
            &mut flows,
            (FirewallTable::RouterFirewall, 0),
            routed,
            groups.flat_map(apply_group).collect(),
        );
        drop_unknown_hosts(view, &mut flows, router, network);
    }
    Some(())
}

/// Hosts on a provider network have no port at which to filter either.
fn drop_unknown_hosts(view: &View, flows: &mut FlowWriter, router: &Router, network: &Network) {
    let from_physnet = in_router(router.key).bits(ENTRY, network.key).flagged(AT_GATEWAY);
    FROM_UNKNOWN_HOST.divert(flows, from_physnet, FirewallDrop::Firewall.actions());
    let addressed = || in_router(router.key).bits(NETWORK, network.key).flagged(MAC_FOUND);
    TO_UNKNOWN_HOST.divert(flows, addressed(), FirewallDrop::Firewall.actions());
    let ports = view.referrers::<Port>(network.id).into_iter();
    let known = ports.filter(|port| port.node().is_some() || !port.attached.is_empty());
    for mac in known.flat_map(Port::macs) {
        let onward = [Action::set(Field::EthDst, mac), resubmit(Table::L2Lookup)];
        TO_UNKNOWN_HOST.level(50).divert(flows, addressed().bits(MAC, mac), onward);
    }
}

fn group(view: &View, group: &FirewallGroup, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(group.id));
    let answer = punt::metered_punt(
        &mut flows,
        punt::ProjectHash::of(&group.meta.project_id),
        REJECTION_METERS | Tag::of(group).0,
        (REJECTIONS_A_SECOND, REJECTIONS_A_SECOND),
    );
    let reject = actions![
        Action::load(REASON, FirewallPunt::Rejected as u8),
        answer,
        FirewallDrop::Firewall.actions()
    ];
    let rejected = any().bits(SUBJECT, Tag::of(group)).flagged(REJECTED);
    DENY.level(1).divert(&mut flows, rejected.unflagged(REVERSED).unicast(), reject);
    for direction in [Direction::Ingress, Direction::Egress].into_iter().filter(|_| group.admin_state_up) {
        let Some(policy) = group.policy(direction).and_then(|policy| view.get(policy)) else { continue };
        let connections =
            any().bits(SUBJECT, Tag::of(group)).bits(INGRESS_RULES, direction == Direction::Ingress);
        let evaluate =
            actions![clear(ALLOWED), policy::evaluate(policy), resubmit(FirewallTable::FirewallLog)];
        flows.flow(FirewallTable::FirewallPolicies, 100, connections, evaluate);
    }
    Some(())
}

fn opened_to(family: Family) -> Field {
    family.pick(Field::CtNwDst, Field::CtIpv6Dst)
}
