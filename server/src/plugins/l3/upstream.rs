//! Stores which neighbours on an external network advertise themselves as default routers.

use std::net::IpAddr;

use deuteron_topology::{Id, Mac, Model, Neighbour, Network, Offer, Port, Router};

use super::neighbours;
use crate::ApiError;
use crate::resource::{Registry, Result, Transaction};

pub(super) fn register(registry: &mut Registry) {
    registry.extend::<Port>().created(|tx, port| check_macs(tx, port, port.macs())).updated(
        |tx, old, new| check_macs(tx, new, new.macs().filter(|&mac| old.macs().all(|had| had != mac))),
    );
}

/// A tenant's port with a router's MAC would get the frames that are meant for that router.
fn check_macs(tx: &Transaction, port: &Port, mut macs: impl Iterator<Item = Mac>) -> Result<()> {
    let routers = || tx.model().referrers::<Neighbour>(Neighbour::routers_on(port.network));
    match macs.find(|&mac| routers().any(|router| router.mac == mac)) {
        Some(mac) if !Neighbour::may_be_router(tx.get(port.network)?, port) => Err(ApiError::conflict(
            "MacAddressInUse",
            format_args!("{mac} is in use on network {}.", port.network),
        )),
        _ => Ok(()),
    }
}

/// Whether [`store`] would change anything. A network that has enough routers takes no more.
pub(crate) fn would_change(model: &Model, network: Id<Network>, address: IpAddr, offer: Offer) -> bool {
    let known = Neighbour::stored_offer(model, network, address);
    let has_room = || {
        model.referrers::<Router>(network).next().is_some()
            && model.referrers::<Neighbour>(Neighbour::routers_on(network)).count() < Neighbour::MAX_ROUTERS
    };
    known != offer && (known.is_some() || has_room())
}

pub(crate) fn store(tx: &mut Transaction, network: Id<Network>, address: IpAddr, offer: Offer) -> Result<()> {
    let known = tx.model().get(Neighbour::id_of(network, address)).filter(|it| it.advertised.is_some());
    match (known.cloned(), offer) {
        (Some(known), Some((mac, advertised))) => {
            tx.put(Neighbour { mac, advertised: Some(advertised), ..known })
        }
        // It may still be a subnet's gateway.
        (Some(known), None) => tx.put(Neighbour { advertised: None, ..known }),
        (None, Some((mac, advertised))) => neighbours::put(tx, network, address, mac, Some(advertised), ""),
        (None, None) => Ok(()),
    }
}
