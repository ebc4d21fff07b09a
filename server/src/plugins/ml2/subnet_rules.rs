//! What makes a subnet valid, and the defaults of its addresses.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use deuteron_topology::{AddressRange, Id, Subnet, SubnetPool, address_number, number_address};
use ipnet::IpNet;

use super::subnetpool::numbers;
use crate::ApiError;
use crate::resource::{Index, Ranges, Result, Transaction};

/// Each new port looks at all of its network's subnets.
const MAX_SUBNETS: usize = 256;
/// Each of these adds an address to every port of the network.
const MAX_AUTOCONFIGURED: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub dns_nameservers: usize,
    pub host_routes: usize,
}

/// The addresses that a host can have. The smallest prefixes set none aside (RFC 3021).
pub(super) fn host_numbers(cidr: IpNet) -> RangeInclusive<u128> {
    let (first, last) = numbers(cidr).into_inner();
    match cidr {
        IpNet::V4(_) if last - first > 1 => first + 1..=last - 1,
        IpNet::V6(_) if last > first => first + 1..=last,
        _ => first..=last,
    }
}

/// As in Neutron, an IPv6 gateway is the prefix's own address, unless a pool chose the prefix.
pub(super) fn default_gateway(cidr: IpNet, is_chosen_by_pool: bool) -> Result<IpAddr> {
    match cidr {
        IpNet::V4(_) if cidr.prefix_len() > 30 => {
            let message = format_args!("{cidr} has no room for a gateway. Set gateway_ip to null.");
            Err(ApiError::conflict("IpamValueInvalid", message))
        }
        IpNet::V6(_) if !is_chosen_by_pool => Ok(cidr.network()),
        _ => Ok(number_address(*host_numbers(cidr).start(), cidr.addr())),
    }
}

/// Every host address but the gateway's.
pub(super) fn default_pools(subnet: &Subnet) -> Vec<AddressRange> {
    let hosts = host_numbers(subnet.cidr);
    let gateway = subnet.gateway_ip.map(address_number).filter(|gateway| hosts.contains(gateway));
    let (first, last) = hosts.into_inner();
    let ranges = match gateway {
        Some(gateway) => {
            [(gateway > first).then(|| (first, gateway - 1)), (gateway < last).then(|| (gateway + 1, last))]
        }
        None => [Some((first, last)), None],
    };
    let address = |number| number_address(number, subnet.cidr.addr());
    ranges
        .into_iter()
        .flatten()
        .map(|(start, end)| AddressRange { start: address(start), end: address(end) })
        .collect()
}

/// Checks the prefix, and what DHCP and router advertisements will say about it.
pub(super) fn check_settings(subnet: &Subnet, limits: Limits) -> Result<()> {
    if subnet.dns_nameservers.len() > limits.dns_nameservers {
        let message = format_args!("A subnet can have at most {} DNS servers.", limits.dns_nameservers);
        return Err(ApiError::bad_request("DNSNameServersExhausted", message));
    }
    if subnet.host_routes.len() > limits.host_routes {
        let message = format_args!("A subnet can have at most {} host routes.", limits.host_routes);
        return Err(ApiError::bad_request("HostRoutesExhausted", message));
    }

    let (cidr, first, dhcp) = (subnet.cidr, subnet.cidr.network(), subnet.enable_dhcp);
    let in_routes = subnet.host_routes.iter().flat_map(|route| [route.destination.addr(), route.nexthop]);
    let mut addresses = subnet.dns_nameservers.iter().copied().chain(subnet.gateway_ip).chain(in_routes);
    let modes = (subnet.ipv6_ra_mode, subnet.ipv6_address_mode);
    let has_mode = modes != (None, None);
    let faults = [
        (cidr.prefix_len() == 0, "A subnet's prefix length cannot be 0."),
        (
            first.is_unspecified() && (dhcp || first.is_ipv6()),
            "The subnet cannot start at the all-zero address.",
        ),
        (dhcp && cidr.max_prefix_len() - cidr.prefix_len() < 2, "The subnet is too small for DHCP."),
        (
            dhcp && (first.is_multicast() || first.is_loopback()),
            "A multicast or loopback subnet cannot have DHCP.",
        ),
        (
            addresses.any(|address| address.is_ipv6() != first.is_ipv6()),
            "The gateway, DNS servers and host routes must be of the subnet's IP version.",
        ),
        (has_mode && first.is_ipv4(), "ipv6_ra_mode and ipv6_address_mode are for IPv6 subnets."),
        (has_mode && !dhcp, "ipv6_ra_mode and ipv6_address_mode need enable_dhcp."),
        (
            matches!(modes, (Some(ra), Some(address)) if ra != address),
            "ipv6_ra_mode and ipv6_address_mode must be the same when both are set.",
        ),
        (subnet.is_autoconfigured() && cidr.prefix_len() != 64, "Guests can form addresses only in a /64."),
    ];
    faults
        .into_iter()
        .find(|&(found, _)| found)
        .map_or(Ok(()), |(_, message)| Err(ApiError::invalid(message)))
}

/// Checks the gateway and the allocation pools, which are sorted.
pub(super) fn check_addresses(subnet: &Subnet) -> Result<()> {
    let cidr = subnet.cidr;
    if cidr.addr().is_ipv4() && [Some(cidr.network()), Some(cidr.broadcast())].contains(&subnet.gateway_ip) {
        return Err(ApiError::invalid("The gateway cannot be the subnet's first or last address."));
    }
    let is_host = |address| cidr.contains(&address) && host_numbers(cidr).contains(&address_number(address));
    for &AddressRange { start, end } in &subnet.allocation_pools {
        if start > end || [start, end].iter().any(|address| address.is_ipv6() != cidr.addr().is_ipv6()) {
            let message =
                format_args!("{start} to {end} is no range of addresses of the subnet's IP version.");
            return Err(ApiError::bad_request("InvalidAllocationPool", message));
        }
        if !is_host(start) || !is_host(end) {
            let message = format_args!("{start} to {end} goes beyond the host addresses of {cidr}.");
            return Err(ApiError::bad_request("OutOfBoundsAllocationPool", message));
        }
    }
    if let Some(pair) = subnet.allocation_pools.windows(2).find(|pair| pair[0].end >= pair[1].start) {
        let message = format_args!("Two allocation pools both hold {}.", pair[1].start);
        return Err(ApiError::conflict("OverlappingAllocationPools", message));
    }
    let in_a_pool = |address: &IpAddr| {
        subnet.allocation_pools.iter().any(|pool| (pool.start..=pool.end).contains(address))
    };
    if let Some(gateway) = subnet.gateway_ip.filter(in_a_pool) {
        let message = format_args!("The gateway {gateway} is inside an allocation pool.");
        return Err(ApiError::conflict("GatewayConflictWithAllocationPools", message));
    }
    Ok(())
}

/// The subnets of one network.
#[derive(Default)]
struct Siblings {
    prefixes: Ranges<IpAddr, IpNet>,
    count: usize,
    autoconfigured: usize,
    /// By whether they are IPv6.
    pools: HashMap<bool, Option<Id<SubnetPool>>>,
}

impl Index for Siblings {
    type Record = Subnet;

    fn add(&mut self, subnet: &Subnet) {
        self.prefixes.insert(subnet.cidr.network()..=subnet.cidr.broadcast(), subnet.cidr);
        self.count += 1;
        self.autoconfigured += usize::from(subnet.is_autoconfigured());
        self.pools.insert(subnet.cidr.addr().is_ipv6(), subnet.pool);
    }
}

/// Checks a new subnet against the others on its network.
pub(super) fn check_siblings(tx: &Transaction, subnet: &Subnet) -> Result<()> {
    tx.indexed(subnet.network, |others: &mut Siblings| {
        if others.count >= MAX_SUBNETS || subnet.is_autoconfigured() && others.autoconfigured >= MAX_AUTOCONFIGURED {
            let message = format_args!(
                "A network can have {MAX_SUBNETS} subnets, of which {MAX_AUTOCONFIGURED} slaac or dhcpv6-stateless."
            );
            return Err(ApiError::conflict("OverQuota", message));
        }
        let cidr = subnet.cidr;
        if let Some(other) = others.prefixes.overlapping(cidr.network()..=cidr.broadcast()).next() {
            return Err(ApiError::invalid(format_args!("{cidr} overlaps with another subnet of the network, {other}.")));
        }
        if others.pools.get(&cidr.addr().is_ipv6()).is_some_and(|&pool| pool != subnet.pool) {
            let message =
                "A network's subnets of one IP version must come from one subnet pool, or all from none.";
            return Err(ApiError::bad_request("NetworkSubnetPoolAffinityError", message));
        }
        Ok(())
    })
}
