//! Port forwardings. One floating IP leads to guests on many nodes, so its router's gateway serves it.

use std::net::IpAddr;

use deuteron_openflow::{Action, Field};
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{Family, FloatingIp, Router, Scope};

use super::layout::FORWARDED_REPLY;
use crate::compiler::{MatchedBy, Output, Rules, View};
use crate::pipeline::dnat::{Backend, Frontend, look_up};
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::gateways::{receive_address, send_undnated};
use crate::pipeline::matching::{MatchExt, actions, any, in_router, port_fields, set_flag};
use crate::pipeline::register::{AT_GATEWAY, DNAT_SET, OUTWARD, Tag, UNDNATED};
use crate::pipeline::{Drop, Table, dnat, resubmit, stages};

pub fn register(rules: &mut Rules) {
    rules.preload::<PortForwarding>(MatchedBy::Id);
    rules.each(floating_ip);
    rules.each(forwarding);
}

fn floating_ip(view: &View, floating: &FloatingIp, out: &mut Output) -> Option<()> {
    floating.attached.get::<Router>()?;
    let (site, frontend) = (FloatingIpSite::of(view, floating)?, Frontend(Tag::of(floating)));
    let (router, address) = (site.router, IpAddr::V4(floating.address));
    let mut flows = out.br_int(Router::gateway_scope(router.id));
    receive_address(&mut flows, router, &site.router_ports, (site.mac, address), frontend.enter())?;
    frontend.otherwise(&mut flows, Drop::NoListener.actions().into());
    send_undnated(&mut flows, router, address);
    Some(())
}

fn forwarding(view: &View, forwarding: &PortForwarding, out: &mut Output) -> Option<()> {
    let &PortForwarding { protocol, external, internal, address, .. } = forwarding;
    let floating = view.get(forwarding.floating)?;
    let (site, frontend) = (FloatingIpSite::external_only(view, floating)?, Frontend(Tag::of(floating)));
    let terms = [protocol as u16, external.first, external.last, internal.first, internal.last];
    let label =
        terms.into_iter().fold(address.to_bits().into(), |label: u128, port| label << 16 | u128::from(port));
    let mark = || Action::set(Field::CtMark, Tag::of(forwarding));
    let backend = Backend { label, address: address.into(), protocol, ports: internal };
    site.allow_hairpin_replies(out, backend.address);

    let open = match forwarding.is_shifted() {
        true => shift(forwarding, |port| backend.commit(mark(), Some(port)), out),
        false => vec![backend.commit(mark(), internal.single())],
    };
    let mut flows = out.br_int(Router::gateway_scope(site.router.id));
    for ports in external.masks() {
        dnat::accept(&mut flows, frontend.new_connections(Family::V4, protocol, ports), open.clone());
    }
    dnat::forward(
        &mut flows,
        backend.connections(frontend.translated_for(Tag::of(forwarding))),
        [resubmit(Table::NatIn)],
    );
    let leaving = in_router(site.router.key).flagged(OUTWARD).flagged(AT_GATEWAY);
    for replies in backend.replies(leaving.unflagged(UNDNATED)) {
        FORWARDED_REPLY.divert(
            &mut flows,
            replies,
            actions![set_flag(UNDNATED), look_up(stages::BEFORE_SNAT.table)],
        );
    }
    Some(())
}

/// A switch cannot add, so each port has a flow. They form a list, which only the returned actions lead to.
fn shift(forwarding: &PortForwarding, commit: impl Fn(u16) -> Action, out: &mut Output) -> Vec<Action> {
    let &PortForwarding { id, protocol, external, internal, .. } = forwarding;
    let (mut flows, number) = (out.br_int(Scope::of(id)), id.uuid().as_u128());
    for (from, to) in (external.first..=external.last).zip(internal.first..=internal.last) {
        let opening = any().bits(DNAT_SET, number).protocol(Family::V4, protocol);
        dnat::add_to_set(&mut flows, opening.with(port_fields(protocol).1, from), commit(to));
    }
    vec![Action::load(DNAT_SET, number), resubmit(Table::DnatCommit)]
}
