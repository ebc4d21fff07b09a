//! Tracks the upstream routers that advertise themselves on external networks. The model stores them, and only
//! their timers are kept here, so a server that starts gives each its whole lifetime again.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use deuteron_packet::router_advertisement;
use deuteron_protocol::StatusUpdate;
use deuteron_topology::{Advertised, Id, Mac, Model, Neighbour, Network, Offer, Port, RecordRef, Router};
use tokio::time::Instant;

use super::Context;
use super::neighbour_discovery::{router_solicitation, send_from};
use crate::pipeline::router_ports::RouterPorts;
use deuteron_packet::frame::advertised_binding;

/// Leaves time for a new gateway's flows to arrive.
const INITIAL_DELAY: Duration = Duration::from_millis(200);
/// Between solicitations, doubling from the one to the other (RFC 4861, RFC 7559).
const MIN_INTERVAL: Duration = Duration::from_secs(4);
const MAX_INTERVAL: Duration = Duration::from_secs(64);
/// Two hosts that fight over an address cause at most one write in this time.
const HOLD_DOWN: Duration = Duration::from_millis(250);
/// A router that the server has not stored by then, it has declined.
const PENDING_TIMEOUT: Duration = Duration::from_secs(10);
/// Routers on one network share few gateway nodes, so the rest would be no better connected.
const MAX_SENDERS_TRIED: usize = 16;

#[derive(Default)]
pub struct UpstreamRouters {
    networks: BTreeMap<Id<Network>, ExternalNetwork>,
    /// Where each of our routers listens.
    listeners: HashMap<Id<Router>, Id<Network>>,
}

struct ExternalNetwork {
    listeners: BTreeSet<Id<Router>>,
    /// When each router outside last advertised itself, as far as this server can tell.
    last_seen: BTreeMap<IpAddr, Instant>,
    /// The updates that the model does not have yet, and since when.
    pending: BTreeMap<IpAddr, (Offer, Instant)>,
    hold_down_until: Instant,
    /// When to solicit though all seems well.
    solicit_at: Option<Instant>,
    solicited: Option<Instant>,
    pause: Duration,
}

impl UpstreamRouters {
    pub fn status_updates(&self) -> impl Iterator<Item = StatusUpdate> {
        self.networks.iter().flat_map(|(&network, external)| {
            external.pending.iter().map(move |(&address, &(offer, _))| StatusUpdate::Upstream {
                network,
                address,
                offer,
            })
        })
    }

    pub fn record_changed(&mut self, context: &Context, record: RecordRef) -> Option<()> {
        let (model, view) = (context.model(), context.compiler.view());
        if let Some(neighbour) = record.id::<Neighbour>() {
            self.external(context, model.get(neighbour).filter(|it| it.advertised.is_some())?.network);
            return Some(());
        }
        let id = record.id::<Router>()?;
        if let Some(external) = self.listeners.remove(&id).and_then(|network| self.networks.get_mut(&network))
        {
            external.listeners.remove(&id);
        }
        let router = model.get(id).filter(|router| !router.gateway_nodes().is_empty())?;
        let network = RouterPorts::of(&view, router).ra_listener(&view)?.network.id;
        self.listeners.insert(id, network);
        let external = self.external(context, network);
        external.listeners.insert(id);
        // It may be the first, or its gateway node may have only now connected.
        if stored_routers(model, network).next().is_none() {
            external.solicit_soon(context.now);
        }
        Some(())
    }

    fn external(&mut self, context: &Context, network: Id<Network>) -> &mut ExternalNetwork {
        self.networks.entry(network).or_insert_with(|| ExternalNetwork {
            listeners: BTreeSet::new(),
            last_seen: BTreeMap::new(),
            pending: BTreeMap::new(),
            hold_down_until: context.now,
            solicit_at: Some(context.now + INITIAL_DELAY),
            solicited: None,
            pause: MIN_INTERVAL,
        })
    }

    pub fn receive(&mut self, context: &Context, network: &Network, frame: &[u8]) -> Option<()> {
        let (model, external) = (context.model(), self.networks.get_mut(&network.id)?);
        let (address, mac, advertised) = router_advertisement::read(frame)?;
        // A tenant's bare-metal host is on the provider network itself, where no flow holds it back.
        let is_tenants = |mac: Mac| {
            let holder = model.holder(Network::macs(network.id).claim(mac));
            holder
                .and_then(|port| model.get::<Port>(port.id()?))
                .is_some_and(|it| !Neighbour::may_be_router(network, it))
        };
        if is_tenants(mac) || is_tenants(Mac(frame.get(6..12)?.try_into().ok()?)) {
            return None;
        }
        let is_known = external.last_seen.contains_key(&address);
        if !is_known && external.last_seen.len() >= Neighbour::MAX_ROUTERS {
            return None;
        }
        external.last_seen.insert(address, context.now);
        let offer = (advertised.lifetime_seconds > 0).then_some((mac, advertised));
        let stored = Neighbour::stored_offer(model, network.id, address);
        if offer == stored {
            external.pending.remove(&address);
        } else if offer.is_none() || stored.is_none() || external.hold_down_until <= context.now {
            external.pending.insert(address, (offer, context.now));
            external.hold_down_until = context.now + HOLD_DOWN;
        } else {
            external.solicit_soon(context.now);
        }
        Some(())
    }

    /// Someone has claimed an upstream router's address for another MAC. Only the router itself is believed, so it
    /// is solicited.
    pub fn snoop(&mut self, context: &Context, network: &Network, frame: &[u8]) -> Option<()> {
        let (external, (address, mac)) = (self.networks.get_mut(&network.id)?, advertised_binding(frame)?);
        (Neighbour::stored_offer(context.model(), network.id, address)?.0 != mac)
            .then(|| external.solicit_soon(context.now))
    }

    /// Does what is due, and returns when more will be.
    pub fn poll(&mut self, context: &mut Context) -> Option<Instant> {
        let model = context.model();
        self.networks.retain(|&network, external| {
            !external.listeners.is_empty() || stored_routers(model, network).next().is_some()
        });
        self.networks.iter_mut().filter_map(|(&network, external)| external.poll(context, network)).min()
    }
}

impl ExternalNetwork {
    fn solicit_soon(&mut self, now: Instant) {
        let earliest = self.solicited.map_or(now, |last| last + MIN_INTERVAL);
        self.solicit_at.get_or_insert(earliest.max(now + INITIAL_DELAY));
    }

    fn poll(&mut self, context: &mut Context, network: Id<Network>) -> Option<Instant> {
        let (model, now) = (context.model(), context.now);
        let stored = |address| Neighbour::stored_offer(model, network, address);
        self.pending.retain(|&address, &mut (offer, since)| {
            offer != stored(address) && (offer.is_none() || now < since + PENDING_TIMEOUT)
        });
        self.last_seen.retain(|address, _| self.pending.contains_key(address) || stored(*address).is_some());

        let sender = self.sender(context);
        if sender.is_none() && !self.listeners.is_empty() {
            // Silence proves nothing to a server that has no connection to a gateway node.
            self.last_seen.clear();
            self.solicit_at = Some(now + INITIAL_DELAY);
            return None;
        }
        let (mut due, mut is_served) = (Vec::new(), false);
        for (address, advertised) in stored_routers(model, network) {
            let last_seen = *self.last_seen.entry(address).or_insert(now);
            // A new lifetime holds at once, though the model does not have it yet.
            let offered = self.pending.get(&address).and_then(|&(offer, _)| offer);
            let seconds = offered.map_or(advertised, |(_, newer)| newer).lifetime_seconds;
            let lifetime = Duration::from_secs(seconds.into());
            let (overdue, ends) = (last_seen + lifetime * 2 / 3, last_seen + lifetime);
            if ends <= now || self.listeners.is_empty() {
                self.pending.insert(address, (None, now));
            }
            is_served |= now < overdue;
            due.extend([overdue, ends].into_iter().filter(|&moment| moment > now));
        }
        due.extend(
            self.pending.values().filter_map(|&(offer, since)| offer.and(Some(since + PENDING_TIMEOUT))),
        );
        due.extend(sender.and_then(|sender| self.solicit(context, sender, is_served)));
        due.into_iter().min()
    }

    /// Asks for as long as no router has much of its lifetime left. Returns when it will next ask.
    fn solicit(&mut self, context: &mut Context, sender: &Port, is_served: bool) -> Option<Instant> {
        if is_served {
            self.pause = MIN_INTERVAL;
        }
        let next = |external: &Self| {
            let again = external.solicited.filter(|_| !is_served).map(|last| last + external.pause);
            external.solicit_at.into_iter().chain(again).min()
        };
        if next(self)? <= context.now {
            send_from(context, sender, router_solicitation(sender.mac)?);
            self.pause = if self.solicit_at.take().is_some() {
                MIN_INTERVAL
            } else {
                MAX_INTERVAL.min(self.pause * 2)
            };
            self.solicited = Some(context.now);
        }
        next(self)
    }

    /// The gateway port of a ra_listener router that has a node connected to this server.
    fn sender<'a>(&self, context: &Context<'a>) -> Option<&'a Port> {
        let model = context.model();
        let routers = self.listeners.iter().take(MAX_SENDERS_TRIED).filter_map(|&router| model.get(router));
        let mut gateways = routers.filter_map(|router| router.gateway.as_ref());
        model.get(gateways.find(|it| it.nodes.iter().any(|place| (context.is_connected)(place.node)))?.port)
    }
}

fn stored_routers(model: &Model, network: Id<Network>) -> impl Iterator<Item = (IpAddr, Advertised)> {
    let routers = model.referrers::<Neighbour>(Neighbour::routers_on(network));
    routers.filter_map(|router| Some((router.address, router.advertised?)))
}
