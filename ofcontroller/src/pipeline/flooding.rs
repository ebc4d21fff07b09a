//! Flooding to a node's own ports, and MAC learning on provider networks.
//!
//! Ports with the same security groups share one verdict and one output flow, so the switch's limits count sets of
//! groups and not ports. A node that has an open port on a provider network also keeps an FDB for that network.

use std::collections::BTreeMap;

use deuteron_openflow::{Action, Ct, Field, Learn, LearnSource, LearnSpec, Subfield, Zone};
use deuteron_topology::{Family, Network, Node, Port, Router, Scope};

use super::matching::{MatchExt, actions, at_slot, clear, on_network, set_flag, swap};
use super::ports::LivePort;
use super::register::{FLOODING, NETWORK, ON_PHYSNET, PART, READ_TO_PASS, REMOTE, SENDER, SLOT};
use super::userspace::{isolated_on, read};
use super::{Table, resubmit, stages};
use crate::compiler::{Cookie, FlowWriter, Output, Rules, View};

/// So many sets stay within the switch's 4,096 lookups if they are stateless, and within the kernel's 32 KiB of
/// actions if they are stateful.
const SETS_IN_A_PASS: usize = 16;
const MAX_LEARNED_MACS: u32 = 8192;
const LEARNED_SECONDS: u16 = 300;

pub type PortPredicate = fn(&View, &Port) -> bool;

/// A port that one of the `observed` picks gets each flood by itself, through the stage `PORT_INGRESS`.
pub fn register(rules: &mut Rules, observed: Vec<PortPredicate>) {
    let also_observed = observed.clone();
    rules.each_held(move |view, node, network, out| multicast(view, node, network, &observed, out));
    rules
        .each_held(move |view, node, network, out| unknown_unicast(view, node, network, &also_observed, out));
}

fn live_ports<'a>(view: &View<'a>, node: &Node, scope: Scope) -> Vec<(&'a Port, LivePort<'a>)> {
    let ports = view.local_ports(node.id, scope).into_iter();
    // A port that is migrating needs the scope on two nodes, and lives on one.
    let here = ports.filter(|port| port.node() == Some(node.id));
    here.filter_map(|port| Some((port, LivePort::of(view, port)?))).collect()
}

/// Whether copies may go straight out: a lookup for each would limit the ports on a node.
fn is_plain(port: &Port) -> bool {
    !port.security.enabled && port.attached.is_empty() && !port.shares_interface()
}

fn multicast(
    view: &View,
    node: &Node,
    network: &Network,
    observed: &[PortPredicate],
    out: &mut Output,
) -> Option<()> {
    let (mut to_open, mut alike) = (vec![set_flag(FLOODING)], BTreeMap::<_, Vec<_>>::new());
    let ports = live_ports(view, node, Scope::of(network.id));
    ports.first()?;
    for (port, live) in ports {
        let is_observed = observed.iter().any(|picks| picks(view, port));
        if is_observed {
            // The switch would not send a port its own flood, so hooks must not see that copy.
            let own = live.interface.any_frames().bits(SENDER, live.slot).bits(SLOT, live.slot);
            out.br_int(Scope::of(node.id)).flow(
                Table::Output,
                stages::PORT_INGRESS.last_priority + 1,
                own,
                [],
            );
        }
        if is_plain(port) && !is_observed {
            to_open.push(live.interface.output());
        } else {
            let alone = (live.interface.is_shared || is_observed).then_some(live.slot);
            alike
                .entry((port.security.enabled, &port.security.groups, &port.attached, alone))
                .or_default()
                .push(live);
        }
    }
    let (mut flows, here) = (out.br_int(Scope::of(node.id)), || on_network(network.key));
    let representatives: Vec<LivePort> = alike.values().filter_map(|ports| ports.first().copied()).collect();
    for (representative, ports) in representatives.iter().zip(alike.values()) {
        let outputs: Vec<_> = ports.iter().map(|live| live.interface.output()).collect();
        flows.flow(
            Table::Output,
            100,
            at_slot(representative.slot).flagged(FLOODING),
            actions![read(node, READ_TO_PASS), outputs],
        );
    }
    let deliveries = |representatives: &[LivePort]| {
        representatives.iter().flat_map(LivePort::delivery).collect::<Vec<_>>()
    };
    if representatives.len() <= SETS_IN_A_PASS {
        flows.flow(Table::Flood, 100, here(), actions![to_open, deliveries(&representatives)]);
        return Some(());
    }

    // IP gets a pass of the datapath for each part. Conntrack is there only to recirculate.
    let (mut in_line, mut in_passes) = (to_open.clone(), to_open);
    for (number, part) in (0u16..).zip(representatives.chunks(SETS_IN_A_PASS)) {
        flows.flow(Table::FloodPart, 100, here().bits(PART, number), deliveries(part));
        let pass = Ct {
            zone: Zone::Immediate(part.first()?.slot),
            table: Some(Table::FloodPart.into()),
            ..Ct::default()
        };
        in_line.extend([Action::load(PART, number), resubmit(Table::FloodPart)]);
        in_passes.extend(actions![Action::load(PART, number), isolated_on(node, pass)]);
    }
    flows.flow(Table::Flood, 100, here(), in_line);
    for family in Family::BOTH {
        flows.flow(Table::Flood, 200, here().ip(family), in_passes.clone());
    }
    Some(())
}

/// An open port may be behind any MAC. A MAC of an address pair may be behind any port that has
/// the pair, and the guests that do not hold it at the moment ignore their copies.
fn unknown_unicast(
    view: &View,
    node: &Node,
    network: &Network,
    observed: &[PortPredicate],
    out: &mut Output,
) -> Option<()> {
    let mut deliveries = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (port, live) in live_ports(view, node, Network::unknown_unicast(network.id)) {
        // A feature that is attached to a router's interface may filter what the router sends.
        let has_plain_routers = || {
            let interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
            interfaces.iter().all(|interface| interface.attached.is_empty())
        };
        let copy = if is_plain(port) && has_plain_routers() && !observed.iter().any(|picks| picks(view, port))
        {
            vec![live.interface.output()]
        } else {
            live.delivery()
        };
        let macs = port.macs().skip(1).map(Some).chain((!port.security.enabled).then_some(None));
        for mac in macs {
            deliveries.entry(mac).or_default().insert(live.slot, copy.clone());
        }
    }
    let mut flows = out.br_int(Scope::of(node.id));
    for (mac, ports) in deliveries {
        let copies: Vec<_> = ports.into_values().flatten().collect();
        match mac {
            Some(mac) => {
                flows.flow(Table::FloodUnknown, 200, on_network(network.key).with(Field::EthDst, mac), copies)
            }
            None => to_open_ports(&mut flows, network, copies),
        }
    }
    Some(())
}

/// Hosts on a provider network have no port, and open ports must not receive what is sent to them. So wherever
/// there is an open port, the switch learns which MACs are on the provider network.
fn to_open_ports(flows: &mut FlowWriter, network: &Network, copies: Vec<Action>) {
    let here = || on_network(network.key);
    if !network.is_provider() {
        return flows.flow(Table::FloodUnknown, 100, here(), copies);
    }
    learn_provider_macs(flows, network);
    flows.flow(
        Table::FloodUnknown,
        100,
        here(),
        [clear(ON_PHYSNET), resubmit(Table::Fdb), resubmit(Table::FloodOpen)],
    );
    flows.flow(Table::FloodOpen, 100, here().unflagged(ON_PHYSNET), copies);
}

/// MAC learning: fills the FDB with the source MACs that arrive from the provider network.
fn learn_provider_macs(flows: &mut FlowWriter, network: &Network) {
    let here = || on_network(network.key);
    let same = |src: Subfield, dst| LearnSpec::Match { src: LearnSource::Field(src), dst };
    let learn = Learn {
        table: Table::Fdb.into(),
        cookie: Cookie::naming(network).0,
        hard_timeout: LEARNED_SECONDS,
        delete_learned: true,
        limit: MAX_LEARNED_MACS,
        specs: vec![
            same(NETWORK, NETWORK),
            same(Field::EthSrc.into(), Field::EthDst.into()),
            LearnSpec::Load { src: LearnSource::Field(REMOTE), dst: ON_PHYSNET },
        ],
        ..Learn::default()
    };
    flows.flow(Table::MacLearning, 100, here().flagged(REMOTE), [Action::Learn(learn.clone())]);
    // Each MAC that is learned makes the switch revalidate every cached flow. So a guest's MAC is learned only if
    // the FDB has it on the provider network.
    let turn = || swap(Field::EthSrc, Field::EthDst);
    let look_up =
        actions![turn(), resubmit(Table::Fdb), turn(), resubmit(Table::MacRelearning), clear(ON_PHYSNET)];
    flows.flow(Table::MacLearning, 100, here().unflagged(REMOTE), look_up);
    flows.flow(Table::MacRelearning, 100, here().flagged(ON_PHYSNET), [Action::Learn(learn)]);
}
