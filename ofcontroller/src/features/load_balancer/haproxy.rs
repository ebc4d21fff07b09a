//! HAProxy's ports. During a handover there are two, and both have the virtual IP and HAProxy's own address.
//!
//! Clients are sent to the new one, whose node tracks the connections that it accepts, and passes the packets of
//! all others on to the old one. A member's reply may reach either, and its port says whose it is.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Zone};
use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::{Appliance, Family, HIGH_PORTS, Id, IpProtocol, Port, Scope, address_number};

use super::layout::{BalancerTable, FROM_HAPROXY, HANDOVER_REPLY, VIRTUAL_IP};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::conntrack::ZoneUse;
use crate::pipeline::matching::{
    MatchExt, NEIGHBOUR_SOLICITATION, TCP_ACK, TCP_RST, TCP_SYN, actions, at_slot, clear, clear_in_port,
    on_network, port_fields, set_flag,
};
use crate::pipeline::ports::LivePort;
use crate::pipeline::register::{ALLOWED, INBOUND, REMOTE};
use crate::pipeline::userspace::isolated;
use crate::pipeline::{Drop, Table, resubmit};

pub fn register(rules: &mut Rules) {
    rules.each(neighbour_discovery);
    rules.each(both_instances);
    rules.each(new_instance);
}

fn virtual_ip(view: &View, appliance: &Appliance) -> Option<IpAddr> {
    Some(view.get::<LoadBalancer>(Id::new(appliance.owner))?.address)
}

/// Only hosts that have no port may learn HAProxy's MAC for the virtual IP, and only the active one's.
fn neighbour_discovery(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let address = virtual_ip(view, appliance)?;
    let own = view.get(appliance.port)?.addresses().find(|own| own.is_ipv6() && address.is_ipv6());
    for port in appliance.ports().filter_map(|port| view.get(port)) {
        let Some(binding) = port.node_binding() else { continue };
        let (mut flows, sent) =
            (out.br_int(Scope::of(binding.node)), || at_slot(binding.slot).unflagged(INBOUND));
        if port.id != appliance.port {
            FROM_HAPROXY.divert(&mut flows, sent().claim_to(address), Drop::ForgedAddress.actions());
        }
        // Linux solicits from the address that is waiting to send, and its neighbours take note.
        if let Some(own) = own {
            let soliciting = sent().discovery(NEIGHBOUR_SOLICITATION).sent_by(address);
            let as_itself = [Action::set(Field::Ipv6Src, address_number(own)), FROM_HAPROXY.stage.resume()];
            FROM_HAPROXY.divert(&mut flows, soliciting, as_itself);
        }
    }
    Some(())
}

fn both_instances(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let ((old, new), family) = (appliance.old_and_new_port()?, Family::from(virtual_ip(view, appliance)?));
    let (old, new, first) = (view.get(old)?, view.get(new)?, view.get(appliance.port)?);
    let (network, own) = (view.get(first.network)?, first.addresses().find(|&own| family == own.into())?);
    for (port, other) in [(old, new), (new, old)] {
        let Some(binding) = port.node_binding() else { continue };
        let mut flows = out.br_int(Scope::of(binding.node));
        let others_half = if appliance.uses_low_ports_at(other.id) { 0 } else { HIGH_PORTS.first };
        for protocol in [IpProtocol::Tcp, IpProtocol::Udp] {
            let replies =
                on_network(network.key).with(Field::EthDst, port.mac).to(own).protocol(family, protocol);
            let for_other = replies.masked(port_fields(protocol).1, others_half, HIGH_PORTS.first);
            VIRTUAL_IP.level(1).divert(&mut flows, for_other, pass_on(port, other));
        }
        // A stray segment of the other's must not reset that connection. Only such a reset lacks ACK.
        let sent = at_slot(binding.slot).unflagged(INBOUND).protocol(family, IpProtocol::Tcp);
        let resets = sent.masked(Field::TcpFlags, TCP_RST, TCP_RST | TCP_ACK);
        FROM_HAPROXY.divert(&mut flows, resets, Drop::Invalid.actions());
    }
    Some(())
}

fn pass_on(from: &Port, to: &Port) -> Vec<Action> {
    vec![
        // A physical switch would otherwise look for the sender here.
        Action::set(Field::EthSrc, from.mac),
        Action::set(Field::EthDst, to.mac),
        clear(REMOTE),
        clear_in_port(),
        resubmit(Table::L2Lookup),
    ]
}

fn new_instance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let ((old, new), address) = (appliance.old_and_new_port()?, virtual_ip(view, appliance)?);
    let (old, new): (&Port, &Port) = (view.get(old)?, view.get(new)?);
    let (live, family) = (LivePort::of(view, new)?, Family::from(address));
    let mut flows = out.br_int(Scope::of(live.node));
    let track = || Ct { zone: Zone::Immediate(ZoneUse::Dnat.zone(live.slot)), ..Ct::default() };
    let arriving = || on_network(live.network.key).with(Field::EthDst, new.mac);
    let segments = || arriving().protocol(family, IpProtocol::Tcp);

    let mark = |is_own: bool| {
        isolated(Ct { commit: true, actions: vec![Action::set(Field::CtMark, is_own)], ..track() })
    };
    let opening = segments().to(address).masked(Field::TcpFlags, TCP_SYN, TCP_SYN | TCP_ACK);
    VIRTUAL_IP.level(2).divert(&mut flows, opening, actions![mark(true), live.delivery()]);
    let look_up = || [isolated(Ct { table: Some(BalancerTable::Handover.into()), ..track() })];
    for packets in [segments(), arriving().icmp(family, family.pick(3, 2))] {
        VIRTUAL_IP.level(1).divert(&mut flows, packets.to(address), look_up());
    }
    let known = arriving().with(Field::CtMark, 1u8);
    flows.flow(BalancerTable::Handover, 200, known, actions![Action::CtClear, live.delivery()]);
    flows.flow(BalancerTable::Handover, 100, arriving(), actions![Action::CtClear, pass_on(new, old)]);

    let sent = at_slot(live.slot).protocol(family, IpProtocol::Tcp).sent_by(address).unflagged(INBOUND);
    // A repeated SYN can reach both instances, and the client may have chosen the old one.
    let disowning = sent.clone().masked(Field::TcpFlags, TCP_RST, TCP_RST | TCP_ACK);
    FROM_HAPROXY.level(1).divert(&mut flows, disowning, actions![mark(false), Drop::Invalid.actions()]);
    HANDOVER_REPLY.divert(&mut flows, sent, [isolated(track()), set_flag(ALLOWED)]);
    Some(())
}
