//! Follows the routers that advertise themselves on external networks. The model holds them, and
//! only their clocks are kept here: a server that starts gives each its whole lifetime again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Advertised, Id, Mac, Model, Neighbour, Network, Offer, Port, RecordRef, Router};
use tokio::time::Instant;

use super::frame::claim_in;
use super::voice::{solicitation, speak};
use super::{Context, advertisement};
use crate::pipeline::Legs;

/// Leaves time for a new gateway's flows to arrive.
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Between solicitations, doubling from the one to the other (RFC 4861, RFC 7559).
const SHORTEST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// Two hosts that fight over an address cause at most one write in this time.
const CALM: Duration = Duration::from_millis(250);
/// A router that the server has not stored by then, it has declined.
const OFFERED_FOR: Duration = Duration::from_secs(10);
/// Routers on one network share few gateway nodes, so the rest would be no better connected.
const MAX_SPEAKERS_TRIED: usize = 16;

#[derive(Default)]
pub struct Upstreams {
    watches: BTreeMap<Id<Network>, Watch>,
    /// Where each of our routers listens.
    listeners: HashMap<Id<Router>, Id<Network>>,
}

struct Watch {
    listeners: BTreeSet<Id<Router>>,
    /// When each router outside last advertised itself, as far as this server can tell.
    heard: BTreeMap<IpAddr, Instant>,
    /// What the model does not say yet, and since when.
    offers: BTreeMap<IpAddr, (Offer, Instant)>,
    calm_until: Instant,
    /// When to solicit though all seems well.
    doubted: Option<Instant>,
    solicited: Option<Instant>,
    pause: Duration,
}

impl Upstreams {
    pub fn findings(&self) -> impl Iterator<Item = StatusUpdate> {
        self.watches.iter().flat_map(|(&network, watch)| {
            watch.offers.iter().map(move |(&address, &(offer, _))| StatusUpdate::Upstream {
                network,
                address,
                offer,
            })
        })
    }

    pub fn notice(&mut self, context: &Context, record: RecordRef) -> Option<()> {
        let (model, view) = (context.model(), context.compiler.view());
        if let Some(neighbour) = record.id::<Neighbour>() {
            self.watch(context, model.get(neighbour).filter(|it| it.advertised.is_some())?.network);
            return Some(());
        }
        let id = record.id::<Router>()?;
        if let Some(watch) = self.listeners.remove(&id).and_then(|network| self.watches.get_mut(&network)) {
            watch.listeners.remove(&id);
        }
        let router = model.get(id).filter(|router| !router.gateway_nodes().is_empty())?;
        let network = Legs::of(&view, router).listening(&view)?.network.id;
        self.listeners.insert(id, network);
        let watch = self.watch(context, network);
        watch.listeners.insert(id);
        // It may be the first, or its gateway node may have only now become able to hear.
        if stored_routers(model, network).next().is_none() {
            watch.doubt(context.now);
        }
        Some(())
    }

    fn watch(&mut self, context: &Context, network: Id<Network>) -> &mut Watch {
        self.watches.entry(network).or_insert_with(|| Watch {
            listeners: BTreeSet::new(),
            heard: BTreeMap::new(),
            offers: BTreeMap::new(),
            calm_until: context.now,
            doubted: Some(context.now + FIRST_PAUSE),
            solicited: None,
            pause: SHORTEST_PAUSE,
        })
    }

    pub fn hear(&mut self, context: &Context, network: &Network, frame: &[u8]) -> Option<()> {
        let (model, watch) = (context.model(), self.watches.get_mut(&network.id)?);
        let (address, mac, advertised) = advertisement::read(frame)?;
        // A tenant's bare-metal host is on the wire itself, where no flow holds it back.
        let is_tenants = |mac: Mac| {
            let holder = model.holder(Network::macs(network.id).claim(mac));
            holder
                .and_then(|port| model.get::<Port>(port.id()?))
                .is_some_and(|it| !Neighbour::may_be_router(network, it))
        };
        if is_tenants(mac) || is_tenants(Mac(frame.get(6..12)?.try_into().ok()?)) {
            return None;
        }
        let is_known = watch.heard.contains_key(&address);
        if !is_known && watch.heard.len() >= Neighbour::MAX_ROUTERS {
            return None;
        }
        watch.heard.insert(address, context.now);
        let offer = (advertised.lifetime_seconds > 0).then_some((mac, advertised));
        let stored = Neighbour::stored_offer(model, network.id, address);
        if offer == stored {
            watch.offers.remove(&address);
        } else if offer.is_none() || stored.is_none() || watch.calm_until <= context.now {
            watch.offers.insert(address, (offer, context.now));
            watch.calm_until = context.now + CALM;
        } else {
            watch.doubt(context.now);
        }
        Some(())
    }

    /// Someone says that a router's address has another MAC. Only the router's own word will do.
    pub fn hear_claim(&mut self, context: &Context, network: &Network, frame: &[u8]) -> Option<()> {
        let (watch, (address, mac)) = (self.watches.get_mut(&network.id)?, claim_in(frame)?);
        (Neighbour::stored_offer(context.model(), network.id, address)?.0 != mac)
            .then(|| watch.doubt(context.now))
    }

    /// Does what is due, and returns when more will be.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        let model = context.model();
        self.watches.retain(|&network, watch| {
            !watch.listeners.is_empty() || stored_routers(model, network).next().is_some()
        });
        self.watches.iter_mut().filter_map(|(&network, watch)| watch.poll(context, network)).min()
    }
}

impl Watch {
    fn doubt(&mut self, now: Instant) {
        let earliest = self.solicited.map_or(now, |last| last + SHORTEST_PAUSE);
        self.doubted.get_or_insert(earliest.max(now + FIRST_PAUSE));
    }

    fn poll(&mut self, context: &mut Context, network: Id<Network>) -> Option<Instant> {
        let (model, now) = (context.model(), context.now);
        let stored = |address| Neighbour::stored_offer(model, network, address);
        self.offers.retain(|&address, &mut (offer, since)| {
            offer != stored(address) && (offer.is_none() || now < since + OFFERED_FOR)
        });
        self.heard.retain(|address, _| self.offers.contains_key(address) || stored(*address).is_some());

        let speaker = self.speaker(context);
        if speaker.is_none() && !self.listeners.is_empty() {
            // Silence proves nothing to a server that cannot hear.
            self.heard.clear();
            self.doubted = Some(now + FIRST_PAUSE);
            return None;
        }
        let (mut due, mut is_served) = (Vec::new(), false);
        for (address, advertised) in stored_routers(model, network) {
            let heard = *self.heard.entry(address).or_insert(now);
            // A new lifetime holds at once, though the model does not have it yet.
            let offered = self.offers.get(&address).and_then(|&(offer, _)| offer);
            let seconds = offered.map_or(advertised, |(_, newer)| newer).lifetime_seconds;
            let lifetime = Duration::from_secs(seconds.into());
            let (overdue, ends) = (heard + lifetime * 2 / 3, heard + lifetime);
            if ends <= now || self.listeners.is_empty() {
                self.offers.insert(address, (None, now));
            }
            is_served |= now < overdue;
            due.extend([overdue, ends].into_iter().filter(|&moment| moment > now));
        }
        due.extend(self.offers.values().filter_map(|&(offer, since)| offer.and(Some(since + OFFERED_FOR))));
        due.extend(speaker.and_then(|speaker| self.solicit(context, speaker, is_served)));
        due.into_iter().min()
    }

    /// Asks for as long as no router has much of its lifetime left. Returns when it will next ask.
    fn solicit(&mut self, context: &mut Context, speaker: &Port, is_served: bool) -> Option<Instant> {
        if is_served {
            self.pause = SHORTEST_PAUSE;
        }
        let next = |watch: &Self| {
            let again = watch.solicited.filter(|_| !is_served).map(|last| last + watch.pause);
            watch.doubted.into_iter().chain(again).min()
        };
        if next(self)? <= context.now {
            speak(context, speaker, solicitation(speaker.mac)?);
            self.pause = if self.doubted.take().is_some() {
                SHORTEST_PAUSE
            } else {
                LONGEST_PAUSE.min(self.pause * 2)
            };
            self.solicited = Some(context.now);
        }
        next(self)
    }

    /// The gateway port of a listener that this server hears a node of.
    fn speaker<'a>(&self, context: &Context<'a>) -> Option<&'a Port> {
        let model = context.model();
        let routers = self.listeners.iter().take(MAX_SPEAKERS_TRIED).filter_map(|&router| model.get(router));
        let mut gateways = routers.filter_map(|router| router.gateway.as_ref());
        model.get(gateways.find(|it| it.nodes.iter().any(|place| (context.is_connected)(place.node)))?.port)
    }
}

fn stored_routers(model: &Model, network: Id<Network>) -> impl Iterator<Item = (IpAddr, Advertised)> {
    let routers = model.referrers::<Neighbour>(Neighbour::routers_on(network));
    routers.filter_map(|router| Some((router.address, router.advertised?)))
}
