//! How a gateway answers [BFD echoes](deuteron_protocol::echo). Each passes br-tun, br-int and a physical bridge,
//! and comes back the same way. So it returns only while all three are programmed and an uplink is live.
//!
//! A gateway that has lost its own echoes answers none until a server has put it behind its standbys, or the
//! next of those fails. That keeps it from taking its routers back and cutting their connections.

use deuteron_openflow::{Action, Field, Match, Subfield, port};
use deuteron_protocol::echo::{DESTINATION, LocalEcho, Uplink};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, IpProtocol, Node, Router, Scope};

use super::TunnelTable::{
    Classify, Decapsulate, Echo, EchoGate, EchoOthers, EchoPeers, EchoStandbys, Isolation, WasIsolated,
};
use super::election::{gateways, is_failing, local_echo};
use super::inside_uplinks::InsideNetworks;
use super::matching::{MatchExt, NO_PORT, actions, any, clear_mark, first_live, set_flag};
use super::register::{
    FIRST_PEER, FROM_PEER, HAS_STANDBY, LIVE_PEER, MARKED_ECHO, OWN_ECHO, PEER_NOT_READY, UPTIME,
};
use super::{PhysicalTable, Table, resubmit};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(br_tun);
    rules.each(br_int);
    rules.each(physical_bridges);
    rules.each_held(standbys);
}

fn echoes() -> Match {
    any().with(Field::EthDst, DESTINATION).protocol(Family::V4, IpProtocol::Udp)
}

fn asking_about(uplink: Uplink) -> Match {
    echoes().with(Field::EthSrc, uplink.mac())
}

fn marked_from(ofport: u32, packets: Match) -> Match {
    packets.with(Field::InPort, ofport).flagged(MARKED_ECHO)
}

fn br_tun(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let ofport = |attachment| view.bridge_port(node.id, &Bridge::Tunnel, &attachment);
    let uptime_loop = ofport(Attachment::EchoLoop(LocalEcho::Uptime))?;
    let mut flows = out.br_tun(Scope::of(node.id));
    flows.flow(Classify, 100, any().with(Field::InPort, uptime_loop), [Action::Output(port::IN_PORT)]);
    Uplink::all(&node.facts).next()?;
    let patch = ofport(Attachment::Patch(Bridge::Integration))?;
    flows.flow(Decapsulate, 100, echoes().with(Field::TunId, 0u8).flagged(FROM_PEER), [resubmit(Echo)]);

    let returning = || echoes().bits(OWN_ECHO, NO_PORT).flagged(HAS_STANDBY);
    flows.flow(EchoGate, 200, returning().unflagged(PEER_NOT_READY), []);
    // Until then, the standbys' echoes may only not have come up yet.
    flows.flow(EchoGate, 210, returning().bits(UPTIME, NO_PORT), []);
    let others = other_gateways(view, node).flat_map(|other| {
        [Action::load(FIRST_PEER, other), first_live(LIVE_PEER, vec![other]), resubmit(EchoPeers)]
    });
    flows.flow(EchoOthers, 100, returning(), Vec::from_iter(others));
    let pass = [
        // The kernel would go on answering for a dead ovs-vswitchd. A packet that reaches a port with BFD is never
        // left to the datapath, and BFD ignores a copy with a lower TTL.
        Action::Clone(vec![Action::DecTtl, Action::Output(uptime_loop)]),
        // Patch ports forget where a packet came from, and BFD does not read this field.
        Action::copy(Subfield::new(Field::InPort, 0, 16), Field::UdpSrc),
        clear_mark(),
        set_flag(MARKED_ECHO),
        Action::Output(patch),
    ];
    flows.flow(EchoGate, 100, echoes(), pass);

    for uplink in Uplink::all(&node.facts) {
        let echo = LocalEcho::Uplink(uplink);
        if let Some(own_loop) = ofport(Attachment::EchoLoop(echo)) {
            flows.flow(Classify, 100, any().with(Field::InPort, own_loop), [resubmit(Echo)]);
        }
        let check = local_echo(view, node, echo).map(|own| {
            actions![
                first_live(OWN_ECHO, vec![own]),
                first_live(UPTIME, Vec::from_iter(local_echo(view, node, LocalEcho::Uptime))),
                resubmit(Isolation),
                resubmit(WasIsolated),
                resubmit(EchoStandbys),
                resubmit(EchoOthers)
            ]
        });
        flows.flow(Echo, 100, asking_about(uplink), actions![check, resubmit(EchoGate)]);
        let back = [
            Action::set(Field::TunId, uplink.tunnel_id()),
            clear_mark(),
            Action::OutputReg(Field::UdpSrc.into()),
        ];
        flows.flow(Classify, 200, marked_from(patch, asking_about(uplink)), back);
    }
    Some(())
}

/// The node's echo ports to the other gateways.
fn other_gateways(view: &View, node: &Node) -> impl Iterator<Item = u32> {
    view.referrers::<Node>(Node::GATEWAYS).into_iter().flat_map(move |other| {
        Uplink::all(&other.facts).filter_map(|uplink| view.echo_port(node.id, other.facts.local_ip?, uplink))
    })
}

/// Many routers want the same flows, and each stays while any does.
fn standbys(view: &View, node: &Node, router: &Router, out: &mut Output) -> Option<()> {
    Uplink::all(&node.facts).next()?;
    let (gateways, outside) = (gateways(view, router), view.get(router.gateway.as_ref()?.network)?);
    let rank = gateways.iter().position(|gateway| gateway.id == node.id)?;
    let next = gateways.get(rank + 1)?;
    let networks = InsideNetworks::of(view, router, &gateways);
    let needed = |gateway: &Node| {
        let inside = networks.uplinks(outside, gateway);
        [Uplink::towards(outside, &gateway.facts)].into_iter().chain(inside)
    };
    // Gateways that are known to be dead come last, and must not keep the gate open.
    let standby = needed(next).filter_map(|uplink| view.echo_port(node.id, next.facts.local_ip?, uplink));
    let standby = Vec::from_iter(standby.filter(|_| rank == 0));
    // No server would put this node behind standbys that are no better, so it cannot wait for that.
    let has_better = gateways[rank + 1..].iter().any(|it| {
        let mut physnets = needed(it).filter_map(|uplink| uplink.physnet(&it.facts));
        !is_failing(it, router, outside) && !physnets.any(|physnet| it.dead_physnets.contains(physnet))
    });
    out.on_behalf_of(node, |out| {
        let mut flows = out.br_tun(Scope::of(node.id));
        for uplink in needed(node) {
            if has_better || rank == 0 && uplink == Uplink::towards(outside, &node.facts) {
                flows.flow(EchoStandbys, 100, asking_about(uplink), [set_flag(HAS_STANDBY)]);
            }
            for &port in &standby {
                let is_down = asking_about(uplink).bits(FIRST_PEER, port).bits(LIVE_PEER, NO_PORT);
                flows.flow(EchoPeers, 100, is_down, [set_flag(PEER_NOT_READY)]);
            }
        }
        Some(())
    })
}

fn br_int(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let patch = |bridge| view.bridge_port(node.id, &Bridge::Integration, &Attachment::Patch(bridge));
    for uplink in Uplink::all(&node.facts) {
        let to_br_tun = patch(Bridge::Tunnel)?;
        let mut flows = out.br_int(Scope::of(node.id));
        let onward = match uplink.physnet(&node.facts) {
            None => port::IN_PORT,
            Some(physnet) => {
                let Some(physical) = patch(Bridge::Physical(physnet.clone())) else { continue };
                flows.flow(
                    Table::Classify,
                    200,
                    marked_from(physical, echoes()),
                    [Action::Output(to_br_tun)],
                );
                physical
            }
        };
        flows.flow(
            Table::Classify,
            200,
            marked_from(to_br_tun, asking_about(uplink)),
            [Action::Output(onward)],
        );
    }
    Some(())
}

fn physical_bridges(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    for physnet in Uplink::all(&node.facts).filter_map(|uplink| uplink.physnet(&node.facts)) {
        let bridge = Bridge::Physical(physnet.clone());
        let Some(patch) = view.bridge_port(node.id, &bridge, &Attachment::Patch(Bridge::Integration)) else {
            continue;
        };
        // Where the host routes from the bridge's own interface, there is no carrier to lose.
        let uplinks = Some(view.uplinks(node.id, &bridge)).filter(|uplinks| !uplinks.is_empty());
        let check =
            actions![uplinks.map(|uplinks| first_live(LIVE_PEER, uplinks)), resubmit(PhysicalTable::Echo)];
        let mut flows = out.writer(Scope::of(node.id), bridge);
        flows.flow(PhysicalTable::Classify, 200, marked_from(patch, echoes()), check);
        flows.flow(PhysicalTable::Echo, 100, any().bits(LIVE_PEER, NO_PORT), []);
        flows.flow(PhysicalTable::Echo, 0, any(), [Action::Output(port::IN_PORT)]);
    }
    Some(())
}
