//! Routers themselves, and what they are attached to.

use deuteron_topology::{Id, Meta, Model, Node, Port, Router, Subnet};

use super::bad_request;
use crate::ApiError;
use crate::resource::{self, ADMIN_STATE_UP, Names, Registry, Result, Scalar, Transaction};

type Attribute = resource::Attribute<Router>;

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension(
            "router",
            "Neutron L3 Router",
            "Routers join subnets to each other and to external networks.",
        )
        .declare(Names {
            path: "routers",
            singular: "router",
            plural: "routers",
            not_found: "RouterNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(ADMIN_STATE_UP, |router, up| router.admin_state_up = up)
                .shown(|router, _| router.admin_state_up.into())
                .searchable(Scalar::Bool),
            Attribute::derived("status", |router: &Router, model| {
                if Node::any_fails(model, router.id) { "ERROR" } else { "ACTIVE" }.into()
            })
            .searchable(Scalar::Text),
        ])
        .before_delete(|tx, router| match interfaces(tx.model(), router.id).next() {
            Some(port) => {
                let message =
                    format_args!("The router still has the interface {}. Remove it first.", port.id);
                Err(ApiError::conflict("RouterInUse", message))
            }
            None => Ok(()),
        });
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Router> {
    let key = tx.free_key::<Router>()?;
    Ok(Router {
        id: Id::random(),
        meta,
        key,
        admin_state_up: true,
        routes: Vec::new(),
        gateway: None,
        options: Default::default(),
    })
}

pub(super) fn interfaces(model: &Model, router: Id<Router>) -> impl Iterator<Item = &Port> {
    model.referrers::<Port>(router).filter(move |port| port.interface_of() == Some(router))
}

pub(super) fn subnets_of<'a>(model: &'a Model, port: &'a Port) -> impl Iterator<Item = &'a Subnet> {
    port.fixed_ips.iter().filter_map(|ip| model.get(ip.subnet_id))
}

/// Every subnet of the gateway's network is on the link, whether or not the router has an address in it.
pub(super) fn external_subnets<'a>(model: &'a Model, router: &'a Router) -> impl Iterator<Item = &'a Subnet> {
    router.gateway.iter().flat_map(|gateway| model.referrers(gateway.network))
}

pub(super) fn check_no_overlap<'a>(
    new: &Subnet,
    attached: impl IntoIterator<Item = &'a Subnet>,
) -> Result<()> {
    match attached.into_iter().find(|old| old.cidr.contains(&new.cidr) || new.cidr.contains(&old.cidr)) {
        None => Ok(()),
        Some(old) if old.id == new.id => {
            Err(bad_request(format_args!("The router already has a port on subnet {}.", new.id)))
        }
        Some(old) => Err(bad_request(format_args!(
            "{} of subnet {} overlaps with {} of the router's subnet {}.",
            new.cidr, new.id, old.cidr, old.id
        ))),
    }
}
