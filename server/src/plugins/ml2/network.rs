//! Networks. Their segments and MTUs are in `provider`.

use deuteron_topology::{Id, Meta, Model, Network, Port, PortRole, Segment, Subnet};

use super::SHARED;
use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::{
    self, ADMIN_STATE_UP, Field, Names, Registry, Result, Scalar, Transaction, Value, parse,
};

type Attribute = resource::Attribute<Network>;

pub const NETWORK_ID: Field<Id<Network>> = Field::new("network_id", parse::id);

/// The network that a new port or subnet of `project` names. Every project sees an external network, so
/// as in Neutron, no policy can open one that is not shared.
pub(super) fn find_for<'t>(tx: &'t Transaction, id: Id<Network>, project: &str) -> Result<&'t Network> {
    let (network, caller) = (tx.find(id)?, tx.caller());
    let is_open =
        network.meta.project_id == project || rbac::is_shared(network, tx.model(), caller.project_id());
    if is_open || caller.can_access_all_projects() {
        return Ok(network);
    }
    Err(ApiError::forbidden(format_args!("Network {id} is not shared with project {project}.")))
}
pub const EXTERNAL: Field<bool> = Field::new("router:external", parse::boolean);

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension("external-net", "Neutron external network", "Networks can be marked router:external.")
        .declare(Names {
            path: "networks",
            singular: "network",
            plural: "networks",
            not_found: "NetworkNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(ADMIN_STATE_UP, |network, up| network.admin_state_up = up)
                .shown(|network, _| network.admin_state_up.into())
                .searchable(Scalar::Bool),
            Attribute::derived("status", |network, _| {
                if network.admin_state_up { "ACTIVE" } else { "DOWN" }.into()
            })
            .searchable(Scalar::Text),
            Attribute::stored(SHARED, |network, shared| network.shared = shared)
                .shown_to(rbac::show_shared)
                .admin_writable()
                .searchable(Scalar::Bool),
            Attribute::stored(EXTERNAL, |network, external| network.external = external)
                .shown(|network, _| network.external.into())
                .admin_writable()
                .searchable(Scalar::Bool),
            Attribute::derived("subnets", |network, model| {
                Value::json(&subnets(model, network.id).iter().map(|subnet| subnet.id).collect::<Vec<_>>())
            }),
        ])
        .shared_with(rbac::is_visible, rbac::shared_links)
        .updated(keep_shared_while_others_use_it)
        .before_delete(delete_contents);
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Network> {
    Ok(Network {
        id: Id::random(),
        meta,
        key: tx.free_key::<Network>()?,
        admin_state_up: true,
        shared: false,
        external: false,
        is_default: false,
        mtu: 0,
        segment: Segment::Local,
        more_segments: Vec::new(),
        zone_hints: Vec::new(),
        port_security_enabled: true,
        dns_domain: String::new(),
        attached: Default::default(),
    })
}

/// Oldest first.
pub fn subnets(model: &Model, network: Id<Network>) -> Vec<&Subnet> {
    let mut subnets: Vec<&Subnet> = model.referrers(network).collect();
    subnets.sort_by_key(|subnet| (subnet.meta.created_at, subnet.cidr));
    subnets
}

fn keep_shared_while_others_use_it(tx: &mut Transaction, old: &Network, new: &Network) -> Result<()> {
    if !old.shared || new.shared {
        return Ok(());
    }
    // Gateways and floating IPs belong to no project, and do not need the network to be shared.
    let ports = tx.model().referrers::<Port>(new.id).filter(|port| !port.meta.project_id.is_empty());
    let subnets = tx.model().referrers::<Subnet>(new.id);
    let mut users = ports.map(|port| &port.meta).chain(subnets.map(|subnet| &subnet.meta));
    if users.any(|meta| {
        meta.project_id != new.meta.project_id && !rbac::is_shared(new, tx.model(), &meta.project_id)
    }) {
        let message = format_args!("Network {} must stay shared while other projects use it.", new.id);
        return Err(ApiError::conflict("InvalidSharedSetting", message));
    }
    Ok(())
}

fn delete_contents(tx: &mut Transaction, network: &Network) -> Result<()> {
    if !tx.model().referrers::<Port>(network.id).all(|port| port.role() == PortRole::Dhcp) {
        // Tempest looks for these words.
        let message = format_args!(
            "There are one or more ports still in use on the network {}. Delete them first.",
            network.id
        );
        return Err(ApiError::conflict("NetworkInUse", message));
    }
    tx.delete_referrers::<Port>(network.id)?;
    tx.delete_referrers::<Subnet>(network.id)
}
