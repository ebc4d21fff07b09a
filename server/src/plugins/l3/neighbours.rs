//! Stores the neighbours that routers have learned by ARP and ND, and removes stale ones.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use deuteron_topology::{Advertised, Id, Mac, Model, Neighbour, Network, Port, Router, Subnet};
use jiff::Timestamp;

use super::ports::router_of;
use crate::resource::{Registry, Result, Transaction};

const MAX_PER_NETWORK: usize = 1024;

pub(super) fn register(registry: &mut Registry) {
    registry
        .extend::<Port>()
        .created(|tx, port| {
            forget_addresses(tx, port, &[]);
            Ok(())
        })
        .updated(|tx, old, new| {
            forget_addresses(tx, old, &new.addresses().collect::<Vec<_>>());
            forget_addresses(tx, new, &old.addresses().collect::<Vec<_>>());
            let kept: HashSet<_> = new.security.address_pairs.iter().map(|it| (it.prefix, it.mac)).collect();
            let has_lost_pair =
                old.security.address_pairs.iter().any(|it| !kept.contains(&(it.prefix, it.mac)));
            if old.mac != new.mac || has_lost_pair {
                forget_macs(tx, old);
            }
            if old.interface_of() != new.interface_of() {
                forget_if_unrouted(tx, old.network);
            }
            Ok(())
        })
        // A router's gateway goes with its port, and so does a network with its last router's.
        .deleted(|tx, port| {
            forget_addresses(tx, port, &[]);
            forget_macs(tx, port);
            forget_if_unrouted(tx, port.network);
            Ok(())
        });
}

fn routers_on(model: &Model, network: Id<Network>) -> impl Iterator<Item = &Router> {
    let interfaces = model.referrers(Router::interfaces_on(network));
    model.referrers(network).chain(interfaces.filter_map(|port| router_of(model, port)))
}

/// Whether [`store`] would change anything.
pub(crate) fn would_change(model: &Model, network: Id<Network>, address: IpAddr, mac: Option<Mac>) -> bool {
    let is_plausible = |mac: Mac| {
        !(mac == Mac::ZERO || mac.is_multicast() || address.is_unspecified() || address.is_multicast())
            && routers_on(model, network).next().is_some()
    };
    let known = model.get(Neighbour::id_of(network, address));
    let is_pinned = known.is_some_and(|known| known.advertised.is_some());
    known.map(|known| known.mac) != mac && mac.is_none_or(|mac| !is_pinned && is_plausible(mac))
}

pub(crate) fn store(
    tx: &mut Transaction,
    network: Id<Network>,
    address: IpAddr,
    mac: Option<Mac>,
    project_id: &str,
) -> Result<()> {
    let Some(mac) = mac else {
        tx.remove(Neighbour::id_of(network, address));
        return Ok(());
    };
    put(tx, network, address, mac, None, project_id)
}

/// Does nothing if the network has no room.
pub(super) fn put(
    tx: &mut Transaction,
    network: Id<Network>,
    address: IpAddr,
    mac: Mac,
    advertised: Option<Advertised>,
    project_id: &str,
) -> Result<()> {
    let key = match tx.model().get(Neighbour::id_of(network, address)).map(|known| known.key) {
        Some(key) => key,
        None if evict_if_full(tx, network) => tx.free_key::<Neighbour>()?,
        None => return Ok(()),
    };
    let (learned_at, project_id) = (Timestamp::now(), project_id.into());
    tx.put(Neighbour { key, network, address, mac, learned_at, project_id, advertised })
}

/// Returns whether there is room for another neighbour. The project with the most loses one, but subnets'
/// gateways and advertising routers are never evicted.
fn evict_if_full(tx: &mut Transaction, network: Id<Network>) -> bool {
    let model = tx.model();
    if model.referrers::<Neighbour>(network).count() < MAX_PER_NETWORK {
        return true;
    }
    let gateways = model.referrers::<Subnet>(network).filter_map(|subnet| subnet.gateway_ip);
    let next_hops = routers_on(model, network).flat_map(|router| &router.routes).map(|route| route.nexthop);
    let (kept, next_hops): (HashSet<_>, HashSet<_>) = (gateways.collect(), next_hops.collect());
    let mut shares = HashMap::<&str, usize>::new();
    model.referrers::<Neighbour>(network).for_each(|it| *shares.entry(&it.project_id).or_default() += 1);
    let others = model
        .referrers::<Neighbour>(network)
        .filter(|it| it.advertised.is_none() && !kept.contains(&it.address));
    // A router's own addresses go first, since they are reached without being stored.
    let is_routers = |neighbour: &Neighbour| {
        let holder = model.holder(Network::macs(network).claim(neighbour.mac));
        holder.and_then(|port| model.get::<Port>(port.id()?)).is_some_and(|port| port.role().is_distributed())
    };
    let oldest = others.min_by_key(|it| {
        (
            !is_routers(it),
            Reverse(shares[it.project_id.as_str()]),
            next_hops.contains(&it.address),
            it.learned_at,
        )
    });
    oldest
        .map(|neighbour| neighbour.address)
        .map(|address| tx.remove(Neighbour::id_of(network, address)))
        .is_some()
}

fn forget_addresses(tx: &mut Transaction, port: &Port, except: &[IpAddr]) {
    for address in port.addresses().filter(|address| !except.contains(address)) {
        tx.remove(Neighbour::id_of(port.network, address));
    }
}

fn forget_macs(tx: &mut Transaction, port: &Port) {
    forget(tx, port.network, |neighbour| port.macs().any(|mac| mac == neighbour.mac));
}

fn forget_if_unrouted(tx: &mut Transaction, network: Id<Network>) {
    if routers_on(tx.model(), network).next().is_none() {
        forget(tx, network, |_| true);
    }
}

fn forget(tx: &mut Transaction, network: Id<Network>, is_stale: impl Fn(&Neighbour) -> bool) {
    let stale = tx.model().referrers::<Neighbour>(network).filter(|neighbour| is_stale(neighbour));
    let stale: Vec<_> = stale.map(|neighbour| Neighbour::id_of(network, neighbour.address)).collect();
    stale.into_iter().for_each(|id| tx.remove(id));
}
