//! A router's `distributed`, `ha` and `flavor_id`, which choose among the modes of Neutron's agents.

use deuteron_topology::{Id, Router, RouterOptions};

use super::bad_request;
use crate::plugins::flavors::{self, Flavor};
use crate::resource::{self, Field, Input, Registry, Result, Scalar, Transaction, Value, parse};

type Attribute = resource::Attribute<Router>;

/// Null leaves either as it is.
const DISTRIBUTED: Field<Option<bool>> =
    Field::new("distributed", |json| parse::nullable(json, parse::boolean));
const HA: Field<Option<bool>> = Field::new("ha", |json| parse::nullable(json, parse::boolean));
const FLAVOR_ID: Field<Option<Id<Flavor>>> = Field::new("flavor_id", |json| parse::nullable(json, parse::id));

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "dvr",
            "Distributed Virtual Router",
            "Routers have distributed. Every router is, whatever it says.",
        )
        .extension(
            "l3-ha",
            "HA Router extension",
            "A router has standby gateways, unless ha is set to false.",
        )
        .extension("l3-flavors", "Router Flavor Extension", "A flavor chooses a router's distributed and ha.")
        .extension(
            "router-admin-state-down-before-update",
            "Enforce Router's Admin State Down Before Update Extension",
            "Only a disabled router's distributed can change.",
        )
        .extend::<Router>()
        .attributes([
            Attribute::stored(DISTRIBUTED, |Router { options, .. }, wanted| {
                options.distributed = wanted.unwrap_or(options.distributed);
            })
            .shown(|router, _| router.options.distributed.into())
            .admin_only()
            .searchable(Scalar::Bool),
            Attribute::stored(HA, |router, wanted| router.options.ha = wanted.or(router.options.ha))
                .shown(|router, _| router.options.ha.unwrap_or(router.gateway_nodes().len() > 1).into())
                .admin_only()
                .searchable(Scalar::Bool),
            Attribute::stored(FLAVOR_ID, |router, flavor| router.options.flavor = flavor.map(Id::uuid))
                .shown(|router, _| router.options.flavor.map_or(Value::Null, Value::Id))
                .create_only()
                .searchable(Scalar::Id)
                .indexed(|id| id.parse().ok().map(Router::of_flavor)),
        ])
        .before_create(|tx, router, input| apply_flavor(tx, &mut router.options, input))
        .before_update(|_, old, new, _| check_update(old, new));
}

fn apply_flavor(tx: &Transaction, options: &mut RouterOptions, input: &Input) -> Result<()> {
    let Some(&flavor) = input.non_null(FLAVOR_ID) else { return Ok(()) };
    // The flavor may have been disabled or changed since it chose the router's modes.
    if tx.is_importing() {
        return tx.get(flavor).map(drop);
    }
    let driver = flavors::router_driver(tx, flavor)?;
    for (field, given) in [(DISTRIBUTED, driver.distributed), (HA, driver.ha)] {
        let name = field.name;
        if input.non_null(field).is_some_and(|&wanted| wanted != given) {
            return Err(bad_request(format_args!("The flavor's routers have {name} set to {given}.")));
        }
    }
    (options.distributed, options.ha) = (driver.distributed, Some(driver.ha));
    Ok(())
}

fn check_update(old: &Router, new: &Router) -> Result<()> {
    if old.options.flavor.is_some() && old.options != new.options {
        return Err(bad_request("The router's flavor fixes its distributed and ha."));
    }
    if old.options.distributed != new.options.distributed && (old.admin_state_up || new.admin_state_up) {
        return Err(bad_request("Set admin_state_up to false first, and then change distributed."));
    }
    Ok(())
}
