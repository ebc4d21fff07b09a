//! Port forwardings. One floating IP leads to guests on many nodes, so its router's gateway serves it.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field};
use deuteron_topology::{Family, FloatingIp, PortForwarding, PortRange, Router};

use super::steering::{Front, Target, look_up};
use crate::compiler::{Output, Rules, View};
use crate::pipeline::gateways::gateway_entry;
use crate::pipeline::matching::{MatchExt, actions, in_router, raise};
use crate::pipeline::register::{AT_GATEWAY, OUTWARD, RESTORED, Tag};
use crate::pipeline::{Drop, Site, Table, run};

pub fn register(rules: &mut Rules) {
    rules.each(floating_ip);
    rules.each(forwarding);
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    floating.attached.get::<Router>()?;
    let (site, front) = (Site::of(view, floating)?, Front(Tag::of(floating)));
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    let mut page = out.br_int(Router::gateway_duties(router.id));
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

    let mut page = out.br_int(Router::gateway_duties(site.router.id));
    let mut lead = |ports: PortRange, to: Option<u16>| {
        for ports in ports.masks() {
            page.flow(
                Table::Steer,
                100,
                front.opening(Family::V4, protocol, ports),
                [target.take(mark(), to)],
            );
        }
    };
    if forwarding.is_shifted() {
        let pairs = (external.first..=external.last).zip(internal.first..=internal.last);
        pairs.for_each(|(from, to)| lead(PortRange::one(from), Some(to)));
    } else {
        lead(external, internal.single());
    }
    page.flow(Table::Steer, 200, target.taken(front.steered(Tag::of(forwarding))), [run(Table::NatIn)]);
    let leaving = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    for answers in target.answers(leaving.unflagged(RESTORED)) {
        page.flow(Table::Exit, 350, answers, actions![raise(RESTORED), look_up(Table::Exit)]);
    }
    Some(())
}
