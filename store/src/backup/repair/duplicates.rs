//! When two records hold the same unique number, one keeps it. The other gets a free number, or is deleted.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use deuteron_topology::{
    Claim, Id, KEYS, Mac, Model, Network, NodeBinding, Port, PortRole, RESERVED_TUNNEL_IDS, Router, SLOTS,
    Segment, Space, Stored, Subnet, address_number, number_address,
};

use super::RepairPlan;
use crate::error::Fallible;

pub(crate) fn load(plan: &mut RepairPlan, mut records: Vec<Stored>, base_mac: Mac) -> Fallible<()> {
    records.sort_by_cached_key(precedence);
    let mut stored: BTreeSet<_> = records.iter().flat_map(|record| record.any_claims()).collect();
    records.retain(|record| plan.model.put_stored(record.clone()).is_err());
    let mut changes = Vec::new();
    for original in records {
        let (this, mut record) = (original.reference(), original.clone());
        while let Err(taken) = plan.model.put_stored(record.clone()) {
            let allocator = Allocator { model: &plan.model, stored: &stored, base_mac };
            let Some((new, change)) = allocator.reassign(&record, taken.claim) else {
                let what = taken.claim.space.name();
                plan.note(this, format!("delete {this}, as {} has the same {what}", taken.holder));
                break;
            };
            plan.note(this, format!("give {this} {change}, which {} keeps", taken.holder));
            stored.extend(new.any_claims());
            record = new;
        }
        if let (Some(old), Some(new)) = (original.downcast::<Port>(), record.downcast::<Port>()) {
            changes.extend(old.addresses().zip(new.addresses()).map(|(from, to)| (old.id, from, to)));
        }
    }
    changes
        .into_iter()
        .filter(|(_, from, to)| from != to)
        .try_for_each(|(port, from, to)| move_address(plan, port, from, to))
}

/// Who keeps the number: a router's port before a guest's, a bound port before an unbound one, and then the
/// older record.
fn precedence(record: &Stored) -> impl Ord + use<> {
    let rank = record.downcast::<Port>().map(|port| (port.role() == PortRole::Guest, port.node().is_none()));
    (rank, record.any_meta().map(|meta| meta.created_at), record.reference())
}

/// Updates the records that hold a copy of a port's address.
fn move_address(plan: &mut RepairPlan, port: Id<Port>, from: IpAddr, to: IpAddr) -> Fallible<()> {
    for record in plan.model.clone().iter() {
        if let Some(new) = record.with_moved_address(port.into(), from, to) {
            plan.note(new.reference(), format!("change {from} to {to} in {}", new.reference()));
            plan.model.put_stored(new)?;
        }
    }
    Ok(())
}

struct Allocator<'a> {
    model: &'a Model,
    /// Also has the claims of the records that are not in the model yet.
    stored: &'a BTreeSet<Claim>,
    base_mac: Mac,
}

/// The changed record, and a description that ends with the value that it gave up.
type Reassigned = Option<(Stored, String)>;

impl Allocator<'_> {
    fn free(&self, space: Space, range: RangeInclusive<u128>) -> Option<u128> {
        let next = |from: u128| self.model.first_free(space, from..=*range.end());
        std::iter::successors(next(*range.start()), |last| next(last.checked_add(1)?))
            .find(|&value| !self.stored.contains(&space.claim(value)))
    }

    fn reassign(&self, record: &Stored, claim: Claim) -> Reassigned {
        self.new_key(record, claim)
            .or_else(|| self.new_address(record, claim))
            .or_else(|| self.new_mac(record, claim))
            .or_else(|| self.new_slot(record, claim))
            .or_else(|| self.new_segment(record, claim))
            .or_else(|| {
                let leave = |port: &mut Port| {
                    _ = port.parent_port.take_if(|parent_port| parent_port.claim() == claim)
                };
                Some((record.edited(leave)?, "no parent port, instead of the VLAN".into()))
            })
    }

    /// Every kind that has a key stores it under that name.
    fn new_key(&self, record: &Stored, claim: Claim) -> Reassigned {
        let kind = record.reference().kind;
        let key = (claim.space == Space::keys(kind)).then(|| self.free(claim.space, KEYS))??;
        let mut json: serde_json::Value = serde_json::from_str(&record.to_json().ok()?).ok()?;
        *json.get_mut("key")? = u32::try_from(key).ok()?.into();
        Some((kind.decode(&json.to_string()).ok()?, format!("the key {key} instead of {}", claim.value)))
    }

    fn new_address(&self, record: &Stored, claim: Claim) -> Reassigned {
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
        let record = record.edited(|port: &mut Port| port.fixed_ips[index].ip_address = new)?;
        Some((record, format!("the address {new} instead of {old}")))
    }

    fn new_mac(&self, record: &Stored, claim: Claim) -> Reassigned {
        let old =
            record.downcast::<Port>().filter(|it| Network::macs(it.network).claim(it.mac) == claim)?.mac;
        let new = Mac::from_number(self.free(claim.space, self.base_mac.range_as_base())?);
        Some((record.edited(|port: &mut Port| port.mac = new)?, format!("the MAC {new} instead of {old}")))
    }

    fn new_slot(&self, record: &Stored, claim: Claim) -> Reassigned {
        let slot = u16::try_from(self.free(claim.space, SLOTS)?).ok()?;
        let renumber = |binding: &mut NodeBinding| {
            if binding.claim() == claim {
                binding.slot = slot;
            }
        };
        let port = |port: &mut Port| {
            let inactive = port.inactive_bindings.iter_mut().map(|inactive| &mut inactive.binding);
            inactive.chain([&mut port.binding]).filter_map(|it| it.node_binding.as_mut()).for_each(renumber);
        };
        let router =
            |router: &mut Router| router.gateway.iter_mut().flat_map(|it| &mut it.nodes).for_each(renumber);
        let record = record.edited(port).or_else(|| record.edited(router))?;
        Some((record, format!("the slot {slot} instead of {}", claim.value)))
    }

    /// Only the operator knows which VLANs a provider network can carry, so a network with a duplicate VLAN
    /// becomes local.
    fn new_segment(&self, record: &Stored, claim: Claim) -> Reassigned {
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
        Some((record.edited(replace)?, format!("the segment {new} instead of {old}")))
    }
}
