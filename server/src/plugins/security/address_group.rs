//! Address groups: named sets of prefixes that rules can admit.

use std::collections::BTreeSet;

use axum::http::Method;
use deuteron_topology::{AddressGroup, Id, Link, Meta, SecurityRule};
use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::{over_limit, prefix_or_address};
use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Field, Index, Names, Registry, Result, Transaction, Value};

const MAX_ADDRESSES: usize = 10_000;
/// Every server holds them all in memory.
const MAX_IN_PROJECT: usize = 100_000;
const ADDRESSES: Field<BTreeSet<IpNet>> = Field::new("addresses", parse_addresses);

fn parse_addresses(json: &Json) -> Result<BTreeSet<IpNet>> {
    Ok(parse::list(json, parse::cidr)?.into_iter().map(|prefix| prefix.trunc()).collect())
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension("address-group", "Address group", "Address groups hold prefixes for security group rules.")
        .declare(Names {
            path: "address-groups",
            singular: "address_group",
            plural: "address_groups",
            not_found: "AddressGroupNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_description()
        .with_project_and_revision()
        .attributes([Attribute::<AddressGroup>::stored(ADDRESSES, |group, all| group.addresses = all)
            .shown(|group, _| Value::json(&group.addresses))
            .create_only()])
        .attributes([Attribute::derived_for("shared", rbac::show_shared).hidden()])
        .shared_with(rbac::is_shared, rbac::shared_links)
        .not_found_for_other_writers()
        .action(Method::PUT, "add_addresses", add)
        .action(Method::PUT, "remove_addresses", remove)
        .created(check_project_total)
        .updated(|tx, old, new| {
            if new.addresses.len() > old.addresses.len() { check_project_total(tx, new) } else { Ok(()) }
        })
        .before_delete(|tx, group| {
            if tx.model().referrers::<SecurityRule>(group.id).next().is_some() {
                let message = format_args!("Rules name address group {}. Delete them first.", group.id);
                return Err(ApiError::conflict("AddressGroupInUse", message));
            }
            Ok(())
        });
}

fn blank(tx: &Transaction, meta: Meta) -> Result<AddressGroup> {
    tx.check_project_limit::<AddressGroup>(&meta.project_id)?;
    Ok(AddressGroup {
        id: Id::random(),
        meta,
        key: tx.free_key::<AddressGroup>()?,
        addresses: BTreeSet::new(),
    })
}

/// Of a project's prefixes.
#[derive(Default)]
struct Total(usize);

impl Index for Total {
    type Record = AddressGroup;

    fn add(&mut self, group: &AddressGroup) {
        self.0 += group.addresses.len();
    }
}

fn check_project_total(tx: &mut Transaction, group: &AddressGroup) -> Result<()> {
    if tx.indexed(Link::project(&group.meta.project_id), |total: &mut Total| total.0) > MAX_IN_PROJECT {
        return Err(over_limit(format_args!("{MAX_IN_PROJECT} prefixes in a project's address groups")));
    }
    Ok(())
}

fn requested(body: &Json) -> Result<BTreeSet<IpNet>> {
    // Neutron takes a bare address here, though not in a new group.
    let one = |json: &Json| match json.as_str().and_then(prefix_or_address) {
        Some(prefix) => Ok(prefix.trunc()),
        None => parse::cidr(json),
    };
    let listed =
        Object::new(body, &[ADDRESSES.name])?.required(ADDRESSES.name, |json| parse::list(json, one))?;
    Ok(listed.into_iter().collect())
}

fn add(tx: &mut Transaction, id: Id<AddressGroup>, body: &Json) -> Result<Json> {
    let (added, present) = (requested(body)?, &tx.get(id)?.addresses);
    if let Some(prefix) = added.intersection(present).next() {
        let message = format_args!("Address group {id} has {prefix} already.");
        return Err(ApiError::bad_request("AddressesAlreadyExist", message));
    }
    if present.len() + added.len() > MAX_ADDRESSES {
        return Err(over_limit(format_args!("{MAX_ADDRESSES} prefixes in an address group")));
    }
    tx.change(id, |group| group.addresses.extend(added))?;
    Ok(json!({"address_group": tx.shown(id)?}))
}

fn remove(tx: &mut Transaction, id: Id<AddressGroup>, body: &Json) -> Result<Json> {
    let removed = requested(body)?;
    if let Some(prefix) = removed.difference(&tx.get(id)?.addresses).next() {
        let message = format_args!("Address group {id} does not have {prefix}.");
        return Err(ApiError::not_found("AddressesNotFound", message));
    }
    tx.change(id, |group| group.addresses.retain(|prefix| !removed.contains(prefix)))?;
    Ok(json!({"address_group": tx.shown(id)?}))
}
