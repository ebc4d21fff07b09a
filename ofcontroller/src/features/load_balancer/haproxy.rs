//! HAProxy's ports. Each has the virtual IP, and during a handover there are two.
//!
//! Clients are then sent to the new one, whose node tracks the connections that it accepts. It passes the packets
//! of all others on to the old one.

use std::net::IpAddr;

use deuteron_openflow::{Action, Ct, Field, Zone};
use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::{Appliance, Family, Id, IpProtocol, Port, Scope, address_number};

use super::layout::{BalancerTable, FROM_HAPROXY, HANDOVER_REPLY, VIRTUAL_IP};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::conntrack::ZoneUse;
use crate::pipeline::matching::{
    MatchExt, NEIGHBOUR_SOLICITATION, TCP_ACK, TCP_RST, TCP_SYN, actions, at_slot, clear, clear_in_port,
    on_network, set_flag,
};
use crate::pipeline::ports::LivePort;
use crate::pipeline::register::{ALLOWED, INBOUND, REMOTE};
use crate::pipeline::userspace::isolated;
use crate::pipeline::{Drop, Table, resubmit};

pub fn register(rules: &mut Rules) {
    rules.each(neighbour_discovery);
    rules.each(old_instance);
    rules.each(new_instance);
}

fn virtual_ip(view: &View, appliance: &Appliance) -> Option<IpAddr> {
    Some(view.get::<LoadBalancer>(Id::new(appliance.owner))?.address)
}

/// Only hosts that have no port may learn HAProxy's MAC for the virtual IP, and only the active one's.
fn neighbour_discovery(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let address = virtual_ip(view, appliance)?;
    for port in appliance.ports().filter_map(|port| view.get(port)) {
        let Some(binding) = port.node_binding() else { continue };
        let (mut flows, sent) =
            (out.br_int(Scope::of(binding.node)), || at_slot(binding.slot).unflagged(INBOUND));
        if port.id != appliance.port {
            FROM_HAPROXY.divert(&mut flows, sent().claim_to(address), Drop::ForgedAddress.actions());
        }
        // Linux solicits from the address that is waiting to send, and its neighbours take note.
        if let Some(own) = port.addresses().find(|own| own.is_ipv6() && address.is_ipv6()) {
            let soliciting = sent().discovery(NEIGHBOUR_SOLICITATION).sent_by(address);
            let as_itself = [Action::set(Field::Ipv6Src, address_number(own)), FROM_HAPROXY.stage.resume()];
            FROM_HAPROXY.divert(&mut flows, soliciting, as_itself);
        }
    }
    Some(())
}

/// A stray segment of one of the new instance's connections must not make the old one reset it. Only such a
/// reset lacks ACK.
fn old_instance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let binding = view.get(appliance.old_and_new_port()?.0)?.node_binding()?;
    let address = virtual_ip(view, appliance)?;
    let sent = at_slot(binding.slot).unflagged(INBOUND).sent_by(address);
    let resets =
        sent.protocol(address.into(), IpProtocol::Tcp).masked(Field::TcpFlags, TCP_RST, TCP_RST | TCP_ACK);
    FROM_HAPROXY.divert(&mut out.br_int(Scope::of(binding.node)), resets, Drop::Invalid.actions());
    Some(())
}

fn new_instance(view: &View, appliance: &Appliance, out: &mut Output) -> Option<()> {
    let ((old, new), address) = (appliance.old_and_new_port()?, virtual_ip(view, appliance)?);
    let (old, new): (&Port, &Port) = (view.get(old)?, view.get(new)?);
    let (live, family) = (LivePort::of(view, new)?, Family::from(address));
    let mut flows = out.br_int(Scope::of(live.node));
    let track = || Ct { zone: Zone::Immediate(ZoneUse::Dnat.zone(live.slot)), ..Ct::default() };
    let arriving = || on_network(live.network.key).with(Field::EthDst, new.mac);
    let segments = || arriving().protocol(family, IpProtocol::Tcp);

    let accept = Ct { commit: true, actions: vec![Action::set(Field::CtMark, 1u8)], ..track() };
    let opening = segments().to(address).masked(Field::TcpFlags, TCP_SYN, TCP_SYN | TCP_ACK);
    VIRTUAL_IP.level(2).divert(&mut flows, opening, actions![isolated(accept), live.delivery()]);
    let look_up = || [isolated(Ct { table: Some(BalancerTable::Handover.into()), ..track() })];
    for packets in [segments(), arriving().icmp(family, family.pick(3, 2))] {
        VIRTUAL_IP.level(1).divert(&mut flows, packets.to(address), look_up());
    }
    let known = arriving().with(Field::CtMark, 1u8);
    flows.flow(BalancerTable::Handover, 200, known, actions![Action::CtClear, live.delivery()]);
    let pass_on = [
        Action::CtClear,
        // A physical switch would otherwise look for the client here.
        Action::set(Field::EthSrc, new.mac),
        Action::set(Field::EthDst, old.mac),
        clear(REMOTE),
        clear_in_port(),
        resubmit(Table::L2Lookup),
    ];
    flows.flow(BalancerTable::Handover, 100, arriving(), pass_on);

    let sent = at_slot(live.slot).protocol(family, IpProtocol::Tcp).sent_by(address).unflagged(INBOUND);
    HANDOVER_REPLY.divert(&mut flows, sent, [isolated(track()), set_flag(ALLOWED)]);
    Some(())
}
