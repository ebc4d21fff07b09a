//! Frames for many of a node's own ports. Ports with the same security groups are judged once
//! and listed in one flow, so the switch's limits count sets of groups, not ports.

use std::collections::BTreeMap;

use deuteron_openflow::{Action, Ct, Field, Learn, LearnSource, LearnSpec, Subfield, Zone};
use deuteron_topology::{Family, Network, Node, Port, Router, Scope};

use super::matching::{MatchExt, actions, at_slot, clear, on_network, raise, swap};
use super::register::{FLOODING, NETWORK, ON_WIRE, PART, READ_TO_PASS, REMOTE};
use super::switching::LivePort;
use super::userspace::{isolated_on, read};
use super::{Table, run};
use crate::compiler::{Cookie, FlowWriter, Output, Rules, View};

/// Even the dearest stateless sets stay within 4,096 lookups, and stateful ones within the
/// kernel's 32 KiB of actions.
const SETS_IN_A_PASS: usize = 16;
const MAX_LEARNED_MACS: u32 = 8192;
const LEARNED_SECONDS: u16 = 300;

pub fn register(rules: &mut Rules) {
    rules.each_held(multicast);
    rules.each_held(unknown_unicast);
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

fn multicast(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let (mut to_open, mut alike) = (vec![raise(FLOODING)], BTreeMap::<_, Vec<_>>::new());
    let ports = live_ports(view, node, Scope::of(network.id));
    ports.first()?;
    for (port, live) in ports {
        if is_plain(port) {
            to_open.push(live.interface.output());
        } else {
            let alone = live.interface.is_shared.then_some(live.slot);
            alike
                .entry((port.security.enabled, &port.security.groups, &port.attached, alone))
                .or_default()
                .push(live);
        }
    }
    let (mut page, here) = (out.br_int(Scope::of(node.id)), || on_network(network.key));
    let judges: Vec<LivePort> = alike.values().filter_map(|ports| ports.first().copied()).collect();
    for (judge, ports) in judges.iter().zip(alike.values()) {
        let outputs: Vec<_> = ports.iter().map(|live| live.interface.output()).collect();
        page.flow(
            Table::Output,
            100,
            at_slot(judge.slot).flagged(FLOODING),
            actions![read(node, READ_TO_PASS), outputs],
        );
    }
    let deliveries = |judges: &[LivePort]| judges.iter().flat_map(LivePort::delivery).collect::<Vec<_>>();
    if judges.len() <= SETS_IN_A_PASS {
        page.flow(Table::Flood, 100, here(), actions![to_open, deliveries(&judges)]);
        return Some(());
    }

    // IP gets a pass of the datapath for each part. Conntrack is there only to recirculate.
    let (mut in_line, mut in_passes) = (to_open.clone(), to_open);
    for (number, part) in (0u16..).zip(judges.chunks(SETS_IN_A_PASS)) {
        page.flow(Table::FloodPart, 100, here().bits(PART, number), deliveries(part));
        let pass = Ct {
            zone: Zone::Immediate(part.first()?.slot),
            table: Some(Table::FloodPart.into()),
            ..Ct::default()
        };
        in_line.extend([Action::load(PART, number), run(Table::FloodPart)]);
        in_passes.extend(actions![Action::load(PART, number), isolated_on(node, pass)]);
    }
    page.flow(Table::Flood, 100, here(), in_line);
    for family in Family::BOTH {
        page.flow(Table::Flood, 200, here().ip(family), in_passes.clone());
    }
    Some(())
}

/// An open port may be behind any MAC. A MAC of an address pair may be behind any port that has
/// the pair, and the guests that do not hold it at the moment ignore their copies.
fn unknown_unicast(view: &View, node: &Node, network: &Network, out: &mut Output) -> Option<()> {
    let mut deliveries = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (port, live) in live_ports(view, node, Network::unknown_unicast(network.id)) {
        // What is attached to a router's interface may have a say in what the router sends.
        let has_plain_routers = || {
            let interfaces = view.referrers::<Port>(Router::interfaces_on(network.id));
            interfaces.iter().all(|interface| interface.attached.is_empty())
        };
        let copy = if is_plain(port) && has_plain_routers() {
            vec![live.interface.output()]
        } else {
            live.delivery()
        };
        let macs = port.macs().skip(1).map(Some).chain((!port.security.enabled).then_some(None));
        for mac in macs {
            deliveries.entry(mac).or_default().insert(live.slot, copy.clone());
        }
    }
    let mut page = out.br_int(Scope::of(node.id));
    for (mac, ports) in deliveries {
        let copies: Vec<_> = ports.into_values().flatten().collect();
        match mac {
            Some(mac) => {
                page.flow(Table::FloodUnknown, 200, on_network(network.key).with(Field::EthDst, mac), copies)
            }
            None => to_open_ports(&mut page, network, copies),
        }
    }
    Some(())
}

/// Hosts on a wire belong to no port, and what is sent to them is no business of open ports.
/// So wherever there is an open port, the switch learns which MACs are out there.
fn to_open_ports(page: &mut FlowWriter, network: &Network, copies: Vec<Action>) {
    let here = || on_network(network.key);
    if !network.is_provider() {
        return page.flow(Table::FloodUnknown, 100, here(), copies);
    }
    let same = |src: Subfield, dst| LearnSpec::Match { src: LearnSource::Field(src), dst };
    let learn = Learn {
        table: Table::Whereabouts.into(),
        cookie: Cookie::naming(network).0,
        hard_timeout: LEARNED_SECONDS,
        delete_learned: true,
        limit: MAX_LEARNED_MACS,
        specs: vec![
            same(NETWORK, NETWORK),
            same(Field::EthSrc.into(), Field::EthDst.into()),
            LearnSpec::Load { src: LearnSource::Field(REMOTE), dst: ON_WIRE },
        ],
        ..Learn::default()
    };
    page.flow(Table::Learn, 100, here().flagged(REMOTE), [Action::Learn(learn.clone())]);
    // Each MAC that is learned has every cached flow checked. So a guest's is learned only if it was on the wire.
    let turn = || swap(Field::EthSrc, Field::EthDst);
    let look_up = actions![turn(), run(Table::Whereabouts), turn(), run(Table::Relearn), clear(ON_WIRE)];
    page.flow(Table::Learn, 100, here().unflagged(REMOTE), look_up);
    page.flow(Table::Relearn, 100, here().flagged(ON_WIRE), [Action::Learn(learn)]);
    page.flow(
        Table::FloodUnknown,
        100,
        here(),
        [clear(ON_WIRE), run(Table::Whereabouts), run(Table::FloodOpen)],
    );
    page.flow(Table::FloodOpen, 100, here().unflagged(ON_WIRE), copies);
}
