//! Port forwardings. One floating IP leads to guests on many nodes, so its router's gateway serves it.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{Family, FloatingIp, Router, Scope};

use super::steering::{Front, Target, look_up};
use crate::compiler::{MatchedBy, Output, Rules, View};
use crate::pipeline::gateways::gateway_entry;
use crate::pipeline::matching::{MatchExt, actions, any, in_router, port_fields, raise};
use crate::pipeline::register::{AT_GATEWAY, OUTWARD, POOL, RESTORED, Tag};
use crate::pipeline::{Drop, Site, Table, run};

pub fn register(rules: &mut Rules) {
    rules.preload::<PortForwarding>(MatchedBy::Id);
    rules.each(floating_ip);
    rules.each(forwarding);
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    floating.attached.get::<Router>()?;
    let (site, front) = (Site::of(view, floating)?, Front(Tag::of(floating)));
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    let mut page = out.br_int(Router::gateway_scope(router.id));
    let arriving = in_router(router.key).with(Field::EthDst, site.mac).to(address);
    let enter = actions![gateway_entry(router, &site.legs, site.legs.outside()?), front.enter()];
    page.flow(Table::GatewayIn, 200, arriving, enter);
    front.close(&mut page, Drop::NoListener.actions().into());
    let restored = in_router(router.key).flagged(AT_GATEWAY).flagged(RESTORED).sent_by(address);
    page.flow(Table::Exit, 300, restored, [Action::CtClear, run(Table::Address)]);
    Some(())
}

fn forwarding(view: &View, forwarding: &PortForwarding, out: &mut Output) -> Option<()> {
    let &PortForwarding { protocol, external, internal, address, .. } = forwarding;
    let floating = view.get(forwarding.floating)?;
    let (site, front) = (Site::outer(view, floating)?, Front(Tag::of(floating)));
    let terms = [protocol as u16, external.first, external.last, internal.first, internal.last];
    let label =
        terms.into_iter().fold(address.to_bits().into(), |label: u128, port| label << 16 | u128::from(port));
    let mark = || Action::set(Field::CtMark, Tag::of(forwarding));
    let target = Target { label, address: address.into(), protocol, ports: internal };
    site.allow_hairpin_replies(out, target.address);

    let open = match forwarding.is_shifted() {
        true => shift(forwarding, |port| target.take(mark(), Some(port)), out),
        false => vec![target.take(mark(), internal.single())],
    };
    let mut page = out.br_int(Router::gateway_scope(site.router.id));
    for ports in external.masks() {
        page.flow(Table::Steer, 100, front.opening(Family::V4, protocol, ports), open.clone());
    }
    page.flow(Table::Steer, 200, target.taken(front.steered(Tag::of(forwarding))), [run(Table::NatIn)]);
    let leaving = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    for answers in target.answers(leaving.unflagged(RESTORED)) {
        page.flow(Table::Exit, 350, answers, actions![raise(RESTORED), look_up(Table::Exit)]);
    }
    Some(())
}

/// A switch cannot add, so each port has a flow. They form a list, which only the returned actions lead to.
fn shift(forwarding: &PortForwarding, take: impl Fn(u16) -> Action, out: &mut Output) -> Vec<Action> {
    let &PortForwarding { id, protocol, external, internal, .. } = forwarding;
    let (mut page, number) = (out.br_int(Scope::of(id)), id.uuid().as_u128());
    for (from, to) in (external.first..=external.last).zip(internal.first..=internal.last) {
        let opening = any().bits(POOL, number).protocol(Family::V4, protocol);
        page.flow(Table::Pick, 100, opening.with(port_fields(protocol).1, from), [take(to)]);
    }
    vec![Action::load(POOL, number), run(Table::Pick)]
}
