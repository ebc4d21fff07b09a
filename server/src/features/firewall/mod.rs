//! FWaaS v2: groups on ports, each with a policy of ordered rules for each direction.

mod group;
mod policy;
mod rule;

use deuteron_topology::{Link, Meta, Model, Record};

use crate::ApiError;
use crate::plugins::{Quotas, Service};
use crate::resource::{Registry, Result};

pub(crate) const SERVICE: Service = Service {
    name: "firewall_v2",
    class: "neutron_fwaas.services.firewall.fwaas_plugin_v2.FirewallPluginV2",
    needs_router: false,
    register,
};

fn register(registry: &mut Registry, quotas: &mut Quotas) {
    registry.extension("fwaas_v2", "Firewalls filter the ports of guests and routers.");
    registry.optional_prefix("fwaas").describe(include_str!("openapi.yaml"));
    rule::register(registry, quotas);
    policy::register(registry, quotas);
    group::register(registry, quotas);
}

fn offers(_: &Model, _: &str) -> Vec<Link> {
    vec![Link::EVERYONE]
}

/// What is not shared can be used only within its project, and only by what is not shared either.
fn check_use<R: Record>(used: &R, is_shared: bool, (user, is_user_shared): (&Meta, bool)) -> Result<()> {
    if is_shared || !is_user_shared && used.meta().is_some_and(|meta| meta.project_id == user.project_id) {
        return Ok(());
    }
    let (kind, id) = (R::KIND.name, used.id());
    let message =
        format_args!("The {kind} {id} must be shared for use by a shared record or another project.");
    Err(ApiError::conflict("FirewallSharingConflict", message))
}
