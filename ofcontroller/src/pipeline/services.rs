//! What a guest gets from its node's [`service`] namespace: metadata, DNS and neighbour advertisements.

use std::net::{IpAddr, Ipv6Addr};

use deuteron_openflow::{Action, Ct, Field, Meter, MeterUnit, Subfield, Zone, ct_state, port};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::service::{self, DNS_PORT, Identity, METADATA_PORT};
use deuteron_topology::{Family, Node, NodeBinding, Port, Router, Scope, address_number};
use ipnet::{IpNet, Ipv6Net};

use super::conntrack::{ZoneUse, choose_zone};
use super::layout::IdRange;
use super::matching::{
    MatchExt, NEIGHBOUR_ADVERTISEMENT, NEIGHBOUR_SOLICITATION, TCP, UDP, actions, address_register, any,
    at_slot, clear_mark, destination, load_address_from, on_network, source, swap,
};
use super::neighbours::answer_guest;
use super::ports::{LivePort, to_sender};
use super::punt::{ProjectHash, ProjectMeter};
use super::register::{MAC, NETWORK, SENDER, SLOT, ZONE};
use super::userspace::isolated;
use super::{Drop, Punt, Table, dhcp, resubmit};
use crate::compiler::{FlowWriter, Output, Rules, View};

pub const LINK_LOCAL: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0), 64);
/// A connection's label remembers the guest's MAC here, and its address below.
const LABELLED_MAC: Subfield = Subfield::new(Field::CtLabel, 64, 48);
/// Each is a rate and a burst.
const PORT_PACKETS: (u32, u32) = (2000, 4000);
const ROUTER_PACKETS: (u32, u32) = (200, 400);
const PROJECT_PACKETS: (u32, u32) = (5000, 6000);
/// The low bits of an id are a slot.
pub const METERS: IdRange =
    IdRange::block(0x8000, 14, "What each port or gateway sends to the service namespace.");

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(from_namespace);
    rules.each(dhcp_port);
    rules.each(port_rate);
    rules.each(identity);
    rules.each(router_rate);
}

/// All of a node's guests share the namespace's sockets, so none may fill them.
fn port_rate(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let project = ProjectHash::of(&port.meta.project_id).meter(ProjectMeter::Services);
    limit(out, NodeBinding { node: live.node, slot: live.slot }, PORT_PACKETS, project);
    Some(())
}

/// On its gateway, a router pays for the solicitations that it is sent.
fn router_rate(_: &View, router: &Router, out: &mut Output) -> Option<()> {
    let project = ProjectHash::of(&router.meta.project_id).meter(ProjectMeter::Solicitations);
    router.gateway_nodes().iter().for_each(|&binding| limit(out, binding, ROUTER_PACKETS, project));
    Some(())
}

fn limit(out: &mut Output, NodeBinding { node, slot }: NodeBinding, own: (u32, u32), project: u32) {
    let meter = |id, (rate, burst)| Meter::new(id, MeterUnit::Pktps, rate, Some(burst));
    let (mut flows, sent) = (out.br_int(Scope::of(node)), || any().bits(SENDER, slot));
    let own = meter(METERS.first | u32::from(slot), own);
    flows.metered_flow(Table::ServiceRate, 100, sent(), own, [resubmit(Table::ProjectRate)]);
    flows.metered(Table::ProjectRate, 100, sent(), meter(project, PROJECT_PACKETS));
}

fn service_address(view: &View, family: Family) -> IpAddr {
    let address = view.settings.dhcp.service_address;
    family.pick(address.into(), service::link_local(address).into())
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    for address in Family::BOTH.map(|family| service_address(view, family)) {
        flows.flow(
            Table::Services,
            200,
            any().neighbour_request_for(address),
            answer_guest(address, service::MAC),
        );
        flows.flow(Table::Services, 190, any().to(address), Drop::NoSuchService.actions());
    }
    flows.flow(Table::Services, 0, any(), [resubmit(Table::Acl)]);
    Some(())
}

/// Each node stands in for the port, towards its own guests: they renew there, and may ping it.
fn dhcp_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let network = (port.serves_dhcp() && port.admin_state_up).then(|| view.get(port.network))??;
    let (mut flows, here) = (out.br_int(Scope::of(network.id)), || on_network(network.key));
    for address in port.addresses() {
        let family = Family::from(address);
        let (field, request, reply) = family.pick((Field::Icmpv4Type, 8, 0u8), (Field::Icmpv6Type, 128, 129));
        let echo = actions![
            swap(Field::EthSrc, Field::EthDst),
            swap(source(family), destination(family)),
            Action::set(field, reply),
            to_sender(),
        ];
        flows.flow(
            Table::Services,
            182,
            here().neighbour_request_for(address),
            answer_guest(address, port.mac),
        );
        flows.flow(
            Table::Services,
            180,
            here().icmp(family, request).with(Field::IpFrag, 0u8).to(address),
            echo,
        );
        if family == Family::V4 {
            flows.flow(Table::Services, 180, dhcp::requests(here()).to(address), dhcp::serve(Punt::Dhcp4));
        }
        flows.flow(Table::Services, 170, here().to(address), Drop::NoSuchService.actions());
    }
    Some(())
}

fn from_namespace(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let ofport = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Service)?;
    let mut flows = out.br_int(Scope::of(node.id));
    for family in Family::BOTH {
        connections(&mut flows, ofport, service_address(view, family));
    }
    advertisements(&mut flows, ofport);
    let identify = [
        clear_mark(),
        Action::copy(Subfield::new(Field::Ipv6Dst, 0, SLOT.bits), SLOT),
        resubmit(Table::Identity),
        Action::Output(port::IN_PORT),
    ];
    flows.flow(Table::Classify, 100, any().with(Field::InPort, ofport).to(service::IDENTITY), identify);
    Some(())
}

fn identity(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let answer = [Action::set(Field::Ipv6Src, Ipv6Addr::from(Identity::of(port)).to_bits())];
    out.br_int(Scope::of(live.node)).flow(Table::Identity, 100, at_slot(live.slot).ip(Family::V6), answer);
    Some(())
}

/// The caller's address comes from its slot and from nothing that it sent. Conntrack only
/// remembers what to put back.
fn connections(flows: &mut FlowWriter, ofport: u32, address: IpAddr) {
    let family = Family::from(address);
    let low_bits = |field, bits| Subfield::new(field, 0, bits);
    // An IPv6 caller is link-local, so half of its address is enough.
    let varying = |field| low_bits(field, family.pick(32, 64));
    let callers = service::callers(family);
    let zone = || choose_zone(ZoneUse::Services);
    let in_zone = || Ct { zone: Zone::Field(ZONE), ..Ct::default() };

    let remember = vec![
        Action::copy(varying(address_register(family).field), varying(Field::CtLabel)),
        Action::copy(MAC, LABELLED_MAC),
    ];
    let call = actions![
        resubmit(Table::ServiceRate),
        Action::copy(Field::EthSrc, MAC),
        load_address_from(family, source(family)),
        Action::set(source(family), address_number(callers.network())),
        Action::copy(SLOT, low_bits(source(family), 16)),
        Action::set(destination(family), address_number(service::inner_address(family))),
        Action::set(Field::EthDst, service::MAC),
        zone(),
        isolated(Ct { commit: true, actions: remember, ..in_zone() }),
        Action::Output(ofport),
    ];
    let from_guests = any().to(address).sent_by(family.pick(IpNet::default(), LINK_LOCAL.into()));
    for (protocol, field, port) in
        [(TCP, Field::TcpDst, METADATA_PORT), (TCP, Field::TcpDst, DNS_PORT), (UDP, Field::UdpDst, DNS_PORT)]
    {
        flows.flow(
            Table::Services,
            200,
            from_guests.clone().with(Field::IpProto, protocol).with(field, port),
            call.clone(),
        );
    }

    let look_up = actions![
        clear_mark(),
        Action::copy(low_bits(destination(family), 16), SLOT),
        zone(),
        isolated(Ct { table: Some(Table::FromService.into()), ..in_zone() }),
    ];
    flows.flow(Table::Classify, 100, any().with(Field::InPort, ofport).to(callers), look_up);
    let restore = actions![
        Action::set(source(family), address_number(address)),
        address.is_ipv6().then(|| Action::set(Field::Ipv6Dst, LINK_LOCAL.network().to_bits())),
        Action::copy(varying(Field::CtLabel), varying(destination(family))),
        Action::copy(LABELLED_MAC, Field::EthDst),
        resubmit(Table::Output),
    ];
    flows.flow(Table::FromService, 100, any().ip(family).tracked(ct_state::REPLY, 0), restore);
}

/// The address that the namespace answers from says who asked: a slot, or else just a network.
fn advertisements(flows: &mut FlowWriter, ofport: u32) {
    let (slot_in, network_in) =
        (|field| Subfield::new(field, 0, 16), |field| Subfield::new(field, 16, NETWORK.bits));
    let ask = [
        resubmit(Table::ServiceRate),
        Action::copy(MAC, Field::EthDst),
        Action::set(Field::Ipv6Dst, service::DISCOVERY.network().to_bits()),
        Action::copy(SENDER, slot_in(Field::Ipv6Dst)),
        Action::copy(NETWORK, network_in(Field::Ipv6Dst)),
        Action::Output(ofport),
    ];
    flows.flow(Table::NdResponder, 100, any().discovery(NEIGHBOUR_SOLICITATION), ask);

    let answers =
        || any().with(Field::InPort, ofport).discovery(NEIGHBOUR_ADVERTISEMENT).sent_by(service::DISCOVERY);
    let restore = |table: Table| {
        [
            clear_mark(),
            Action::copy(slot_in(Field::Ipv6Src), SLOT),
            Action::copy(network_in(Field::Ipv6Src), NETWORK),
            Action::copy(Field::NdTarget, Field::Ipv6Src),
            resubmit(table),
        ]
    };
    flows.flow(Table::Classify, 120, answers().bits(slot_in(Field::Ipv6Src), 0u8), restore(Table::L2Lookup));
    flows.flow(Table::Classify, 110, answers(), restore(Table::Output));
}
