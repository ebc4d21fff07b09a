//! Packets for the controller. Each port has a meter of its own, so that none can starve another.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_openflow::{Action, Controller, Meter, MeterUnit};
use deuteron_topology::{Node, Port, Scope};

use super::matching::{Family, MatchExt, any};
use super::register::{LEASES_IPV4, SENDER};
use super::switching::LivePort;
use super::{Punt, Table};
use crate::compiler::{Output, Rules, View};

const PORT_PACKETS_A_SECOND: u32 = 100;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
}

fn node(view: &View, node: &Node, out: &mut Output) -> Option<()> {
    let mut page = out.br_int(Scope::of(node.id));
    // Requests of a port with nothing to lease are switched, and a guest may answer them.
    for server in [Ipv4Addr::BROADCAST, view.settings.service_address] {
        let request = any().bits(LEASES_IPV4, true).udp(Family::V4, 68, 67).to(IpAddr::V4(server));
        page.flow(Table::Services, 200, request, Punt::Dhcp4.actions());
    }
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    let mut page = out.br_int(Scope::of(live.node));
    let meter = u32::from(live.slot);
    page.meter(Meter::new(meter, MeterUnit::Pktps, PORT_PACKETS_A_SECOND, Some(PORT_PACKETS_A_SECOND)));
    let punt = Action::Controller(Controller { meter_id: Some(meter), ..Controller::default() });
    page.flow(Table::Punt, 100, any().bits(SENDER, live.slot), [punt]);
    Some(())
}
