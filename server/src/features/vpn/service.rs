//! VPN services, and what they need of their routers.

use deuteron_topology::features::vpn::{SiteConnection, VpnService};
use deuteron_topology::{Family, Id, Model, Port, Router, Subnet};

use super::policies::declare;
use super::router::{external_address, require_on_router};
use super::transit;
use super::{Quotas, connection, invalid};
use crate::ApiError;
use crate::plugins::l3::interface::lost_subnets;
use crate::resource::{Attribute, Names, Registry, Result, Scalar, Transaction, fields, parse};

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    let address = |name, family| {
        Attribute::derived(name, move |it: &VpnService, model| {
            external_address(model, it.router, family).into()
        })
        .searchable(Scalar::Address)
    };
    let names = Names {
        path: "vpn/vpnservices",
        singular: "vpnservice",
        plural: "vpnservices",
        not_found: "VPNServiceNotFound",
    };
    declare(registry, names)
        .with_defaults(|_, meta| {
            Ok(VpnService { id: Id::random(), meta, admin_state_up: true, router: Id::NIL, subnet: None })
        })
        .attributes(fields! { VpnService:
            "router_id" => router: Id = parse::id, create_only, required, reference<Router>;
            "subnet_id" => subnet: Id = parse::optional_id, create_only, reference<Subnet>;
            "admin_state_up" => admin_state_up: Bool = parse::boolean;
        })
        .attributes([
            address("external_v4_ip", Family::V4),
            address("external_v6_ip", Family::V6),
            Attribute::derived("status", |it, model| status(it, model).into()).searchable(Scalar::Text),
            Attribute::fixed("flavor_id", serde_json::Value::Null, "there are no flavors of VPN"),
        ])
        .before_create(|tx, service, _| check(tx, service))
        .updated(|tx, _, service| {
            let mut connections = tx.referrers::<SiteConnection>(service.id).into_iter();
            connections.try_for_each(|id| tx.change(id, |it| it.is_up &= service.admin_state_up))
        })
        .before_delete(|tx, service| tx.require_no::<SiteConnection>(service.id, "VPNServiceInUse"));
    quotas.count::<VpnService>(registry, "vpnservice");
    let in_use = |tx: &mut Transaction, router: &Router| {
        tx.require_no::<VpnService>(router.id, "RouterInUseByVPNService")
    };
    registry
        .extend::<Router>()
        .updated(move |tx, old, new| match &new.gateway {
            None => in_use(tx, new),
            Some(gateway) if old.gateway.as_ref().is_some_and(|old| old.port == gateway.port) => Ok(()),
            Some(_) => connection::check_connections(tx.model(), new.id),
        })
        .first_before_delete(in_use);
    registry
        .extend::<Port>()
        .created(|tx, port| {
            port.interface_of().map_or(Ok(()), |it| connection::check_connections(tx.model(), it))
        })
        .updated(|tx, old, new| {
            lost_subnets(old, new)
                .try_for_each(|(router, subnet)| keep_interface(tx.model(), router, subnet))?;
            let has_changed = router_of(old) != router_of(new) || old.fixed_ips != new.fixed_ips;
            router_of(new)
                .filter(|_| has_changed)
                .map_or(Ok(()), |it| connection::check_connections(tx.model(), it))
        });
}

fn router_of(port: &Port) -> Option<Id<Router>> {
    port.device()?.id()
}

fn status(service: &VpnService, model: &Model) -> &'static str {
    let is_up = model.referrers(service.id).any(|it| connection::is_active(it, model));
    if is_up { "ACTIVE" } else { "DOWN" }
}

fn check(tx: &Transaction, service: &VpnService) -> Result<()> {
    let router = tx.find(service.router)?;
    if router.gateway.is_none() {
        return invalid("The router has no external gateway. Give it one first.");
    }
    service.subnet.map_or(Ok(()), |subnet| require_on_router(tx, subnet, router.id))
}

fn keep_interface(model: &Model, router: Id<Router>, subnet: Id<Subnet>) -> Result<()> {
    if model.referrers::<VpnService>(router).any(|service| service.subnet == Some(subnet))
        || model.referrers::<SiteConnection>(router).any(|it| it.subnets.contains(&subnet))
        || transit::subnets(model, router).any(|own| own == subnet)
    {
        let message = format_args!("A VPN of the router needs its interface on subnet {subnet}.");
        return Err(ApiError::conflict("SubnetInUseByVPNService", message));
    }
    Ok(())
}
