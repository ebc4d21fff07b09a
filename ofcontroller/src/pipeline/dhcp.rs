//! How DHCP and router solicitations reach the [`service`] namespace, and how its answers reach the guest.

use std::net::Ipv4Addr;

use deuteron_openflow::{Action, Field, Match, Subfield, VLAN_PRESENT};
use deuteron_protocol::{Attachment, Bridge};
use deuteron_topology::{Family, Node, Scope, service};

use super::matching::{MatchExt, ROUTER_SOLICITATION, actions, any, clear_mark};
use super::register::{DHCP4_ENABLED, DHCP6_ENABLED, REASON, SLOT};
use super::{Punt, Table, resubmit};
use crate::compiler::{Output, Rules, View};

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(server);
}

/// The DHCPv4 requests among `packets`. Those of a port with nothing to lease are switched, and a guest may
/// answer them.
pub fn requests(packets: Match) -> Match {
    packets.flagged(DHCP4_ENABLED).udp(Family::V4, 68, 67)
}

pub fn serve(kind: Punt) -> [Action; 2] {
    [Action::load(REASON, kind as u8), resubmit(Table::DhcpServer)]
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    for server in [Ipv4Addr::BROADCAST, view.settings.dhcp.service_address] {
        flows.flow(
            Table::Services,
            200,
            requests(any()).to(std::net::IpAddr::V4(server)),
            serve(Punt::Dhcp4),
        );
    }
    let request = any().flagged(DHCP6_ENABLED).udp(Family::V6, 546, 547).multicast();
    flows.flow(Table::Services, 200, request, serve(Punt::Dhcp6));
    // A router outside may have its own answer.
    let also_onward = actions![serve(Punt::RouterSolicitation), resubmit(Table::Acl)];
    flows.flow(Table::Services, 200, any().icmp(Family::V6, ROUTER_SOLICITATION), also_onward);
    Some(())
}

fn server(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut flows = out.br_int(Scope::of(node.id));
    if !node.facts.capabilities.serves_dhcp {
        flows.flow(Table::DhcpServer, 100, any(), [resubmit(Table::Punt)]);
        return Some(());
    }
    let ofport = view.bridge_port(node.id, &Bridge::Integration, &Attachment::Service)?;
    let hand_over = vec![
        Action::set(Field::EthDst, service::caller_mac(0)),
        Action::copy(SLOT, Subfield::new(Field::EthDst, 0, SLOT.bits)),
        Action::Output(ofport),
    ];
    flows.flow(Table::DhcpServer, 100, any(), [resubmit(Table::ServiceRate), Action::Clone(hand_over)]);

    let part = |from, to, bits| {
        Action::copy(
            Subfield::new(Field::VlanTci, from, bits),
            Subfield::new(SLOT.field, SLOT.offset + to, bits),
        )
    };
    let deliver = [clear_mark(), part(0, 0, 12), part(13, 12, 3), Action::PopVlan, resubmit(Table::Output)];
    let answers = any().with(Field::InPort, ofport).masked(Field::VlanVid, VLAN_PRESENT, VLAN_PRESENT);
    flows.flow(Table::Classify, 130, answers, deliver);
    Some(())
}
