//! Subnets: their attributes, and where a new one's prefix comes from.

use std::net::IpAddr;

use deuteron_topology::{AddressRange, Id, Ipv6Mode, Meta, Network, Route, Subnet, SubnetPool};
use ipnet::IpNet;
use serde_json::Value as Json;

use super::network::NETWORK_ID;
use super::subnet_rules::{self, Limits};
use super::{provider, subnetpool};
use crate::plugins::rbac;
use crate::resource::parse::{self, Object};
use crate::resource::{self, Field, Input, Names, Registry, Result, Scalar, Transaction, Value};
use crate::{ApiError, Config};

type Attribute = resource::Attribute<Subnet>;

pub const IP_VERSION: Field<u8> = Field::new("ip_version", parse_ip_version);
pub const CIDR: Field<Option<IpNet>> =
    Field::new("cidr", |json| parse::nullable(json, |json| Ok(parse::cidr(json)?.trunc())));
pub const SUBNETPOOL_ID: Field<Option<Id<SubnetPool>>> =
    Field::new("subnetpool_id", |json| parse::nullable(json, parse::id));
const USE_DEFAULT_SUBNETPOOL: Field<bool> = Field::new("use_default_subnetpool", parse::boolean);
const PREFIXLEN: Field<u8> = Field::new("prefixlen", subnetpool::parse_prefixlen);
const GATEWAY_IP: Field<Option<IpAddr>> =
    Field::new("gateway_ip", |json| parse::nullable(json, parse::address));
const ALLOCATION_POOLS: Field<Vec<AddressRange>> = Field::new("allocation_pools", parse_ranges);
const ENABLE_DHCP: Field<bool> = Field::new("enable_dhcp", parse::boolean);
const DNS_NAMESERVERS: Field<Vec<IpAddr>> =
    Field::new("dns_nameservers", |json| parse::distinct(json, parse::address));
const HOST_ROUTES: Field<Vec<Route>> = Field::new("host_routes", parse_routes);
const IPV6_RA_MODE: Field<Option<Ipv6Mode>> = Field::new("ipv6_ra_mode", parse_mode);
const IPV6_ADDRESS_MODE: Field<Option<Ipv6Mode>> = Field::new("ipv6_address_mode", parse_mode);

pub fn parse_ip_version(json: &Json) -> Result<u8> {
    match parse::integer(json)? {
        4 => Ok(4),
        6 => Ok(6),
        other => Err(ApiError::malformed(format_args!("expected 4 or 6, but got {other}."))),
    }
}

fn parse_mode(json: &Json) -> Result<Option<Ipv6Mode>> {
    parse::nullable(json, parse::choice)
}

fn parse_ranges(json: &Json) -> Result<Vec<AddressRange>> {
    let mut ranges = parse::list(json, |json| {
        let range = Object::new(json, &["start", "end"])?;
        Ok(AddressRange {
            start: range.required("start", parse::address)?,
            end: range.required("end", parse::address)?,
        })
    })?;
    ranges.sort_unstable();
    Ok(ranges)
}

pub fn parse_routes(json: &Json) -> Result<Vec<Route>> {
    let routes = parse::distinct(json, |json| {
        let route = Object::new(json, &["destination", "nexthop"])?;
        let destination = route.required("destination", parse::cidr)?;
        if destination != destination.trunc() {
            return Err(ApiError::malformed(format_args!("write {destination} as {}.", destination.trunc())));
        }
        Ok((destination, route.required("nexthop", parse::address)?))
    })?;
    Ok(routes.into_iter().map(|(destination, nexthop)| Route { destination, nexthop }).collect())
}

pub(super) fn register(registry: &mut Registry, config: &Config) {
    let limits =
        Limits { dns_nameservers: config.max_dns_nameservers, host_routes: config.max_subnet_host_routes };
    registry
        .extension(
            "subnet-external-network",
            "Subnet belongs to an external network",
            "Subnets show whether their network is external.",
        )
        .declare(Names {
            path: "subnets",
            singular: "subnet",
            plural: "subnets",
            not_found: "SubnetNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .attributes(fixed_attributes())
        .attributes(changeable_attributes())
        .within(|subnet| subnet.network)
        .shared_with(
            |subnet, model, project| {
                model.get(subnet.network).is_some_and(|network| rbac::is_visible(network, model, project))
            },
            |model, project| {
                [
                    rbac::shared_links(model, project),
                    resource::children_of::<Network>(model, deuteron_topology::Link::EVERYONE),
                ]
                .concat()
            },
        )
        .before_create(move |tx, subnet, input| create(tx, subnet, input, limits))
        .before_update(move |_, old, new, _| {
            // A limit that was lowered later must not block changes to other attributes.
            let limits = Limits {
                dns_nameservers: limits.dns_nameservers.max(old.dns_nameservers.len()),
                host_routes: limits.host_routes.max(old.host_routes.len()),
            };
            subnet_rules::check_settings(new, limits).and_then(|()| subnet_rules::check_addresses(new))
        })
        .created(|tx, subnet| tx.touch(subnet.network))
        .deleted(|tx, subnet| tx.touch(subnet.network));
}

fn fixed_attributes() -> impl Iterator<Item = Attribute> {
    let attributes = [
        Attribute::stored(NETWORK_ID, |subnet, network| subnet.network = network)
            .shown(|subnet, _| subnet.network.into())
            .required()
            .reference::<Network>(),
        Attribute::input(IP_VERSION)
            .shown(|subnet, _| if subnet.cidr.addr().is_ipv6() { 6u16 } else { 4 }.into())
            .required()
            .searchable(Scalar::Number),
        Attribute::input(CIDR).shown(|subnet, _| subnet.cidr.into()).searchable(Scalar::Prefix),
        Attribute::input(SUBNETPOOL_ID).shown(|subnet, _| subnet.pool.into()).reference::<SubnetPool>(),
        Attribute::input(USE_DEFAULT_SUBNETPOOL),
        Attribute::input(PREFIXLEN),
        Attribute::stored(IPV6_RA_MODE, |subnet, mode| subnet.ipv6_ra_mode = mode)
            .shown(|subnet, _| Value::name(&subnet.ipv6_ra_mode))
            .searchable(Scalar::Text),
        Attribute::stored(IPV6_ADDRESS_MODE, |subnet, mode| subnet.ipv6_address_mode = mode)
            .shown(|subnet, _| Value::name(&subnet.ipv6_address_mode))
            .searchable(Scalar::Text),
        Attribute::derived("router:external", |subnet, model| {
            model.get(subnet.network).map(|network| network.external).into()
        })
        .searchable(Scalar::Bool),
        Attribute::derived_for("shared", |subnet, model, project| {
            model.get(subnet.network).map(|network| rbac::is_shared(network, model, project)).into()
        })
        .searchable(Scalar::Bool)
        .hidden(),
    ];
    attributes.into_iter().map(Attribute::create_only)
}

fn changeable_attributes() -> [Attribute; 5] {
    [
        Attribute::stored(GATEWAY_IP, |subnet, gateway| subnet.gateway_ip = gateway)
            .shown(|subnet, _| subnet.gateway_ip.into())
            .searchable(Scalar::Address),
        Attribute::stored(ALLOCATION_POOLS, |subnet, pools| subnet.allocation_pools = pools)
            .shown(|subnet, _| Value::json(&subnet.allocation_pools)),
        Attribute::stored(ENABLE_DHCP, |subnet, enable| subnet.enable_dhcp = enable)
            .shown(|subnet, _| subnet.enable_dhcp.into())
            .searchable(Scalar::Bool),
        Attribute::stored(DNS_NAMESERVERS, |subnet, servers| subnet.dns_nameservers = servers)
            .shown(|subnet, _| Value::json(&subnet.dns_nameservers)),
        Attribute::stored(HOST_ROUTES, |subnet, routes| subnet.host_routes = routes)
            .shown(|subnet, _| Value::json(&subnet.host_routes)),
    ]
}

fn blank(tx: &Transaction, meta: Meta) -> Result<Subnet> {
    Ok(Subnet {
        id: Id::random(),
        meta,
        key: tx.free_key::<Subnet>()?,
        network: Id::new(Default::default()),
        pool: None,
        cidr: IpNet::default(),
        gateway_ip: None,
        allocation_pools: Vec::new(),
        enable_dhcp: true,
        dns_nameservers: Vec::new(),
        host_routes: Vec::new(),
        ipv6_ra_mode: None,
        ipv6_address_mode: None,
        service_types: Vec::new(),
    })
}

fn create(tx: &Transaction, subnet: &mut Subnet, input: &Input, limits: Limits) -> Result<()> {
    let network = super::network::find_for(tx, subnet.network, &subnet.meta.project_id)?;
    choose_prefix(tx, subnet, input)?;
    subnet_rules::check_settings(subnet, limits)?;
    subnet_rules::check_siblings(tx, subnet)?;
    provider::check_mtu_for(network, subnet)?;
    if !input.has(GATEWAY_IP) {
        subnet.gateway_ip = Some(subnet_rules::default_gateway(subnet.cidr, input.non_null(CIDR).is_none())?);
    }
    if subnet.allocation_pools.is_empty() && !tx.is_importing() {
        subnet.allocation_pools = subnet_rules::default_pools(subnet);
    }
    subnet_rules::check_addresses(subnet)
}

fn choose_prefix(tx: &Transaction, subnet: &mut Subnet, input: &Input) -> Result<()> {
    let refuse = |message| ApiError::bad_request("BadRequest", message);
    let (cidr, length) = (input.non_null(CIDR).copied(), input.get(PREFIXLEN).copied());
    let is_ipv6 = input.get(IP_VERSION) == Some(&6);
    if cidr.is_some() && length.is_some() {
        return Err(refuse("Give cidr or prefixlen, not both."));
    }
    if cidr.is_some_and(|cidr| cidr.addr().is_ipv6() != is_ipv6) {
        return Err(ApiError::invalid("The cidr is not of the subnet's ip_version."));
    }
    let pool = match (input.non_null(SUBNETPOOL_ID), input.get(USE_DEFAULT_SUBNETPOOL) == Some(&true)) {
        (Some(_), true) => return Err(refuse("Give subnetpool_id or use_default_subnetpool, not both.")),
        (Some(&pool), false) => tx.find(pool)?,
        (None, true) => subnetpool::default_pool(tx.model(), is_ipv6)
            .filter(|pool| tx.find(pool.id).is_ok())
            .ok_or_else(|| refuse("This IP version has no default subnet pool."))?,
        (None, false) => {
            subnet.cidr = cidr.ok_or_else(|| refuse("A subnet needs a cidr or a subnet pool."))?;
            return Ok(());
        }
    };
    if subnetpool::is_ipv6(pool) != is_ipv6 {
        return Err(refuse("The subnet pool is not of the subnet's ip_version."));
    }
    if cidr.is_none() && !subnet.allocation_pools.is_empty() {
        return Err(refuse("allocation_pools need a cidr."));
    }
    subnet.pool = Some(pool.id);
    // A pool's limits may have tightened since an imported subnet was allocated.
    let unlimited =
        || SubnetPool { min_prefixlen: 0, max_prefixlen: 128, default_quota: None, ..pool.clone() };
    let pool = if tx.is_importing() { &unlimited() } else { pool };
    // A gateway with no cidr asks for the prefix that holds it.
    let around = |gateway| IpNet::new(gateway, length.unwrap_or(pool.default_prefixlen)).ok();
    let gateway = subnet.gateway_ip.filter(|gateway| gateway.is_ipv6() == is_ipv6);
    let cidr = cidr.or_else(|| Some(around(gateway?)?.trunc()));
    subnet.cidr = subnetpool::allocate(tx, pool, &subnet.meta.project_id, cidr, length)?;
    Ok(())
}
