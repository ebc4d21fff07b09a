//! Firewalls. They judge at a guest's own port, after its security groups and on the same
//! connection entry. So does the group of a router's interface, for what the guest sends to that
//! interface or gets from it: no other place sees both directions.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field, Match};
use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::{Direction, Family, Network, Node, Port, Router, Scope, service};

use super::{Hook, firewall_policy};
use crate::compiler::{FlowWriter, Output, Rules, View};
use crate::pipeline::matching::{MatchExt, actions, any, at_slot, clear, in_router, on_network, raise};
use crate::pipeline::register::{
    ALLOWED, AT_GATEWAY, CLEARED, ENTRY, FILTERING, FOUND, INBOUND, INGRESS_RULES, LOGGED, MAC, NETWORK,
    REASON, REJECTED, REVERSED, RULE, SCREENED, SUBJECT, TRYING_REMOTES, Tag,
};
use crate::pipeline::security_groups::Filtering;
use crate::pipeline::{Drop, Punt, Table, punt, run};

/// The bits that all nodes' own MACs share.
const NODE_MACS: u64 = 0xffff_ff00_0000;
/// Each group has a meter, so that whoever floods a guest cannot use up what its DHCP needs.
const REJECTIONS_A_SECOND: u32 = 100;
/// With a group's tag, the id of that meter.
const REJECTION_METERS: u32 = 1 << SUBJECT.bits;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(port);
    rules.each(group);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    view.has_any::<FirewallGroup>(node.id).then_some(())?;
    let mut page = out.br_int(Scope::of(node.id));
    page.flow(Table::Groups, 200, any().flagged(CLEARED), [raise(ALLOWED), raise(LOGGED)]);
    // The security groups get no second try.
    let screen =
        vec![raise(TRYING_REMOTES), raise(LOGGED), run(Table::PortFirewall), run(Table::RouterFirewall)];
    Hook(Table::Verdict, 450, SCREENED).add(
        &mut page,
        Filtering::Stateful.matches().flagged(ALLOWED),
        screen,
    );
    page.flow(Table::Policies, 200, any().unflagged(ALLOWED), []);
    page.flow(Table::Policies, 0, any(), [clear(ALLOWED), clear(RULE), run(Table::FirewallLog)]);
    for table in [Table::FirewallPart, Table::FirewallRules] {
        page.flow(table, 0, any(), [clear(RULE)]);
    }

    page.flow(Table::Verdict, 5, any().flagged(SCREENED), Drop::Firewall.actions());
    Some(())
}

fn ask(group: &FirewallGroup) -> [Action; 2] {
    [Action::load(SUBJECT, Tag::of(group)), run(Table::Policies)]
}

/// Has `packets` judged. Those that a port would not track go through its filter once more, as if it did.
fn screen(page: &mut FlowWriter, (table, priority): (Table, u16), packets: Match, asking: Vec<Action>) {
    let track = [Action::load(FILTERING, Filtering::Stateful as u8), raise(CLEARED), run(Table::Filter)];
    for untracked in [Filtering::Open, Filtering::Stateless] {
        page.flow(
            Table::Pass,
            100 + priority,
            packets.clone().bits(FILTERING, untracked as u8),
            track.clone(),
        );
    }
    page.flow(table, priority, packets, asking);
}

fn port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let group = view.get(port.attached.get::<FirewallGroup>()?)?;
    if let Some(router) = port.interface_of() {
        return interface(view, view.get(router)?, port, group, out);
    }
    let node_binding = port.node_binding()?;
    let mut page = out.br_int(Scope::of(node_binding.node));
    screen(&mut page, (Table::PortFirewall, 110), at_slot(node_binding.slot), ask(group).into());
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
    let (mut page, place) = (out.br_int(Scope::of(network.id)), (Table::RouterFirewall, 100));
    let (sent, received) =
        (|| on_network(network.key).unflagged(INBOUND), || on_network(network.key).flagged(INBOUND));
    screen(&mut page, place, sent().with(Field::EthDst, port.mac), ask(group).into());
    screen(&mut page, place, received().with(Field::EthSrc, port.mac), ask(group).into());
    // What is for the interface itself is not routed.
    for address in port.addresses().chain([IpAddr::from(port.mac.link_local())]) {
        let family = Family::from(address);
        let outgoing = on_network(network.key).ip(family).tracked(0, 0).unflagged(INGRESS_RULES);
        page.flow(Table::RouterFirewall, 200, outgoing.within(opened_to(family), address), []);
    }

    // Between two routers there is no port to judge at.
    let interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
    for other in interfaces.iter().filter(|other| other.device_id != port.device_id) {
        for (from, to) in [(port.mac, other.mac), (other.mac, port.mac)] {
            let between = on_network(network.key).with(Field::EthSrc, from).with(Field::EthDst, to);
            page.flow(Table::Switch, 260, between, Drop::Firewall.actions());
        }
    }
    if network.is_provider() {
        // Over a wire, routers send from their node's MAC, which does not tell them apart.
        let groups = interfaces.iter().filter_map(|it| view.get(it.attached.get::<FirewallGroup>()?));
        let routed = received().masked(Field::EthSrc, service::MAC, NODE_MACS);
        screen(&mut page, (Table::RouterFirewall, 90), routed, groups.flat_map(ask).collect());
        shut_out_strangers(view, &mut page, router, network);
    }
    Some(())
}

/// Hosts on the wire have no port to be judged at either.
fn shut_out_strangers(view: &View, page: &mut FlowWriter, router: &Router, network: &Network) {
    let from_wire = in_router(router.key).bits(ENTRY, network.key).flagged(AT_GATEWAY);
    page.flow(Table::RouterIn, 260, from_wire, Drop::Firewall.actions());
    let addressed = || in_router(router.key).bits(NETWORK, network.key).flagged(FOUND);
    page.flow(Table::Addressed, 150, addressed(), Drop::Firewall.actions());
    let ports = view.referrers::<Port>(network.id).into_iter();
    let known = ports.filter(|port| port.node().is_some() || !port.attached.is_empty());
    for mac in known.flat_map(Port::macs) {
        let onward = [Action::set(Field::EthDst, mac), run(Table::Switch)];
        page.flow(Table::Addressed, 200, addressed().bits(MAC, mac), onward);
    }
}

fn group(view: &View, group: &FirewallGroup, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(group.id));
    let answer = punt::through(
        &mut page,
        punt::Share::of(&group.meta.project_id),
        REJECTION_METERS | Tag::of(group).0,
        (REJECTIONS_A_SECOND, REJECTIONS_A_SECOND),
    );
    let reject = actions![Action::load(REASON, Punt::Rejected as u8), answer, Drop::Firewall.actions()];
    let rejected = any().bits(SUBJECT, Tag::of(group)).flagged(REJECTED);
    page.flow(Table::Verdict, 6, rejected.unflagged(REVERSED).unicast(), reject);
    for direction in [Direction::Ingress, Direction::Egress].into_iter().filter(|_| group.admin_state_up) {
        let Some(policy) = group.policy(direction).and_then(|policy| view.get(policy)) else { continue };
        let asked = any().bits(SUBJECT, Tag::of(group)).bits(INGRESS_RULES, direction == Direction::Ingress);
        let judge = actions![clear(ALLOWED), firewall_policy::judge(policy), run(Table::FirewallLog)];
        page.flow(Table::Policies, 100, asked, judge);
    }
    Some(())
}

fn opened_to(family: Family) -> Field {
    family.pick(Field::CtNwDst, Field::CtIpv6Dst)
}
