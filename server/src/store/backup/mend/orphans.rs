//! A record that refers to a missing one lets go of it, or is deleted if it means nothing without.

use deuteron_topology::features::firewall::FirewallGroup;
use deuteron_topology::features::firewall::FirewallPolicy;
use deuteron_topology::features::load_balancer::Listener;
use deuteron_topology::{
    FloatingIp, Id, Network, Port, Record, RecordRef, Router, Stored, Subnet, SubnetPool,
};

use super::{Mending, edited};
use crate::store::Fallible;

pub(super) fn resolve(mending: &mut Mending) -> Fallible<()> {
    // Deleting one record can orphan others.
    loop {
        let before = mending.model.clone();
        for record in before.iter() {
            let is_missing = |wanted: &RecordRef| before.stored(*wanted).is_none();
            let Some(missing) = record.any_references().into_iter().rfind(is_missing) else { continue };
            let this = record.reference();
            match without(record, missing).filter(|new| !new.any_references().contains(&missing)) {
                Some(new) => {
                    mending.model.put_stored(new)?;
                    mending.note(this, format!("take the missing {missing} out of {this}"));
                }
                None => {
                    mending.model.remove(this);
                    mending.note(this, format!("delete {this}, as its {missing} is missing"));
                }
            }
        }
        if mending.model.changes_since(&before).next().is_none() {
            return Ok(());
        }
    }
}

fn without(record: &Stored, missing: RecordRef) -> Option<Stored> {
    let port = |port: &mut Port| {
        port.fixed_ips.retain(|fixed| !is(fixed.subnet_id, missing));
        port.security.groups.retain(|&group| !is(group, missing));
        port.parent_port.take_if(|parent_port| is(parent_port.port, missing));
        port.attached.detach(missing);
    };
    let floating = |floating: &mut FloatingIp| {
        floating.target.take_if(|target| is(target.port, missing) || is(target.router, missing));
        floating.attached.detach(missing);
    };
    let router = |router: &mut Router| {
        router.gateway.take_if(|gateway| is(gateway.network, missing) || is(gateway.port, missing));
    };
    let firewall = |group: &mut FirewallGroup| {
        forget(&mut group.ingress, missing);
        forget(&mut group.egress, missing);
    };
    edited(record, port)
        .or_else(|| edited(record, floating))
        .or_else(|| edited(record, router))
        .or_else(|| edited(record, firewall))
        .or_else(|| edited(record, |it: &mut FirewallPolicy| it.rules.retain(|&rule| !is(rule, missing))))
        .or_else(|| edited(record, |it: &mut Network| it.attached.detach(missing)))
        .or_else(|| edited(record, |it: &mut Subnet| forget(&mut it.pool, missing)))
        .or_else(|| edited(record, |it: &mut SubnetPool| forget(&mut it.address_scope, missing)))
        .or_else(|| edited(record, |it: &mut Listener| forget(&mut it.default_pool, missing)))
}

fn is<T: Record>(id: Id<T>, record: RecordRef) -> bool {
    record == id.into()
}

fn forget<T: Record>(id: &mut Option<Id<T>>, missing: RecordRef) {
    id.take_if(|id| is(*id, missing));
}
