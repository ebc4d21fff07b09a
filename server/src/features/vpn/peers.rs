//! Finds the connections of a router that could conflict with a given one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use deuteron_topology::Id;
use deuteron_topology::features::vpn::SiteConnection;
use ipnet::IpNet;

use crate::resource::Index;

type Ids = Vec<Id<SiteConnection>>;

#[derive(Default)]
pub(super) struct Peers {
    by_identity: HashMap<String, Ids>,
    by_address: BTreeMap<IpAddr, Ids>,
    by_prefix: BTreeMap<IpNet, Ids>,
}

impl Index for Peers {
    type Record = SiteConnection;

    fn add(&mut self, SiteConnection { id, peer, .. }: &SiteConnection) {
        self.by_identity.entry(peer.id.to_ascii_lowercase()).or_default().push(*id);
        self.by_address.entry(peer.address).or_default().push(*id);
        peer.prefixes.iter().for_each(|prefix| self.by_prefix.entry(prefix.trunc()).or_default().push(*id));
    }
}

impl Peers {
    /// Returns the connections whose CIDRs overlap this one's CIDRs or contain its peer, and those whose
    /// peers lie in its CIDRs. It adds one with the same identity, because all of those share one key.
    pub fn near(&self, SiteConnection { id, peer, .. }: &SiteConnection) -> BTreeSet<Id<SiteConnection>> {
        let same_identity = self.by_identity.get(&peer.id.to_ascii_lowercase());
        let mut near: BTreeSet<_> = same_identity.into_iter().flatten().take(2).copied().collect();
        for prefix in peer.prefixes.iter().map(IpNet::trunc).chain([peer.address.into()]) {
            let wider = std::iter::successors(prefix.supernet(), IpNet::supernet);
            near.extend(wider.filter_map(|wider| self.by_prefix.get(&wider)).flatten());
            near.extend(
                self.by_prefix.range(prefix..=IpNet::from(prefix.broadcast())).flat_map(|(_, ids)| ids),
            );
        }
        for prefix in &peer.prefixes {
            near.extend(
                self.by_address.range(prefix.network()..=prefix.broadcast()).flat_map(|(_, ids)| ids),
            );
        }
        near.remove(id);
        near
    }
}
