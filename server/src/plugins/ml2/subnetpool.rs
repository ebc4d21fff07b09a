//! Subnet pools, and the allocation of subnets from them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use deuteron_topology::{Id, Meta, Model, Subnet, SubnetPool, address_number, number_address};
use ipnet::IpNet;
use serde_json::Value as Json;

use super::SHARED;
use crate::ApiError;
use crate::plugins::rbac;
use crate::resource::{
    self, Field, Index, Input, Names, Ranges, Registry, Result, Scalar, Transaction, Value, parse,
};

type Attribute = resource::Attribute<SubnetPool>;

pub(super) const PREFIXES: Field<Vec<IpNet>> = Field::new("prefixes", parse_prefixes);
const MIN_PREFIXLEN: Field<u8> = Field::new("min_prefixlen", parse_prefixlen);
const DEFAULT_PREFIXLEN: Field<u8> = Field::new("default_prefixlen", parse_prefixlen);
const MAX_PREFIXLEN: Field<u8> = Field::new("max_prefixlen", parse_prefixlen);
const DEFAULT_QUOTA: Field<Option<u64>> =
    Field::new("default_quota", |json| parse::nullable(json, |json| parse::within(json, 0..=u64::MAX)));
const IS_DEFAULT: Field<bool> = Field::new("is_default", parse::boolean);

pub(super) fn parse_prefixlen(json: &Json) -> Result<u8> {
    parse::within(json, 0..=u8::MAX)
}

fn parse_prefixes(json: &Json) -> Result<Vec<IpNet>> {
    Ok(IpNet::aggregate(&parse::list(json, parse::cidr)?))
}

pub(super) fn register(registry: &mut Registry) {
    let length = |field, store, show: fn(&SubnetPool) -> u8| {
        Attribute::stored(field, store)
            .shown(move |pool, _| Value::Digits(show(pool).into()))
            .searchable(Scalar::Digits)
    };
    registry
        .extension("subnet_allocation", "Subnet Allocation", "Subnets can be cut from subnet pools.")
        .extension(
            "default-subnetpools",
            "Default Subnetpools",
            "Each IP version can have a default subnet pool.",
        )
        .declare(Names {
            path: "subnetpools",
            singular: "subnetpool",
            plural: "subnetpools",
            not_found: "SubnetPoolNotFound",
        })
        .with_defaults(blank)
        .with_name()
        .with_standard_attributes()
        .attributes([
            Attribute::stored(PREFIXES, |pool, prefixes| pool.prefixes = prefixes)
                .shown(|pool, _| Value::json(&pool.prefixes))
                .required(),
            Attribute::derived("ip_version", |pool, _| if is_ipv6(pool) { 6u16 } else { 4 }.into())
                .searchable(Scalar::Number),
            length(MIN_PREFIXLEN, |pool, length| pool.min_prefixlen = length, |pool| pool.min_prefixlen),
            length(
                DEFAULT_PREFIXLEN,
                |pool, length| pool.default_prefixlen = length,
                |pool| pool.default_prefixlen,
            ),
            length(MAX_PREFIXLEN, |pool, length| pool.max_prefixlen = length, |pool| pool.max_prefixlen),
            Attribute::stored(DEFAULT_QUOTA, |pool, quota| pool.default_quota = quota)
                .shown(|pool, _| pool.default_quota.into())
                .searchable(Scalar::Number),
            Attribute::stored(IS_DEFAULT, |pool, is_default| pool.is_default = is_default)
                .shown(|pool, _| pool.is_default.into())
                .admin_writable()
                .searchable(Scalar::Bool),
            Attribute::stored(SHARED, |pool, shared| pool.shared = shared)
                .shown_to(rbac::show_shared)
                .create_only()
                .admin_writable()
                .searchable(Scalar::Bool),
        ])
        .shared_with(rbac::is_shared, rbac::shared_links)
        .before_create(|tx, pool, input| {
            default_lengths(pool, input);
            check(tx.model(), pool)
        })
        .before_update(|tx, old, new, input| {
            if input.get(PREFIXES).is_some() {
                check_only_grows(old, new)?;
            }
            check(tx.model(), new)
        })
        .before_delete(check_unused);
}

fn blank(_: &Transaction, meta: Meta) -> Result<SubnetPool> {
    Ok(SubnetPool {
        id: Id::random(),
        meta,
        prefixes: Vec::new(),
        min_prefixlen: 0,
        default_prefixlen: 0,
        max_prefixlen: 0,
        default_quota: None,
        is_default: false,
        shared: false,
        address_scope: None,
    })
}

pub(super) fn is_ipv6(pool: &SubnetPool) -> bool {
    matches!(pool.prefixes.first(), Some(IpNet::V6(_)))
}

fn address_bits(pool: &SubnetPool) -> u8 {
    if is_ipv6(pool) { 128 } else { 32 }
}

fn default_lengths(pool: &mut SubnetPool, input: &Input) {
    pool.min_prefixlen = input.get(MIN_PREFIXLEN).copied().unwrap_or(if is_ipv6(pool) { 64 } else { 8 });
    pool.max_prefixlen = input.get(MAX_PREFIXLEN).copied().unwrap_or(address_bits(pool));
    pool.default_prefixlen = input.get(DEFAULT_PREFIXLEN).copied().unwrap_or(pool.min_prefixlen);
}

fn check(model: &Model, pool: &SubnetPool) -> Result<()> {
    if pool.prefixes.is_empty() {
        return Err(ApiError::bad_request("EmptySubnetPoolPrefixList", "A subnet pool needs a prefix."));
    }
    if pool.prefixes.iter().any(|prefix| prefix.addr().is_ipv6() != is_ipv6(pool)) {
        return Err(ApiError::bad_request(
            "PrefixVersionMismatch",
            "A pool's prefixes must be of one IP version.",
        ));
    }
    let bits = address_bits(pool);
    if ![pool.min_prefixlen, pool.default_prefixlen, pool.max_prefixlen, bits].is_sorted() {
        let message =
            format_args!("A pool needs min_prefixlen <= default_prefixlen <= max_prefixlen <= {bits}.");
        return Err(ApiError::bad_request("IllegalSubnetPoolPrefixBounds", message));
    }
    if pool.is_default && default_pool(model, is_ipv6(pool)).is_some_and(|other| other.id != pool.id) {
        return Err(ApiError::invalid("Another subnet pool is already the default for this IP version."));
    }
    Ok(())
}

fn check_only_grows(old: &SubnetPool, new: &SubnetPool) -> Result<()> {
    match old
        .prefixes
        .iter()
        .find(|&old| !overlapping(&new.prefixes, *old).iter().any(|new| new.contains(old)))
    {
        Some(lost) => {
            let message =
                format_args!("A pool's prefixes can only grow, and the new ones do not cover {lost}.");
            Err(ApiError::bad_request("IllegalSubnetPoolPrefixUpdate", message))
        }
        None => Ok(()),
    }
}

fn check_unused(tx: &mut Transaction, pool: &SubnetPool) -> Result<()> {
    if tx.model().referrers::<Subnet>(pool.id).next().is_some() {
        let message = format_args!("Subnet pool {} still has subnets. Delete them first.", pool.id);
        return Err(ApiError::bad_request("SubnetPoolDeleteError", message));
    }
    Ok(())
}

pub(crate) fn default_pool(model: &Model, ipv6: bool) -> Option<&SubnetPool> {
    model.all::<SubnetPool>().find(|pool| pool.is_default && is_ipv6(pool) == ipv6)
}

/// Takes `cidr` from the pool for a project or, without one, the lowest free prefix of the length wanted.
pub(super) fn allocate(
    tx: &Transaction,
    pool: &SubnetPool,
    project_id: &str,
    cidr: Option<IpNet>,
    length: Option<u8>,
) -> Result<IpNet> {
    let length = cidr.map(|cidr| cidr.prefix_len()).or(length).unwrap_or(pool.default_prefixlen);
    let (min, max) = (pool.min_prefixlen, pool.max_prefixlen);
    if !(min..=max).contains(&length) {
        let kind =
            if length < min { "MinPrefixSubnetAllocationError" } else { "MaxPrefixSubnetAllocationError" };
        return Err(ApiError::bad_request(
            kind,
            format_args!("The pool gives prefixes from /{min} to /{max}."),
        ));
    }
    let found = tx.indexed(pool.id, |allocations: &mut Allocations| {
        check_quota(pool, allocations.held.get(project_id).copied().unwrap_or(0), length)?;
        Ok::<_, ApiError>(match cidr {
            Some(cidr) if pool.prefixes.iter().any(|prefix| prefix.contains(&cidr)) => {
                allocations.first_fit(cidr, 0, length)
            }
            Some(_) => None,
            None => allocations.lowest_free(pool, length),
        })
    })?;
    found.ok_or_else(|| {
        let wanted = cidr.map_or(format!("/{length}"), |cidr| cidr.to_string());
        ApiError::conflict("SubnetAllocationError", format_args!("The pool has no free {wanted}."))
    })
}

/// The quota counts addresses in IPv4, and /64s in IPv6.
fn check_quota(pool: &SubnetPool, held: u128, length: u8) -> Result<()> {
    let Some(quota) = pool.default_quota.filter(|&quota| quota > 0) else { return Ok(()) };
    let total = held.saturating_add(size(address_bits(pool) - length));
    if total > u128::from(quota) << if is_ipv6(pool) { 64 } else { 0 } {
        let message = format_args!("The project would exceed the pool's default_quota of {quota}.");
        return Err(ApiError::conflict("SubnetPoolQuotaExceeded", message));
    }
    Ok(())
}

pub(super) fn numbers(prefix: IpNet) -> RangeInclusive<u128> {
    address_number(prefix.network())..=address_number(prefix.broadcast())
}

fn size(host_bits: u8) -> u128 {
    1u128.checked_shl(host_bits.into()).unwrap_or(u128::MAX)
}

/// Those that overlap with `prefix`, of sorted ones that do not overlap with each other.
pub(super) fn overlapping(sorted: &[IpNet], prefix: IpNet) -> &[IpNet] {
    let rest = &sorted[sorted.partition_point(|it| it.broadcast() < prefix.network())..];
    &rest[..rest.partition_point(|it| it.network() <= prefix.broadcast())]
}

/// The subnets that were allocated from one pool.
#[derive(Default)]
struct Allocations {
    /// Each with its last address.
    taken: Ranges<u128, u128>,
    /// The addresses of each project.
    held: HashMap<String, u128>,
    /// For each length, an address below which no prefix is free.
    floors: HashMap<u8, u128>,
}

impl Index for Allocations {
    type Record = Subnet;

    fn add(&mut self, Subnet { cidr, meta, .. }: &Subnet) {
        self.taken.insert(numbers(*cidr), *numbers(*cidr).end());
        let held = self.held.entry(meta.project_id.clone()).or_default();
        *held = held.saturating_add(size(cidr.max_prefix_len() - cidr.prefix_len()));
    }
}

impl Allocations {
    fn lowest_free(&mut self, pool: &SubnetPool, length: u8) -> Option<IpNet> {
        let floor = self.floors.get(&length).copied().unwrap_or(0);
        let rest = &pool.prefixes[pool.prefixes.partition_point(|&it| *numbers(it).end() < floor)..];
        let found = rest.iter().find_map(|&prefix| self.first_fit(prefix, floor, length))?;
        self.floors.insert(length, *numbers(found).start());
        Some(found)
    }

    fn first_fit(&self, within: IpNet, floor: u128, length: u8) -> Option<IpNet> {
        let mut next = floor.max(*numbers(within).start());
        loop {
            let candidate = IpNet::new(number_address(next, within.addr()), length).ok();
            let candidate = candidate.filter(|it| numbers(within).contains(&next) && within.contains(it))?;
            let Some(&end) = self.taken.overlapping(numbers(candidate)).next() else {
                return Some(candidate);
            };
            next = end.max(*numbers(candidate).end()).checked_add(1)?;
        }
    }
}
