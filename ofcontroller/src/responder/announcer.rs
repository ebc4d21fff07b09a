//! What is said unasked: router advertisements to guests, and gratuitous ARP for addresses that may have moved.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use deuteron_topology::{Family, FloatingIp, Port, RecordRef, Router};
use tokio::time::Instant;

use super::neighbours::Neighbours;
use super::voice::{announcement, speak};
use super::{Context, advertisement};
use crate::pipeline::{Legs, Site};

/// The pause before each round. The first leaves time for the flows to arrive.
const ROUNDS: [Duration; 3] =
    [Duration::from_millis(100), Duration::from_millis(500), Duration::from_secs(2)];
const ADVERTISE_EVERY: Duration = Duration::from_secs(200);

#[derive(Default)]
pub struct Announcer {
    /// Each record's next round, and when it is due.
    rounds: HashMap<RecordRef, (usize, Instant)>,
    timers: BTreeSet<(Instant, RecordRef)>,
}

impl Announcer {
    pub fn notice(&mut self, context: &Context, record: RecordRef) {
        let has_news = match record.id::<Port>() {
            Some(port) => context.model().get(port).is_some_and(is_advertised_to),
            None => record.id::<Router>().is_some() || record.id::<FloatingIp>().is_some(),
        };
        // A stream of changes must not put the first round off for ever.
        if has_news && self.rounds.get(&record).is_none_or(|&(round, _)| round > 0) {
            self.schedule(record, 0, context.now + ROUNDS[0]);
        }
    }

    pub fn poll(&mut self, context: &mut Context, neighbours: &mut Neighbours) -> Option<Instant> {
        while let Some((due, record)) = self.timers.first().copied().filter(|(due, _)| *due <= context.now) {
            self.timers.remove(&(due, record));
            let round = self.rounds.remove(&record).map_or(0, |(round, _)| round);
            let model = context.model();
            let mut pause = ROUNDS.get(round + 1).copied();
            if let Some(port) =
                record.id().and_then(|id| model.get::<Port>(id)).filter(|port| is_advertised_to(port))
            {
                advertisement::advertise(context, port);
                pause = pause.or(Some(ADVERTISE_EVERY));
            } else if let Some(floating) = record.id().and_then(|id| model.get(id)) {
                announce_floating_ip(context, floating);
            } else if let Some(router) = record.id().and_then(|id| model.get(id)) {
                self.announce_router(context, neighbours, router, round == 0);
            }
            if let Some(pause) = pause {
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
        let legs = Legs::of(&view, router);
        if is_news {
            let subnets =
                legs.inside().flat_map(|leg| &leg.subnets).filter(|subnet| subnet.cidr.addr().is_ipv6());
            let guests =
                subnets.flat_map(|subnet| model.referrers::<Port>(subnet.id)).map(|port| port.id.into());
            let floating = model.referrers::<FloatingIp>(router.id).map(|floating| floating.id.into());
            guests.chain(floating).for_each(|record| self.notice(context, record));
        }
        let outside = legs.outside()?;
        for address in outside.port.addresses() {
            speak(context, outside.port, announcement(outside.port.mac, address)?);
        }
        // Found ahead, so that the way out never waits for the controller.
        let hops = Family::BOTH.into_iter().filter_map(|family| legs.default_hop(family));
        let extra = router.routes.iter().map(|route| route.nexthop);
        for hop in hops.chain(extra.filter(|&hop| legs.towards(hop).is_some_and(|leg| leg.is_gateway))) {
            neighbours.seek(context, outside.port, hop);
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

fn is_advertised_to(port: &Port) -> bool {
    port.node().is_some() && port.addresses().any(|address| address.is_ipv6())
}

fn announce_floating_ip(context: &mut Context, floating: &FloatingIp) -> Option<bool> {
    let site = Site::of(&context.compiler.view(), floating)?;
    let speaker = if site.local.is_some() {
        context.model().get(floating.own_port)?
    } else {
        site.legs.outside()?.port
    };
    speak(context, speaker, announcement(site.mac, floating.address.into())?)
}
