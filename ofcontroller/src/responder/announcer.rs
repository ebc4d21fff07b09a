//! Gratuitous ARP and neighbour advertisements, for addresses that may have moved.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use deuteron_topology::{Appliance, Family, FloatingIp, Record, RecordRef, Router};
use tokio::time::Instant;

use super::Context;
use super::neighbour_discovery::{gratuitous_announcement, send_from, send_to_physnet};
use super::neighbours::Neighbours;
use crate::pipeline::floating_ips::FloatingIpSite;
use crate::pipeline::router_ports::RouterPorts;

/// The pause before each round. The first leaves time for the flows to arrive.
const ROUNDS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];

#[derive(Default)]
pub struct Announcer {
    /// Each record's next round, and when it is due.
    rounds: HashMap<RecordRef, (usize, Instant)>,
    timers: BTreeSet<(Instant, RecordRef)>,
}

impl Announcer {
    pub fn record_changed(&mut self, context: &Context, record: RecordRef) {
        let has_news = [Router::KIND, FloatingIp::KIND, Appliance::KIND].contains(&record.kind);
        // A stream of changes must not put the first round off for ever.
        if has_news && self.rounds.get(&record).is_none_or(|&(round, _)| round > 0) {
            // The node that a migrating guest has left has nothing to offer in the meantime.
            let floating = record.id().and_then(|id| context.model().get::<FloatingIp>(id));
            let guest = floating.and_then(|floating| context.model().get(floating.target?.port));
            let pause = if guest.is_some_and(|guest| guest.has_moved) { Duration::ZERO } else { ROUNDS[0] };
            self.schedule(record, 0, context.now + pause);
        }
    }

    pub fn poll(&mut self, context: &mut Context, neighbours: &mut Neighbours) -> Option<Instant> {
        while let Some((due, record)) = self.timers.first().copied().filter(|(due, _)| *due <= context.now) {
            self.timers.remove(&(due, record));
            let round = self.rounds.remove(&record).map_or(0, |(round, _)| round);
            let model = context.model();
            if let Some(floating) = record.id().and_then(|id| model.get(id)) {
                announce_floating_ip(context, floating);
            } else if let Some(router) = record.id().and_then(|id| model.get(id)) {
                self.announce_router(context, neighbours, router, round == 0);
            } else if let Some(appliance) = record.id().and_then(|id| model.get(id)) {
                announce_appliance(context, appliance);
            }
            if let Some(&pause) = ROUNDS.get(round + 1) {
                self.schedule(record, round + 1, context.now + pause);
            }
        }
        self.timers.first().map(|&(due, _)| due)
    }

    fn announce_router(
        &mut self,
        context: &mut Context,
        neighbours: &mut Neighbours,
        router: &Router,
        is_news: bool,
    ) -> Option<()> {
        let (model, view) = (context.model(), context.compiler.view());
        let router_ports = RouterPorts::of(&view, router);
        if is_news {
            let floating = model.referrers::<FloatingIp>(router.id);
            floating.for_each(|floating| self.record_changed(context, floating.id.into()));
        }
        let outside = router_ports.external()?;
        for address in outside.port.addresses() {
            send_from(context, outside.port, gratuitous_announcement(outside.port.mac, address)?);
        }
        // Found ahead, so that the way out never waits for the controller.
        let hops = Family::BOTH.into_iter().filter_map(|family| router_ports.default_hop(&view, family));
        let extra = router.routes.iter().map(|route| route.nexthop);
        for hop in hops.chain(
            extra.filter(|&hop| router_ports.towards(hop).is_some_and(|router_port| router_port.is_gateway)),
        ) {
            neighbours.start_resolving(context, outside.port, hop, &router.meta.project_id);
        }
        Some(())
    }

    fn schedule(&mut self, record: RecordRef, round: usize, due: Instant) {
        if let Some((_, earlier)) = self.rounds.insert(record, (round, due)) {
            self.timers.remove(&(earlier, record));
        }
        self.timers.insert((due, record));
    }
}

fn announce_floating_ip(context: &mut Context, floating: &FloatingIp) -> Option<bool> {
    let site = FloatingIpSite::of(&context.compiler.view(), floating)?;
    let sender = if site.local.is_some() {
        context.model().get(floating.own_port)?
    } else {
        site.router_ports.external()?.port
    };
    send_from(context, sender, gratuitous_announcement(site.mac, floating.address.into())?)
}

/// A handover gives its addresses another MAC. Only hosts that have no port use that for an address pair's.
fn announce_appliance(context: &mut Context, appliance: &Appliance) -> Option<()> {
    let port = context.model().get(appliance.port)?;
    for address in port.addresses() {
        send_from(context, port, gratuitous_announcement(port.mac, address)?);
    }
    let paired = port.security.address_pairs.iter().map(|pair| pair.prefix);
    paired.filter(|prefix| prefix.prefix_len() == prefix.max_prefix_len()).try_for_each(|prefix| {
        send_to_physnet(
            context,
            port.node()?,
            port.network,
            gratuitous_announcement(port.mac, prefix.addr())?,
        )
    })
}
