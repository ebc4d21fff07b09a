//! A hook at each end of a mirrored port looks up the table `Mirror` once for each of the port's tap flows
//! and tap mirrors. Each of those has flows of its own there, which make its copy.

use std::collections::BTreeSet;

use deuteron_openflow::{Action, Field, Match, Subfield};
use deuteron_protocol::features::port_mirroring::{MirrorPort, tap_flow_tunnel};
use deuteron_topology::features::port_mirroring::{TapFlow, TapMirror};
use deuteron_topology::{Direction, Family, Id, Node, Port, Record, Scope, address_number};

use super::layout::MirrorTable::Mirror;
use super::layout::{MIRROR_CONTROLLER_OUTPUT, MIRROR_EGRESS, MIRROR_INGRESS, MIRRORING_IN, MIRRORING_OUT};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::layout::Hook;
use crate::pipeline::matching::{MatchExt, any, at_slot};
use crate::pipeline::ports::LivePort;
use crate::pipeline::register::{SUBJECT, Tag};
use crate::pipeline::{copies, live_trace, resubmit};

const GRE: u8 = 47;
const HOOKS: [(Direction, Hook, Subfield); 3] = [
    (Direction::Egress, MIRROR_EGRESS, MIRRORING_OUT),
    (Direction::Ingress, MIRROR_INGRESS, MIRRORING_IN),
    (Direction::Ingress, MIRROR_CONTROLLER_OUTPUT, MIRRORING_IN),
];

pub fn register(rules: &mut Rules) {
    rules.each(tap_flow);
    rules.each(tap_mirror);
}

pub fn is_mirrored(view: &View, port: &Port) -> bool {
    view.first_referrer::<TapFlow>(port.id).is_some() || view.first_referrer::<TapMirror>(port.id).is_some()
}

/// Every tap flow and tap mirror of the port writes these same flows.
fn hooks<'a>(view: &View<'a>, port: Id<Port>, out: &mut Output) -> Option<LivePort<'a>> {
    let live = LivePort::of(view, view.get(port)?)?;
    let (tap_flows, mirrors) = (view.referrers::<TapFlow>(port), view.referrers::<TapMirror>(port));
    for (direction, hook, running) in HOOKS {
        // A service gets one copy, however many of its flows cover the frame.
        let mut services = BTreeSet::new();
        let tap_flows =
            tap_flows.iter().filter(|it| it.direction.covers(direction) && services.insert(it.service));
        let mirrors = mirrors.iter().filter(|it| it.tunnel_id(direction).is_some());
        let tags = tap_flows.map(|&it| Tag::of(it)).chain(mirrors.map(|&it| Tag::of(it)));
        let lookups = Vec::from_iter(tags.flat_map(|tag| [Action::load(SUBJECT, tag), resubmit(Mirror)]));
        if !lookups.is_empty() {
            hook.run_always(&mut out.br_int(Scope::of(live.node)), running, at_slot(live.slot), lookups);
        }
    }
    // A live trace's packet must reach no guest and no collector.
    out.br_int(Scope::of(live.node)).flow(Mirror, 1000, live_trace::marked(), []);
    Some(live)
}

fn subject(record: &impl Record) -> Match {
    any().bits(SUBJECT, Tag::of(record))
}

fn tap_flow(view: &View, flow: &TapFlow, out: &mut Output) -> Option<()> {
    let (source, service) = (hooks(view, flow.port, out)?, view.get(flow.service)?);
    let analyser = view.get(service.port)?;
    let copy = copies::to_port(view, out, &source, analyser, service.network_key, tap_flow_tunnel);
    let mut flows = out.br_int(Scope::of(source.node));
    flows.flow(Mirror, 100, subject(flow), Vec::from_iter(copy));
    // The analyser would accept such a copy as its own traffic: twice, or in spite of its security groups.
    // On another network, the same MAC can be another port's.
    if analyser.network == source.network.id {
        flows.flow(Mirror, 200, subject(flow).with(Field::EthDst, analyser.mac), []);
    }
    Some(())
}

fn tap_mirror(view: &View, mirror: &TapMirror, out: &mut Output) -> Option<()> {
    let (node, remote) = (hooks(view, mirror.port, out)?.node, mirror.remote_ip);
    // A node would take the copies for tunnelled frames of the network whose id is their key.
    let is_node =
        view.referrers::<Node>(Node::near(remote)).iter().any(|it| it.facts.local_ip == Some(remote));
    let output =
        copies::to_switch_port(view, node, &MirrorPort::of(mirror).attachment()).filter(|_| !is_node);
    let destination =
        Action::set(Family::from(remote).pick(Field::TunDst, Field::TunIpv6Dst), address_number(remote));
    let mut flows = out.br_int(Scope::of(node));
    for direction in [Direction::Egress, Direction::Ingress] {
        let Some(id) = mirror.tunnel_id(direction) else { continue };
        let copy = output
            .clone()
            .map(|it| Action::Clone(vec![destination.clone(), Action::set(Field::TunId, id), it]));
        // A frame that is delivered on its sender's node still has `MIRRORING_OUT` set.
        flows.flow(
            Mirror,
            100,
            subject(mirror).bits(MIRRORING_IN, direction == Direction::Ingress),
            Vec::from_iter(copy),
        );
    }
    // If the collector is in the cloud, a mirror's own packets can reach a mirrored port, and would multiply.
    for family in Family::BOTH {
        flows.flow(
            Mirror,
            200,
            subject(mirror).flagged(MIRRORING_IN).ip(family).with(Field::IpProto, GRE),
            [],
        );
    }
    Some(())
}
