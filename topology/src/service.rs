//! The contract between the flows and a node's service namespace, which hangs on br-int by one
//! interface with the MAC [`MAC`]. Nothing here depends on a tenant's addresses.
//!
//! **Metadata and DNS.** Flows give a guest's packet the destination [`inner_address`] and, from
//! its switch port alone, the source [`caller_address`]. They undo both on the way back, where
//! the frame's destination MAC does not matter.
//!
//! **Neighbour advertisements**, which the kernel datapath cannot build. A solicitation arrives
//! with the MAC to advertise as its Ethernet destination, and an address in [`DISCOVERY`] as its
//! IPv6 destination. The answer comes from that MAC and that address, which flows then replace
//! by the target.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use crate::{Family, Mac, address_number, number_address};

/// Also the sender of DHCP answers. It never leaves a node.
pub const MAC: Mac = Mac([0xfa, 0x16, 0x3f, 0, 0, 0]);
pub const METADATA_PORT: u16 = 80;
pub const DNS_PORT: u16 = 53;
pub const DISCOVERY: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0xde07, 1, 0, 0, 0, 0, 0), 64);

/// The last 16 bits of a caller's address are its port's slot.
pub fn callers(family: Family) -> IpNet {
    match family {
        Family::V4 => Ipv4Net::new_assert(Ipv4Addr::new(100, 64, 0, 0), 16).into(),
        Family::V6 => Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0xde07, 0, 0, 0, 0, 0, 0), 112).into(),
    }
}

pub fn caller_address(family: Family, slot: u16) -> IpAddr {
    let first = callers(family).network();
    number_address(address_number(first) | u128::from(slot), first)
}

pub fn caller_slot(address: IpAddr) -> Option<u16> {
    callers(address.into()).contains(&address).then(|| address_number(address) as u16)
}

/// Where the services listen. No port has a slot this high.
pub fn inner_address(family: Family) -> IpAddr {
    caller_address(family, 0xfffe)
}

/// The services' IPv6 address as guests see it: `fe80::` and the IPv4 one, as in OpenStack.
pub fn link_local(service_address: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(service_address.to_bits()))
}
