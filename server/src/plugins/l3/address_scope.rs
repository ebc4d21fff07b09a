//! Address scopes: sets of subnet pools whose prefixes never overlap.

use std::net::IpAddr;

use deuteron_topology::{AddressScope, Family, Id, Model, Network, Subnet, SubnetPool};

use crate::ApiError;
use crate::plugins::ml2::SHARED;
use crate::plugins::ml2::subnet::IP_VERSION;
use crate::plugins::rbac;
use crate::resource::{self, Field, Index, Names, Ranges, Registry, Result, Scalar, Transaction, parse};

type Attribute = resource::Attribute<AddressScope>;

const SCOPE_ID: Field<Option<Id<AddressScope>>> =
    Field::new("address_scope_id", |json| parse::nullable(json, parse::id));

pub(super) fn register(registry: &mut Registry) {
    let family =
        |scope: &mut AddressScope, version| scope.family = if version == 4 { Family::V4 } else { Family::V6 };
    registry
        .extension(
            "address-scope",
            "Address scope",
            "Subnet pools can share an address scope, within which routers do not translate.",
        )
        .declare(Names {
            path: "address-scopes",
            singular: "address_scope",
            plural: "address_scopes",
            not_found: "AddressScopeNotFound",
        })
        .with_defaults(|tx, meta| {
            tx.check_project_limit::<AddressScope>(&meta.project_id)?;
            Ok(AddressScope { id: Id::random(), meta, family: Family::V4, shared: false })
        })
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(IP_VERSION, family)
                .shown(|scope, _| scope.family.pick(4u16, 6).into())
                .create_only()
                .required()
                .searchable(Scalar::Number),
            Attribute::stored(SHARED, |scope, shared| scope.shared = shared)
                .shown_to(rbac::show_shared)
                .admin_writable()
                .searchable(Scalar::Bool),
        ])
        .shared_with(rbac::is_shared, rbac::shared_links)
        .updated(|_, old, new| match old.shared && !new.shared {
            true => Err(ApiError::bad_request("AddressScopeUpdateError", "A shared scope must stay shared.")),
            false => Ok(()),
        })
        .before_delete(|tx, scope| tx.require_no::<SubnetPool>(scope.id, "AddressScopeInUse"));
    registry
        .extend::<SubnetPool>()
        .attributes([resource::Attribute::<SubnetPool>::stored(SCOPE_ID, |pool, id| pool.address_scope = id)
            .shown(|pool, _| pool.address_scope.into())
            .reference::<AddressScope>()])
        .before_update(|tx, old, new, _| check_may_grow(tx, old, new))
        .before_create(|tx, pool, _| check_pool(tx, None, pool))
        .before_update(|tx, old, new, _| {
            let stays = (old.address_scope, &old.prefixes) == (new.address_scope, &new.prefixes);
            if stays { Ok(()) } else { check_pool(tx, old.address_scope, new) }
        });
    let of_network = |name, family| {
        resource::Attribute::derived(name, move |network, model| scope_of(network, model, family).into())
    };
    registry.extend::<Network>().attributes([
        of_network("ipv4_address_scope", Family::V4),
        of_network("ipv6_address_scope", Family::V6),
    ]);
}

/// A network's subnets of one IP version all come from one pool.
fn scope_of(network: &Network, model: &Model, family: Family) -> Option<Id<AddressScope>> {
    let subnet = model.referrers::<Subnet>(network.id).find(|subnet| family == subnet.cidr.into())?;
    model.get(subnet.pool?)?.address_scope
}

fn check_may_grow(tx: &Transaction, old: &SubnetPool, new: &SubnetPool) -> Result<()> {
    let scope = old.address_scope.and_then(|id| tx.model().get(id));
    if old.prefixes != new.prefixes && scope.is_some_and(|scope| !tx.caller().is_owner_or_admin(scope)) {
        let message = "Only the owner of the pool's address scope may change its prefixes.";
        return Err(ApiError::bad_request("IllegalSubnetPoolUpdate", message));
    }
    Ok(())
}

fn check_pool(tx: &Transaction, before: Option<Id<AddressScope>>, pool: &SubnetPool) -> Result<()> {
    let Some(id) = pool.address_scope else { return Ok(()) };
    let scope = if before == Some(id) { tx.get(id)? } else { tx.find(id)? };
    if pool.prefixes.iter().any(|&prefix| scope.family != prefix.into()) {
        let kind = "IllegalSubnetPoolIpVersionAssociationToAddressScope";
        return Err(ApiError::bad_request(kind, "The address scope is of the other IP version."));
    }
    let taken = tx.indexed(id, |Prefixes(all): &mut Prefixes| {
        pool.prefixes
            .iter()
            .find(|it| all.overlapping(it.network()..=it.broadcast()).any(|&other| other != pool.id))
    });
    taken.map_or(Ok(()), |prefix| {
        let message = format_args!("{prefix} overlaps with another pool of the address scope.");
        Err(ApiError::conflict("AddressScopePrefixConflict", message))
    })
}

/// Those of a scope's pools.
#[derive(Default)]
struct Prefixes(Ranges<IpAddr, Id<SubnetPool>>);

impl Index for Prefixes {
    type Record = SubnetPool;

    fn add(&mut self, pool: &SubnetPool) {
        pool.prefixes.iter().for_each(|prefix| self.0.insert(prefix.network()..=prefix.broadcast(), pool.id));
    }
}
