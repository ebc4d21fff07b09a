//! Gives ports their addresses, and keeps those in step with the subnets.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use deuteron_topology::{
    FixedIp, Id, IpAllocation, Link, Mac, Port, PortRole, Subnet, address_number, number_address,
};
use serde_json::Value as Json;

use super::network::subnets;
use super::service_types::serves;
use super::subnet_rules::host_numbers;
use crate::ApiError;
use crate::resource::parse::{self, Object};
use crate::resource::{Attribute, Condition, Field, Input, Registry, Result, Scalar, Transaction, Value};

/// SLAAC addresses count towards neither of these limits.
pub(super) const MAX_ADDRESSES: usize = 128;
/// On another project's network, whose pools all its users share.
const MAX_ADDRESSES_ON_SHARED_NETWORK: usize = 5;

pub const FIXED_IPS: Field<Vec<WantedIp>> = Field::new("fixed_ips", |json| parse::list(json, parse_wanted));

/// One entry of a request's `fixed_ips`.
#[derive(Clone, Copy, Debug)]
pub enum WantedIp {
    AnyIn(Id<Subnet>),
    Address(IpAddr, Option<Id<Subnet>>),
}

fn parse_wanted(json: &Json) -> Result<WantedIp> {
    let entry = Object::new(json, &["subnet_id", "ip_address"])?;
    match (entry.optional("ip_address", parse::address)?, entry.optional("subnet_id", parse::id)?) {
        (Some(address), subnet) => Ok(WantedIp::Address(address, subnet)),
        (None, Some(subnet)) => Ok(WantedIp::AnyIn(subnet)),
        (None, None) => Err(ApiError::invalid("each entry needs subnet_id or ip_address.")),
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .extension("ip_allocation", "IP Allocation", "Ports show whether they were given addresses.")
        .extension(
            "ip-substring-filtering",
            "IP address substring filtering",
            "Ports can be filtered by a part of an address.",
        )
        .extend::<Port>()
        .attributes([
            Attribute::<Port>::input(FIXED_IPS).shown(|port, _| Value::json(&port.fixed_ips)),
            Attribute::<Port>::derived("ip_allocation", |port, _| Value::name(&port.ip_allocation))
                .searchable(Scalar::Text),
        ])
        .filter("fixed_ips", filter)
        .before_create(|tx, port, input| create(tx, port, input))
        .before_update(|tx, old, new, input| update(tx, old, new, input));
    registry
        .extend::<Subnet>()
        .created(autoconfigure_ports)
        .before_delete(check_unused)
        .deleted(release_addresses);
}

/// One of the port's entries must match every key, by any of the values given for that key.
fn filter(values: &[&str]) -> Result<Condition<Port>> {
    let (mut addresses, mut parts, mut subnets) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for value in values {
        match value.split_once('=') {
            Some(("ip_address", address)) => addresses.insert(address.parse::<IpAddr>().ok()),
            Some(("ip_address_substr", part)) => parts.insert(part.to_owned()),
            Some(("subnet_id", id)) => subnets.insert(id.parse::<Id<Subnet>>().ok()),
            _ => return Err(ApiError::malformed("expected ip_address=, ip_address_substr= or subnet_id=.")),
        };
    }
    let links = (!subnets.is_empty()).then(|| subnets.iter().flatten().map(|&id| Link::from(id)).collect());
    let lengths: BTreeSet<_> = parts.iter().map(String::len).collect();
    // An address has few substrings, so looking each up costs the same for any number of parts.
    let has_part = move |address: IpAddr| {
        if parts.is_empty() {
            return true;
        }
        let text = address.to_string();
        let has = |length: usize| (length..=text.len()).any(|end| parts.contains(&text[end - length..end]));
        lengths.range(..=text.len()).copied().any(has)
    };
    let matches = move |ip: &FixedIp| {
        (addresses.is_empty() || addresses.contains(&Some(ip.ip_address)))
            && (subnets.is_empty() || subnets.contains(&Some(ip.subnet_id)))
            && has_part(ip.ip_address)
    };
    Ok(Condition::new(move |port: &Port, _| port.fixed_ips.iter().any(&matches)).among(links))
}

/// Whether the port gets a SLAAC address in each autoconfigured subnet.
fn uses_slaac(port: &Port) -> bool {
    !matches!(port.role(), PortRole::RouterInterface | PortRole::FloatingIp)
}

/// The EUI-64 address of this MAC, if the subnet is autoconfigured.
fn slaac_address(subnet: &Subnet, mac: Mac) -> Option<FixedIp> {
    match subnet.cidr.network() {
        IpAddr::V6(prefix) if subnet.is_autoconfigured() => {
            Some(FixedIp { subnet_id: subnet.id, ip_address: mac.slaac_address(prefix).into() })
        }
        _ => None,
    }
}

fn create(tx: &Transaction, port: &mut Port, input: &Input) -> Result<()> {
    let mut allocator = Allocator::new(tx, port);
    match input.get(FIXED_IPS) {
        Some(wanted) if wanted.is_empty() => {
            // An imported port may lack addresses only because its network has no subnet yet.
            let original = tx.original(port.id).and_then(|it| it.get("ip_allocation"));
            if original.and_then(|it| parse::choice(it).ok()) != Some(IpAllocation::Immediate) {
                port.ip_allocation = IpAllocation::None;
            }
            return Ok(());
        }
        Some(wanted) => allocator.take_wanted(wanted, Vec::new())?,
        None => allocator.take_one_of_each_version()?,
    }
    port.fixed_ips = allocator.finish()?;
    Ok(())
}

/// Changes a port's addresses on the server's own authority. The callbacks get an empty input.
pub fn set_addresses(tx: &mut Transaction, id: Id<Port>, wanted: Vec<WantedIp>) -> Result<()> {
    tx.as_admin(|tx| {
        let old = tx.get(id)?;
        let mut new = old.clone();
        update(tx, old, &mut new, &Input::default().with(FIXED_IPS, wanted))?;
        tx.change(id, |port| *port = new)
    })
}

fn update(tx: &Transaction, old: &Port, new: &mut Port, input: &Input) -> Result<()> {
    let wanted = input.get(FIXED_IPS);
    if wanted.is_none() && (new.mac == old.mac || new.fixed_ips.is_empty()) {
        return Ok(());
    }
    // SLAAC addresses are left out here, and derived again from the new MAC.
    let slaac = |ip: &FixedIp| tx.model().get(ip.subnet_id).and_then(|subnet| slaac_address(subnet, old.mac));
    let held = new.fixed_ips.iter().copied().filter(|ip| !uses_slaac(new) || slaac(ip) != Some(*ip));
    let held = held.collect();
    let mut allocator = Allocator::new(tx, new);
    match wanted {
        Some(wanted) if wanted.is_empty() && old.fixed_ips.is_empty() => return Ok(()),
        Some(wanted) => allocator.take_wanted(wanted, held)?,
        None => held.into_iter().try_for_each(|ip| allocator.take(ip))?,
    }
    new.fixed_ips = allocator.finish()?;
    if !new.fixed_ips.is_empty() {
        new.ip_allocation = IpAllocation::Immediate;
    }
    Ok(())
}

/// Collects one port's addresses. The model learns of them only when the port is stored.
struct Allocator<'a> {
    tx: &'a Transaction<'a>,
    port: &'a Port,
    subnets: Vec<&'a Subnet>,
    taken: Vec<FixedIp>,
    /// Those of `taken`. The subnets of a network do not overlap.
    addresses: HashSet<IpAddr>,
    /// The subnets that the port has or asks for, whatever their service types.
    named: HashSet<Id<Subnet>>,
    /// The last address tried in each subnet: the search goes on from there.
    tried: HashMap<Id<Subnet>, u128>,
}

impl<'a> Allocator<'a> {
    fn new(tx: &'a Transaction<'a>, port: &'a Port) -> Self {
        Self {
            tx,
            port,
            subnets: subnets(tx.model(), port.network),
            taken: Vec::new(),
            addresses: HashSet::new(),
            named: port.fixed_ips.iter().map(|ip| ip.subnet_id).collect(),
            tried: HashMap::new(),
        }
    }

    fn take_one_of_each_version(&mut self) -> Result<()> {
        let mut open: Vec<_> =
            self.subnets.iter().copied().filter(|subnet| serves(subnet, self.port)).collect();
        if open.is_empty() && !self.subnets.is_empty() {
            let message =
                format_args!("No subnet's service_types admit a '{}' port.", self.port.device_owner);
            return Err(ApiError::conflict("IpAddressGenerationFailureNoMatchingSubnet", message));
        }
        open.sort_by_key(|subnet| subnet.service_types.is_empty());
        let versions: &[bool] =
            if self.port.role() == PortRole::FloatingIp { &[false] } else { &[false, true] };
        for &ipv6 in versions {
            let suits =
                |subnet: &&Subnet| subnet.cidr.addr().is_ipv6() == ipv6 && !subnet.is_autoconfigured();
            let candidates: Vec<_> = open.iter().copied().filter(suits).collect();
            if !candidates.is_empty() {
                self.take_any(&candidates)?;
            }
        }
        Ok(())
    }

    /// Keeps what it can of `held`, the addresses that the port has now.
    fn take_wanted(&mut self, wanted: &[WantedIp], mut held: Vec<FixedIp>) -> Result<()> {
        let is_own = self.tx.caller().is_owner_or_admin(self.tx.get(self.port.network)?);
        // What an admin gave the port may stay.
        let limit = if is_own { MAX_ADDRESSES } else { MAX_ADDRESSES_ON_SHARED_NETWORK }.max(held.len());
        let too_many = || ApiError::invalid(format_args!("The port can have at most {limit} fixed IPs."));
        if wanted.len() > limit + self.subnets.len() {
            return Err(too_many());
        }
        // Named addresses go first, so that no other entry is given one of them.
        for &entry in wanted {
            let WantedIp::Address(address, subnet) = entry else { continue };
            let same = |ip: &FixedIp| ip.ip_address == address && subnet.is_none_or(|id| id == ip.subnet_id);
            match held.iter().position(same) {
                Some(index) => self.take(held.remove(index))?,
                None => self.take_address(address, subnet)?,
            }
        }
        for &entry in wanted {
            let WantedIp::AnyIn(id) = entry else { continue };
            let subnet = self.subnet(id)?;
            self.named.insert(id);
            if let Some(index) = held.iter().position(|ip| ip.subnet_id == id) {
                self.take(held.remove(index))?;
            } else if !subnet.is_autoconfigured() || !uses_slaac(self.port) {
                self.take_any(&[subnet])?;
            }
        }
        if self.taken.len() > limit { Err(too_many()) } else { Ok(()) }
    }

    fn finish(mut self) -> Result<Vec<FixedIp>> {
        if uses_slaac(self.port) {
            for subnet in self.subnets.clone() {
                if serves(subnet, self.port) || self.named.contains(&subnet.id) {
                    slaac_address(subnet, self.port.mac).map_or(Ok(()), |slaac| self.take(slaac))?;
                }
            }
        }
        self.taken.sort_by_key(|ip| ip.ip_address.is_ipv6());
        Ok(self.taken)
    }

    fn subnet(&self, id: Id<Subnet>) -> Result<&'a Subnet> {
        if let Some(subnet) = self.subnets.iter().find(|subnet| subnet.id == id) {
            return Ok(subnet);
        }
        self.tx.find(id)?;
        Err(ApiError::invalid(format_args!("Subnet {id} is not on network {}.", self.port.network)))
    }

    fn take_address(&mut self, address: IpAddr, subnet: Option<Id<Subnet>>) -> Result<()> {
        // A router may have an IPv6 prefix's first address, which is the default gateway.
        let any_in_prefix = address.is_ipv6() && self.port.role() != PortRole::Guest;
        let fits = |subnet: &&Subnet| {
            subnet.cidr.contains(&address)
                && (any_in_prefix || host_numbers(subnet.cidr).contains(&address_number(address)))
        };
        let invalid_ip = |kind, place| {
            ApiError::bad_request(kind, format_args!("{address} is no host address of {place}."))
        };
        let subnet = match subnet {
            Some(id) => Some(self.subnet(id)?)
                .filter(fits)
                .ok_or_else(|| invalid_ip("InvalidIpForSubnet", "that subnet"))?,
            None if self.subnets.is_empty() => return Err(ApiError::invalid("The network has no subnet.")),
            None => self
                .subnets
                .iter()
                .copied()
                .find(fits)
                .ok_or_else(|| invalid_ip("InvalidIpForNetwork", "the network"))?,
        };
        let ip = FixedIp { subnet_id: subnet.id, ip_address: address };
        self.named.insert(subnet.id);
        match slaac_address(subnet, self.port.mac).filter(|_| uses_slaac(self.port)) {
            // `finish` adds the address that the present MAC gives.
            Some(slaac) if slaac == ip || self.port.fixed_ips.contains(&ip) => Ok(()),
            Some(_) => {
                let message = format_args!("On subnet {} a port's address follows from its MAC.", subnet.id);
                Err(ApiError::bad_request("AllocationOnAutoAddressSubnet", message))
            }
            None => self.take(ip),
        }
    }

    fn take(&mut self, ip: FixedIp) -> Result<()> {
        let holder =
            self.tx.model().holder(Subnet::addresses(ip.subnet_id).claim(address_number(ip.ip_address)));
        if !self.addresses.insert(ip.ip_address) || holder.is_some_and(|holder| holder != self.port.id.into())
        {
            let message = format_args!("{} is already allocated in subnet {}.", ip.ip_address, ip.subnet_id);
            return Err(ApiError::conflict("IpAddressAlreadyAllocated", message));
        }
        self.taken.push(ip);
        Ok(())
    }

    fn take_any(&mut self, subnets: &[&Subnet]) -> Result<()> {
        let found = subnets.iter().find_map(|subnet| self.lowest_free(subnet)).ok_or_else(|| {
            let message = format_args!("No more IP addresses are free on network {}.", self.port.network);
            ApiError::conflict("IpAddressGenerationFailure", message)
        })?;
        self.take(found)
    }

    fn lowest_free(&mut self, subnet: &Subnet) -> Option<FixedIp> {
        loop {
            let from = self.tried.get(&subnet.id).map_or(Some(0), |tried| tried.checked_add(1))?;
            let passed = subnet.allocation_pools.partition_point(|pool| address_number(pool.end) < from);
            let number = subnet.allocation_pools[passed..].iter().find_map(|pool| {
                let untried = address_number(pool.start).max(from)..=address_number(pool.end);
                self.tx.model().first_free(Subnet::addresses(subnet.id), untried)
            })?;
            self.tried.insert(subnet.id, number);
            let ip = FixedIp { subnet_id: subnet.id, ip_address: number_address(number, subnet.cidr.addr()) };
            if !self.addresses.contains(&ip.ip_address) {
                return Some(ip);
            }
        }
    }
}

fn autoconfigure_ports(tx: &mut Transaction, subnet: &Subnet) -> Result<()> {
    if !subnet.is_autoconfigured() {
        return Ok(());
    }
    let ports = tx.model().referrers::<Port>(subnet.network);
    let ports = ports
        .filter(|port| uses_slaac(port) && serves(subnet, port) && port.ip_allocation != IpAllocation::None);
    let ports: Vec<_> = ports.map(|port| port.id).collect();
    ports
        .into_iter()
        .try_for_each(|id| tx.change(id, |port| port.fixed_ips.extend(slaac_address(subnet, port.mac))))
}

fn check_unused(tx: &mut Transaction, subnet: &Subnet) -> Result<()> {
    let can_lose_it =
        |port: &Port| port.role() == PortRole::Dhcp || subnet.is_autoconfigured() && uses_slaac(port);
    if !tx.model().referrers(subnet.id).all(can_lose_it) {
        let message = format_args!("Ports still have addresses in subnet {}. Delete them first.", subnet.id);
        return Err(ApiError::conflict("SubnetInUse", message));
    }
    Ok(())
}

fn release_addresses(tx: &mut Transaction, subnet: &Subnet) -> Result<()> {
    for id in tx.referrers::<Port>(subnet.id) {
        // A change to one DHCP port can remove another.
        if tx.model().get(id).is_some() {
            tx.change(id, |port| port.fixed_ips.retain(|ip| ip.subnet_id != subnet.id))?;
        }
    }
    Ok(())
}
