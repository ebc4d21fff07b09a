//! Of two records that hold one number, one keeps it. The other gets a free one, or is deleted.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use deuteron_topology::features::load_balancer::LoadBalancer;
use deuteron_topology::features::port_forwarding::PortForwarding;
use deuteron_topology::{
    Claim, FloatingIp, Id, KEYS, Mac, Model, Network, NodeBinding, Port, PortRole, RESERVED_TUNNEL_IDS,
    Router, SLOTS, Segment, Space, Stored, Subnet, address_number, number_address,
};

use super::{Mending, edited};
use crate::store::Fallible;

pub(super) fn load(mending: &mut Mending, mut records: Vec<Stored>, base_mac: Mac) -> Fallible<()> {
    records.sort_by_cached_key(precedence);
    let mut stored: BTreeSet<_> = records.iter().flat_map(|record| record.any_claims()).collect();
    records.retain(|record| mending.model.put_stored(record.clone()).is_err());
    let mut moves = Vec::new();
    for original in records {
        let (this, mut record) = (original.reference(), original.clone());
        while let Err(taken) = mending.model.put_stored(record.clone()) {
            let vacancies = Vacancies { model: &mending.model, stored: &stored, base_mac };
            let Some((new, change)) = vacancies.give_way(&record, taken.claim) else {
                let what = taken.claim.space.name();
                mending.note(this, format!("delete {this}, as {} has the same {what}", taken.holder));
                break;
            };
            mending.note(this, format!("give {this} {change}, which {} keeps", taken.holder));
            stored.extend(new.any_claims());
            record = new;
        }
        if let (Some(old), Some(new)) = (original.downcast::<Port>(), record.downcast::<Port>()) {
            moves.extend(old.addresses().zip(new.addresses()).map(|(from, to)| (old.id, from, to)));
        }
    }
    moves
        .into_iter()
        .filter(|(_, from, to)| from != to)
        .try_for_each(|(port, from, to)| follow(mending, port, from, to))
}

/// A router's port goes before a guest's, a bound port before an idle one, and then the older.
fn precedence(record: &Stored) -> impl Ord + use<> {
    let rank = record.downcast::<Port>().map(|port| (port.role() == PortRole::Guest, port.node().is_none()));
    (rank, record.any_meta().map(|meta| meta.created_at), record.reference())
}

/// Moves what repeats a port's address.
fn follow(mending: &mut Mending, port: Id<Port>, from: IpAddr, to: IpAddr) -> Fallible<()> {
    let moved = |holder: Id<Port>, address: &mut std::net::Ipv4Addr| match to {
        IpAddr::V4(to) if holder == port && *address == from => *address = to,
        _ => {}
    };
    let floating = |it: &mut FloatingIp| {
        moved(it.own_port, &mut it.address);
        it.target.iter_mut().for_each(|target| moved(target.port, &mut target.address));
    };
    let balancer = |it: &mut LoadBalancer| {
        if (it.port, it.address) == (port, from) {
            it.address = to;
        }
    };
    for record in mending.model.clone().iter() {
        let new = edited(record, floating)
            .or_else(|| edited(record, balancer))
            .or_else(|| edited(record, |it: &mut PortForwarding| moved(it.port, &mut it.address)));
        if let Some(new) = new {
            mending.note(new.reference(), format!("change {from} to {to} in {}", new.reference()));
            mending.model.put_stored(new)?;
        }
    }
    Ok(())
}

struct Vacancies<'a> {
    model: &'a Model,
    /// Also has the claims of the records that are not in the model yet.
    stored: &'a BTreeSet<Claim>,
    base_mac: Mac,
}

/// A record, and how it differs, in words that end with what it gave up.
type Yielded = Option<(Stored, String)>;

impl Vacancies<'_> {
    fn free(&self, space: Space, range: RangeInclusive<u128>) -> Option<u128> {
        let next = |from: u128| self.model.first_free(space, from..=*range.end());
        std::iter::successors(next(*range.start()), |last| next(last.checked_add(1)?))
            .find(|&value| !self.stored.contains(&space.claim(value)))
    }

    fn give_way(&self, record: &Stored, claim: Claim) -> Yielded {
        self.new_key(record, claim)
            .or_else(|| self.new_address(record, claim))
            .or_else(|| self.new_mac(record, claim))
            .or_else(|| self.new_slot(record, claim))
            .or_else(|| self.new_segment(record, claim))
            .or_else(|| {
                let leave = |port: &mut Port| {
                    _ = port.parent_port.take_if(|parent_port| parent_port.claim() == claim)
                };
                Some((edited(record, leave)?, "no place in its trunk, instead of the VLAN".into()))
            })
    }

    /// Every kind that has a key stores it under that name.
    fn new_key(&self, record: &Stored, claim: Claim) -> Yielded {
        let kind = record.reference().kind;
        let key = (claim.space == Space::keys(kind)).then(|| self.free(claim.space, KEYS))??;
        let mut json: serde_json::Value = serde_json::from_str(&record.to_json().ok()?).ok()?;
        *json.get_mut("key")? = u32::try_from(key).ok()?.into();
        Some((kind.decode(&json.to_string()).ok()?, format!("the key {key} instead of {}", claim.value)))
    }

    fn new_address(&self, record: &Stored, claim: Claim) -> Yielded {
        let fixed_ips = &record.downcast::<Port>()?.fixed_ips;
        let index = fixed_ips
            .iter()
            .position(|it| Subnet::addresses(it.subnet_id).claim(address_number(it.ip_address)) == claim)?;
        let (old, subnet) = (fixed_ips[index].ip_address, self.model.get(fixed_ips[index].subnet_id));
        let free = subnet
            .into_iter()
            .flat_map(|subnet| &subnet.allocation_pools)
            .find_map(|pool| self.free(claim.space, address_number(pool.start)..=address_number(pool.end)));
        let new = number_address(free?, old);
        let record = edited(record, |port: &mut Port| port.fixed_ips[index].ip_address = new)?;
        Some((record, format!("the address {new} instead of {old}")))
    }

    fn new_mac(&self, record: &Stored, claim: Claim) -> Yielded {
        let old =
            record.downcast::<Port>().filter(|it| Network::macs(it.network).claim(it.mac) == claim)?.mac;
        let new = Mac::from_number(self.free(claim.space, self.base_mac.range_as_base())?);
        Some((edited(record, |port: &mut Port| port.mac = new)?, format!("the MAC {new} instead of {old}")))
    }

    fn new_slot(&self, record: &Stored, claim: Claim) -> Yielded {
        let slot = u16::try_from(self.free(claim.space, SLOTS)?).ok()?;
        let renumber = |node_binding: &mut NodeBinding| {
            if node_binding.claim() == claim {
                node_binding.slot = slot;
            }
        };
        let port = |port: &mut Port| {
            let inactive = port.inactive_bindings.iter_mut().map(|inactive| &mut inactive.binding);
            inactive.chain([&mut port.binding]).filter_map(|it| it.node_binding.as_mut()).for_each(renumber);
        };
        let router =
            |router: &mut Router| router.gateway.iter_mut().flat_map(|it| &mut it.nodes).for_each(renumber);
        let record = edited(record, port).or_else(|| edited(record, router))?;
        Some((record, format!("the slot {slot} instead of {}", claim.value)))
    }

    /// Which VLAN a wire can carry is for the operator to say, so that network is kept off it.
    fn new_segment(&self, record: &Stored, claim: Claim) -> Yielded {
        let old = record.downcast::<Network>()?.segments().find(|it| it.claim() == Some(claim))?.clone();
        let new = match old {
            Segment::Tunnel { kind, .. } => {
                let last = u128::from(*RESERVED_TUNNEL_IDS.start()) - 1;
                let free = self
                    .free(claim.space, claim.value..=last)
                    .or_else(|| self.free(claim.space, 1..=claim.value));
                Segment::Tunnel { kind, id: free?.try_into().ok()? }
            }
            _ => Segment::Local,
        };
        let replace = |network: &mut Network| {
            let segments = network.more_segments.iter_mut().chain([&mut network.segment]);
            segments.filter(|segment| **segment == old).for_each(|segment| *segment = new.clone());
        };
        Some((edited(record, replace)?, format!("the segment {new} instead of {old}")))
    }
}
