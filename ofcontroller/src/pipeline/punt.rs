//! Packets for the controller. Each port, and each router on its gateway, has a meter of its
//! own, so that none can starve another.

use deuteron_openflow::{Action, Controller, Meter, MeterUnit};
use deuteron_topology::{Id, Node, Port, Router, SLOTS, Scope};

use super::Table;
use super::matching::any;
use super::register::SENDER;
use super::switching::LivePort;
use crate::compiler::{Output, Page, Rules, View};

pub const PORT_PACKETS_A_SECOND: u32 = 100;
const SHARED_PACKETS_A_SECOND: u32 = 500;
/// For slot 0, as meters count from 1.
const SHARED_METER: u32 = *SLOTS.end() as u32 + 1;

pub fn register(rules: &mut Rules) {
    rules.each(node);
    rules.each(local_port);
    rules.each(router);
}

pub fn is_meter(id: u32) -> bool {
    id <= SHARED_METER
}

pub fn allow(out: &mut Output, node: Id<Node>, slot: u16, rate: u32) {
    let meter = if slot == 0 { SHARED_METER } else { slot.into() };
    let mut page = out.br_int(Scope::of(node));
    let punt = through(&mut page, meter, (rate, rate));
    page.flow(Table::Punt, 100, any().bits(SENDER, slot), [punt]);
}

/// Adds a meter for packets a second, and returns the action that sends the controller what passes it.
pub fn through(page: &mut Page, meter: u32, (rate, burst): (u32, u32)) -> Action {
    page.meter(Meter::new(meter, MeterUnit::Pktps, rate, Some(burst)));
    Action::Controller(Controller { meter_id: Some(meter), ..Controller::default() })
}

fn node(_: &View, node: &Node, out: &mut Output) -> Option<()> {
    allow(out, node.id, 0, SHARED_PACKETS_A_SECOND);
    Some(())
}

fn local_port(view: &View, port: &Port, out: &mut Output) -> Option<()> {
    let live = LivePort::of(view, port)?;
    allow(out, live.node, live.slot, PORT_PACKETS_A_SECOND);
    Some(())
}

fn router(_: &View, router: &Router, out: &mut Output) -> Option<()> {
    for placement in router.gateway_nodes() {
        allow(out, placement.node, placement.slot, SHARED_PACKETS_A_SECOND);
    }
    Some(())
}
