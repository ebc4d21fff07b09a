//! Load balancers themselves, and the ports that hold their addresses.

use std::net::{IpAddr, Ipv4Addr};

use deuteron_topology::features::load_balancer::{Listener, LoadBalancer, Pool};
use deuteron_topology::{Attached, Id, Meta, Network, Port, PortRole, PortSecurity, Subnet};
use serde_json::{Value as Json, json};

use super::admin::{PROVIDERS, parse_provider};
use super::declaration::{create_nested, declare, flatten_for_import, nested, referrer_list};
use super::{Quotas, invalid, listener, reachability};
use crate::ApiError;
use crate::plugins::ml2::WantedIp;
use crate::plugins::ml2::network::NETWORK_ID;
use crate::plugins::ml2::port::FIXED_IPS;
use crate::plugins::{rbac, security};
use crate::resource::{
    self, Field, Input, Object, PROJECT_ID, Registry, Result, Scalar, Transaction, fields, parse,
};

type Attribute = resource::Attribute<LoadBalancer>;

const PORT_OWNER: &str = "Octavia";
const PORT: Field<Option<Id<Port>>> = Field::new("vip_port_id", parse::optional_id);
const SUBNET: Field<Option<Id<Subnet>>> = Field::new("vip_subnet_id", parse::optional_id);
const NETWORK: Field<Option<Id<Network>>> = Field::new("vip_network_id", parse::optional_id);
const ADDRESS: Field<Option<IpAddr>> =
    Field::new("vip_address", |json| parse::nullable(json, parse::address));
const LISTENERS: Field<Vec<Object>> = nested("listeners");
const POOLS: Field<Vec<Object>> = nested("pools");

pub(super) fn register(registry: &mut Registry, quotas: &mut Quotas) {
    declare::<LoadBalancer>(
        (registry, quotas),
        ["lbaas/loadbalancers", "loadbalancer", "loadbalancers"],
        |it| {
            it.with_defaults(blank)
                .with_name()
                .with_description()
                .attributes(
                    fields! { LoadBalancer: "provider" => provider: Text = parse_provider, create_only; },
                )
                .attributes(
                    [
                        Attribute::input(PORT).shown(|it, _| it.port.into()).reference::<Port>(),
                        Attribute::input(SUBNET).shown(|it, _| it.subnet.into()).reference::<Subnet>(),
                        Attribute::input(NETWORK).shown(|it, _| it.network.into()).reference::<Network>(),
                        Attribute::input(ADDRESS)
                            .shown(|it, _| it.address.into())
                            .searchable(Scalar::Address),
                        Attribute::input(LISTENERS)
                            .shown(|it, model| referrer_list::<Listener>(model, it.id)),
                        Attribute::input(POOLS).shown(|it, model| referrer_list::<Pool>(model, it.id)),
                    ]
                    .map(Attribute::create_only),
                )
                .attributes([
                    Attribute::fixed("additional_vips", json!([]), "a load balancer has one address"),
                    Attribute::fixed("availability_zone", Json::Null, "every node balances"),
                    Attribute::fixed("flavor_id", Json::Null, "there are no flavors"),
                    Attribute::fixed("vip_qos_policy_id", Json::Null, "its traffic meets at no one place"),
                    Attribute::fixed("vip_sg_ids", json!([]), "a listener's allowed_cidrs say who may call"),
                    Attribute::fixed("vip_vnic_type", "normal", "it has no interface of its own"),
                ])
                .imported_as(|it| flatten_for_import(it, None, &["listeners", "pools"]))
                .before_create(allocate_vip)
                .before_create(|tx, it, _| reachability::check_address(tx, it))
                .written(|tx, id, input| {
                    for pool in input.get(POOLS).into_iter().flatten() {
                        create_nested::<Pool, _>(tx, pool, "loadbalancer_id", id)?;
                    }
                    let mut listeners = input.get(LISTENERS).into_iter().flatten();
                    listeners.try_for_each(|it| {
                        create_nested::<Listener, _>(tx, it, listener::BALANCER, id).map(drop)
                    })
                })
                .cascading(|tx, id| {
                    tx.delete_referrers::<Listener>(id).and_then(|()| tx.delete_referrers::<Pool>(id))
                })
                .before_delete(release_vip)
        },
    );
    registry
        .extend::<Port>()
        .before_update(|tx, old, new, _| {
            let kept = old.attached.get::<LoadBalancer>().and(new.attached.get::<LoadBalancer>());
            let balancer = kept.and_then(|id| tx.model().get(id));
            balancer.map_or(Ok(()), |balancer| check_vip_port(balancer, new))
        })
        .before_delete(|_, port| port.attached.get().map_or(Ok(()), |balancer| Err(in_use(balancer))));
}

fn blank(tx: &Transaction, meta: Meta) -> Result<LoadBalancer> {
    Ok(LoadBalancer {
        id: Id::random(),
        meta,
        key: tx.free_key::<LoadBalancer>()?,
        admin_state_up: true,
        provider: PROVIDERS[0].into(),
        network: Id::NIL,
        subnet: Id::NIL,
        address: Ipv4Addr::UNSPECIFIED.into(),
        port: Id::NIL,
        owns_port: false,
    })
}

fn in_use(balancer: Id<LoadBalancer>) -> ApiError {
    let message = format_args!(
        "The port only holds the address of load balancer {balancer}. It cannot be bound, filtered or deleted."
    );
    ApiError::conflict("ServicePortInUse", message)
}

/// No packet passes the port, so nothing that acts on packets could take effect there.
fn check_vip_port(balancer: &LoadBalancer, port: &Port) -> Result<()> {
    let mut alone = Attached::default();
    alone.set(Some(balancer.id));
    let is_idle =
        port.binding.host.is_empty() && port.parent_port.is_none() && port.role() == PortRole::Guest;
    let is_plain = !port.security.enabled && port.attached == alone;
    (is_idle && is_plain && port.addresses().any(|own| own == balancer.address))
        .then_some(())
        .ok_or_else(|| in_use(balancer.id))
}

fn allocate_vip(tx: &mut Transaction, balancer: &mut LoadBalancer, input: &Input) -> Result<()> {
    let device = format!("lb-{}", balancer.id);
    let id = input.non_null(PORT).copied().map_or_else(|| create_port(tx, balancer, input), Ok)?;
    let port = tx.find(id)?;
    tx.caller().require_owner(port, "give it to a load balancer")?;
    let is_taken = !port.device_id.is_empty() && port.device_id != device || !port.binding.host.is_empty();
    if is_taken || port.role() != PortRole::Guest || !port.attached.is_empty() {
        let message = format_args!("Port {id} has a device, a QoS policy, a firewall or a trunk.");
        return Err(ApiError::conflict("PortInUse", message));
    }
    let fitting = port.fixed_ips.iter().filter(|ip| {
        input.non_null(SUBNET).is_none_or(|&subnet| subnet == ip.subnet_id)
            && input.non_null(ADDRESS).is_none_or(|&address| address == ip.ip_address)
            && input.non_null(NETWORK).is_none_or(|&network| network == port.network)
    });
    let Some(ip) = fitting.min_by_key(|ip| ip.ip_address.is_ipv6()) else {
        return invalid("The port has no address that fits vip_network_id, vip_subnet_id and vip_address.");
    };
    (balancer.port, balancer.network, balancer.subnet, balancer.address) =
        (id, port.network, ip.subnet_id, ip.ip_address);
    balancer.owns_port = input.non_null(PORT).is_none() || port.meta.name == format!("octavia-{device}");
    tx.change(id, |port| {
        (port.device_owner, port.device_id, port.security) =
            (PORT_OWNER.into(), device, PortSecurity::default());
        port.attached.set(Some(balancer.id));
    })
}

fn create_port(tx: &mut Transaction, balancer: &LoadBalancer, input: &Input) -> Result<Id<Port>> {
    let (model, address) = (tx.model(), input.non_null(ADDRESS).copied());
    let subnet = match (input.non_null(SUBNET), input.non_null(NETWORK)) {
        (Some(&subnet), _) => Some(tx.find(subnet)?),
        (None, Some(&network)) => model
            .referrers::<Subnet>(tx.find(network)?.id)
            .filter(|subnet| address.is_none_or(|address| subnet.cidr.contains(&address)))
            .min_by_key(|subnet| subnet.cidr),
        (None, None) => return invalid("Give vip_subnet_id, vip_network_id or vip_port_id."),
    };
    let Some(subnet) = subnet else {
        return invalid("The network has no subnet for the load balancer's address.");
    };
    let (network, project) = (tx.get(subnet.network)?, &balancer.meta.project_id);
    let is_pooled =
        |address| subnet.allocation_pools.iter().any(|pool| (pool.start..=pool.end).contains(&address));
    if !(rbac::is_shared(network, model, project) && address.is_none_or(is_pooled)) {
        tx.caller().require_owner(network, "put a load balancer at that address")?;
    }
    let wanted =
        address.map_or(WantedIp::AnyIn(subnet.id), |address| WantedIp::Address(address, Some(subnet.id)));
    let input = Input::default().with(PROJECT_ID, project.clone()).with(NETWORK_ID, network.id);
    tx.create_with(&input.with(FIXED_IPS, vec![wanted]), |port: &mut Port| {
        port.meta.name = format!("octavia-lb-{}", balancer.id);
    })
}

fn release_vip(tx: &mut Transaction, balancer: &LoadBalancer) -> Result<()> {
    if !tx.referrers::<Listener>(balancer.id).is_empty() || !tx.referrers::<Pool>(balancer.id).is_empty() {
        return invalid("The load balancer has listeners or pools. Delete them first, or give cascade=true.");
    }
    tx.change(balancer.port, |port| (port.attached, port.device_owner, port.device_id) = Default::default())?;
    if balancer.owns_port {
        tx.delete(balancer.port)
    } else {
        security::reset_port_security(tx, balancer.port)
    }
}
